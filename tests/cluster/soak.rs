//! The soak with Pods for machines. `./dev soak --cluster` runs the ignored test.

use std::time::Duration;

use berth_client::MachineId;
use berth_harness::{
    github::GitHub,
    soak::{self, Machines, Mishap, Plan},
};
use serde_json::json;

use crate::{
    installation::Installation,
    namespace::{Namespace, pod_name},
};

#[tokio::test(flavor = "multi_thread")]
async fn every_mishap_of_a_pod_loses_and_leaks_nothing() {
    use Mishap::{DaemonKilled, MachineCutOff, MachineEvicted, MachineVanished, MachineVanishedDuringClose};
    let mishaps =
        vec![DaemonKilled, MachineCutOff, MachineEvicted, MachineVanished, MachineVanishedDuringClose];
    run(&Plan { mishaps, ..Plan::short(5, 3) }).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes: ./dev soak --cluster"]
async fn as_requested() {
    run(&Plan::requested(6)).await;
}

async fn run(plan: &Plan) {
    let github = GitHub::start();
    let forge = github.env();
    let forge: Vec<_> = forge.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let mut berth = Installation::start(&[&forge[..], &soak::SETTINGS].concat()).await;
    let policy = format!("gateway-{}", berth.server.gateway_address.unwrap().port());
    let unless_cut = json!({"spec": {"podSelector": {"matchExpressions": [
        {"key": "cut", "operator": "DoesNotExist"},
    ]}}});
    berth.namespace.kubectl(&[
        "patch",
        "networkpolicy",
        &policy,
        "--type=merge",
        "-p",
        &unless_cut.to_string(),
    ]);
    soak::run(plan, &mut berth.server, &github, &Pods(&berth.namespace)).await.assert_clean();
}

struct Pods<'a>(&'a Namespace);

impl Machines for Pods<'_> {
    fn list(&self) -> Vec<String> {
        self.0.contents()
    }

    fn vanish(&self, machine: &MachineId) {
        self.0.kubectl(&[
            "delete",
            "pod",
            &pod_name(machine),
            "--force",
            "--grace-period=0",
            "--ignore-not-found",
        ]);
    }

    fn evict(&self, machine: &MachineId) {
        self.0.kubectl(&["delete", "pod", &pod_name(machine)]);
    }

    fn cut_off(&self, machine: &MachineId, cut: bool) {
        self.0.kubectl(&["label", "pod", &pod_name(machine), if cut { "cut=yes" } else { "cut-" }]);
    }

    fn lag(&self) -> Duration {
        Duration::from_secs(3)
    }
}
