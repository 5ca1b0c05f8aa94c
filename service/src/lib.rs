//! What Berth's two servers, the orchestrator and the arbiter, do alike. It knows nothing of projects
//! or reservations.

#![forbid(unsafe_code)]

pub mod clock;
pub mod cors;
pub mod database;
pub mod extract;
pub mod log;
pub mod parse;
pub mod preview;
pub mod problem;
pub mod random;
pub mod stream;
pub mod token;
