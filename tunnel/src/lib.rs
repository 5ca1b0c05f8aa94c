//! The tunnel between a machine and the gateway: one WebSocket that carries many streams.
//!
//! The daemon calls [`dial`] and the gateway [`accept`]. From then on the two ends are alike: each
//! has a [`Tunnel`] to open streams and an [`Incoming`] for those of its peer. Each stream has its
//! own flow control, so one that floods or stalls holds up no other. What the streams say is in
//! `berth_protocol::tunnel`.

#![forbid(unsafe_code)]

mod connection;
mod handshake;
mod route;
mod stream;

pub use connection::{Incoming, Tunnel};
pub use handshake::{Knock, Opening, accept, dial, upgrade};
pub use route::{Route, Transport, connector, server_name};
pub use stream::{MAX_FRAME_BYTES, Reader, Stream, Writer};
