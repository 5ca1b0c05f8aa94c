//! `berthd` on an owner's own computer. The server is not trusted here: it can queue requests, and the
//! [`config`] on this computer says what becomes of them.
//!
//! [`session`] answers two kinds of stream and refuses the rest. [`desk`] vets each request, [`consent`]
//! asks the owner, [`quarters`] confines the agents, and [`crossing`] is their one way out.

mod ask;
mod config;
#[cfg(target_os = "linux")]
mod confine;
mod consent;
mod crossing;
mod desk;
mod enrol;
mod host;
mod log;
mod profile;
mod quarters;
mod reach;
mod server;
mod service;
mod session;
mod status;
#[cfg(target_os = "linux")]
mod toolchain;

use std::{path::PathBuf, process::ExitCode};

use self::profile::{Profile, Which};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pair this computer, with the present directory as the one that agents work in
    Pair {
        /// From POST /v1/pairings, or the web app
        url: String,
        code: String,
        /// Trust this CA for the server, in place of the system's
        #[arg(long, value_name = "FILE")]
        ca: Option<PathBuf>,
        /// Take approvals only from `berthd allow` on this computer, and none through the server
        #[arg(long)]
        approve_here: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Serve in the foreground: as a paired machine, or as a cloud machine's PID 1
    #[command(after_help = "Exit status: 0 stopped, 1 failed, 3 revoked or deleted.")]
    Run {
        #[arg(long, hide = true)]
        service: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Show the pairing's configuration, the daemon's process id and where its log is
    Status {
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Show the paired daemon's log, which has every message that it has sent
    Logs {
        /// Go on with each new line
        #[arg(short, long)]
        follow: bool,
        /// Show each message whole, as JSON
        #[arg(long)]
        bodies: bool,
        #[command(flatten)]
        which: Which,
    },
    /// List what waits for the owner's approval
    Approvals(Which),
    /// Allow one of those
    Allow {
        id: String,
        #[command(flatten)]
        which: Which,
    },
    /// Deny one of those
    Deny {
        id: String,
        #[command(flatten)]
        which: Which,
    },
    /// For an agent on a paired machine: run one command outside its confinement, if the owner allows it
    #[command(after_help = "Exit status: the command's, or 125 if it did not run.")]
    Ask {
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Run the paired daemon as a service of this user's
    #[command(subcommand)]
    Service(service::Command),
    /// Stop the daemon and its service, revoke the machine, and remove its key and its agents' homes
    Unpair(Which),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = match command {
        Command::Ask { command } => return Ok(ask::run(command)),
        Command::Run { service, which } => {
            let ended = runtime.block_on(session::run(Profile::paired(&which)?, service));
            // Dropping it would wait for a walk of the working directory.
            runtime.shutdown_background();
            return ended;
        }
        Command::Pair { url, code, ca, approve_here, which } => {
            runtime.block_on(enrol::pair(&Profile::named(&which)?, &url, &code, ca, approve_here))
        }
        Command::Unpair(which) => runtime.block_on(enrol::unpair(&Profile::paired(&which)?)),
        Command::Status { json, which } => status::show(&Profile::paired(&which)?, json),
        Command::Logs { follow, bodies, which } => log::show(&Profile::named(&which)?, follow, bodies),
        Command::Approvals(which) => consent::list(&Profile::paired(&which)?),
        Command::Allow { id, which } => consent::decide(&Profile::paired(&which)?, &id, true),
        Command::Deny { id, which } => consent::decide(&Profile::paired(&which)?, &id, false),
        Command::Service(command) => service::run(command),
    };
    match done {
        // As when the output goes to `head`.
        Err(error)
            if error.downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::BrokenPipe) => {}
        done => done?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Text from the server or an agent, with what could move a terminal's cursor or reorder it spelt out.
pub fn plain(text: &str) -> String {
    let hides = |c: char| {
        (c.is_control() && c != '\n')
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().map(|c| if hides(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// The same, on one line.
fn one_line(text: &str) -> String {
    plain(text).replace('\n', "\\n")
}

/// Whether an agent of a paired machine has started this process.
pub fn is_agent() -> bool {
    std::env::var_os(ask::VARIABLE).is_some()
}
