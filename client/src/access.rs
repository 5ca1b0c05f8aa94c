//! Applications, owners, keys and tokens, and the records of what they did.

use berth_protocol::{ProjectId, api::*};
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder};
use serde::{Serialize, de::DeserializeOwned};

use crate::{ANSWER_TIMEOUT, Client, Error, fetch, send};

/// Which rows of usage or of the audit log to list. The default is the first page of all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListRecords {
    pub owner: Option<String>,
    pub project: Option<ProjectId>,
    /// The period's first moment.
    pub from: Option<Timestamp>,
    /// The first moment after it.
    pub to: Option<Timestamp>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

/// Whose keys are meant, by id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeysOf<'a> {
    Application(&'a str),
    Owner(&'a str),
}

/// Whose tokens are meant, by id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TokensOf<'a> {
    Operator,
    Owner(&'a str),
    Project(&'a ProjectId),
}

/// In each list, `cursor` is the `next_cursor` of the page before.
impl Client {
    /// The answer holds its first key, which is not shown again.
    pub async fn create_application(&self, application: &CreateApplication) -> Result<Application, Error> {
        fetch(self.at(Method::POST, &["applications"]).json(application)).await
    }

    pub async fn applications(&self, cursor: Option<&str>) -> Result<Page<Application>, Error> {
        self.page_at(&["applications"], cursor).await
    }

    pub async fn delete_application(&self, id: &str) -> Result<(), Error> {
        send(self.at(Method::DELETE, &["applications", id])).await.map(drop)
    }

    /// Creates the owner, or finds the one with its `external_id`.
    pub async fn create_owner(&self, owner: &CreateOwner) -> Result<Owner, Error> {
        fetch(self.at(Method::POST, &["owners"]).json(owner)).await
    }

    pub async fn owners(&self, cursor: Option<&str>) -> Result<Page<Owner>, Error> {
        self.page_at(&["owners"], cursor).await
    }

    pub async fn owner(&self, id: &str) -> Result<Owner, Error> {
        fetch(self.at(Method::GET, &["owners", id])).await
    }

    pub async fn update_owner(&self, id: &str, changes: &UpdateOwner) -> Result<Owner, Error> {
        fetch(self.at(Method::PATCH, &["owners", id]).json(changes)).await
    }

    pub async fn delete_owner(&self, id: &str) -> Result<(), Error> {
        send(self.at(Method::DELETE, &["owners", id])).await.map(drop)
    }

    /// The answer holds the secret, which is not shown again.
    pub async fn create_key(&self, of: KeysOf<'_>, key: &CreateKey) -> Result<Key, Error> {
        fetch(self.at(Method::POST, &of.path()).json(key)).await
    }

    pub async fn keys(&self, of: KeysOf<'_>, cursor: Option<&str>) -> Result<Page<Key>, Error> {
        self.page_at(&of.path(), cursor).await
    }

    /// The tokens that it minted go with it.
    pub async fn revoke_key(&self, of: KeysOf<'_>, id: &str) -> Result<(), Error> {
        send(self.at(Method::DELETE, &[&of.path()[..], &[id]].concat())).await.map(drop)
    }

    pub async fn create_operator_token(&self, token: &CreateOperatorToken) -> Result<Token, Error> {
        fetch(self.at(Method::POST, &TokensOf::Operator.path()).json(token)).await
    }

    pub async fn create_owner_token(&self, owner: &str, token: &CreateOwnerToken) -> Result<Token, Error> {
        fetch(self.at(Method::POST, &TokensOf::Owner(owner).path()).json(token)).await
    }

    pub async fn create_project_token(
        &self,
        id: &ProjectId,
        token: &CreateProjectToken,
    ) -> Result<Token, Error> {
        fetch(self.at(Method::POST, &TokensOf::Project(id).path()).json(token)).await
    }

    pub async fn tokens(&self, of: TokensOf<'_>, cursor: Option<&str>) -> Result<Page<Token>, Error> {
        self.page_at(&of.path(), cursor).await
    }

    /// The tokens that it minted go with it.
    pub async fn revoke_token(&self, of: TokensOf<'_>, id: &str) -> Result<(), Error> {
        send(self.at(Method::DELETE, &[&of.path()[..], &[id]].concat())).await.map(drop)
    }

    /// Revokes all of a person's tokens in the project.
    pub async fn revoke_subject(&self, id: &ProjectId, subject: &str) -> Result<(), Error> {
        let request = self.at(Method::DELETE, &TokensOf::Project(id).path());
        send(request.query(&[("subject", subject)])).await.map(drop)
    }

    /// A one-time stand-in for this client's token.
    pub async fn create_ticket(&self, ticket: &CreateTicket) -> Result<Ticket, Error> {
        fetch(self.at(Method::POST, &["tickets"]).json(ticket)).await
    }

    /// Gives the token that the ticket stood for. This client's own key is not sent.
    pub async fn redeem_ticket(&self, ticket: &str) -> Result<RedeemedTicket, Error> {
        let request = self.http.post(format!("{}/v1/tickets/redeem", self.base)).timeout(ANSWER_TIMEOUT);
        fetch(request.json(&RedeemTicket { ticket: ticket.to_owned() })).await
    }

    pub async fn me(&self) -> Result<Me, Error> {
        fetch(self.at(Method::GET, &["me"])).await
    }

    /// The server's address, without a slash at the end.
    pub fn url(&self) -> &str {
        &self.base
    }

    /// Oldest first.
    pub async fn usage(&self, filter: &ListRecords) -> Result<Page<Usage>, Error> {
        fetch(self.at(Method::GET, &["usage"]).query(filter)).await
    }

    /// Newest first.
    pub async fn audit(&self, filter: &ListRecords) -> Result<Page<AuditEntry>, Error> {
        fetch(self.at(Method::GET, &["audit"]).query(filter)).await
    }

    async fn page_at<T: DeserializeOwned>(
        &self,
        path: &[&str],
        cursor: Option<&str>,
    ) -> Result<Page<T>, Error> {
        fetch(self.at(Method::GET, path).query(&[("cursor", cursor)])).await
    }

    fn at(&self, method: Method, path: &[&str]) -> RequestBuilder {
        // No id has such a character, and as `-` it is refused rather than read as part of the URL.
        let plain = |part: &&str| part.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let path: Vec<_> = path.iter().map(plain).collect();
        self.request(method, &format!("/v1/{}", path.join("/"))).timeout(ANSWER_TIMEOUT)
    }
}

impl<'a> KeysOf<'a> {
    fn path(self) -> [&'a str; 3] {
        match self {
            Self::Application(id) => ["applications", id, "keys"],
            Self::Owner(id) => ["owners", id, "keys"],
        }
    }
}

impl<'a> TokensOf<'a> {
    fn path(self) -> Vec<&'a str> {
        match self {
            Self::Operator => vec!["operator", "tokens"],
            Self::Owner(id) => vec!["owners", id, "tokens"],
            Self::Project(id) => vec!["projects", id.as_str(), "tokens"],
        }
    }
}
