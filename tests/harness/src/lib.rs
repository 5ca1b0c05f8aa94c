//! Real servers for Berth's tests, and the stand-in for GitHub.

pub mod checkout;
pub mod gitea;
pub mod github;
pub mod memory;
pub mod patient;
pub mod postgres;
pub mod process;
pub mod scenarios;
pub mod server;
pub mod soak;
pub mod user;
pub mod wait;
