//! A daemon that has run a command and saved a file, and is then left alone.

use std::time::{Duration, Instant};

use berth_harness::user::SETTLED;

use crate::{
    Effort, host,
    report::{Bound, Row},
    rig::{Rig, daemons},
    sandbox_agent::SandboxAgent,
};

pub async fn run(effort: Effort) -> Row {
    let (rig, agent) = (Rig::start(&[]).await, SandboxAgent::start().await);
    let project = rig.create().await;
    agent.run_true().await;
    rig.exec(&project, &["touch", "file"]).await;
    rig.client.checkpoint(&project.id, SETTLED).await.unwrap();
    host::calm().await;

    let (ours, peer) = (daemons(&project), [agent.pid()]);
    let sum = |pids: &[u32], each: fn(u32) -> f64| pids.iter().copied().map(each).sum::<f64>();
    let seconds = |pid| {
        let (own, children) = host::processor_time(pid);
        own + children
    };
    let (start, before) = (Instant::now(), [sum(&peer, seconds), sum(&ours, seconds)]);
    tokio::time::sleep(Duration::from_secs(effort.of(60) as u64)).await;

    let mut row = Row::new("Idle daemon");
    let mut take = |who: &str, pids: &[u32], before: f64| {
        let share = 100.0 * (sum(pids, seconds) - before) / start.elapsed().as_secs_f64();
        let resident = row.figure(format!("{who}, resident"), "MiB", host::resident_together(pids));
        row.figure(format!("{who}, sum of VmRSS"), "MiB", sum(pids, |pid| host::memory(pid, "VmRSS")));
        row.figure(format!("{who}, sum of RssAnon"), "MiB", sum(pids, |pid| host::memory(pid, "RssAnon")));
        (resident, row.figure(format!("{who}, of a core"), "%", share))
    };
    let ((peer, _), (resident, share)) =
        (take("sandbox-agent", &peer, before[0]), take("berthd", &ours, before[1]));
    row.target("of the peer's resident memory", resident / peer, Bound::AtMost(0.6));
    row.target("% of a core", share, Bound::AtMost(0.1));
    row
}
