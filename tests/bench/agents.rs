//! What one more agent in a machine costs.

use std::process::Command;

use berth_client::{AgentRuntime, CreateAgent, CreateRequest, RequestState};
use berth_harness::{scenarios::machine, user::SETTLED};

use crate::{
    Effort, host,
    report::{Bound, Row, timed},
    rig::Rig,
};

const AGENTS_IN_A_PROJECT: usize = 10;

pub async fn run(effort: Effort) -> Row {
    let (rig, mut times, mut sizes) = (Rig::start(&[]).await, Vec::new(), Vec::new());
    for _ in 0..effort.of(10) {
        let project = rig.create().await;
        rig.client.checkpoint(&project.id, SETTLED).await.unwrap();
        let disk = rig.server.data_dir.join("machines").join(machine(&project).as_str());
        let kibibytes = || {
            let used = host::output(Command::new("du").arg("-sk").arg(&disk));
            used.split_whitespace().next().unwrap().parse::<f64>().unwrap()
        };
        host::calm().await;
        for number in 0..AGENTS_IN_A_PROJECT {
            let (before, agent) = (kibibytes(), CreateAgent::new(number.to_string(), AgentRuntime::Shell));
            let spawning = async {
                let agent = rig.client.create_agent(&project.id, &agent).await.unwrap();
                rig.client.create_request(&project.id, &CreateRequest::new(agent.id, "true"), SETTLED).await
            };
            assert_eq!(timed(&mut times, spawning).await.unwrap().state, RequestState::Completed);
            host::calm().await;
            sizes.push(kibibytes() - before);
        }
        rig.server.close(&project).await;
    }
    let mut row = Row::new("Spawning an agent until its first shell request completes");
    let (time, size) =
        (row.measure("Berth", "ms", times), row.measure("the machine's disk grows by", "KiB", sizes));
    row.target("ms at p99", time.p99, Bound::AtMost(50.0));
    row.target("KiB at most", size.max, Bound::AtMost(100.0));
    row
}
