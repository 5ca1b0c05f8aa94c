//! `berth`: the orchestrator and its command line. What is public here is so only for the tests.

pub mod api;
mod arbiter;
mod catalogue;
pub mod cli;
pub mod config;
mod crash;
pub mod credentials;
pub mod data_dir;
mod feed;
pub mod forge;
mod gateway;
pub mod lifecycle;
mod metrics;
mod preview;
pub mod project;
mod pusher;
mod queue;
mod receipt;
mod reconciler;
mod replicas;
pub mod runtime;
mod server;
mod signals;
pub mod store;
pub mod tls;
mod webhooks;

pub use berth_service::{clock, random};
