//! The commands of `berthd` in a cloud machine.

use std::{env, ffi::OsString, io, net::SocketAddr, path::PathBuf, process::ExitCode};

use berth_protocol::machine::{GATEWAY_VARIABLE, ID_VARIABLE};
use tracing::level_filters::LevelFilter;

use crate::{init, origin, reservations, tools, worker};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Reserving(reservations::command::Command),
    /// Copy this program, for a machine whose image lacks it
    Install { destination: PathBuf },
    #[command(hide = true)]
    Worker,
    /// One end of `berth doctor`'s test of the network
    #[command(hide = true)]
    Listen { port: u16 },
    /// The other end
    #[command(hide = true)]
    Probe { addresses: Vec<SocketAddr> },
    /// The commands for reserving, as an agent's tools
    #[command(hide = true)]
    Mcp,
    /// Git's remote helper for `origin`
    #[command(hide = true)]
    GitRemote { remote: OsString, url: Option<OsString> },
}

/// Whether a runtime has started this process.
pub fn is_machine() -> bool {
    env::var_os(ID_VARIABLE).is_some() || (std::process::id() == 1 && env::var_os(GATEWAY_VARIABLE).is_some())
}

/// With no command, it is the machine's PID 1.
pub fn run(command: Option<Command>) -> ExitCode {
    // By default a log line that cannot be written, as on a full disk, ends in a panic.
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    // An agent keeps what its tools print.
    let level = if matches!(command, Some(Command::Mcp)) { LevelFilter::WARN } else { LevelFilter::INFO };
    logs.with_max_level(level).with_ansi(false).with_target(false).init();
    let outcome = match command {
        None => init::run(),
        Some(Command::Reserving(command)) => reservations::command::run(command),
        Some(Command::Mcp) => reservations::mcp::run(),
        Some(Command::Install { destination }) => tools::install(&destination),
        Some(Command::Listen { port }) => tools::listen(port),
        Some(Command::Probe { addresses }) => tools::probe(&addresses),
        Some(Command::Worker) => worker::run(),
        Some(Command::GitRemote { .. }) => Ok(origin::helper::run()),
    };
    outcome.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        ExitCode::FAILURE
    })
}
