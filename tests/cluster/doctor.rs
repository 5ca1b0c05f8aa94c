//! `berth doctor` on a cluster that is ready, and on one that is not.

use std::collections::BTreeMap;

use berth_harness::{server, wait};
use serde_json::{Value, json};

use crate::{
    installation::{BERTH, settings},
    namespace::{self, Namespace},
};

#[tokio::test]
async fn the_shipped_manifest_is_all_that_doctor_asks_for() {
    let namespace = Namespace::create().await;
    let found = doctor(&namespace, &[]);
    for check in
        ["cluster", "namespace", "pod security", "cluster rights", "admission", "network policy", "isolation"]
    {
        assert!(found[check].starts_with("ok: "), "{found:#?}");
    }
    assert!(found["kernel"].starts_with("warning: ") && found["kernel"].contains("share"), "{found:#?}");
    assert!(found["gateway TLS"].starts_with("warning: "), "{found:#?}");
    assert_left_nothing(&namespace);
}

/// To the two Pods, a policy that admits everything is the same as a plugin that enforces nothing.
#[tokio::test]
async fn doctor_finds_out_when_machines_can_reach_each_other() {
    let namespace = Namespace::create().await;
    namespace.add(&json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "anything"},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [{}], "egress": [{}]},
    }));
    let found = doctor(&namespace, &[("BERTH_DAEMON_IMAGE", &namespace::setting("BERTH_TEST_SERVER_IMAGE"))]);
    assert!(found["isolation"].starts_with("warning: Machines can reach each other"), "{found:#?}");
    assert_left_nothing(&namespace);
}

#[tokio::test]
async fn doctor_says_that_it_cannot_tell_when_its_pods_do_not_start() {
    let namespace = Namespace::create().await;
    let found = doctor(&namespace, &[("BERTH_IMAGE", namespace::UNPULLABLE_IMAGE)]);
    let said = &found["isolation"];
    assert!(said.starts_with("warning: Cannot tell") && said.contains("cannot be pulled"), "{found:#?}");
    assert_left_nothing(&namespace);
}

#[tokio::test]
async fn doctor_names_each_thing_that_was_taken_away() {
    let namespace = Namespace::create().await;
    namespace.kubectl(&["label", "namespace", &namespace.name, "pod-security.kubernetes.io/enforce-"]);
    namespace.kubectl(&["delete", "networkpolicy", "machines"]);
    let no_watch = r#"[{"op": "replace", "path": "/rules/0/verbs", "value": ["create", "get", "list"]}]"#;
    namespace.kubectl(&["patch", "role", "berth", "--type=json", "--patch", no_watch]);

    let found = wait::until("the rights to lapse", async || {
        Some(doctor(&namespace, &[])).filter(|found| found["cluster rights"].starts_with("failed: "))
    })
    .await;
    assert!(found["cluster rights"].contains("may not: delete pods, patch pods, watch pods."), "{found:#?}");
    assert!(
        found["pod security"].starts_with("warning: ") && found["pod security"].contains("kubectl label")
    );
    assert!(found["network policy"].starts_with("warning: "), "{found:#?}");
}

fn assert_left_nothing(namespace: &Namespace) {
    let names = namespace.kubectl(&["get", "pods,networkpolicies", "-o", "name"]);
    assert!(!names.contains("doctor"), "{names}");
}

/// `verdict: detail` for each check, by its name.
fn doctor(namespace: &Namespace, variables: &[(&str, &str)]) -> BTreeMap<String, String> {
    let data_dir = tempfile::tempdir().unwrap();
    let mut berth = server::berth(BERTH, data_dir.path());
    let output = berth
        .args(["doctor", "--json"])
        .envs(settings(namespace, (namespace::host(), 1).into()))
        .envs(variables.iter().copied())
        .output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let checks = report["checks"].as_array().unwrap_or_else(|| panic!("no checks in {report}"));
    let text = |check: &Value, field: &str| check[field].as_str().unwrap().to_owned();
    checks
        .iter()
        .map(|check| (text(check, "name"), text(check, "verdict") + ": " + &text(check, "detail")))
        .collect()
}
