//! The tunnel's messages about terminals, and the limits that both ends keep.

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, TerminalId,
    api::{Fault, Terminal},
};

/// The subprotocol of a viewer's WebSocket.
pub const SUBPROTOCOL: &str = "berth.terminal.v1";
/// The largest frame of input or output, in the tunnel and on a viewer's WebSocket.
pub const MAX_FRAME_BYTES: usize = 64 << 10;
/// The most terminals that a machine remembers, running or ended.
pub const MAX_TERMINALS: usize = 32;
/// The most columns, and the most rows.
pub const MAX_SIDE: u16 = 1000;

/// The daemon answers each with a [`Reply`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Call {
    Open(Open),
    List,
    /// Answered once the terminal's session has ended.
    Delete {
        id: TerminalId,
    },
    /// After [`Reply::Attached`] the daemon sends [`Output`] and the gateway [`Input`]. Without an
    /// offset, output begins with the oldest byte that is kept.
    Attach {
        id: TerminalId,
        offset: Option<u64>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Open {
    pub id: TerminalId,
    /// The project's generation when the API admitted the call.
    pub generation: i64,
    pub agent: Option<AgentId>,
    /// The image's shell, if absent.
    pub command: Option<Vec<String>>,
    pub size: Size,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    Opened { terminal: Terminal },
    Listed { terminals: Vec<Terminal> },
    Deleted,
    Attached { terminal: Terminal, offset: u64 },
    Refused { fault: Fault },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Output {
    /// One frame of bytes follows.
    Bytes,
    Skipped {
        offset: u64,
        missed: u64,
    },
    Resized(Size),
    /// Last.
    Exited {
        exit_code: i32,
    },
    /// Sending it shows the daemon whether the viewer is still there.
    Heartbeat,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Input {
    /// One frame of bytes follows.
    Bytes,
    Resize(Size),
}
