//! The work stream, on which a machine takes its agents' requests and reports on them.
//!
//! The gateway opens it on each connection, and anew if it breaks. Both ends say what is, so any message may be said
//! again after a reconnect. The store ties a request to one machine before [`Order::Start`] is sent, and
//! the daemon writes down that it has started before it starts anything: so nothing runs twice.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    AgentId, RequestId,
    api::{AgentRuntime, CommandRun, DetectedRuntime, Diff, Fault, Message, Notice, Permission, ToolCall},
};

/// Of a message, or of a command's output.
pub const MAX_TEXT_BYTES: usize = 16 << 10;
/// Of a title, a path, a notice, or the command of a [`CommandRun`].
pub const MAX_LINE_BYTES: usize = 1024;
/// Of the command in a [`Permission`].
pub const MAX_COMMAND_BYTES: usize = 4096;
pub const MAX_PATHS: usize = 50;
pub const MAX_OUTPUT_LINES: usize = 40;
/// In one [`Report::Entries`].
pub const MAX_BATCH: usize = 100;
/// Of one request. The daemon ends one that would have more, and so does the gateway.
pub const MAX_ENTRIES: u64 = 20_000;
/// Of one request's entries as JSON, likewise.
pub const MAX_ENTRY_BYTES: u64 = 16 << 20;
/// Of a project, each with one request under way at most.
pub const MAX_AGENTS: usize = 32;
pub const MAX_ATTACHMENTS: usize = 16;
/// Of one request's attachments together.
pub const MAX_ATTACHED_BYTES: usize = 8 << 20;
pub const MAX_ARTIFACTS: usize = 10;
pub const MAX_ARTIFACT_BYTES: usize = 5 << 20;

/// What a daemon can do. One that reports none has no work stream, terminals, files or ports.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Abilities {
    /// The kernel's version of Landlock, if it has any.
    pub landlock: Option<u32>,
    pub runtimes: Vec<DetectedRuntime>,
}

/// From the gateway.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Order {
    /// First, and on each change. The daemon removes every other agent with its home, and stops and
    /// forgets every other request. It sends what is not yet recorded of these.
    Roster { agents: Vec<AgentId>, requests: Vec<Underway> },
    /// Of a request in the roster of which nothing is recorded. One frame of bytes follows for each
    /// attachment. The daemon ignores it if it has the request already. An agent gets one at a time.
    Start(Job),
    /// The store has the request's entries up to and with this index, so the daemon may drop them.
    Recorded { request: RequestId, index: u64 },
    #[serde(other)]
    Unknown,
}

/// A request that the store has given to this machine, and that has not ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Underway {
    pub id: RequestId,
    /// As in [`Order::Recorded`].
    pub recorded: u64,
    /// Stop it. One that has not started never does, and ends as cancelled.
    pub cancel: bool,
    pub answers: Vec<Answer>,
}

/// The decision on an [`Entry::Permission`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// The entry's.
    pub index: u64,
    pub allow: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub request: RequestId,
    /// The project's, when the request was given to the machine.
    pub generation: i64,
    pub agent: AgentId,
    pub name: String,
    pub runtime: AgentRuntime,
    pub command: Option<Vec<String>>,
    /// A `shell` agent has rules, and so asks permission for its prompt.
    pub ask_first: bool,
    pub prompt: String,
    /// The project's, with its credentials. It is never written down.
    pub env: BTreeMap<String, String>,
    /// The sender's names for them, which are not to be trusted as paths.
    pub attachments: Vec<String>,
    pub timeout_seconds: u64,
    /// Told only to a paired machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender: Option<Sender>,
}

/// Who made a request, as the server knows them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sender {
    pub name: String,
    pub is_owner: bool,
}

/// From the daemon.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Report {
    /// A request's entries count from 1. The gateway skips those that it has, and breaks the stream
    /// at a gap. One frame of bytes follows for each [`Entry::Artifact`].
    Entries { request: RequestId, first: u64, entries: Vec<Dated> },
    /// The daemon cannot go on from what is recorded: it has lost the request's entries, or has run
    /// it to its end before, which a store that was restored does not know. The request fails.
    Lost { request: RequestId, fault: Fault },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dated {
    #[schema(value_type = String)]
    pub at: Timestamp,
    pub entry: Entry,
}

/// What a request did, masked and cut to the limits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    Message(Message),
    ToolCall(ToolCall),
    Diff(Diff),
    Command(CommandRun),
    Notice(Notice),
    /// The agent waits for an [`Answer`].
    Permission(Permission),
    /// The owner has answered the permission with this index at the machine. It counts only from a
    /// paired one.
    Decided {
        index: u64,
        allow: bool,
    },
    Artifact {
        path: String,
    },
    /// Last.
    Ended(Ending),
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Ending {
    Completed { exit_code: Option<i32> },
    Failed { fault: Fault, exit_code: Option<i32> },
    Cancelled { fault: Fault },
}

impl Ending {
    pub fn failed(code: &str, detail: impl Into<String>) -> Self {
        Self::Failed { fault: Fault::new(code, detail), exit_code: None }
    }
}
