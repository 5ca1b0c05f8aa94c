//! `berth`: the orchestrator and its command line. What is public here is so only for the tests.

pub mod api;
mod catalogue;
pub mod cli;
pub mod clock;
pub mod config;
mod crash;
pub mod credentials;
pub mod data_dir;
mod feed;
pub mod forge;
mod gateway;
pub mod lifecycle;
mod metrics;
pub mod project;
mod pusher;
mod queue;
pub mod random;
mod receipt;
mod reconciler;
mod replicas;
pub mod runtime;
mod server;
mod signals;
pub mod store;
pub mod tls;
mod webhooks;
