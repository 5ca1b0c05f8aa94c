//! From an edit to the timeline's word that it is in the outbox, while many machines are edited.

use std::time::{Duration, Instant};

use berth_client::{ListTimeline, Project, WriteFile};
use berth_harness::user::SETTLED;
use futures::{StreamExt, future::join_all};

use crate::{
    Effort, host,
    report::{Bound, Row, timed},
    rig::Rig,
};

const MACHINES: u64 = 50;

pub async fn run(effort: Effort) -> Row {
    let (rig, mut projects) = (Rig::start(&[]).await, Vec::new());
    for _ in 0..MACHINES {
        let project = rig.create().await;
        rig.client.checkpoint(&project.id, SETTLED).await.unwrap();
        projects.push(project);
    }
    host::calm().await;
    // Long enough for every project to be pushed in the meantime.
    let until = Instant::now() + Duration::from_secs(effort.of(45) as u64);
    let editors = projects.iter().zip(0..).map(|(project, seed)| edit(&rig, project, seed, until));
    let mut row = Row::new("An edit until it is acknowledged as durable, with 50 machines editing");
    let ours = row.measure("Berth", "ms", join_all(editors).await.concat());
    row.target("ms at p99", ours.p99, Bound::AtMost(2000.0));
    row
}

/// One edit at a time, so that the next checkpoint can only be of that edit.
async fn edit(rig: &Rig, project: &Project, seed: u64, until: Instant) -> Vec<f64> {
    let mut filter = ListTimeline::default();
    filter.cursor =
        rig.client.timeline(&project.id, &filter).await.unwrap().items.last().map(|it| it.id.to_string());
    let mut events = rig.client.follow_timeline(&project.id, &filter).await.unwrap();
    let (mut random, mut samples) = (fastrand::Rng::with_seed(seed), Vec::new());
    while Instant::now() < until {
        tokio::time::sleep(Duration::from_millis(random.u64(..1000))).await;
        let text = format!("edit {}\n", samples.len()).repeat(100);
        timed(&mut samples, async {
            rig.client.write_file(&project.id, "notes.txt", text, &WriteFile::default()).await.unwrap();
            while events.next().await.unwrap().unwrap().kind != "checkpoint.saved" {}
        })
        .await;
    }
    samples
}
