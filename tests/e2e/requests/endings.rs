//! No request runs twice or stays open, whatever becomes of its machine.

use std::fs;

use berth_harness::{process, wait};
use serde_json::json;

use super::{
    Desk,
    actor::{Actor, stage, wants},
};
use crate::{berth::embedded, callers::text};

#[tokio::test]
async fn a_lost_machine_fails_its_request_and_the_queue_waits_for_the_next() {
    let (mut server, desk, mut actor) = stage().await;
    let project = actor.project.clone();
    let agent = desk.shell("a", json!([{"action": "ask", "command": "touch"}])).await;
    let (underway, queued) =
        (desk.ask(&agent, "touch never").await, desk.ask(&agent, "echo ran >> log").await);
    actor.job().await;
    actor.report(&underway, 1, &[wants("touch never")]).await;
    let approval = desk.pending(&underway).await;
    server.kill();
    process::end_machines_in(&server.data_dir);
    fs::remove_dir_all(server.data_dir.join("machines")).unwrap();
    server.start_again().await;

    let desk = Desk::new(&server, &project);
    assert_eq!(desk.end_of(&underway).await, "failed machine_lost");
    assert_eq!(desk.call(&format!("GET /approvals/{approval}")).await.ok()["state"], "withdrawn");
    assert_eq!(desk.end_of(&queued).await, "completed");
    assert_eq!(server.bash(&project, "cat log; test ! -e never").await, "ran\n");
}

#[tokio::test]
async fn a_close_or_the_deletion_of_its_agent_cancels_a_request_and_those_behind_it() {
    let (_server, desk, mut actor) = stage().await;
    for code in ["agent_deleted", "project_closed"] {
        let agent = desk.shell("a", json!([{"action": "ask"}])).await;
        let (underway, queued) = (desk.ask(&agent, "first").await, desk.ask(&agent, "second").await);
        actor.job().await;
        actor.report(&underway, 1, &[wants("first")]).await;
        desk.pending(&underway).await;
        if code == "agent_deleted" {
            desk.call(&format!("DELETE /agents/{agent}")).await.ok();
            actor.roster(<[_]>::is_empty).await;
        } else {
            // The machine never answers the seal, so the project stays closing.
            desk.call("POST /close").await.ok();
            assert_eq!(desk.read(&queued).await["state"], "cancelled");
            desk.send("POST /close", json!({"force": "discard"})).await.ok();
        }
        for request in [&underway, &queued] {
            assert_eq!(desk.end_of(request).await, format!("cancelled {code}"));
        }
        assert_eq!(desk.kinds(&queued).await, ["request.queued", "request.cancelled"]);
        assert_eq!(desk.list("/approvals?state=pending").await.len(), 0);
    }
}

#[tokio::test]
async fn a_cancel_and_a_timeout_end_a_request_whose_machine_ignores_them_or_is_silent() {
    let (mut server, _, mut deaf) = stage().await;
    let silent = Actor::replace(&server, server.open("silent").await).await;
    let mut asked = Vec::new();
    for project in [&silent.project, &deaf.project] {
        let desk = Desk::new(&server, project);
        let cancelled = desk.ask(&desk.shell("a", json!([])).await, "true").await;
        desk.until(&cancelled, "running").await;
        assert_eq!(desk.call(&format!("POST /requests/{cancelled}/cancel")).await.ok()["state"], "running");
        let brief =
            json!({"agent_id": desk.shell("b", json!([])).await, "prompt": "true", "timeout_seconds": 1});
        let late = text(&desk.send("POST /requests", brief).await.ok()["id"]);
        desk.until(&late, "running").await;
        asked.push((cancelled, late));
    }
    silent.tunnel.close();
    deaf.roster(|requests| requests.iter().any(|request| request.cancel)).await;
    for (project, (cancelled, late)) in [&deaf.project, &silent.project].into_iter().zip(asked.iter().rev()) {
        let desk = Desk::new(&server, project);
        assert_eq!(desk.end_of(cancelled).await, "cancelled cancelled");
        assert_eq!(desk.end_of(late).await, "failed timed_out");
        // A start brings the janitor's round forward.
        server.kill();
        server.start_again().await;
    }
}

#[tokio::test]
async fn a_running_request_is_activity_and_an_ended_one_goes_with_retention() {
    let server = embedded(&[("BERTH_TIMELINE_RETENTION", "1s")]).await;
    let project = server.open("brief").await;
    let desk = Desk::new(&server, &project);
    let agent = desk.shell("a", json!([{"action": "allow"}])).await;
    let long = desk.ask(&agent, "touch began; sleep 1000").await;
    server.bash(&project, "until [ -e began ]; do sleep 0.05; done").await;
    let brief = desk.ask(&desk.shell("b", json!([{"action": "allow"}])).await, "true").await;
    let gone = async || (desk.call(&format!("GET /requests/{brief}")).await.status == 404).then_some(());
    wait::until("the ended request to go", gone).await;
    assert_eq!(desk.list("/approvals").await.len(), 1);

    desk.send("PATCH ", json!({"idle_timeout_seconds": 1})).await.ok();
    let waited = desk.call(&format!("GET /requests/{long}?wait=true&timeout_seconds=3")).await;
    assert_eq!((waited.status, &waited.body["state"]), (202, &json!("running")));
    assert_eq!(desk.call("GET ").await.ok()["state"], "running");
}
