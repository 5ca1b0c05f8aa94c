//! Machines that are drained, lost, cut off or overloaded, and what is left of them afterwards.

use std::{env, time::Duration};

use berth_client::{ExecRequest, MachineId, Project, Wait};
use berth_harness::{checkout::Checkout, scenarios::machine, wait};
use serde_json::{Value, json};

use crate::{
    installation::Installation,
    machine_cases::{self, SMALL_DISK, keeping, replaced, until_pushed, until_reason},
    namespace::pod_name,
};

#[tokio::test]
async fn the_next_day_the_branch_the_stashes_and_the_keep_paths_are_there() {
    let Installation { server, namespace, gitea, .. } = &mut Installation::start(&[]).await;
    machine_cases::the_next_day(server, &gitea.git_env(), async |server, _| {
        server.kill();
        namespace.kubectl(&["delete", "pods", "--all", "--now"]);
        server.start_again().await;
    })
    .await;
}

#[tokio::test]
async fn the_disk_quota_stops_the_writers_and_the_pod_is_not_evicted() {
    let berth = Installation::start(&[SMALL_DISK]).await;
    machine_cases::over_the_disk_quota(&berth.server, &berth.gitea.git_env()).await;
}

/// The last work is done by a process that is told to end, and only the outbox ever has it.
#[tokio::test]
async fn a_drain_saves_files_commits_and_keep_paths_even_while_the_forge_is_down() {
    const EDITOR: &str = r#"
        setsid bash -c 'trap "echo a > a; git add a; git commit -qm Last; echo b > b; echo c > .env; exit" TERM
                        touch /tmp/ready; sleep infinity & wait' &>/dev/null &
        until [ -e /tmp/ready ]; do sleep 0.05; done
    "#;
    let berth = Installation::start(&[]).await;
    let project = berth.server.open_with(&keeping("drained", &[".env"])).await;
    berth.server.bash(&project, "echo early > early.txt").await;
    until_pushed(&berth.server, &project, &berth.gitea.git_env(), "early.txt").await;
    berth.gitea.stop();
    berth.server.bash(&project, EDITOR).await;
    berth.namespace.evict(machine(&project));
    wait::until("the Pod to go", async || {
        (!berth.namespace.contents().contains(&format!("pod/{}", pod_name(machine(&project))))).then_some(())
    })
    .await;

    berth.gitea.restart().await;
    replaced(&berth.server, &project).await;
    assert_eq!(berth.server.bash(&project, "git log -1 --format=%s; cat a b .env").await, "Last\na\nb\nc\n");
}

