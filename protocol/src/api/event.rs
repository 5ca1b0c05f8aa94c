//! Lifecycle events, and the webhooks that carry them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Fault;
use crate::ProjectId;

/// Something that happened to a project.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Orders all events. One that appears later has a higher id.
    pub id: u64,
    pub project_id: ProjectId,
    /// The owner's id.
    pub owner: String,
    /// `project.` and a state, `project.delivered`, `project.deleted`, `machine.lost`,
    /// `saving.failed` or `saving.recovered`. A later release may add more.
    #[serde(rename = "type")]
    pub kind: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The project's `canvas_id`, and what belongs to the type.
    #[schema(value_type = Object)]
    pub payload: serde_json::Value,
}

/// An address that is sent every event which its creator may see.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    pub id: String,
    pub url: String,
    /// Signs the messages: `whsec_` and base64. Only the answer to the creation has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The application whose owners' events it gets. With neither this nor `owner`, it gets all.
    pub application: Option<String>,
    /// The owner whose events it gets.
    pub owner: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When it last took an event.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub delivered_at: Option<Timestamp>,
    /// Why the latest attempt failed, if it did.
    pub last_error: Option<Fault>,
    /// How many events it is still owed.
    pub pending: u64,
    /// How many events were given up on.
    pub abandoned: u64,
}

/// Registers a webhook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateWebhook {
    /// `https://` or `http://`, of at most 2,000 characters, with no user or password.
    pub url: String,
}

impl CreateWebhook {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into() }
    }
}
