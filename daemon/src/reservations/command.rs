//! `berthd reserve`, `berthd release` and `berthd reservations`.

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use serde_json::json;
use tokio::runtime;

use super::{
    Refusal,
    caller::{self, INVALID, printable},
    desk::Ask,
};

const STATUSES: &str =
    "Exit status: 0 done, 1 refused, 2 wrong usage, 3 held by another, 4 arbiter unavailable.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Reserve files and directories for the calling agent: all of them, or none
    #[command(after_help = STATUSES)]
    Reserve {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
        /// How long it lasts: 300 by default. In a request it is renewed until that ends
        #[arg(long, value_name = "SECONDS")]
        ttl: Option<u64>,
        /// How long to queue if another holds them: 0 by default, 600 at most
        #[arg(long, value_name = "SECONDS")]
        wait: Option<u64>,
        #[command(flatten)]
        output: Output,
    },
    /// Release the calling agent's reservations, each with all of its paths
    #[command(after_help = STATUSES)]
    Release {
        #[arg(required_unless_present = "all", value_name = "ID | PATH")]
        names: Vec<String>,
        /// Every reservation of the agent's
        #[arg(long, conflicts_with = "names")]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List who holds which files
    #[command(after_help = STATUSES)]
    Reservations {
        #[command(flatten)]
        output: Output,
    },
}

#[derive(clap::Args)]
pub struct Output {
    /// Print the answer or the refusal as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    // From a directory that has been removed, only absolute paths lead into the workspace.
    let directory = env::current_dir().unwrap_or_else(|_| "/proc".into());
    let (ask, Output { json }) = match command {
        Command::Reserve { paths, ttl, wait, output } => {
            (caller::reserve(&directory, &paths, ttl, wait), output)
        }
        Command::Release { names, all, output } => (caller::release(&directory, &names, all), output),
        Command::Reservations { output } => (Ok(Ask::List), output),
    };
    let remark = |text: &str| drop(writeln!(io::stderr(), "berthd: {}", printable(text)));
    let outcome = runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        if crate::paired::is_agent() {
            return Err(Refusal::new(super::NO_ARBITER, "A paired machine takes no part in reservations."));
        }
        let ask = ask?;
        let (words, is_one) = (caller::wording(&ask), matches!(ask, Ask::Reserve(_)));
        let reservations = caller::call(ask, |detail| remark(&format!("waiting: {detail}"))).await?;
        Ok::<_, Refusal>(match json {
            true if is_one => json!(reservations.first()).to_string(),
            true => json!({ "items": reservations }).to_string(),
            false => words(&reservations),
        })
    });
    // Whoever has stopped reading needs no word of that.
    match &outcome {
        Ok(text) => drop(writeln!(io::stdout(), "{text}")),
        Err(refusal) if json => drop(writeln!(io::stdout(), "{}", json!(refusal))),
        Err(refusal) => remark(&refusal.fault.to_string()),
    }
    Ok(outcome.map_or_else(|refusal| status(&refusal), |_| 0).into())
}

fn status(refusal: &Refusal) -> u8 {
    match refusal.fault.code.as_str() {
        INVALID => 2,
        _ if refusal.is_conflict() => 3,
        _ if refusal.is_outage() || refusal.is_for_lack_of_an_arbiter() => 4,
        _ => 1,
    }
}
