//! What a daemon says about the ports in its machine, and on a connection to one.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// The most connections to ports that one machine has at a time. The rest of its tunnel's streams
/// stay free for commands and checkpoints.
pub const MAX_CONNECTIONS: usize = 48;
/// The largest frame on a connection.
pub const MAX_CHUNK_BYTES: usize = 64 << 10;
/// The most entries in a [`Listeners`].
pub const MAX_LISTENERS: usize = 2000;

/// The TCP sockets that listen, lowest port first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listeners {
    pub addresses: Vec<SocketAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ConnectReply {
    /// From here on each frame, either way, holds the connection's bytes. An empty frame ends one
    /// direction, and the stream's end breaks the connection.
    Connected,
    /// Nothing took the connection, on 127.0.0.1 or on ::1.
    Refused,
    /// The machine has [`MAX_CONNECTIONS`].
    Full,
}
