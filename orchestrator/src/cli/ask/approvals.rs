//! `berth approve`, and putting an agent's question to the person at the terminal.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    thread,
};

use berth_client::{ApprovalId, Approver, Decision, Permission};
use nix::{
    sys::termios::{FlushArg, tcflush},
    unistd::{getpgrp, tcgetpgrp},
};
use tokio::sync::mpsc;

use crate::{
    cli::{
        connection::{Connection, Fallback},
        projects::named,
        terminal::{self, Output},
        timeline,
    },
    config::Sources,
};

pub async fn approve(
    sources: &Sources,
    canvas: &str,
    approval: &ApprovalId,
    deny: bool,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let decision = if deny { Decision::Deny } else { Decision::Allow };
    Connection::with(sources, Fallback::Refuse, async |client| {
        let decided = client.decide_approval(&named(client, canvas).await?.id, approval, decision).await?;
        output.show(&decided, || vec![timeline::approval(&decided)])?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// All that is asked for. A command keeps its lines, since joined they would mean something else.
pub fn question(agent: &str, permission: &Permission) -> Vec<String> {
    let Permission { kind, title, paths, command, truncated, needs, .. } = permission;
    let mut lines = vec![format!("berth: {agent} asks for permission ({}): {title}", timeline::word(kind))];
    lines.extend(paths.iter().map(|path| format!("  path     {path}")));
    lines.extend(command.iter().flat_map(|command| command.lines()).map(|line| format!("  command  {line}")));
    lines.extend(truncated.then(|| "  There is more to it than can be shown.".to_owned()));
    let elsewhere = *needs == Approver::OwnerAtMachine;
    lines.extend(elsewhere.then(|| "  Only `berthd allow` on the paired machine can allow it.".to_owned()));
    lines
}

/// The lines that the user types. Nothing is read before the first question.
#[derive(Default)]
pub struct Keyboard(Option<mpsc::UnboundedReceiver<String>>);

impl Keyboard {
    /// Whether a person can see a question and answer it. A background job would be stopped for trying.
    pub fn is_attended(&self) -> bool {
        io::stderr().is_terminal()
            && tcgetpgrp(io::stdin()) == Ok(getpgrp())
            && !self.0.as_ref().is_some_and(mpsc::UnboundedReceiver::is_closed)
    }

    /// What was typed before a question is no answer to it.
    pub fn discard(&mut self) {
        let _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
        while self.0.as_mut().is_some_and(|lines| lines.try_recv().is_ok()) {}
    }

    /// `None` at the end of the input.
    pub async fn decision(&mut self) -> Option<Decision> {
        let lines = self.0.get_or_insert_with(|| {
            let (sender, lines) = mpsc::unbounded_channel();
            thread::spawn(move || {
                io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
            });
            lines
        });
        loop {
            terminal::ask("Allow it? [y/n] ");
            match lines.recv().await?.trim().to_lowercase().as_str() {
                "y" | "yes" => return Some(Decision::Allow),
                "n" | "no" => return Some(Decision::Deny),
                _ => {}
            }
        }
    }
}
