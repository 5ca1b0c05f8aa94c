//! The disk quota. Kubernetes' own limit erases the workspace, so this one has to come first.

use std::{mem, path::Path, sync::Arc, time::Duration};

use berth_protocol::{
    api::Fault,
    machine::{HOME, STATE, TMP, WORKSPACE},
};
use tokio::time::{Instant, sleep};

use super::usage::{self, Tally};
use crate::{chore, namespace, worker::Machine};

const ROOTS: [&str; 4] = [WORKSPACE, HOME, TMP, STATE];
const INTERVAL: Duration = Duration::from_millis(500);
/// What commands may add over the quota, so that those which tidy up can do their work.
const SLACK: u64 = 4 << 20;
/// Walks take one part in this many of a core: while commands may be passing the quota,
const URGENT_SHARE: u32 = 4;
/// while only the report may be out of date,
const REPORT_SHARE: u32 = 50;
/// and otherwise, in case a neighbour freed as much as the machine wrote.
const BACKSTOP_SHARE: u32 = 1000;
const SHORTEST_BACKSTOP: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
struct Usage {
    workspace: u64,
    home: u64,
    tmp: u64,
    deleted: u64,
    state: u64,
}

/// Walks the machine's directories only when their file systems have grown by enough to matter.
pub async fn enforce(machine: &Arc<Machine>) {
    let Some(quota) = machine.disk_quota else { return };
    // While over the quota: the least that the commands' files have taken since they were stopped.
    // Checkpoints grow the state by themselves, which must not stop a command that removes files.
    let mut floor: Option<u64> = None;
    loop {
        let level = usage::on_file_systems(&ROOTS);
        let (mut usage, cost) = chore::run(measure).await;
        let over = |usage: Usage| usage.total() > quota;
        if over(usage) && floor.is_none_or(|floor| usage.of_commands() > floor + SLACK) {
            super::intervene(machine, fault(usage, quota)).await;
            usage = chore::run(measure).await.0;
            floor = None;
        }
        floor = over(usage).then(|| usage.of_commands().min(floor.unwrap_or(u64::MAX)));
        let notice = over(usage).then(|| fault(usage, quota));
        machine
            .notices
            .send_if_modified(|notices| mem::replace(&mut notices.over_quota, notice.clone()) != notice);
        let room = floor.map_or_else(|| quota - usage.total(), |floor| floor + SLACK - usage.of_commands());
        until_worth_a_walk(level, room, over(usage), cost).await;
    }
}

async fn until_worth_a_walk(mut level: Option<u64>, room: u64, is_over: bool, cost: Duration) {
    let since = Instant::now();
    let (mut growth, mut changed) = (0u64, false);
    loop {
        sleep(INTERVAL).await;
        let now = usage::on_file_systems(&ROOTS);
        // A file system that does not say may have grown by anything.
        let known = now.zip(level).filter(|&(now, _)| now > 0);
        growth = growth.saturating_add(known.map_or(u64::MAX, |(now, before)| now.saturating_sub(before)));
        changed |= mem::replace(&mut level, now) != now;
        let pause = if growth > room && namespace::commands().next().is_some() {
            cost * URGENT_SHARE
        } else if growth > room || (is_over && changed) {
            cost * REPORT_SHARE
        } else {
            (cost * BACKSTOP_SHARE).max(SHORTEST_BACKSTOP)
        };
        if since.elapsed() >= pause {
            return;
        }
    }
}

/// What counts against the quota, by a walk.
pub fn used() -> u64 {
    measure().total()
}

/// A figure that costs no walk, and grows as the machine's usage does.
pub fn level() -> Option<u64> {
    usage::on_file_systems(&ROOTS)
}

fn measure() -> Usage {
    let mut tally = Tally::default();
    let [workspace, home, tmp, state] = ROOTS.map(|root| tally.tree(Path::new(root)));
    let deleted = namespace::commands().map(|(process, _)| tally.deleted(process)).sum();
    Usage { workspace, home, tmp, deleted, state }
}

impl Usage {
    fn of_commands(self) -> u64 {
        self.workspace + self.home + self.tmp + self.deleted
    }

    fn total(self) -> u64 {
        self.of_commands() + self.state
    }
}

fn fault(usage: Usage, quota: u64) -> Fault {
    let Usage { workspace, home, tmp, deleted, state } = usage;
    let [quota, workspace, home, tmp, deleted, state] =
        [quota, workspace, home, tmp, deleted, state].map(|bytes| bytes.div_ceil(1 << 20));
    Fault::new(
        "disk_quota_exceeded",
        format!(
            "The machine went over its disk quota of {quota} MiB, so its commands were stopped. In MiB: \
             {WORKSPACE} {workspace}, {HOME} {home}, {TMP} {tmp}, deleted but open files {deleted}, \
             checkpoints {state}. It goes on saving, and takes commands that add no more. Remove files, or \
             have the operator raise BERTH_MACHINE_DISK and then close and open the project."
        ),
    )
}
