//! The `berth` command line.

mod agents;
mod arguments;
mod ask;
mod checkpoints;
mod command;
mod connection;
mod copy;
mod doctor;
mod input;
mod interrupt;
mod patience;
mod pause;
mod projects;
mod report;
mod serve;
mod shell;
mod terminal;
mod timeline;
mod web;

use std::process::ExitCode;

use berth_protocol::api::Fault;
use clap::{ArgMatches, FromArgMatches};
use clap_complete::Shell;
use serde_json::json;

use self::{
    arguments::{Action, Arguments},
    terminal::Output,
};
use crate::config::Sources;

/// The status when Berth failed rather than what it was to run, as with `env` and `timeout`.
const BERTH_FAILED: u8 = 125;
/// The status of a process that SIGPIPE ended.
const READER_LEFT: u8 = 141;

pub fn main() -> ExitCode {
    // It fails only if there is a provider already, and this is the only one that is linked.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let matches = arguments::command().get_matches();
    let Arguments { json, action } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let flags = matches.subcommand().map_or(&matches, |(_, flags)| flags);
    let output = Output { json };
    let failure = match action {
        Action::Run { .. } | Action::Exec { .. } | Action::Shell { .. } | Action::Ask(_) => BERTH_FAILED,
        _ => 1,
    };

    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(perform(action, flags, output));
        // A thread may be stuck on a lock or a pipe that nobody cares about any more.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        terminal::note(format_args!("{error:#}"));
        if json {
            let _ = output.show(&json!({ "error": fault(&error) }), Vec::new);
        }
        failure.into()
    })
}

async fn perform(action: Action, flags: &ArgMatches, output: Output) -> anyhow::Result<ExitCode> {
    let sources = || Sources::load(flags);
    match action {
        Action::Serve => serve::serve(&sources()?, output).await,
        Action::Run { opening, command } => command::run(&sources()?, opening, command, output).await,
        Action::Open { opening, no_wait } => projects::open(&sources()?, opening, no_wait, output).await,
        Action::List { state } => projects::list(&sources()?, state, output).await,
        Action::Status { canvas } => projects::status(&sources()?, &canvas, output).await,
        Action::Exec { canvas, env, command } => {
            command::exec(&sources()?, &canvas, env, command, output).await
        }
        Action::Cp { source, destination } => copy::copy(&sources()?, &source, &destination, output).await,
        Action::Shell { canvas, agent, attach } => {
            shell::shell(&sources()?, &canvas, agent, attach, output).await
        }
        Action::Ask(asking) => ask::ask(&sources()?, asking, output).await,
        Action::Approve { canvas, approval, deny } => {
            ask::approve(&sources()?, &canvas, &approval, deny, output).await
        }
        Action::Events { canvas, request, last, follow } => {
            timeline::events(&sources()?, &canvas, request, last, follow, output).await
        }
        Action::Checkpoints { canvas, limit } => checkpoints::list(&sources()?, &canvas, limit, output).await,
        Action::Restore { canvas, checkpoint } => {
            checkpoints::restore(&sources()?, &canvas, &checkpoint, output).await
        }
        Action::Close { canvas, force, no_wait } => {
            projects::close(&sources()?, &canvas, force, no_wait, output).await
        }
        Action::Move { canvas } => projects::move_repository(&sources()?, &canvas, output).await,
        Action::Pause { note, free_blocked } => pause::pause(&sources()?, note, free_blocked, output).await,
        Action::Resume => pause::resume(&sources()?, output).await,
        Action::Web => web::web(&sources()?, output).await,
        Action::Doctor => doctor::doctor(sources(), output).await,
        Action::Completions { shell } => completions(shell, output),
    }
}

fn completions(shell: Shell, output: Output) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut arguments::command(), "berth", &mut script);
    let script = String::from_utf8(script)?;
    if output.json {
        output.show(&json!({ "shell": shell.to_string(), "script": script }), Vec::new)?;
    } else {
        terminal::print(&script)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A failure as `--json` gives it, with the server's code if it has one.
fn fault(error: &anyhow::Error) -> Fault {
    match error.downcast_ref().and_then(berth_client::Error::problem) {
        Some(problem) => Fault::new(&problem.code, &problem.detail),
        None => Fault::new("berth_failed", format!("{error:#}")),
    }
}
