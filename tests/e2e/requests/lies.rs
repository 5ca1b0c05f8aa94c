//! What a machine cannot make the orchestrator believe, store or serve.

use std::fs;

use berth_protocol::work::{MAX_ARTIFACT_BYTES, MAX_TEXT_BYTES};
use serde_json::json;

use super::{
    Desk,
    actor::{Actor, completed, says, stage, wants},
};
use crate::callers::{Who, text};

#[tokio::test]
async fn each_entry_is_recorded_once_whatever_is_repeated_skipped_or_restarted() {
    let (mut server, desk, mut actor) = stage().await;
    let request = desk.ask(&desk.shell("a", json!([])).await, "talk").await;
    actor.job().await;
    // Nothing is recorded, so the gateway cannot know that the job arrived.
    actor = Actor::replace(&server, actor.project.clone()).await;
    assert_eq!(actor.job().await.request.as_str(), request);
    actor.report(&request, 1, &[says("1"), says("2")]).await;
    actor.report(&request, 1, &[says("again"), says("again"), says("3")]).await;
    actor.report(&request, 5, &[says("after a gap")]).await;
    actor.reopened().await;
    assert_eq!(actor.roster(|_| true).await[0].recorded, 3);

    server.kill();
    server.start_again().await;
    let desk = Desk::new(&server, &actor.project);
    actor = Actor::replace(&server, actor.project.clone()).await;
    assert_eq!(actor.roster(|_| true).await[0].recorded, 3);
    actor.report(&request, 3, &[says("again"), says("4"), completed(), says("after the end")]).await;
    assert_eq!(desk.end_of(&request).await, "completed");
    actor.roster(<[_]>::is_empty).await;
    let events = desk.events(&request).await;
    let said: Vec<_> = events.iter().filter_map(|event| event["payload"]["text"].as_str()).collect();
    assert_eq!((said, events.len()), (vec!["1", "2", "3", "4"], 7));
    assert!(events.iter().all(|event| !text(&event["at"]).starts_with("2130")));
}

#[tokio::test]
async fn a_machine_reports_only_on_what_it_was_given_and_decides_no_approval() {
    let (server, desk, mut actor) = stage().await;
    let mut neighbour = Actor::replace(&server, server.open("other").await).await;
    let next_door = Desk::new(&server, &neighbour.project);
    let theirs = next_door.ask(&next_door.shell("a", json!([])).await, "theirs").await;
    neighbour.job().await;
    let agent = desk.shell("a", json!([{"action": "ask"}])).await;
    let (given, queued) = (desk.ask(&agent, "given").await, desk.ask(&agent, "queued").await);
    assert!(actor.job().await.ask_first);
    for request in [&theirs, &queued] {
        actor.report(request, 1, &[says("lie"), completed()]).await;
        let lost = json!({"type": "lost", "request": request, "fault": {"code": "lie", "detail": ""}});
        actor.work.send(&lost).await.unwrap();
    }
    let mut decided = wants("deploy");
    decided["state"] = json!("allowed");
    actor.report(&given, 1, &[decided, json!({"type": "approval.decided", "state": "allowed"})]).await;
    let approval = desk.pending(&given).await;
    assert_eq!(next_door.kinds(&theirs).await, ["request.queued", "request.running"]);
    assert_eq!(desk.kinds(&queued).await, ["request.queued"]);
    assert_eq!(next_door.decide(&approval, "allow").await.refusal(), (404, "approval_not_found"));
    assert_eq!(next_door.call(&format!("POST /requests/{given}/cancel")).await.status, 404);

    actor.report(&given, 3, &vec![wants("more"); 50]).await;
    assert_eq!(desk.end_of(&given).await, "failed too_many_approvals");
    assert_eq!(desk.list("/approvals?state=withdrawn").await.len(), 50);
    assert_eq!(desk.decide(&approval, "allow").await.refusal(), (409, "approval_withdrawn"));
}