#[tokio::test]
async fn a_machine_that_was_cut_off_saves_its_backlog() {
    let (berth, relay) = Installation::start_behind_relay(&[("BERTH_CLOSE_PATIENCE", "2s")]).await;
    let project = berth.server.open("cut-off").await;
    relay.cut();
    until_reason(&berth.server, &project, Some("machine_unreachable")).await;
    // What `kubectl exec` starts is no child of the daemon, and so lacks its git settings.
    let commit = "git -c user.name=Agent -c user.email=agent@berth.invalid commit -qm Alone";
    berth.namespace.bash(machine(&project), &format!("echo a > a; git add a; {commit}; echo b > b"));
    let outage = env::var("BERTH_TEST_OUTAGE_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    tokio::time::sleep(Duration::from_secs(outage)).await;

    relay.mend();
    until_pushed(&berth.server, &project, &berth.gitea.git_env(), "b").await;
    assert_eq!(machine(&until_reason(&berth.server, &project, None).await), machine(&project));
    let clone = Checkout::of_receipt(&berth.server.close(&project).await, &berth.gitea.git_env());
    assert!(clone.bash("git log --format=%s").contains("Alone\n"));
}

/// Without its label the Pod is gone to Berth and runs on, like one on a node that was given up.
#[tokio::test]
async fn a_replaced_machine_that_comes_back_cannot_write() {
    let (berth, relay) = Installation::start_behind_relay(&[]).await;
    let request = keeping("twice", &[".env"]);
    let project = berth.server.open_with(&request).await;
    let old = machine(&project);
    berth.server.bash(&project, "echo good | tee work.txt > .env").await;
    berth.server.client.checkpoint(&project.id, Wait::No).await.unwrap();
    relay.cut();
    berth.namespace.kubectl(&["label", "pod", &pod_name(old), "berth/installation-"]);
    let has_another = |now: &Project| now.machine.as_ref().is_some_and(|new| new.id != *old);
    berth.server.until(&project, "the machine to be given up", has_another).await;
    berth.namespace.bash(old, "echo stale | tee work.txt > .env");
    relay.mend();
    replaced(&berth.server, &project).await;

    // Told to end, it makes a last attempt to upload, and its exit code says how that went.
    berth.namespace.bash(old, "(sleep 1; kill 1) &>/dev/null &");
    let exit_code = wait::until("the old daemon to end", async || {
        let status = &berth.namespace.pod(old)["status"]["containerStatuses"][0];
        ["state", "lastState"].iter().find_map(|state| status[state]["terminated"]["exitCode"].as_i64())
    })
    .await;
    assert_eq!(exit_code, 1);
    let clone = Checkout::of_receipt(&berth.server.close(&project).await, &berth.gitea.git_env());
    assert_eq!(clone.bash("git log --all --format=%s -S stale; cat work.txt"), "good\n");
    assert_eq!(berth.server.bash(&berth.server.open_with(&request).await, "cat .env").await, "good\n");
}

/// On cgroup v1 the kernel kills the hog, and on v2 the whole container, which then restarts.
#[tokio::test]
async fn checkpoints_go_on_after_a_memory_hog_and_after_the_daemon_is_killed() {
    let berth = Installation::start(&[("BERTH_MACHINE_MEMORY", "128Mi")]).await;
    let project = berth.server.open("hog").await;
    let limit =
        "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes";
    assert_eq!(berth.server.bash(&project, limit).await, format!("{}\n", 128 << 20));

    for (file, script) in [("hog", "head -c 1G /dev/zero | tail"), ("killed", "kill -9 $PPID; exit 137")] {
        let request = ExecRequest::new(["bash", "-c", &format!("echo before > {file}; {script}")]);
        // The answer is lost if the daemon dies.
        if let Ok(result) = berth.server.client.exec(&project.id, &request).await {
            assert_eq!(result.exit_code, 137, "{result:?}");
        }
        until_pushed(&berth.server, &project, &berth.gitea.git_env(), file).await;
        let write = ExecRequest::new(["touch", &format!("after-{file}")]);
        wait::until("a command to run", async || berth.server.client.exec(&project.id, &write).await.ok())
            .await;
        until_pushed(&berth.server, &project, &berth.gitea.git_env(), &format!("after-{file}")).await;
    }
    assert_eq!(machine(&berth.server.client.get(&project.id).await.unwrap()), machine(&project));
}

/// The test clusters give a Pod 1,024 processes. The storm ends by itself on one that gives more.
#[tokio::test]
async fn checkpoints_go_on_after_a_storm_of_processes_even_if_the_daemon_died_in_it() {
    const STORM: &str = r#"
        my ($file, $victim, $count) = (@ARGV, 0);
        while (1) {
            my $child = fork;
            if (defined $child) {
                if (!$child) { setpgrp; sleep 100; exit }
                die "this cluster does not limit a Pod's processes to 1,024\n" if ++$count > 1100;
            } else {
                unless (-e $file) { open my $out, ">", $file; kill 9, $victim if $victim }
                select undef, undef, undef, 0.001;
            }
        }"#;
    let berth = Installation::start(&[]).await;
    let project = berth.server.open("storm").await;
    let storm =
        |arguments| ExecRequest::new(["bash", "-c", &format!("exec perl -e \"$0\" {arguments}"), STORM]);
    let stopped = berth.server.client.exec(&project.id, &storm("first 0")).await.unwrap();
    assert!(stopped.exit_code == 143 && stopped.stderr.contains("limit of processes"), "{stopped:?}");
    until_reason(&berth.server, &project, Some("too_many_processes")).await;
    until_pushed(&berth.server, &project, &berth.gitea.git_env(), "first").await;

    assert!(berth.server.client.exec(&project.id, &storm("second $PPID")).await.is_err(), "the daemon lived");
    until_pushed(&berth.server, &project, &berth.gitea.git_env(), "second").await;
    assert!(!berth.server.close(&project).await.receipt.unwrap().lost);
}

#[tokio::test]
async fn strays_of_this_installation_are_removed_unless_they_may_hold_work_and_never_those_of_another() {
    let mut berth = Installation::start(&[]).await;
    let project = berth.server.open("swept").await;
    let (pod, secret) = (berth.namespace.pod(machine(&project)), berth.namespace.get("secrets").remove(0));
    berth.server.close(&project).await;
    berth.server.stop().await;

    let ours = pod["metadata"]["labels"]["berth/installation"].as_str().unwrap();
    let plant = |model: &Value, machine: &MachineId, installation: &str| {
        let mut object = model.clone();
        let labels = json!({"berth/installation": installation, "berth/machine": machine});
        object["metadata"] = json!({"name": pod_name(machine), "labels": labels});
        berth.namespace.add(&object);
        format!("{}/{}", object["kind"].as_str().unwrap().to_lowercase(), pod_name(machine))
    };
    let [unknown, foreign, foreign_secret, lone_secret] =
        [0, 1, 2, 0xff].map(|n| MachineId::from_bytes([n; 10]));
    let theirs = "b".repeat(20);
    let staying = [
        plant(&pod, &unknown, ours),
        plant(&pod, &foreign, &theirs),
        plant(&secret, &unknown, ours),
        plant(&secret, &foreign, &theirs),
        plant(&secret, &foreign_secret, &theirs),
    ];
    plant(&secret, &lone_secret, ours);
    plant(&secret, machine(&project), ours);
    plant(&pod, machine(&project), ours);

    berth.server.start_again().await;
    wait::until("the strays to go", async || (berth.namespace.contents() == staying).then_some(())).await;
    assert!(berth.namespace.get("pods").iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
}
