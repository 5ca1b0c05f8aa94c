//! What a project's owner sees when the cluster gets in the way.

use berth_client::{CreateProject, ExecRequest, Project, ProjectState, Wait};
use berth_harness::{scenarios::machine, user::SETTLED, wait};

use crate::{
    installation::Installation,
    namespace::{self, UNPULLABLE_IMAGE, pod_name},
};

#[tokio::test]
async fn an_image_that_cannot_be_pulled_fails_the_project_with_the_cause_and_leaves_nothing() {
    let mut berth = Installation::start(&[("BERTH_IMAGE", UNPULLABLE_IMAGE)]).await;
    let project = berth.server.client.create(&CreateProject::new("typo"), SETTLED).await.unwrap();
    assert_eq!(project.state, ProjectState::Failed);
    let reason = project.reason.unwrap();
    assert_eq!(reason.code, "image_unavailable");
    assert!(
        reason.detail.contains(UNPULLABLE_IMAGE) && reason.detail.contains("connection refused"),
        "{reason}"
    );
    wait::until("the Pod and the Secret to go", async || berth.namespace.contents().is_empty().then_some(()))
        .await;

    berth.server.stop().await;
    berth.server.set("BERTH_IMAGE", &namespace::image());
    berth.server.start_again().await;
    assert_eq!(berth.server.open("typo").await.id, project.id);
}

#[tokio::test]
async fn a_project_over_the_quota_says_so_and_starts_when_there_is_room() {
    let berth = Installation::start(&[]).await;
    berth.namespace.forbid_pods();
    let project = berth.server.client.create(&CreateProject::new("waiting"), Wait::No).await.unwrap();
    let over_quota = |now: &Project| now.reason.as_ref().is_some_and(|why| why.code == "quota_exceeded");
    let waiting = berth.server.until(&project, "the quota to be given as the reason", over_quota).await;
    assert_eq!(waiting.state, ProjectState::Starting);

    berth.namespace.kubectl(&["delete", "quota", "--all"]);
    berth.server.open("waiting").await;
    wait::until("one Pod and one Secret", async || (berth.namespace.contents().len() == 2).then_some(()))
        .await;
}

/// The edit is made by a process that is told to end, so only the flush after that can save it.
#[tokio::test]
async fn deleting_the_pod_saves_the_last_edit_and_the_project_gets_a_new_machine_with_it() {
    const EDITOR: &str = r#"
        echo early > early.txt
        setsid bash -c 'trap "echo last > last.txt; exit" TERM; touch /tmp/ready; sleep infinity & wait' &>/dev/null &
        until [ -e /tmp/ready ]; do sleep 0.05; done
    "#;
    let berth = Installation::start(&[]).await;
    let project = berth.server.open("drained").await;
    let old = machine(&project);
    berth.server.bash(&project, EDITOR).await;
    berth.namespace.kubectl(&["delete", "pod", &pod_name(old), "--wait=false"]);

    let new = wait::until("a new machine", async || {
        let now = berth.server.client.get(&project.id).await.unwrap();
        now.machine.filter(|machine| now.state == ProjectState::Running && machine.id != *old)
    })
    .await;
    assert_eq!(berth.server.bash(&project, "cat early.txt last.txt").await, "early\nlast\n");
    let expected = ["pod", "secret"].map(|kind| format!("{kind}/{}", pod_name(&new.id)));
    wait::until("the old Pod and Secret to go", async || {
        (berth.namespace.contents() == expected).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_daemon_that_ends_is_restarted_in_the_same_pod_with_even_its_unsaved_files() {
    let berth = Installation::start(&[]).await;
    let project = berth.server.open("restarted").await;
    berth.server.bash(&project, "echo home > ~/unsaved; echo work > work.txt").await;
    // The daemon may end before it has answered.
    let _ = berth.server.client.exec(&project.id, &ExecRequest::new(["kill", "1"])).await;

    wait::until("the container to restart", async || {
        (berth.namespace.pod(machine(&project))["status"]["containerStatuses"][0]["restartCount"] == 1)
            .then_some(())
    })
    .await;
    let now = berth.server.until(&project, "the daemon to be back", is_usable).await;
    assert_eq!(machine(&now), machine(&project));
    assert_eq!(berth.server.bash(&project, "cat ~/unsaved work.txt").await, "home\nwork\n");
}

fn is_usable(project: &Project) -> bool {
    project.state == ProjectState::Running
        && project.machine.as_ref().is_some_and(|machine| machine.connected)
}
