//! Two replicas, two arbiters, PostgreSQL and Gitea, all in the cluster.
//! One story, since an installation takes long to make.

use std::time::{Duration, Instant};

use berth_client::{Client, CloseProject, CreateProject, ExecRequest, ProjectState};
use berth_harness::{checkout::Checkout, patient::Patient, scenarios::machine, user::SETTLED, wait};
use serde_json::{Value, json};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    backing::{self, Backing},
    network::Network,
    relayed,
    release::{Release, life, run, text},
    reserved::Held,
    writers::Writers,
};
use crate::namespace::pod_name;

const OUTAGE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn twenty_confined_projects_write_through_a_kill_an_upgrade_and_a_database_outage() {
    let began = Instant::now();
    let done = |what: &str| eprintln!("{:>4} s  {what}", began.elapsed().as_secs());
    let release = Release::prepare().await;
    let mut backing = Backing::start(&release).await;
    // A machine requests no more than its limit, and all must fit on two cores.
    backing.values["machines"] = json!({"cpu": "50m", "poolSize": 1});
    backing.values["settings"] = json!({"push_interval": "20s"});
    release.install(&backing.values).await;
    assert_eq!((release.replicas().await.len(), release.arbiters().await.len()), (2, 2));
    let key = r#"--output=go-template={{index .data "operator-key" | base64decode}}"#;
    let key = release.kubectl(&["get", "secret", "berth-keys", key]).await;
    let api = Patient(Client::new(&backing.url, &key).unwrap());
    wait::until("the API to answer", async || api.0.ready().await.ok()).await;
    done("installed");

    tokio::join!(
        main_job(&release, &api.0, &backing),
        relayed::a_request_a_terminal_and_a_preview(&release, &backing, &key),
        release.helm(&["test", "berth", "--timeout=4m"])
    );
    done("the main job, work through the other replica, and helm test");
    let mut writers = Writers::start(&release, &api, 20).await;
    done("20 projects write");

    let held = Held::reserve(&api, &backing, writers.project(2)).await;
    let network = Network::between(&release, &writers.pod(0), &writers.pod(1)).await;
    tokio::join!(
        network.until_only_the_gateway_answers(),
        network.until_the_arbiter_reaches_only_the_api_and_its_database(),
        held.stands("the start"),
        metrics_cover_the_alerts_and_the_dashboard(&release)
    );
    let arbiters = ["delete", "pods", "--selector=app.kubernetes.io/component=arbiter", "--now"];
    tokio::join!(kill_a_replica(&release), release.kubectl(&arbiters));
    tokio::join!(writers.go_on("the kill"), async {
        release.rolled_out().await;
        tokio::join!(held.stands("the deletion of every arbiter"), network.lift_the_policies());
    });
    done("a replica and both arbiters killed, and the policies lifted");

    upgrade(&release, &backing.url).await;
    tokio::join!(writers.go_on("the upgrade"), held.stands("the upgrade"));
    done("upgraded");

    let replicas = lives(&release).await;
    backing::stop_database(&release).await;
    tokio::join!(sleep(OUTAGE), async {
        wait::until("every replica to be unready", async || {
            release.get(&["deploy/berth"]).await["status"]["readyReplicas"].is_null().then_some(())
        })
        .await;
        network.until_only_the_gateway_answers().await;
    });
    backing::start_database(&release).await;
    tokio::join!(writers.go_on("the outage"), held.stands("the outage"));
    assert_eq!(lives(&release).await, replicas, "the outage restarted a replica");
    done("the database is back");

    held.release().await;
    writers.close_with_nothing_lost(&backing.git_env).await;
    done("closed");
}

/// Nothing here is tried twice.
async fn main_job(release: &Release, api: &Client, backing: &Backing) {
    let open = async || {
        let project = api.create(&CreateProject::new("main-job"), SETTLED).await.unwrap();
        assert_eq!(project.state, ProjectState::Running, "{:?}", project.reason);
        project
    };
    let first = open().await;
    let bash = async |script: &str| {
        let result = api.exec(&first.id, &ExecRequest::new(["bash", "-ec", script])).await.unwrap();
        assert_eq!(result.exit_code, 0, "{result:?}");
        result.stdout
    };
    bash("echo one > one.txt").await;
    wait::until("the edit to be pushed with no call from anyone", async || {
        let project = api.get(&first.id).await.unwrap();
        project.saved.pushed.as_ref()?;
        let env = backing.git_env.clone();
        aside(move || Checkout::try_clone(&project, Some("berth/autosave"), &env).unwrap().read("one.txt"))
            .await
    })
    .await;
    bash("echo two > two.txt").await;

    let closed = api.close(&first.id, &CloseProject::default(), SETTLED).await.unwrap();
    assert_eq!(closed.state, ProjectState::Closed, "{:?}", closed.reason);
    let (owner, stranger) = (backing.git_env.clone(), as_a_stranger(backing));
    aside(move || {
        assert_eq!(Checkout::of_receipt(&closed, &owner).bash("cat one.txt two.txt"), "one\ntwo\n");
        assert!(Checkout::try_clone(&closed, None, &stranger).is_err(), "a stranger can clone it");
    })
    .await;
    let left =
        release.kubectl(&["--namespace", &release.machines, "get", "pods,secrets", "--output=name"]).await;
    assert!(!left.contains(&pod_name(machine(&first))), "{left}");

    assert_ne!(machine(&open().await), machine(&first));
    assert_eq!(bash("cat one.txt two.txt; git status --short").await, "one\ntwo\n");
    let closed = api.close(&first.id, &CloseProject::default(), SETTLED).await.unwrap();
    assert_eq!(closed.state, ProjectState::Closed, "{:?}", closed.reason);
}

