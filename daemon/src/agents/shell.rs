//! The `shell` runtime, which runs a prompt with `sh -c`.

use std::time::Duration;

use berth_protocol::{
    api::{CommandRun, Fault, Permission, ToolKind},
    redact::MASK,
    work::{Ending, Entry},
};
use nix::unistd;
use tokio::{
    io::{AsyncReadExt, sink},
    task::yield_now,
    time::sleep,
};

use super::{Site, Turn, tree::Tree};

/// Names the directory of the request's attachments, if it has any.
const ATTACHMENTS_VARIABLE: &str = "BERTH_ATTACHMENTS";
/// Far more than is shown, so that a credential which reaches into that is seen whole.
const KEPT_BYTES: usize = 128 << 10;
/// Unless root has raised the limit.
const LARGEST_PIPE_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 16 << 10;
/// Between reads of what a child in the background prints, so that a flood costs the daemon little.
const DRAIN_PAUSE: Duration = Duration::from_millis(1);

pub async fn run(site: &dyn Site, turn: &Turn) -> Ending {
    let (job, domain) = (turn.job(), turn.domain());
    if job.ask_first {
        let (title, command) = (job.prompt.clone(), Some(job.prompt.clone()));
        let asked = Permission { kind: ToolKind::Execute, title, command, ..Permission::default() };
        if !site.permit(turn, asked, Some(&job.prompt)).await || turn.stopped().is_cancelled() {
            return Ending::failed("permission_denied", "A rule or an admin denied the command.");
        }
    }
    let mut env = job.env.clone();
    if let Some(dir) = turn.attachments().first().and_then(|file| file.parent()) {
        env.insert(ATTACHMENTS_VARIABLE.into(), dir.display().to_string());
    }
    let argv = ["sh", "-c", "--", &job.prompt].map(str::to_owned);
    let (tree, mut pipe) = match Tree::start_for(&job.request, domain, &argv, domain.workspace(), &env) {
        Ok(started) => started,
        Err(error) => return Ending::failed("start_failed", format!("The shell could not start: {error}.")),
    };

    let mut output = Output::default();
    let reading = async {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            output.push(&buffer[..length]);
            yield_now().await;
        }
        std::future::pending().await
    };
    let waiting = async {
        if turn.stopped().run_until_cancelled(tree.wait()).await.is_none() {
            tree.kill().await;
            return None;
        }
        Some(tree.wait().await)
    };
    let exit_code = tokio::select! {
        exit_code = waiting => exit_code,
        never = reading => never,
    };
    // The rest is in the pipe, and one read takes all that a pipe holds. It does not block, and goes
    // past tokio, which may not have noticed the last write yet.
    let mut rest = vec![0; LARGEST_PIPE_BYTES];
    let length = unistd::read(&pipe, &mut rest).unwrap_or(0);
    output.push(&rest[..length]);
    // A child in the background may still write, and would die of a closed pipe.
    tokio::spawn(async move {
        while tokio::io::copy(&mut (&mut pipe).take(1 << 16), &mut sink()).await.is_ok_and(|bytes| bytes > 0)
        {
            sleep(DRAIN_PAUSE).await;
        }
    });

    let text = output.text(turn);
    turn.reply(&text);
    let command = job.prompt.clone();
    turn.record(Entry::Command(CommandRun { command, exit_code, output: text, truncated: output.cut }));
    match exit_code {
        Some(0) => Ending::Completed { exit_code },
        Some(code) => {
            let lines = if turn.shows_output() { " Its last lines are on the timeline." } else { "" };
            let detail = format!("The command exited with {code}.{lines}");
            Ending::Failed { fault: Fault::new("command_failed", detail), exit_code }
        }
        None => Ending::Cancelled { fault: Fault::new("cancelled", "The request was stopped.") },
    }
}

/// The end of what a command printed.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    cut: bool,
}

impl Output {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        if self.bytes.len() > 2 * KEPT_BYTES {
            self.bytes.drain(..self.bytes.len() - KEPT_BYTES);
            self.cut = true;
        }
    }

    fn text(&self, turn: &Turn) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        if !self.cut {
            return text.into_owned();
        }
        // The cut may have left half a credential in front, and masking can bring that into view.
        let text = turn.masked(&text);
        let whole =
            [text.trim_end().find('\n').map(|at| at + 1), text.find(MASK)].into_iter().flatten().min();
        text[whole.unwrap_or(0)..].to_owned()
    }
}
