//! Stopping every other process in the machine, and making sure that this is a machine first.

use std::{collections::HashSet, env, fs, os::unix::ffi::OsStringExt, time::Duration};

use anyhow::ensure;
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpgid, getpgrp, getppid},
};
use tokio::time::{Instant, sleep};

use crate::census::processes;

/// How long processes have to end by themselves.
const GRACE: Duration = Duration::from_secs(5);
/// The same for commands that are doing harm.
const SHORT_GRACE: Duration = Duration::from_secs(1);
/// A process that waits for a device outlives even SIGKILL, and must not hold up the checkpoint.
const KILL_LIMIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);
/// To `kill`, every process but PID 1 and the caller.
const OTHERS: Pid = Pid::from_raw(-1);

/// Proof that PID 1 is `berthd run`, so that all processes in sight are the machine's.
pub struct Namespace(());

impl Namespace {
    pub fn verify() -> anyhow::Result<Self> {
        // Any orphan on a host has PID 1 for its parent, so the parent alone proves nothing.
        let expected = [env::args_os().next().unwrap_or_default().into_vec(), b"\0run\0".to_vec()].concat();
        let started_by_init =
            getppid().as_raw() == 1 && fs::read("/proc/1/cmdline").is_ok_and(|init| init == expected);
        ensure!(
            started_by_init,
            "only `berthd run`, as PID 1 of a machine with its own /proc, may start the worker"
        );
        Ok(Self(()))
    }

    /// The daemon's own runs of git are among the others, so none should be under way.
    pub async fn stop_others(&self) {
        let _ = kill(OTHERS, Signal::SIGTERM);
        // A stopped process cannot act on SIGTERM.
        let _ = kill(OTHERS, Signal::SIGCONT);
        if !signal_until_none_is_left(None, GRACE).await
            && !signal_until_none_is_left(Some(Signal::SIGKILL), KILL_LIMIT).await
        {
            tracing::warn!("a process survives SIGKILL");
        }
    }

    /// Spares the daemon's own runs of git, unless the commands multiply faster than they are found.
    pub async fn stop_commands(&self) {
        signal_commands(Signal::SIGTERM);
        let started = Instant::now();
        while commands().next().is_some() {
            if started.elapsed() > SHORT_GRACE + KILL_LIMIT {
                let _ = kill(OTHERS, Signal::SIGKILL);
                return;
            }
            if started.elapsed() > SHORT_GRACE {
                signal_commands(Signal::SIGKILL);
            }
            sleep(4 * POLL).await;
        }
    }
}

/// The agents' processes, each with its group. The daemon's own are in the worker's.
pub fn commands() -> impl Iterator<Item = (Pid, Pid)> {
    let own = getpgrp();
    let others = processes().filter(|process| process.as_raw() != 1);
    others
        .filter_map(|process| Some((process, getpgid(Some(process)).ok()?)))
        .filter(move |&(_, group)| group != own)
}

/// By group, which a fork cannot slip out of.
fn signal_commands(signal: Signal) {
    let mut groups = HashSet::new();
    for (process, group) in commands() {
        // Group 1 is init's, and 0 one that was made outside the machine.
        if group.as_raw() <= 1 {
            let _ = kill(process, signal);
        } else if groups.insert(group) {
            let _ = killpg(group, signal);
        }
    }
}

async fn signal_until_none_is_left(signal: Option<Signal>, limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    while kill(OTHERS, signal).is_ok() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL).await;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_outside_a_machine_gets_no_proof() {
        assert!(Namespace::verify().is_err());
    }
}
