//! Berth's ids and wire types. Nothing here does I/O.

#![forbid(unsafe_code)]

pub mod api;
pub mod arbiter;
pub mod files;
pub mod history;
mod ids;
pub mod machine;
pub mod objects;
pub mod origin;
pub mod paired;
pub mod preview;
pub mod redact;
pub mod rules;
pub mod terminal;
pub mod tunnel;
pub mod work;

pub use ids::{
    AgentId, ApprovalId, ArtifactId, CommitId, InvalidId, MachineId, PreviewId, ProjectId, RequestId,
    ReservationId, TerminalId,
};
