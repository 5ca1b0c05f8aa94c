//! Real servers for Berth's tests, and the stand-in for GitHub.

pub mod postgres;
pub mod process;
pub mod server;
pub mod wait;
