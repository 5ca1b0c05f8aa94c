//! PID 1: reaps orphans and keeps a worker running. It does so little that it has no cause to die,
//! and the kernel lets nothing in the machine kill it.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{ChildStdin, Command, ExitCode, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpid},
};

use crate::settings::Settings;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A worker that lived this long is not in a loop of crashes.
const HEALTHY_LIFE: Duration = Duration::from_secs(10);
/// How many workers may die over the last checkpoint.
const LAST_ATTEMPTS: u32 = 3;

pub fn run() -> anyhow::Result<ExitCode> {
    ensure!(
        getpid().as_raw() == 1,
        "berthd must be PID 1 of a machine, because it stops every process that it can see; \
         `berth serve` starts it that way"
    );
    prctl::set_dumpable(false)?;
    Settings::read()?;
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;

    let mut worker = Worker::start().context("the worker cannot be started")?;
    let mut pause = SHORTEST_PAUSE;
    let mut attempts_left = None;
    loop {
        if signals.wait()? != Signal::SIGCHLD {
            attempts_left.get_or_insert(LAST_ATTEMPTS);
        }
        if let Some(ended) = reap(worker.pid) {
            // Its runs of git must not go on writing under the next worker.
            let _ = killpg(worker.pid, Signal::SIGKILL);
            match (&mut attempts_left, ended) {
                (Some(_), WaitStatus::Exited(_, 0)) => return Ok(ExitCode::SUCCESS),
                (Some(0), _) | (Some(_), WaitStatus::Exited(_, 1)) => return Ok(ExitCode::FAILURE),
                (Some(attempts), _) => *attempts -= 1,
                (None, _) => {}
            }
            tracing::warn!(?ended, "the worker ended; starting another");
            let healthy = worker.started.elapsed() > HEALTHY_LIFE;
            pause = if healthy { SHORTEST_PAUSE } else { (2 * pause).min(LONGEST_PAUSE) };
            if pause == LONGEST_PAUSE {
                make_room();
            }
            worker = restart(pause);
        }
        if attempts_left.is_some() {
            worker.lifeline = None;
        }
    }
}

struct Worker {
    pid: Pid,
    started: Instant,
    /// Closing it passes SIGTERM on. Unlike the signal, that cannot come too early, and an agent's
    /// stray `kill` of the worker cannot be mistaken for it.
    lifeline: Option<ChildStdin>,
}

impl Worker {
    fn start() -> std::io::Result<Self> {
        // This path leads to the running program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(env::args_os().next().unwrap_or_default()).arg("worker");
        let mut child = command.stdin(Stdio::piped()).process_group(0).spawn()?;
        Ok(Self {
            pid: Pid::from_raw(child.id().cast_signed()),
            started: Instant::now(),
            lifeline: child.stdin.take(),
        })
    }
}

/// Keeps trying, since the machine may be out of memory or processes for a while.
fn restart(pause: Duration) -> Worker {
    thread::sleep(pause);
    loop {
        match Worker::start() {
            Ok(worker) => return worker,
            Err(_) => make_room(),
        }
        thread::sleep(LONGEST_PAUSE);
        // Processes that nobody has waited for count against the limit.
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {
        }
    }
}

/// Commands that keep the worker from living would otherwise run on with nothing to save their work.
fn make_room() {
    tracing::warn!("the worker cannot run; killing every other process in the machine");
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
}

/// Waits for every child that has ended, and tells how the worker did if it is among them.
fn reap(worker: Pid) -> Option<WaitStatus> {
    let mut ended = None;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::StillAlive) | Err(nix::Error::ECHILD) => return ended,
            Ok(WaitStatus::Stopped(pid, _)) if pid == worker => drop(killpg(worker, Signal::SIGCONT)),
            Ok(status) if status.pid() == Some(worker) => ended = Some(status),
            // `nix` has no name for a real-time signal, and reports a death by one as an error.
            Err(_) if kill(worker, None).is_err() => ended = Some(WaitStatus::Exited(worker, 128)),
            _ => {}
        }
    }
}
