//! `berth doctor` on a cluster that is ready, and on one that is not.

use std::collections::BTreeMap;

use berth_harness::{server, wait};
use serde_json::Value;

use crate::{
    installation::{BERTH, settings},
    namespace::{self, Namespace},
};

#[tokio::test]
async fn the_shipped_manifest_is_all_that_doctor_asks_for() {
    let found = doctor(&Namespace::create().await);
    for check in ["cluster", "namespace", "pod security", "cluster rights", "admission", "network policy"] {
        assert!(found[check].starts_with("ok: "), "{found:#?}");
    }
}

#[tokio::test]
async fn doctor_names_each_thing_that_was_taken_away() {
    let namespace = Namespace::create().await;
    namespace.kubectl(&["label", "namespace", &namespace.name, "pod-security.kubernetes.io/enforce-"]);
    namespace.kubectl(&["delete", "networkpolicy", "machines"]);
    let no_watch = r#"[{"op": "replace", "path": "/rules/0/verbs", "value": ["create", "get", "list"]}]"#;
    namespace.kubectl(&["patch", "role", "berth", "--type=json", "--patch", no_watch]);

    let found = wait::until("the rights to lapse", async || {
        Some(doctor(&namespace)).filter(|found| found["cluster rights"].starts_with("failed: "))
    })
    .await;
    assert!(found["cluster rights"].contains("may not: delete pods, watch pods."), "{found:#?}");
    assert!(
        found["pod security"].starts_with("warning: ") && found["pod security"].contains("kubectl label")
    );
    assert!(found["network policy"].starts_with("warning: "), "{found:#?}");
}

/// `verdict: detail` for each check, by its name.
fn doctor(namespace: &Namespace) -> BTreeMap<String, String> {
    let data_dir = tempfile::tempdir().unwrap();
    let mut berth = server::berth(BERTH, data_dir.path());
    let output =
        berth.args(["doctor", "--json"]).envs(settings(namespace, (namespace::host(), 1).into())).output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let checks = report["checks"].as_array().unwrap_or_else(|| panic!("no checks in {report}"));
    let text = |check: &Value, field: &str| check[field].as_str().unwrap().to_owned();
    checks
        .iter()
        .map(|check| (text(check, "name"), text(check, "verdict") + ": " + &text(check, "detail")))
        .collect()
}
