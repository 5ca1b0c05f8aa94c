//! Open, work, push, close and reopen, with Pods for machines and Gitea for a forge.

use berth_client::ProjectState;
use berth_harness::{checkout::Checkout, postgres::Postgres, scenarios::machine};
use futures::future::join_all;

use crate::installation::Installation;

#[tokio::test]
async fn the_work_outlives_its_pod_in_a_private_repository() {
    let mut berth = Installation::start(&[]).await;
    let closed = berth.stage(async |stage| stage.main_job().await).await;
    assert_eq!(berth.namespace.contents(), [""; 0]);
    assert_eq!(berth.gitea.repository(&closed.repository.as_ref().unwrap().full_name).await["private"], true);
    assert!(Checkout::try_clone(&closed, None, &[]).is_err(), "a stranger can clone it");
}

#[tokio::test]
async fn a_real_source_tree_is_saved_and_reopened() {
    Installation::start(&[]).await.stage(async |stage| stage.real_tree().await).await;
}

#[tokio::test]
async fn after_kill_9_the_next_orchestrator_adopts_its_pods_and_finishes_a_close() {
    let postgres = Postgres::start().await;
    let mut berth = Installation::start(&[("BERTH_DATABASE_URL", &postgres.url)]).await;
    berth.stage(async |stage| stage.orchestrator_killed().await).await;
    assert_eq!(berth.namespace.contents(), [""; 0]);
}

#[tokio::test]
async fn twenty_simultaneous_creates_make_one_pod() {
    let berth = Installation::start(&[]).await;
    let projects = join_all((0..20).map(|_| berth.server.open("crowded"))).await;
    assert!(projects.iter().all(|project| machine(project) == machine(&projects[0])));
    assert_eq!(berth.namespace.contents().len(), 2, "one Pod and its Secret");
}

#[tokio::test]
async fn the_pod_is_kept_until_the_forge_has_confirmed_the_final_push() {
    let berth = Installation::start(&[("BERTH_CLOSE_PATIENCE", "2s")]).await;
    let project = berth.server.open("outage").await;
    berth.server.until(&project, "the repository", |now| now.repository.is_some()).await;
    berth.gitea.stop();
    berth.server.bash(&project, "echo work > work.txt").await;
    assert_eq!(berth.server.try_close(&project, None).await.state, ProjectState::Blocked);
    assert!(berth.namespace.pod(machine(&project))["metadata"]["deletionTimestamp"].is_null());

    berth.gitea.restart().await;
    let closed = berth.server.until(&project, "the close", |now| now.state == ProjectState::Closed).await;
    assert_eq!(
        Checkout::of_receipt(&closed, &berth.gitea.git_env()).read("work.txt").as_deref(),
        Some("work\n")
    );
    assert_eq!(berth.namespace.contents(), [""; 0]);
}
