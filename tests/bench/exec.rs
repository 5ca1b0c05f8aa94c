//! A command through the API, the tunnel and the daemon, beside a daemon that is called directly.

use crate::{
    Effort, host,
    report::{Bound, Row, timed},
    rig::Rig,
    sandbox_agent::SandboxAgent,
};

pub async fn run(effort: Effort) -> Row {
    let (rig, agent) = (Rig::start(&[]).await, SandboxAgent::start().await);
    let (project, mut peer, mut ours) = (rig.create().await, Vec::new(), Vec::new());
    host::calm().await;
    // In turns of many, so that what one does after its answer falls on its own next call.
    for _ in 0..effort.of(20) {
        for _ in 0..100 {
            timed(&mut peer, agent.run_true()).await;
        }
        for _ in 0..100 {
            timed(&mut ours, rig.exec(&project, &["true"])).await;
        }
    }
    let mut row = Row::new("exec true, embedded");
    let (peer, ours) = (row.measure("sandbox-agent", "ms", peer), row.measure("Berth", "ms", ours));
    row.target("times the peer's, at p50", ours.p50 / peer.p50, Bound::AtMost(1.5));
    row
}