/// A slow git on the test's one thread would stall the calls beside it while their timeouts ran.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.unwrap()
}

/// With the way to Gitea, and without its token.
fn as_a_stranger(backing: &Backing) -> Vec<(String, String)> {
    [&backing.git_env[..], &[("GIT_CONFIG_VALUE_0".into(), String::new())]].concat()
}

/// SIGKILL, and then its Pod goes too, with its address and its files.
async fn kill_a_replica(release: &Release) {
    const KILL: &str =
        r#"IFS= read -r line < "$BERTH_DATA_DIR/server.json"; pid=${line#*\"pid\":}; kill -9 "${pid%%,*}""#;
    let replicas = release.replicas().await;
    let name = text(&replicas[0]["metadata"]["name"]);
    // The shell may go down with its container before it has answered.
    run("kubectl", &["--namespace", &release.namespace, "exec", name, "--", "sh", "-c", KILL], "").await;
    wait::until("the replica to die of SIGKILL", async || {
        let pod = release.get(&["pod", name]).await;
        let status = &pod["status"]["containerStatuses"][0];
        ["state", "lastState"].iter().any(|when| status[when]["terminated"]["exitCode"] == 137).then_some(())
    })
    .await;
    release.kubectl(&["delete", "pod", name, "--now"]).await;
}

/// Replaces every replica and arbiter, while a caller who never tries twice always finds a replica that serves.
async fn upgrade(release: &Release, url: &str) {
    let (generated, before) = (release.generated().await, lives(release).await);
    let caller = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
    let calls = async {
        loop {
            let answer = caller.get(format!("{url}/readyz")).send().await;
            let answer = answer.expect("an answer during the upgrade");
            if !answer.status().is_success() {
                // It gives the database 5 s, which a busy host can miss with or without an upgrade.
                let problem: Value = answer.json().await.unwrap();
                assert_eq!(problem["code"], "store_unavailable", "{problem}");
                eprintln!("the database was slow during the upgrade");
            }
            sleep(Duration::from_millis(250)).await;
        }
    };
    let replace = async {
        release.upgrade("settings.idle_timeout=1h,pod.annotations.upgraded=once").await;
        let old: Vec<_> = before.iter().map(|pod| format!("pod/{}", text(&pod[0]))).collect();
        let mut gone = vec!["wait", "--for=delete", "--timeout=2m"];
        gone.extend(old.iter().map(String::as_str));
        release.kubectl(&gone).await;
    };
    tokio::select! {
        () = calls => {}
        () = replace => {}
    }
    assert_eq!(lives(release).await.len(), 4);
    assert!(release.generated().await == generated, "the upgrade changed a key or the certificate");
}

async fn metrics_cover_the_alerts_and_the_dashboard(release: &Release) {
    /// These have no series until a push fails or a webhook is sent.
    const UNSEEN: [&str; 2] = ["berth_projects_push_failing", "berth_webhook_deliveries_total"];
    // A scrape that finds the store slow leaves out the gauges.
    let served = wait::until("a scrape that reads the store", async || {
        let served = release.scrape(&servers(release).await).await;
        let read = ["\nberth_store_up 1", "\nberth_arbiter_reservations "];
        read.iter().all(|line| served.contains(line)).then_some(served)
    })
    .await;
    let queries = concat!(
        include_str!("../../../charts/berth/files/alerts.yaml"),
        include_str!("../../../charts/berth/files/dashboard.json")
    );
    let words = queries.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("berth_") && !UNSEEN.contains(word)) {
        assert!(
            served.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
            "no {name} in {served}"
        );
    }
}

async fn lives(release: &Release) -> Vec<Value> {
    servers(release).await.iter().map(life).collect()
}

async fn servers(release: &Release) -> Vec<Value> {
    [release.replicas().await, release.arbiters().await].concat()
}
