//! One command of the agents': starting it in a process group of its own, and seeing it out.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    os::{fd::AsFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    sys::signal::{Signal, killpg},
    unistd::{self, Pid},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Child,
    sync::{OwnedSemaphorePermit, mpsc},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::domain::{Domains, Serves};

const CHUNK_BYTES: usize = 32 << 10;
/// With this many chunks unread, the command waits.
const UNREAD_CHUNKS: usize = 4;

pub struct Spec {
    pub command: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub stdin: Option<String>,
    pub time_limit: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// Last: the main process has ended, and all that it wrote has been passed on.
    Exited {
        exit_code: i32,
        timed_out: bool,
    },
}

/// Dropping this leaves the command running, until its time limit, and discards its output.
pub struct Process {
    pub events: mpsc::Receiver<Event>,
    /// Kills the process group.
    pub kill: CancellationToken,
}

impl Process {
    /// `slot` is held for as long as the main process lives. A command that cannot be started says
    /// so and exits, as in a shell.
    pub fn start(domains: &Domains, spec: Spec, slot: Option<OwnedSemaphorePermit>) -> Self {
        let (sender, events) = mpsc::channel(UNREAD_CHUNKS);
        let kill = CancellationToken::new();
        match spawn(domains, &spec) {
            Ok(child) => drop(tokio::spawn(supervise(child, spec, sender, kill.clone(), slot))),
            Err(error) => {
                let program = spec.command.first().map_or("", String::as_str);
                let (exit_code, cause) = match error.kind() {
                    ErrorKind::NotFound => (127, "command not found".to_owned()),
                    _ => (126, error.to_string()),
                };
                let _ = sender.try_send(Event::Stderr(format!("berthd: {program}: {cause}\n").into()));
                let _ = sender.try_send(Event::Exited { exit_code, timed_out: false });
            }
        }
        Self { events, kill }
    }
}

