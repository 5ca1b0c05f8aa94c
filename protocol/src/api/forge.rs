//! An owner's own accounts on a forge.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where an owner's repositories go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OwnerForge {
    /// The account that new projects go to.
    pub account: Option<ForgeAccount>,
    /// Accounts that were connected before it, and still serve the projects that began on them.
    pub earlier: Vec<ForgeAccount>,
    /// Whether new projects go to the operator's forge while there is no `account`.
    pub shared: bool,
    /// The forges that the operator lets owners connect.
    pub allowed: Vec<ForgeAddress>,
    /// Whether the operator has set up the GitHub App's web flow.
    pub web_flow: bool,
}

/// A user or an organisation on a forge. Its token is never read back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForgeAccount {
    pub id: String,
    pub kind: ForgeKind,
    /// The API's base.
    pub url: String,
    /// The user whose token it is.
    pub login: String,
    /// Null if repositories go to the user's own account.
    pub organisation: Option<String>,
    /// It was connected through the GitHub App, and not by a token.
    pub web_flow: bool,
    /// GitHub has refused to renew its token, so it has to be authorised again.
    pub revoked: bool,
    /// What the check at connecting found lacking, or could not see.
    pub warning: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub connected_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForgeAddress {
    pub kind: ForgeKind,
    /// The API's base.
    pub url: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ForgeKind {
    GitHub,
    /// Forgejo too.
    Gitea,
    #[serde(other)]
    Unknown,
}

/// Connects an account by a token, or replaces its token.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ConnectForge {
    /// 1 to 4,096 ASCII characters.
    pub token: String,
    /// One of `allowed`. It may be left out if there is only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// By default, repositories go to the token's own account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organisation: Option<String>,
}

impl ConnectForge {
    pub fn new(token: impl Into<String>) -> Self {
        Self { token: token.into(), url: None, organisation: None }
    }
}

impl fmt::Debug for ConnectForge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ConnectForge");
        fields.field("url", &self.url).field("organisation", &self.organisation).finish_non_exhaustive()
    }
}

/// Begins the GitHub App's web flow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AuthorizeForge {
    /// Where the browser comes back to, with `berth_confirmation` or `berth_error` added to the query.
    /// Up to 2,048 bytes, at an origin that the operator has listed.
    pub return_url: String,
    /// By default, repositories go to the user's own account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organisation: Option<String>,
}

impl AuthorizeForge {
    pub fn new(return_url: impl Into<String>) -> Self {
        Self { return_url: return_url.into(), organisation: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForgeAuthorization {
    /// Send the owner's browser there. It works once.
    pub authorize_url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// Ends the web flow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ConfirmForge {
    /// The `berth_confirmation` that the browser brought to `return_url`.
    pub confirmation: String,
}

impl ConfirmForge {
    pub fn new(confirmation: impl Into<String>) -> Self {
        Self { confirmation: confirmation.into() }
    }
}