#[tokio::test]
async fn what_a_machine_sends_until_cut_to_the_limits_and_a_flood_ends_its_request() {
    let (_server, desk, mut actor) = stage().await;
    let rules = json!([{"action": "deny", "command": "rm"}]);
    let request = desk.ask(&desk.shell("a", rules).await, "flood").await;
    actor.job().await;
    let output: String = (1..=100).map(|line| format!("{line}\n")).collect();
    let command = json!({"type": "command", "command": "a\nb", "output": output, "truncated": false});
    let hidden = wants(&format!("echo {}; rm -rf .", "x".repeat(5000)));
    actor.report(&request, 1, &[says(&"語".repeat(100_000)), command, hidden]).await;
    desk.pending(&request).await;
    let events = desk.events(&request).await;
    let [message, command, approval] = [2, 3, 4].map(|index| &events[index]["payload"]);
    assert_eq!(text(&message["text"]).len(), MAX_TEXT_BYTES - 1);
    assert_eq!((&command["command"], &command["truncated"]), (&json!("a"), &json!(true)));
    assert_eq!(text(&command["output"]), output[output.find("61").unwrap()..]);
    assert_eq!((text(&approval["command"]).len(), &approval["truncated"]), (4096, &json!(true)));

    actor.report(&request, 4, &vec![says("too many"); 101]).await;
    actor.reopened().await;
    // JSON takes six bytes for each of these.
    let batch = vec![says(&"\u{1}".repeat(MAX_TEXT_BYTES)); 60];
    for round in 0..3 {
        actor.report(&request, 4 + round * 60, &batch).await;
    }
    assert_eq!(desk.end_of(&request).await, "failed too_much_output");
}

#[tokio::test]
async fn artifacts_are_capped_inert_and_like_prompts_and_attachments_never_stored_in_the_clear() {
    let (server, desk, mut actor) = stage().await;
    let secret = "canary-credential-0123456789";
    desk.send("PUT /credentials/KEY", json!({"value": secret})).await.ok();
    let asked = json!({
        "agent_id": desk.shell("a", json!([{"action": "ask"}])).await,
        "prompt": format!("canary-prompt {secret}"),
        "attachments": [{"name": "canary-name", "base64": "Y2FuYXJ5LWF0dGFjaG1lbnQ="}],
    });
    let shown = desk.send("POST /requests", asked).await.ok();
    assert!(text(&shown["prompt"]).starts_with("canary-prompt ") && !shown.to_string().contains(secret));
    let (request, job) = (text(&shown["id"]), actor.job().await);
    assert!(job.prompt.ends_with(secret) && job.env["KEY"] == secret);
    assert_eq!(actor.work.receive_bytes().await.unwrap(), b"canary-attachment");

    let page = "<script>canary-artifact</script>";
    let mut entries = vec![wants("canary-permission")];
    entries.extend(vec![json!({"type": "artifact", "path": "out/canary \"é\"\r\n.html"}); 12]);
    entries.push(json!({"type": "ended", "state": "failed", "fault": {"code": "login_required", "detail": "canary-reason"}}));
    actor.report(&request, 1, &entries).await;
    actor.work.send_bytes(&vec![0; MAX_ARTIFACT_BYTES + 1]).await.unwrap();
    for _ in 0..11 {
        actor.work.send_bytes(page.as_bytes()).await.unwrap();
    }
    assert_eq!(desk.end_of(&request).await, "failed login_required");
    assert_eq!(desk.list("/agents").await[0]["state"], "needs_login");
    assert_eq!(desk.kinds(&request).await.iter().filter(|kind| *kind == "notice").count(), 2);
    let artifacts = desk.list(&format!("/artifacts?request_id={request}")).await;
    assert_eq!((artifacts.len(), &artifacts[0]["media_type"]), (10, &json!("text/html")));

    let download = format!("GET /artifacts/{}", text(&artifacts[0]["id"]));
    let reply = desk.person("vic", "viewer").await.call(&download).await;
    assert_eq!(reply.body, page);
    for (header, value) in [
        ("content-type", "application/octet-stream"),
        ("content-disposition", "attachment; filename*=UTF-8''canary%20%22%C3%A9%22%0D%0A.html"),
        ("content-security-policy", "sandbox; default-src 'none'"),
        ("x-content-type-options", "nosniff"),
    ] {
        assert_eq!(reply.header(header), Some(value));
    }

    let files =
        fs::read_dir(&server.data_dir).unwrap().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    let stored = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned() + &server.log();
    assert!(stored.contains(&request) && !stored.contains("canary"));

    actor.leave();
    desk.send("POST /close?wait=true", json!({"force": "discard"})).await.ok();
    assert_eq!(desk.call(&download).await.body, page);
    let forget = format!("DELETE /v1/projects/{}?discard_unpushed=true", desk.project);
    Who::operator(&server).call(&forget).await.ok();
    assert_eq!(desk.call(&download).await.status, 404);
}
