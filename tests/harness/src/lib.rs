//! Real servers for Berth's tests, and the stand-in for GitHub.

pub mod checkout;
pub mod gitea;
pub mod github;
pub mod postgres;
pub mod process;
pub mod scenarios;
pub mod server;
pub mod user;
pub mod wait;
