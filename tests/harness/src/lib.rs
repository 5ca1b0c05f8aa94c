//! Real servers for Berth's tests, and the stand-in for GitHub.

pub mod arbiter;
pub mod certificates;
pub mod checkout;
pub mod gitea;
pub mod github;
pub mod memory;
pub mod patient;
pub mod pool;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod receiver;
pub mod scenarios;
pub mod scripted;
pub mod server;
pub mod soak;
pub mod user;
pub mod wait;
