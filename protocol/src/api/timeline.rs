//! A project's timeline. No type here has a field for a file's content or for an environment.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Actor, ToolKind};
use crate::{AgentId, ProjectId, RequestId, ReservationId};

/// Something that happened in a project.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TimelineEvent {
    /// Counts from 1 in the project, with no gap.
    pub id: u64,
    pub project_id: ProjectId,
    pub request_id: Option<RequestId>,
    pub agent_id: Option<AgentId>,
    /// Counts from 1 in the request, with no gap.
    pub seq: Option<u64>,
    /// Says what the payload is. A later release may add more.
    #[serde(rename = "type")]
    pub kind: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[schema(value_type = Object)]
    pub payload: serde_json::Value,
}

/// The payload of `message`: the next piece of what the agent says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub text: String,
}

/// The payload of `tool_call`. A later one with the same `call` replaces it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ToolCall {
    /// Counts from 1 in the request.
    pub call: u32,
    pub kind: ToolKind,
    /// One line.
    pub title: String,
    /// Relative to the workspace, or absolute if outside it.
    pub paths: Vec<String>,
    pub state: ToolState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolState {
    Running,
    Completed,
    Failed,
    #[serde(other)]
    Unknown,
}

/// The payload of `diff`: a file that a tool changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Diff {
    pub path: String,
    /// Lines.
    pub added: u32,
    /// Lines.
    pub removed: u32,
}

/// The payload of `command`: one that has ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CommandRun {
    /// Its first line.
    pub command: String,
    /// Null if the agent does not say.
    pub exit_code: Option<i32>,
    /// The last 40 lines that it printed.
    pub output: String,
    /// It printed more.
    pub truncated: bool,
}

/// The payload of `notice`: something that Berth has to say about the request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    /// Stable: programs may match on it.
    pub code: String,
    pub detail: String,
}

/// The payload of `reservation.bypassed`: reserved files were changed on the disk, and not by their holder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Bypass {
    pub reservation_id: ReservationId,
    pub holder: Actor,
    /// Up to 20 of those that changed.
    pub paths: Vec<String>,
    /// More did.
    pub truncated: bool,
    /// The agent that changed them. Null if a person's command did, or if it cannot be told.
    pub writer: Option<Actor>,
}
