//! `berth exec`, and `berth run`, which opens a project before it and closes the project after.

use std::{io, process::ExitCode};

use anyhow::{Context, bail};
use berth_client::{Client, CloseProject, ExecEvent, ExecRequest, ExecResult, Project, ProjectState, Wait};
use futures::TryStreamExt;
use serde_json::json;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{
    BERTH_FAILED, READER_LEFT,
    arguments::{Command, Opening, Variable},
    connection::{Connection, Fallback},
    input,
    interrupt::Interrupts,
    projects, report,
    terminal::{self, Output},
};
use crate::config::Sources;

/// How a command ended.
struct Ending {
    status: u8,
    /// With `--json`, in place of output that was passed on as it came.
    result: Option<ExecResult>,
}

pub async fn exec(
    sources: &Sources,
    canvas: &str,
    env: Vec<Variable>,
    command: Command,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let mut request = request(command).await?;
    request.env = (!env.is_empty()).then(|| env.into_iter().collect());
    Connection::with(sources, Fallback::Refuse, async |client| {
        let ending = execute(client, &projects::named(client, canvas).await?, &request, output).await?;
        output.show(&ending.result, Vec::new)?;
        Ok(ending.status.into())
    })
    .await
}

pub async fn run(
    sources: &Sources,
    opening: Opening,
    command: Command,
    output: Output,
) -> anyhow::Result<ExitCode> {
    // Before connecting: in `berth run ... | berth run ...` the first would wait for the second.
    let request = request(command).await?;
    let connection = Connection::open(sources, Fallback::Host).await?;
    let mut interrupts = Interrupts::catch()?;
    let status = job(&connection.client, opening, &request, output, &mut interrupts).await;
    let _ = interrupts.unless(connection.finish()).await;
    status.map(ExitCode::from)
}

/// Once the project exists, every way out of here closes it.
async fn job(
    client: &Client,
    opening: Opening,
    request: &ExecRequest,
    output: Output,
    interrupts: &mut Interrupts,
) -> anyhow::Result<u8> {
    let project = projects::begin_opening(client, opening).await?;
    let (id, canvas) = (project.id.clone(), report::quoted(&project.canvas_id));

    let work = async {
        let project = projects::settle(client, project).await?;
        if let Some(complaint) = report::why_not_open(&project) {
            bail!(complaint);
        }
        if let Some(reason) = &project.reason {
            terminal::note(reason);
        }
        execute(client, &project, request, output).await
    };
    let (mut ending, mut error) = (Ending { status: BERTH_FAILED, result: None }, None);
    match interrupts.unless(work).await {
        Ok(Ok(ended)) => ending = ended,
        Ok(Err(failure)) => {
            terminal::note(format_args!("{failure:#}"));
            error = Some(super::fault(&failure));
        }
        Err(status) => {
            terminal::note("interrupted; saving the work and closing (once more to leave at once)");
            ending.status = status;
        }
    }

    let closing = async {
        projects::settle(client, client.close(&id, &CloseProject::default(), Wait::No).await?).await
    };
    let unfinished = format!("the close is not finished; `berth close {canvas}` finishes it");
    let project = match interrupts.unless(closing).await {
        Ok(closed) => closed.context(unfinished)?,
        Err(status) => {
            terminal::note(unfinished);
            return Ok(status);
        }
    };

    if output.json {
        output.show(&json!({ "exec": ending.result, "error": error, "project": project }), Vec::new)?;
    } else {
        // Standard output is the command's alone, so that it can be piped.
        terminal::aside(&report::outcome(&project));
    }
    if let Some(complaint) = report::why_not_closed(&project) {
        terminal::note(complaint);
    }
    Ok(if project.state == ProjectState::Closed { ending.status } else { BERTH_FAILED })
}

async fn request(command: Command) -> anyhow::Result<ExecRequest> {
    let stdin = input::read(&command).await?;
    let mut request = ExecRequest::new(command.argv);
    (request.cwd, request.timeout_seconds, request.stdin) = (command.cwd, command.timeout_seconds, stdin);
    Ok(request)
}

async fn execute(
    client: &Client,
    project: &Project,
    request: &ExecRequest,
    output: Output,
) -> anyhow::Result<Ending> {
    if output.json {
        let result = client.exec(&project.id, request).await?;
        return Ok(Ending { status: status(result.exit_code), result: Some(result) });
    }
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    let mut events = client.exec_stream(&project.id, request).await?;
    while let Some(event) = events.try_next().await? {
        let passed = match event {
            ExecEvent::Stdout(bytes) => pass(&mut stdout, &bytes).await,
            ExecEvent::Stderr(bytes) => pass(&mut stderr, &bytes).await,
            ExecEvent::Exit(exit) => {
                if exit.timed_out {
                    terminal::note("the command ran out of time and was killed; --timeout gives it more");
                }
                return Ok(Ending { status: status(exit.exit_code), result: None });
            }
            _ => Ok(()),
        };
        match passed {
            // Hanging up ends the command, as a closed pipe would have done nearer home.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(Ending { status: READER_LEFT, result: None });
            }
            passed => passed.context("cannot write the command's output")?,
        }
    }
    bail!("the server did not say how the command ended")
}

async fn pass(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

/// A machine may report any number, and 256 must not come out as success.
fn status(exit_code: i32) -> u8 {
    exit_code.try_into().unwrap_or(u8::MAX)
}
