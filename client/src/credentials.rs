//! The credentials of all of an owner's projects.

use reqwest::{Method, RequestBuilder};

use crate::{ANSWER_TIMEOUT, Client, Credential, Error, Page, PutCredential, fetch, send};

impl Client {
    pub async fn owner_credentials(&self, owner: &str) -> Result<Page<Credential>, Error> {
        fetch(self.owner_credential(Method::GET, owner, None)).await
    }

    /// It reaches the projects that are open too.
    pub async fn put_owner_credential(
        &self,
        owner: &str,
        name: &str,
        credential: &PutCredential,
    ) -> Result<Credential, Error> {
        fetch(self.owner_credential(Method::PUT, owner, Some(name)).json(credential)).await
    }

    pub async fn delete_owner_credential(&self, owner: &str, name: &str) -> Result<(), Error> {
        send(self.owner_credential(Method::DELETE, owner, Some(name))).await.map(drop)
    }

    fn owner_credential(&self, method: Method, owner: &str, name: Option<&str>) -> RequestBuilder {
        // No id or name has such a character, and as `-` it is refused rather than read as part of the URL.
        let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let name = name.map(|name| format!("/{}", plain(name))).unwrap_or_default();
        self.request(method, &format!("/v1/owners/{}/credentials{name}", plain(owner)))
            .timeout(ANSWER_TIMEOUT)
    }
}
