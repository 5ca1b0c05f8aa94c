//! berthd, the first process of a machine: it restores the workspace, runs commands and saves.
//!
//! [`init`] is PID 1 and keeps one [`worker`] alive. The worker dials the gateway ([`link`]),
//! answers its [`calls`], and has the [`saver`] drive the [`checkpoint`] engine. No daemon
//! listens on a port or knows of the store, the forge or the runtime.

mod admission;
mod agents;
mod calls;
mod checkpoint;
mod chore;
mod domain;
mod exec;
mod files;
mod guard;
mod init;
mod keep;
mod link;
mod markers;
mod meter;
mod namespace;
mod notices;
mod origin;
mod ports;
mod process;
mod reservations;
mod saver;
mod settings;
mod setup;
mod socket;
mod terminal;
mod tools;
mod witness;
mod worker;

use std::{io, process::ExitCode};

use clap::Parser;
use tracing::level_filters::LevelFilter;

/// The first process of a Berth machine, and the commands with which its agents reserve files.
#[derive(Parser)]
#[command(name = "berthd", version)]
enum Command {
    #[command(flatten)]
    Reserving(reservations::command::Command),
    /// Run as the machine's PID 1
    Run,
    /// Copy this program, for a machine whose image lacks it
    Install { destination: std::path::PathBuf },
    #[command(hide = true)]
    Worker,
    /// Keeps an agent's processes together. `owner` is for a later daemon to read
    #[command(hide = true)]
    Hold { socket: std::os::fd::RawFd, owner: Vec<String> },
    /// One end of `berth doctor`'s test of the network
    #[command(hide = true)]
    Listen { port: u16 },
    /// The other end
    #[command(hide = true)]
    Probe { addresses: Vec<std::net::SocketAddr> },
    /// The commands for reserving, as an agent's tools
    #[command(hide = true)]
    Mcp,
    /// Git's remote helper for `origin`
    #[command(hide = true)]
    GitRemote { remote: std::ffi::OsString, url: Option<std::ffi::OsString> },
}

/// The whole of `berthd`.
pub fn main() -> ExitCode {
    let command = Command::parse();
    // By default a log line that cannot be written, as on a full disk, ends in a panic.
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    // An agent keeps what its tools print.
    let level = if matches!(command, Command::Mcp) { LevelFilter::WARN } else { LevelFilter::INFO };
    logs.with_max_level(level).with_ansi(false).with_target(false).init();
    let outcome = match command {
        Command::Reserving(command) => reservations::command::run(command),
        Command::Mcp => reservations::mcp::run(),
        Command::Run => init::run(),
        Command::Install { destination } => tools::install(&destination),
        Command::Listen { port } => tools::listen(port),
        Command::Probe { addresses } => tools::probe(&addresses),
        Command::Worker => worker::run(),
        Command::Hold { socket, .. } => agents::holder::run(socket),
        Command::GitRemote { .. } => Ok(origin::helper::run()),
    };
    outcome.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        ExitCode::FAILURE
    })
}
