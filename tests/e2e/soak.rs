//! The soak on the embedded runtime. `./dev soak` runs the ignored test.

use berth_harness::{
    github::GitHub,
    server::{Binaries, Server},
    soak::{self, Embedded, Mishap, Plan, Report},
};

use crate::berth::BERTH;

async fn run(plan: &Plan, variables: &[(&str, &str)]) -> (Report, Server) {
    let (binaries, github) = (Binaries::copy(BERTH), GitHub::start());
    let forge = github.env();
    let forge: Vec<_> = forge.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let mut server =
        Server::start(binaries.berth(), &[&forge, &soak::SETTINGS[..], variables].concat()).await;
    let machines = Embedded(server.data_dir.clone());
    (soak::run(plan, &mut server, &github, &machines).await, server)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_mishap_once_loses_and_leaks_nothing() {
    let (report, _server) = run(&Plan::short(Mishap::ALL.len(), 10), &[]).await;
    report.assert_clean();
    assert_eq!(report.lifecycles, Mishap::ALL.len());
    assert!(report.superseded > 0, "push protection refused nothing");
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_wait_for_the_final_push_the_soak_reports_loss() {
    let plan = Plan { mishaps: vec![Mishap::ArchivedDuringClose], ..Plan::short(1, 1) };
    let (report, _server) = run(&plan, &[("BERTH_TEST_SKIP_FINAL_PUSH", "1")]).await;
    assert!(matches!(&report.lost[..], [loss] if loss.contains("final push")), "{report:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes: ./dev soak"]
async fn as_requested() {
    let (report, _server) = run(&Plan::requested(16), &[]).await;
    report.assert_clean();
}
