//! One replica on SQLite, with nothing but the chart.

use berth_client::Project;
use berth_harness::{scenarios::machine, wait};
use serde_json::{Value, json};

use super::release::{CHART, Release, items, life, setting};
use crate::namespace::pod_name;

#[tokio::test]
async fn an_uninstall_destroys_no_work_and_the_next_install_adopts_it() {
    let release = Release::prepare().await;
    let by_hand = items(&release.get(&["storageclasses"]).await).is_empty();
    if by_hand {
        release.kubectl(&["wait", "--for=create", "serviceaccount/default", "--timeout=2m"]).await;
        let volume = include_str!("volume.yaml").replace("NAMESPACE", &release.namespace);
        release.apply(&volume.replace("IMAGE", &setting("BERTH_TEST_SERVER_IMAGE"))).await;
    }
    // With no push, the volume has the only copy of the checkpoints.
    let mut values = json!({"machines": {"poolSize": 0}, "settings": {"push_interval": "1h"}});
    let notes = release.install(&values).await;
    assert!(notes.contains("leaves the project helm-test and its private repository"), "{notes}");
    assert_eq!(notes.contains("reservations end with its Pod"), by_hand, "{notes}");
    let berth = async |arguments: &[&str]| {
        release.kubectl(&[&["exec", "deploy/berth", "--", "berth"], arguments].concat()).await
    };
    let project = async |command: &str| -> Project {
        serde_json::from_str(&berth(&[command, "trial", "--json"]).await).unwrap()
    };
    let (opened, report) = tokio::join!(project("open"), berth(&["doctor", "--json"]));
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["healthy"], true, "{report}");
    for (server, port) in [("deploy/berth", 7420), ("deploy/berth-arbiter", 7422)] {
        let get = format!(
            r"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET / HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3; cat <&3"
        );
        let page = release.kubectl(&["exec", server, "--", "bash", "-c", &get]).await;
        assert!(page.contains(r#"id="app""#), "the image of {server} lacks its web app: {page}");
    }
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
    assert!(release.replicas().await.is_empty() && release.arbiters().await.is_empty());
    assert!(kept().await == before, "the uninstall touched the machine or a key");
    release.bash(&pod, "echo meanwhile > /workspace/meanwhile.txt").await;

    if by_hand {
        values["arbiter"]["database"]["volume"]["storageClass"] = "by-hand".into();
    }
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

    wait::until("the arbiter to take the orchestrator's token", async || {
        release.scrape(&release.replicas().await).await.contains("\nberth_arbiter_reachable 1").then_some(())
    })
    .await;
    release.kubectl(&["exec", "deploy/berth-arbiter", "--", "test", "-s", "/var/lib/berth/arbiter.db"]).await;
    // With none of the arbiter's values, as from an older chart, a claim that is in use stays in use.
    let plan = ["upgrade", "berth", CHART, "--reuse-values", "--set=arbiter=null", "--dry-run=server"];
    assert!(release.helm(&plan).await.contains(r#"claimName: "berth-arbiter""#));

    release.kubectl(&["delete", "secret", "berth-keys"]).await;
    let refusal = release.try_helm(&["upgrade", "berth", CHART, "--reuse-values"]).await.stderr;
    let refusal = String::from_utf8_lossy(&refusal);
    assert!(refusal.contains("a new encryption key could not read the database"), "{refusal}");
}
