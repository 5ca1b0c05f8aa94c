//! Agents, the requests that they work on, and the permissions that they ask for.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use utoipa::ToSchema;

use super::{Actor, Fault};
use crate::{AgentId, ApprovalId, ArtifactId, MachineId, RequestId};

/// What runs an agent's requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentRuntime {
    /// Runs each prompt with `sh -c`.
    Shell,
    /// The agent's `command`, which speaks the Agent Client Protocol.
    Acp,
    ClaudeCode,
    Codex,
    Gemini,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for AgentRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for AgentRuntime {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}

/// A runtime whose program a machine has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DetectedRuntime {
    pub runtime: AgentRuntime,
    /// Null if the program does not say.
    pub version: Option<String>,
}

/// An agent's definition, which outlives the machine. Its home and its conversation do not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub id: AgentId,
    pub name: String,
    pub runtime: AgentRuntime,
    pub command: Option<Vec<String>>,
    pub rules: Vec<Rule>,
    /// The paired machine that it works on. Null for the project's cloud machine.
    #[serde(default)]
    pub machine_id: Option<MachineId>,
    pub state: AgentState,
    pub created_by: Actor,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentState {
    Idle,
    /// It has a request that has not ended.
    Working,
    /// Its last request failed with `login_required`.
    NeedsLogin,
    #[serde(other)]
    Unknown,
}

/// Defines an agent. Nothing starts until its first request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateAgent {
    /// 1 to 100 characters, and no other agent's in the project.
    pub name: String,
    pub runtime: AgentRuntime,
    /// The program and its arguments: for `acp`, or in place of a preset's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// At most 100. Only an admin may give one that allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<Rule>>,
    /// A paired machine of the project's owner, whose own configuration then gives the `command`. A
    /// project token may not give it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_id: Option<MachineId>,
}

impl CreateAgent {
    pub fn new(name: impl Into<String>, runtime: AgentRuntime) -> Self {
        Self { name: name.into(), runtime, command: None, rules: None, machine_id: None }
    }
}

/// Changes the fields that it gives.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UpdateAgent {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Only an admin may change them. They hold from the next permission request on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<Rule>>,
}

/// Answers the permission requests that meet all of its conditions. Of the rules that apply, `deny`
/// outranks `ask`, which outranks `allow`. With none, an agent asks, and a `shell` prompt runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    pub action: RuleAction,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<ToolKind>,
    /// A glob, relative to the workspace unless absolute. To allow, every path must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The words that a command begins with. It never allows one that chains, substitutes or redirects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Rule {
    /// A rule with no conditions.
    pub fn new(action: RuleAction) -> Self {
        Self { action, kind: None, path: None, command: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RuleAction {
    Allow,
    Ask,
    Deny,
    #[serde(other)]
    Unknown,
}

/// What a tool does, as its agent says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolKind {
    Read,
    Edit,
    Delete,
    Move,
    Search,
    Execute,
    Fetch,
    #[default]
    Other,
    #[serde(other)]
    Unknown,
}

/// A prompt for an agent, and how far it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AgentRequest {
    pub id: RequestId,
    pub agent_id: AgentId,
    /// With known credentials masked.
    pub prompt: String,
    /// The names that the sender gave.
    pub attachments: Vec<String>,
    pub state: RequestState,
    /// Why it failed or was cancelled.
    pub reason: Option<Fault>,
    /// Of a `shell` request that ran to its end.
    pub exit_code: Option<i32>,
    pub created_by: Actor,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RequestState {
    Queued,
    AwaitingApproval,
    Running,
    Completed,
    Failed,
    Cancelled,
    #[serde(other)]
    Unknown,
}

impl RequestState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Queues a prompt behind the agent's earlier ones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateRequest {
    pub agent_id: AgentId,
    /// 1 byte to 100 KiB.
    pub prompt: String,
    /// At most 16, of 8 MiB together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attachments: Option<Vec<Attachment>>,
    /// 1 to 86,400; 21,600 by default. It counts from the start, and the request then fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u64>,
}

impl CreateRequest {
    pub fn new(agent_id: AgentId, prompt: impl Into<String>) -> Self {
        Self { agent_id, prompt: prompt.into(), attachments: None, timeout_seconds: None }
    }
}

/// A file that goes with a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Attachment {
    /// A label of at most 255 bytes, never a path.
    pub name: String,
    pub base64: String,
}

impl Attachment {
    pub fn new(name: impl Into<String>, base64: impl Into<String>) -> Self {
        Self { name: name.into(), base64: base64.into() }
    }
}

/// What an agent asks permission for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Permission {
    pub kind: ToolKind,
    pub title: String,
    /// Relative to the workspace, or absolute if outside it. Symbolic links are resolved.
    pub paths: Vec<String>,
    pub command: Option<String>,
    /// The command or the list of paths was too long to show whole, so no condition of a rule allows it.
    #[serde(default)]
    pub truncated: bool,
    #[serde(default)]
    pub about: Subject,
    #[serde(default)]
    pub needs: Approver,
}

/// What a permission is for. Only a paired machine asks for anything but a tool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    #[default]
    Tool,
    /// To begin the request at all.
    Request,
    /// To run a command outside the agent's confinement, with all of the owner's rights: `berthd ask`.
    Crossing,
    #[serde(other)]
    Unknown,
}

/// Who may allow a permission. Any admin may deny it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approver {
    /// An admin of the project, or a rule.
    #[default]
    Admin,
    /// The paired machine's owner, and no project token.
    Owner,
    /// The owner, with `berthd allow` on the paired machine.
    OwnerAtMachine,
    #[serde(other)]
    Unknown,
}

/// A permission request that a rule or an admin answers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub request_id: RequestId,
    pub agent_id: AgentId,
    #[serde(flatten)]
    pub permission: Permission,
    pub state: ApprovalState,
    /// Null while it is pending, and if a rule decided.
    pub decided_by: Option<Actor>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub decided_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalState {
    Pending,
    Allowed,
    Denied,
    /// Its request ended first.
    Withdrawn,
    #[serde(other)]
    Unknown,
}

/// An admin's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Decide {
    pub decision: Decision,
}

impl Decide {
    pub fn new(decision: Decision) -> Self {
        Self { decision }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    Allow,
    Deny,
}

/// A file that an agent made and that its reply names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Artifact {
    pub id: ArtifactId,
    pub request_id: RequestId,
    /// Relative to the workspace.
    pub path: String,
    pub bytes: u64,
    /// Guessed from its name.
    pub media_type: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}
