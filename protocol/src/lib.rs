//! Berth's ids and wire types. Nothing here does I/O.

#![forbid(unsafe_code)]

pub mod api;
pub mod history;
mod ids;
pub mod machine;
pub mod origin;
pub mod tunnel;

pub use ids::{CommitId, InvalidId, MachineId, ProjectId};
