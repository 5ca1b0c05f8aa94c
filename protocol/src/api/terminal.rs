//! Terminals in a machine, and the text frames of their WebSocket.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Problem;
use crate::{AgentId, TerminalId};

/// A terminal to open.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateTerminal {
    /// Opens it as that agent and in its home, for a vendor's own login. Otherwise it opens in `/workspace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<AgentId>,
    /// The program and its arguments. By default `bash`, or `sh` in an image without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// 1 to 1,000; 80 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<u16>,
    /// 1 to 1,000; 24 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u16>,
}

/// A pseudo-terminal in the project's machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Terminal {
    pub id: TerminalId,
    pub agent_id: Option<AgentId>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub columns: u16,
    pub rows: u16,
    /// How many bytes it has printed. Attaching at this offset replays nothing.
    pub offset: u64,
    pub viewers: u32,
    /// Null while its program runs. 128 + the signal's number if a signal ended it.
    pub exit_code: Option<i32>,
}

/// A text frame from the server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum TerminalEvent {
    /// First. The next byte of output has this offset.
    Attached { offset: u64, terminal: Terminal },
    /// `missed` bytes will not come, and the next has this offset.
    Skipped { offset: u64, missed: u64 },
    /// A viewer, perhaps this one, has changed the size.
    Resized { columns: u16, rows: u16 },
    /// Last, after all output: the program has ended.
    Exit { exit_code: i32 },
    /// Last: why the attachment ends. After a status of 503, attach again.
    Error { problem: Problem },
    /// A message of a later release.
    #[serde(other)]
    Unknown,
}

/// A text frame from a viewer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum TerminalControl {
    /// Each from 1 to 1,000. The latest from any viewer counts.
    Resize { columns: u16, rows: u16 },
}
