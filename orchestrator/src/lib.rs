//! `berth`: the orchestrator and its command line.

pub mod config;
pub mod forge;
pub mod runtime;
