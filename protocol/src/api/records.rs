//! What is kept of the past: each machine's life, and who did what.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Actor;
use crate::{MachineId, ProjectId};

/// The time for which one machine was an owner's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub machine: MachineId,
    pub owner: String,
    /// It may have been forgotten since.
    pub project: ProjectId,
    pub image: String,
    /// Its name in the catalogue.
    pub size: String,
    /// When the project got it. Time in the warm pool is nobody's.
    #[schema(value_type = String, format = DateTime)]
    pub began_at: Timestamp,
    /// When it first took commands; null if it never did.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    /// When it was destroyed; null until then.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    /// How much of its life so far lies between the request's `from` and `to`.
    pub seconds: f64,
}

/// A request that changed something, or tried to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub actor: Actor,
    /// The id of the key or token that was used; null for the operator's.
    pub key: Option<String>,
    /// The method and the route, such as `POST /v1/projects/{id}/close`.
    pub action: String,
    /// The path of what was acted on or created.
    pub target: String,
    /// The owner whom it concerns.
    pub owner: Option<String>,
    /// The HTTP status. Null while the request is under way, or if the server stopped during it.
    pub status: Option<u16>,
}
