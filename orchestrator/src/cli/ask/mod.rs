//! `berth ask`: gives an agent a request, and follows it to its end.

mod approvals;
mod prompt;
mod watch;

use std::{cell::Cell, future::pending, process::ExitCode};

use anyhow::Context;
pub use approvals::approve;
use berth_client::{Agent, AgentRequest, Client, CreateRequest, Error, Project, RequestState, Wait};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::watch::Watch;
use super::{
    BERTH_FAILED, agents,
    arguments::Asking,
    connection::{Connection, Fallback},
    interrupt::Interrupts,
    patience::patiently,
    projects, report,
    terminal::{self, Output, Progress},
};
use crate::{config::Sources, random};

/// As with `timeout`.
const TIMED_OUT: u8 = 124;
/// The reasons for which neither the agent nor the prompt is to blame.
const BERTHS_FAULTS: [&str; 7] = [
    "machine_lost",
    "machine_restarted",
    "project_failed",
    "start_failed",
    "disk_full",
    "too_many_commands",
    "storage_full",
];

/// The wish to cancel the request.
#[derive(Default)]
struct Stop {
    token: CancellationToken,
    /// What to exit with because of it.
    status: Cell<Option<u8>>,
}

impl Stop {
    fn wish(&self, status: u8) {
        self.status.set(self.status.get().or(Some(status)));
        self.token.cancel();
    }
}

pub async fn ask(sources: &Sources, asking: Asking, output: Output) -> anyhow::Result<ExitCode> {
    let (prompt, attachments) = (prompt::text(&asking.prompt).await?, prompt::attachments(&asking.attach)?);
    Connection::with(sources, Fallback::Refuse, async |client| {
        let project = projects::named(client, &asking.canvas).await?;
        let agent = agents::choose(client, &project.id, asking.agent.as_deref(), asking.runtime).await?;
        let mut wanted = CreateRequest::new(agent.id.clone(), prompt);
        (wanted.attachments, wanted.timeout_seconds) = (attachments, asking.timeout_seconds);
        if asking.no_wait {
            let request = submit(client, &project, &wanted).await?;
            output.show(&json!({ "request": request, "events": [] }), || vec![request.id.to_string()])?;
            return Ok(ExitCode::SUCCESS);
        }

        let (mut interrupts, stop) = (Interrupts::catch()?, Stop::default());
        let impatience = async {
            stop.wish(interrupts.next().await);
            terminal::note("interrupted; cancelling the request (once more to leave at once)");
            interrupts.next().await
        };
        tokio::select! {
            status = attend(client, &project, &agent, &wanted, &stop, output) => status.map(ExitCode::from),
            status = impatience => {
                let canvas = report::quoted(&project.canvas_id);
                terminal::note(format_args!("the request may go on; `berth events {canvas}` shows whether it does"));
                Ok(status.into())
            }
        }
    })
    .await
}

/// A refusal is final. After no answer it is sent again, under a key that makes it the same request.
async fn submit(client: &Client, project: &Project, wanted: &CreateRequest) -> Result<AgentRequest, Error> {
    let key = random::hex::<16>();
    let sending =
        patiently(async || match client.create_request_once(&project.id, wanted, &key, Wait::No).await {
            Err(refusal @ Error::Problem(_)) => Ok(Err(refusal)),
            outcome => outcome.map(Ok),
        });
    Progress::during("sending the request", sending).await?
}

async fn attend(
    client: &Client,
    project: &Project,
    agent: &Agent,
    wanted: &CreateRequest,
    stop: &Stop,
    output: Output,
) -> anyhow::Result<u8> {
    let id = &submit(client, project, wanted).await?.id;
    let cancelling = async {
        stop.token.cancelled().await;
        match patiently(async || client.cancel_request(&project.id, id, Wait::No).await).await {
            Ok(_) => pending().await,
            Err(error) => anyhow::Error::from(error).context("it cannot be cancelled"),
        }
    };
    let events = tokio::select! {
        events = Watch::new(client, project, agent, id, stop, output).follow() => events,
        error = cancelling => Err(error),
    };
    let canvas = report::quoted(&project.canvas_id);
    let again =
        || format!("the request may go on, and `berth events {canvas} --request {id} --follow` shows it");
    let events = events.with_context(again)?;
    let request =
        patiently(async || client.get_request(&project.id, id, Wait::No).await).await.with_context(again)?;

    output.show(&json!({ "request": request, "events": events }), Vec::new)?;
    // A command that failed has said why itself.
    if let Some(reason) = request.reason.as_ref().filter(|reason| reason.code != "command_failed") {
        let verb = if request.state == RequestState::Failed { "has" } else { "is" };
        let text = format!("berth: the request {verb} {}: {reason}", request.state);
        terminal::aside(&text.lines().map(str::to_owned).collect::<Vec<_>>());
    }
    Ok(stop.status.get().unwrap_or_else(|| status(&request)))
}

fn status(request: &AgentRequest) -> u8 {
    let reason = request.reason.as_ref().map_or("", |reason| &reason.code);
    match (request.state, request.exit_code) {
        (RequestState::Completed, _) => 0,
        _ if reason == "timed_out" => TIMED_OUT,
        _ if BERTHS_FAULTS.contains(&reason) => BERTH_FAILED,
        // A machine may report any number, and neither 0 nor 256 may come out as success.
        (_, Some(code)) if code != 0 => code.try_into().unwrap_or(u8::MAX),
        _ => 1,
    }
}
