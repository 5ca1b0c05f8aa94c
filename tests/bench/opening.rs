//! An embedded machine from nothing, beside a bubblewrap that does nothing.

use std::process::Command;

use crate::{
    Effort, host,
    report::{Bound, Row, timed},
    rig::Rig,
};

const SANDBOX: &str =
    "--unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp true";

pub async fn run(effort: Effort) -> Row {
    let (rig, mut peer, mut ours) = (Rig::start(&[]).await, Vec::new(), Vec::new());
    for _ in 0..effort.of(50) {
        host::calm().await;
        timed(&mut peer, async { host::output(Command::new("bwrap").args(SANDBOX.split(' '))) }).await;
        host::calm().await;
        let project = timed(&mut ours, rig.create_and_run()).await;
        rig.server.close(&project).await;
    }
    let mut row = Row::new("Embedded, cold: create to the first command's output");
    let (peer, ours) = (row.measure("bubblewrap running true", "ms", peer), row.measure("Berth", "ms", ours));
    row.target("times the peer's, at p50", ours.p50 / peer.p50, Bound::AtMost(10.0));
    row
}
