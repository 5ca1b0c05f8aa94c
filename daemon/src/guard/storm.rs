//! Ending a storm of processes that leaves the daemon none for git.
//!
//! The limit cannot be read, since Kubernetes sets it on a cgroup above the container's, so the
//! daemon tries whether there is room. `RLIMIT_NPROC` would not do: it counts by user, and all
//! machines of a node are the same user.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::{Arc, RwLock},
    thread,
    time::Duration,
};

use berth_protocol::api::Fault;
use tokio::time::sleep;

use crate::{census, worker::Machine};

const INTERVAL: Duration = Duration::from_secs(1);
/// The processes and threads that a checkpoint may need.
const HEADROOM: usize = 16;
/// A machine with fewer is not to blame: embedded ones share their limit.
const CROWD: u64 = 64;
/// A build that only brushes the limit is left alone.
const STRIKES: u32 = 3;

/// Needs no new thread or process, so it works when there is none to be had.
pub async fn watch(machine: &Arc<Machine>) {
    let mut strikes = 0u32;
    loop {
        sleep(INTERVAL).await;
        let tasks = tasks();
        strikes = if tasks >= CROWD && !has_headroom() { strikes + 1 } else { strikes.saturating_sub(1) };
        if strikes == STRIKES {
            strikes = 0;
            let detail = format!(
                "The machine reached its limit of processes and threads, at about {tasks}, which left none for \
                 saving, so its commands were stopped. Run fewer at once."
            );
            super::intervene(machine, Fault::new("too_many_processes", detail)).await;
        }
    }
}

fn tasks() -> u64 {
    let threads = |pid| fs::metadata(format!("/proc/{pid}/task")).map_or(0, |task| task.nlink());
    census::processes().map(|pid| threads(pid).saturating_sub(2).max(1)).sum()
}

fn has_headroom() -> bool {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _shut = gate.write();
        let wait = || drop(gate.read());
        (0..HEADROOM).all(|_| thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, wait).is_ok())
    })
}
