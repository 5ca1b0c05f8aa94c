//! Terminals that print faster than anyone reads.

use std::fs;

use berth_client::TerminalOutput;
use berth_harness::{memory::Gauge, process, scenarios::machine, user::SETTLED, wait};

use super::{Viewer, running};
use crate::berth::embedded;

const MIB: u64 = 1 << 20;

#[tokio::test]
async fn a_flood_that_is_unread_or_whose_viewer_has_stalled_costs_no_memory_and_holds_nothing_up() {
    let server = embedded(&[]).await;
    let project = server.open("flood").await;
    let is_worker =
        |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"\0worker\0"));
    let daemon = process::of_machine(machine(&project)).into_iter().find(is_worker).unwrap();
    let peaks = || [daemon, server.pid()].map(|pid| Gauge::watch(pid).stop().process);

    // The kernel takes a terminal's output line by line, so long lines flood faster.
    let script = "trap 'echo stopped; exit 3' INT; yes $(printf %0200d 0)";
    let floods = [running(&server, &project, script).await, running(&server, &project, script).await];
    let mut stalled = Viewer::of(&server.client, &project, &floods[0], None).await;
    let offset = async |id| server.client.terminal(&project.id, id).await.unwrap().offset;
    let work_during = async |bytes: u64| {
        let goals = [offset(&floods[0]).await + bytes, offset(&floods[1]).await + bytes];
        server.bash(&project, &format!("echo {bytes} > work.txt")).await;
        assert!(server.client.checkpoint(&project.id, SETTLED).await.unwrap().pushed);
        let mut second = Viewer::of(&server.client, &project, &floods[0], None).await;
        while second.seen.len() < 2 << 20 {
            second.next().await.unwrap();
        }
        drop(second);
        for (id, goal) in floods.iter().zip(goals) {
            wait::until("the flood to go on", async || (offset(id).await >= goal).then_some(())).await;
        }
    };

    work_during(8 * MIB).await;
    let before = peaks();
    work_during(32 * MIB).await;
    let after = peaks();
    println!("peak bytes of the daemon and the orchestrator: {before:?}, then {after:?}");
    assert!(after.iter().zip(before).all(|(after, before)| *after < before + 12 * MIB));

    stalled.attachment.writer.write(b"\x03").await.unwrap();
    let (start, mut missed) = (stalled.attachment.reader.offset(), 0);
    let exit = loop {
        match stalled.event().await.unwrap() {
            TerminalOutput::Skipped { missed: more } => missed += more,
            other => break other,
        }
    };
    assert_eq!(exit, TerminalOutput::Exit { exit_code: 3 });
    assert!(missed > 0 && stalled.seen.ends_with(b"stopped\r\n"));
    assert_eq!(start + stalled.seen.len() as u64 + missed, offset(&floods[0]).await);
}
