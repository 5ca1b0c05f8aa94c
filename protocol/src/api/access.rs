//! Applications, owners, and the keys and tokens that act for them.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::ProjectId;

/// Whoever acted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Actor {
    pub kind: ActorKind,
    /// An application's, an owner's or an agent's id, a project token's `subject`, or `operator`.
    pub id: String,
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActorKind {
    Operator,
    Application,
    Owner,
    /// The holder of a project token.
    Person,
    Agent,
    /// A kind of a later release. No server sends this word.
    #[serde(other)]
    Unknown,
}

/// What a project token may do. Each role may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Reads the project's status and history.
    Viewer,
    /// Works in the machine, and so can read whatever it holds.
    Member,
    /// Also changes and closes the project, sets its credentials and mints its tokens.
    Admin,
    /// A role of a later release. No server sends or takes this word.
    #[serde(other)]
    Unknown,
}

impl Role {
    /// From the lowest to the highest.
    pub const ALL: &[Self] = &[Self::Viewer, Self::Member, Self::Admin];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Member => "member",
            Self::Admin => "admin",
            Self::Unknown => "unknown",
        }
    }

    /// Whether it may do all that `other` may.
    pub fn includes(self, other: Self) -> bool {
        let rank = |role| Self::ALL.iter().position(|known| *known == role);
        rank(self).zip(rank(other)).is_some_and(|(own, other)| own >= other)
    }
}

/// A back end, such as a canvas's, that creates owners and acts for them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Application {
    pub id: String,
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Its first key, only in the answer that creates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateApplication {
    /// 1 to 200 characters.
    pub name: String,
}

/// A person or team whose projects these are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Owner {
    pub id: String,
    pub name: String,
    /// The application that created it; null if the operator did.
    pub application: Option<String>,
    pub external_id: Option<String>,
    /// Its own quota; null if the operator's default applies.
    pub max_machines: Option<u64>,
    /// How many of its projects count against the quota now.
    pub machines: u64,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateOwner {
    /// 1 to 200 characters.
    pub name: String,
    /// The caller's own id for it, unique within the application. 1 to 200 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// How many projects it may have open at once: 0 to 1,000,000. The default is the operator's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_machines: Option<u64>,
}

/// Changes the fields that are given, and leaves the others.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UpdateOwner {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Null returns to the operator's default. Lowering it closes nothing.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub max_machines: Option<Option<u64>>,
}

/// An application's or an owner's key. It lasts until it is revoked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub id: String,
    pub name: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// The secret, only in the answer that creates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateKey {
    /// What it is for. 1 to 200 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// The operator's, an owner's or a project's token. It ends with the key or token that minted it, if not before.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    /// Null for an operator token.
    pub owner: Option<String>,
    /// Null except for a project token, as are `subject` and `role`.
    pub project: Option<ProjectId>,
    pub subject: Option<String>,
    pub role: Option<Role>,
    pub name: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// Where a project token reserves files. Null while the installation has no arbiter.
    pub arbiter_url: Option<String>,
    /// The secret, only in the answer that creates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateOwnerToken {
    /// What it is for. 1 to 200 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// 1 to 86,400; 3,600 by default. It is cut to what is left of a token that mints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateProjectToken {
    /// The caller's own id for the person. 1 to 200 characters.
    pub subject: String,
    /// The person's name, as others see it. 1 to 200 characters.
    pub name: String,
    pub role: Role,
    /// 1 to 604,800; 3,600 by default. It is cut to what is left of a token that mints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

impl CreateProjectToken {
    pub fn new(subject: impl Into<String>, name: impl Into<String>, role: Role) -> Self {
        Self { subject: subject.into(), name: name.into(), role, ttl_seconds: None }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateOperatorToken {
    /// What it is for. 1 to 200 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// 1 to 86,400; 3,600 by default. It is cut to what is left of a token that mints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

/// A one-time stand-in for a token, which can go in a link.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ticket {
    pub ticket: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateTicket {
    /// 1 to 604,800; 600 by default. It is cut to what is left of the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RedeemTicket {
    pub ticket: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RedeemedTicket {
    /// The token that the ticket stood for.
    pub token: String,
}

/// Who the caller is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Me {
    pub actor: Actor,
    /// Null for the operator and for an application.
    pub owner: Option<String>,
    /// Null except for a project token, as is `role`.
    pub project: Option<ProjectId>,
    pub role: Option<Role>,
    /// Null for a key.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Where files are reserved and the canvas is served. Null while the installation has no arbiter.
    pub arbiter_url: Option<String>,
}

/// Tells a null from a field that is left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}
