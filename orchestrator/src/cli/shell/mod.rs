//! `berth shell`: a terminal in the machine, on the user's own.

mod tty;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use berth_client::{
    Client, CreateTerminal, Error, ProjectId, TerminalAttachment, TerminalOutput, TerminalReader,
    TerminalWriter,
};
use berth_protocol::TerminalId;
use serde_json::json;
use tokio::{
    io::AsyncWriteExt,
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    agents,
    connection::{Connection, Fallback},
    interrupt::Interrupts,
    patience::{FIRST_PAUSE, may_pass, patiently},
    projects, report,
    terminal::{self, Output},
};
use crate::config::Sources;

struct Shell<'a> {
    client: &'a Client,
    project: &'a ProjectId,
    terminal: &'a TerminalId,
    keys: mpsc::Receiver<Vec<u8>>,
    resizes: Signal,
}

pub async fn shell(
    sources: &Sources,
    canvas: &str,
    agent: Option<String>,
    attach: Option<TerminalId>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    ensure!(io::stdin().is_terminal(), "standard input is not a terminal; for a script, use `berth exec`");
    Connection::with(sources, Fallback::Refuse, async |client| {
        let project = &projects::named(client, canvas).await?.id;
        let terminal = &match attach {
            Some(terminal) => terminal,
            None => open(client, project, agent).await?,
        };
        let attachment = match client.attach_terminal(project, terminal, None).await {
            Ok(attachment) => attachment,
            Err(error) => return Err(with_running(client, project, error).await),
        };

        let (mut interrupts, detach) = (Interrupts::catch()?, CancellationToken::new());
        let resizes = signal(SignalKind::window_change()).context("cannot handle signals")?;
        let mut raw = tty::Raw::enter()?;
        let mut shell = Shell { client, project, terminal, keys: tty::keys(detach.clone()), resizes };
        let ending = interrupts.unless(detach.run_until_cancelled(shell.follow(attachment))).await;
        raw.tidy = matches!(ending, Ok(Some(Ok(0..=128))));
        drop(raw);

        let again = format!("`berth shell {} --attach {terminal}` returns to it", report::quoted(canvas));
        let (exit_code, status) = match ending {
            // A machine may report any number, and 256 must not come out as success.
            Ok(Some(Ok(code))) => (Some(code), code.try_into().unwrap_or(u8::MAX)),
            Ok(Some(Err(error))) if error.downcast_ref().is_some_and(is_gone) => return Err(error),
            Ok(Some(Err(error))) => return Err(error.context(format!("the terminal may go on, and {again}"))),
            Ok(None) => (None, 0),
            Err(status) => (None, status),
        };
        if exit_code.is_none() {
            terminal::note(format_args!("the terminal goes on, and {again}"));
        }
        output.show(&json!({ "terminal_id": terminal, "exit_code": exit_code }), Vec::new)?;
        Ok(status.into())
    })
    .await
}

async fn open(client: &Client, project: &ProjectId, agent: Option<String>) -> anyhow::Result<TerminalId> {
    let mut request = CreateTerminal::default();
    (request.columns, request.rows) = tty::size().unzip();
    if let Some(agent) = agent {
        request.agent_id = Some(agents::choose(client, project, Some(&agent), None).await?.id);
    }
    match client.create_terminal(project, &request).await {
        Ok(terminal) => Ok(terminal.id),
        Err(error) => Err(with_running(client, project, error).await),
    }
}

/// Names the terminals that `--attach` could take, where that is the remedy.
async fn with_running(client: &Client, project: &ProjectId, error: Error) -> anyhow::Error {
    let code = error.problem().map(|problem| problem.code.as_str());
    if matches!(code, Some("terminal_not_found" | "too_many_terminals"))
        && let Ok(page) = client.terminals(project).await
    {
        let running = page.items.iter().filter(|terminal| terminal.exit_code.is_none());
        let ids: Vec<_> = running.map(|terminal| terminal.id.as_str()).collect();
        if !ids.is_empty() {
            terminal::note(format_args!("--attach takes a terminal that runs: {}", ids.join(", ")));
        }
    }
    error.into()
}

impl Shell<'_> {
    /// Gives the exit code of the terminal's program.
    async fn follow(&mut self, mut attachment: TerminalAttachment) -> anyhow::Result<i32> {
        loop {
            let TerminalAttachment { mut reader, writer, .. } = attachment;
            let ended = tokio::select! {
                ended = print(&mut reader) => ended,
                // Only the reader knows why a connection has ended, and what it still holds.
                never = async { let _ = self.send(writer).await; std::future::pending().await } => never,
            };
            match ended {
                Err(error) if error.downcast_ref().is_some_and(may_pass) => {}
                ended => return ended,
            }
            let offset = reader.offset();
            drop(reader);
            tty::note("the connection is lost; attaching again (Enter ~ . leaves)");
            attachment = self.attach_again(offset).await?;
            tty::note("attached again");
        }
    }

    async fn send(&mut self, mut writer: TerminalWriter) -> Result<(), Error> {
        let mut resized = true;
        loop {
            if let Some((columns, rows)) = tty::size().filter(|_| resized) {
                writer.resize(columns, rows).await?;
            }
            resized = tokio::select! {
                biased;
                _ = self.resizes.recv() => true,
                Some(keys) = self.keys.recv() => writer.write(&keys).await.map(|()| false)?,
            };
        }
    }

    async fn attach_again(&self, offset: u64) -> Result<TerminalAttachment, Error> {
        sleep(FIRST_PAUSE).await;
        patiently(async || self.client.attach_terminal(self.project, self.terminal, Some(offset)).await).await
    }
}

async fn print(reader: &mut TerminalReader) -> anyhow::Result<i32> {
    let mut stdout = tokio::io::stdout();
    loop {
        match reader.next().await? {
            TerminalOutput::Bytes(bytes) => {
                let written = async { stdout.write_all(&bytes).await.and(stdout.flush().await) };
                written.await.context("cannot write the terminal's output")?;
            }
            TerminalOutput::Skipped { missed } => {
                tty::note(format_args!("{missed} bytes of output were skipped"))
            }
            TerminalOutput::Exit { exit_code } => return Ok(exit_code),
            _ => {}
        }
    }
}

fn is_gone(error: &Error) -> bool {
    error.problem().is_some_and(|problem| matches!(problem.status, 404 | 409))
}
