//! berthd, the daemon of a machine.
//!
//! In a cloud machine, [`init`] is PID 1 and keeps one [`worker`] alive. The worker dials the gateway
//! ([`link`]), answers its [`calls`], and has the [`saver`] drive the [`checkpoint`] engine. On an owner's
//! own computer it is [`paired`], which shares only the [`agents`] with that, and needs no Linux. No
//! daemon listens on a port or knows of the store, the forge or the runtime.

mod agents;
mod census;
mod domain;
mod paired;
mod sensitive;

#[cfg(target_os = "linux")]
mod admission;
#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod checkpoint;
#[cfg(target_os = "linux")]
mod chore;
#[cfg(target_os = "linux")]
mod cloud;
#[cfg(target_os = "linux")]
mod exec;
#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod guard;
#[cfg(target_os = "linux")]
mod init;
#[cfg(target_os = "linux")]
mod keep;
#[cfg(target_os = "linux")]
mod link;
#[cfg(target_os = "linux")]
mod markers;
#[cfg(target_os = "linux")]
mod meter;
#[cfg(target_os = "linux")]
mod namespace;
#[cfg(target_os = "linux")]
mod notices;
#[cfg(target_os = "linux")]
mod origin;
#[cfg(target_os = "linux")]
mod ports;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod reservations;
#[cfg(target_os = "linux")]
mod saver;
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
mod setup;
#[cfg(target_os = "linux")]
mod socket;
#[cfg(target_os = "linux")]
mod terminal;
#[cfg(target_os = "linux")]
mod tools;
#[cfg(target_os = "linux")]
mod witness;
#[cfg(target_os = "linux")]
mod worker;

/// Public only for the benchmarks.
#[cfg(target_os = "linux")]
pub mod engine {
    pub use crate::{
        checkpoint::{Effort, Engine, Gateway, Result},
        markers::Markers,
    };
}

use std::process::ExitCode;

use clap::Parser;

/// The daemon of a Berth machine: a cloud machine's first process, or what pairs your own computer.
#[derive(Parser)]
#[command(name = "berthd", version)]
enum Command {
    #[command(flatten)]
    Paired(paired::Command),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Cloud(cloud::Command),
    /// Keeps an agent's processes together. `owner` is for a later daemon to read
    #[command(hide = true)]
    Hold { socket: std::os::fd::RawFd, owner: Vec<String> },
}

/// The whole of `berthd`.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        #[cfg(target_os = "linux")]
        Command::Paired(paired::Command::Run { .. }) if cloud::is_machine() => return cloud::run(None),
        #[cfg(target_os = "linux")]
        Command::Cloud(command) => return cloud::run(Some(command)),
        Command::Paired(command) => paired::run(command),
        Command::Hold { socket, .. } => agents::holder::run(socket),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("berthd: {}", paired::plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