fn spawn(domains: &Domains, spec: &Spec) -> io::Result<Child> {
    let domain = domains.of(None)?;
    let mut command = domain.command(&spec.command, &spec.cwd, &spec.env)?;
    command.stdin(if spec.stdin.is_some() { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    domain.spawn(command, Serves::NoRequest)
}

async fn supervise(
    mut child: Child,
    spec: Spec,
    events: mpsc::Sender<Event>,
    kill: CancellationToken,
    slot: Option<OwnedSemaphorePermit>,
) {
    let exited = CancellationToken::new();
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feeding = exited.run_until_cancelled(async {
        if let (Some(mut pipe), Some(text)) = (stdin, spec.stdin) {
            // A command need not read its input.
            let _ = pipe.write_all(text.as_bytes()).await;
        }
    });
    let waiting = async {
        let event = wait(&mut child, spec.time_limit, &kill).await;
        drop(slot);
        exited.cancel();
        event
    };
    let (last, ..) = tokio::join!(
        waiting,
        feeding,
        forward(stdout, Event::Stdout, &events, &exited),
        forward(stderr, Event::Stderr, &events, &exited),
    );
    let _ = events.send(last).await;
}

async fn wait(child: &mut Child, time_limit: Duration, kill: &CancellationToken) -> Event {
    let timed_out = tokio::select! {
        biased;
        _ = child.wait() => false,
        () = kill.cancelled() => false,
        () = sleep(time_limit) => true,
    };
    // The id is there only until the process is reaped, so it cannot be another's yet.
    if let Some(id) = child.id() {
        let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        // It may have left its group.
        let _ = child.start_kill();
    }
    let status = child.wait().await.ok();
    let exit_code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    Event::Exited { exit_code: exit_code.unwrap_or(255), timed_out }
}

/// Passes on what is written to `pipe` up to the end of the main process.
async fn forward(
    pipe: Option<impl AsyncRead + AsFd + Unpin + Send + 'static>,
    event: fn(Vec<u8>) -> Event,
    events: &mpsc::Sender<Event>,
    exited: &CancellationToken,
) {
    let Some(mut pipe) = pipe else { return };
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        tokio::select! {
            biased;
            () = exited.cancelled() => break,
            read = pipe.read(&mut buffer) => match read {
                Ok(0) | Err(_) => return,
                Ok(length) => drop(events.send(event(buffer[..length].to_vec())).await),
            },
        }
    }
    // The rest of its output is in the pipe, and one read takes all that a pipe holds. That read
    // does not block, and goes past tokio, which may not have noticed the last write yet.
    let capacity =
        fcntl(&pipe, FcntlArg::F_GETPIPE_SZ).map_or(1 << 20, |bytes| bytes.unsigned_abs() as usize);
    buffer.resize(capacity, 0);
    let length = unistd::read(&pipe, &mut buffer).unwrap_or(0);
    // A child in the background may still write, and would die of a closed pipe.
    tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
    for chunk in buffer[..length].chunks(CHUNK_BYTES) {
        let _ = events.send(event(chunk.to_vec())).await;
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn spec(command: &[&str], cwd: &Path) -> Spec {
        let command = command.iter().map(ToString::to_string).collect();
        Spec {
            command,
            cwd: cwd.into(),
            env: BTreeMap::new(),
            stdin: None,
            time_limit: Duration::from_secs(60),
        }
    }

    async fn finish(mut process: Process) -> (String, String, i32, bool) {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        loop {
            match process.events.recv().await.unwrap() {
                Event::Stdout(bytes) => stdout += str::from_utf8(&bytes).unwrap(),
                Event::Stderr(bytes) => stderr += str::from_utf8(&bytes).unwrap(),
                Event::Exited { exit_code, timed_out } => return (stdout, stderr, exit_code, timed_out),
            }
        }
    }

    async fn until(condition: impl Fn() -> bool) {
        let waiting = async {
            while !condition() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), waiting).await.unwrap();
    }

    #[tokio::test]
    async fn a_command_ends_as_it_would_in_a_shell() {
        for (command, stdout, stderr, code) in [
            (&["sh", "-c", "echo $HOME; echo err >&2; exit 3"][..], "/home/agent\n", "err\n", 3),
            (&["sh", "-c", "kill -TERM $$"], "", "", 143),
            (&["cat"], "", "", 0),
            (&["cat", "/proc/self/oom_score_adj"], "1000\n", "", 0),
            (&["no-such-program"], "", "berthd: no-such-program: command not found\n", 127),
            (&["/dev/null"], "", "berthd: /dev/null: Permission denied (os error 13)\n", 126),
            (&[], "", "berthd: : command not found\n", 127),
        ] {
            let result =
                finish(Process::start(&Domains::default(), spec(command, Path::new("/")), None)).await;
            assert_eq!(result, (stdout.into(), stderr.into(), code, false), "{command:?}");
        }
    }

    #[tokio::test]
    async fn more_input_and_output_than_a_pipe_holds_gets_through() {
        let text = "0123456789".repeat(200_000);
        let spec = Spec { stdin: Some(text.clone()), ..spec(&["cat"], Path::new("/")) };
        assert!(finish(Process::start(&Domains::default(), spec, None)).await.0 == text);
    }

    #[tokio::test]
    async fn a_child_in_the_background_neither_delays_the_answer_nor_dies_of_it() {
        let dir = tempfile::tempdir().unwrap();
        let script =
            "(until [ -e go ] || [ ! -e \"$PWD\" ]; do sleep 0.01; done; seq 100000 && touch done) & echo hi";
        assert_eq!(
            finish(Process::start(&Domains::default(), spec(&["sh", "-c", script], dir.path()), None))
                .await
                .0,
            "hi\n"
        );
        std::fs::write(dir.path().join("go"), "").unwrap();
        until(|| dir.path().join("done").exists()).await;
    }

    #[tokio::test]
    async fn a_command_runs_on_when_nobody_listens() {
        let dir = tempfile::tempdir().unwrap();
        drop(Process::start(
            &Domains::default(),
            spec(&["sh", "-c", "seq 500000 && touch done"], dir.path()),
            None,
        ));
        until(|| dir.path().join("done").exists()).await;
    }

    #[tokio::test]
    async fn a_cancel_kills_the_whole_group() {
        let mut process = Process::start(
            &Domains::default(),
            spec(&["sh", "-c", "sleep 60 & echo $!; wait"], Path::new("/")),
            None,
        );
        let Some(Event::Stdout(pid)) = process.events.recv().await else { panic!("no pid was printed") };
        process.kill.cancel();
        assert_eq!(finish(process).await, (String::new(), String::new(), 137, false));
        let cmdline = format!("/proc/{}/cmdline", str::from_utf8(&pid).unwrap().trim());
        until(|| std::fs::read(&cmdline).unwrap_or_default().is_empty()).await;
    }

    #[tokio::test]
    async fn the_time_limit_holds_while_nobody_reads_the_output() {
        let slots = std::sync::Arc::new(tokio::sync::Semaphore::new(1));
        let spec = Spec { time_limit: Duration::from_millis(200), ..spec(&["yes"], Path::new("/")) };
        let process = Process::start(&Domains::default(), spec, slots.clone().try_acquire_owned().ok());
        until(|| slots.available_permits() == 1).await;
        let (stdout, _, exit_code, timed_out) = finish(process).await;
        assert_eq!((exit_code, timed_out), (137, true));
        assert!(stdout.len() < 2 << 20, "the command was not held back");
    }
}
