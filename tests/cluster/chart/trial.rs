//! One replica on SQLite, with nothing but the chart.

use berth_client::Project;
use berth_harness::{scenarios::machine, wait};
use serde_json::{Value, json};

use super::release::{CHART, Release, items, life, setting};
use crate::namespace::pod_name;

#[tokio::test]
async fn an_uninstall_destroys_no_work_and_the_next_install_adopts_it() {
    let release = Release::prepare().await;
    if items(&release.get(&["storageclasses"]).await).is_empty() {
        release.kubectl(&["wait", "--for=create", "serviceaccount/default", "--timeout=2m"]).await;
        let volume = include_str!("volume.yaml").replace("NAMESPACE", &release.namespace);
        release.apply(&volume.replace("IMAGE", &setting("BERTH_TEST_SERVER_IMAGE"))).await;
    }
    // With no push, the volume has the only copy of the checkpoints.
    let values = json!({"machines": {"poolSize": 0}, "settings": {"push_interval": "1h"}});
    assert!(
        release.install(&values).await.contains("leaves the project helm-test and its private repository")
    );
    let berth = async |arguments: &[&str]| {
        release.kubectl(&[&["exec", "deploy/berth", "--", "berth"], arguments].concat()).await
    };
    let project = async |command: &str| -> Project {
        serde_json::from_str(&berth(&[command, "trial", "--json"]).await).unwrap()
    };
    let (opened, report) = tokio::join!(project("open"), berth(&["doctor", "--json"]));
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["healthy"], true, "{report}");
    let script = "echo before > before.txt; setsid sleep 1000 &>/dev/null & echo $!";
    let pid = berth(&["exec", "trial", "--", "bash", "-c", script]).await;
    let pod = pod_name(machine(&opened));
    let kept = async || {
        let confinement =
            ["--namespace", &release.machines, "get", "networkpolicy/berth-machines", "quota/berth"];
        release.kubectl(&confinement).await;
        (
            life(&release.get(&["--namespace", &release.machines, "pod", &pod]).await),
            release.generated().await,
        )
    };
    let before = kept().await;

    release.helm(&["uninstall", "berth", "--wait", "--cascade=foreground", "--timeout=2m"]).await;
    assert!(release.replicas().await.is_empty());
    assert!(kept().await == before, "the uninstall touched the machine or a key");
    release.bash(&pod, "echo meanwhile > /workspace/meanwhile.txt").await;

    release.install(&values).await;
    wait::until("the machine to dial in again", async || {
        project("status").await.machine?.connected.then_some(())
    })
    .await;
    assert!(kept().await == before, "the install touched the machine or a key");
    berth(&["exec", "trial", "--", "bash", "-c", &format!("kill -0 {pid}")]).await;
    project("close").await;
    assert_eq!(
        berth(&["run", "trial", "--", "cat", "before.txt", "meanwhile.txt"]).await,
        "before\nmeanwhile\n"
    );

    release.kubectl(&["delete", "secret", "berth-keys"]).await;
    let refusal = release.try_helm(&["upgrade", "berth", CHART, "--reuse-values"]).await.stderr;
    let refusal = String::from_utf8_lossy(&refusal);
    assert!(refusal.contains("a new encryption key could not read the database"), "{refusal}");
}
