//! An owner's own account on a forge, and the rotation of the encryption key.

use reqwest::{Method, RequestBuilder};

use crate::{
    ANSWER_TIMEOUT, AuthorizeForge, Client, ConfirmForge, ConnectForge, Encryption, Error,
    ForgeAuthorization, OwnerForge, fetch, send,
};

impl Client {
    /// Where the owner's repositories go.
    pub async fn forge(&self, owner: &str) -> Result<OwnerForge, Error> {
        fetch(self.forge_request(Method::GET, owner, "")).await
    }

    /// Checks the token, and makes its account the one for the owner's new projects.
    pub async fn connect_forge(&self, owner: &str, account: &ConnectForge) -> Result<OwnerForge, Error> {
        fetch(self.forge_request(Method::PUT, owner, "").json(account)).await
    }

    /// Forgets the token of the account with this id, or of all the owner's.
    pub async fn disconnect_forge(&self, owner: &str, account: Option<&str>) -> Result<(), Error> {
        send(self.forge_request(Method::DELETE, owner, "").query(&[("account", account)])).await.map(drop)
    }

    /// Begins the GitHub App's web flow.
    pub async fn authorize_forge(
        &self,
        owner: &str,
        flow: &AuthorizeForge,
    ) -> Result<ForgeAuthorization, Error> {
        fetch(self.forge_request(Method::POST, owner, "/authorize").json(flow)).await
    }

    /// Ends it. `owner` must be the one who is signed in to the browser that brought the confirmation.
    pub async fn confirm_forge(&self, owner: &str, confirmation: &ConfirmForge) -> Result<OwnerForge, Error> {
        fetch(self.forge_request(Method::POST, owner, "/confirm").json(confirmation)).await
    }

    pub async fn encryption(&self) -> Result<Encryption, Error> {
        fetch(self.request(Method::GET, "/v1/encryption").timeout(ANSWER_TIMEOUT)).await
    }

    /// Works for some seconds. Call it again while the other key is needed.
    pub async fn rotate_encryption(&self) -> Result<Encryption, Error> {
        fetch(self.request(Method::POST, "/v1/encryption/rotate").timeout(ANSWER_TIMEOUT)).await
    }

    fn forge_request(&self, method: Method, owner: &str, action: &str) -> RequestBuilder {
        // No id has such a character, and as `-` it is refused rather than read as part of the URL.
        let owner = owner.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        self.request(method, &format!("/v1/owners/{owner}/forge{action}")).timeout(ANSWER_TIMEOUT)
    }
}
