//! Rules, and the decisions of admins.

use berth_harness::process;
use berth_protocol::work::Answer;
use futures::future::join_all;
use serde_json::json;

use super::{
    Desk,
    actor::{Actor, completed, stage, wants},
};
use crate::{
    callers::{Reply, text},
    replicas::Installation,
};

#[tokio::test]
async fn rules_answer_at_once_and_the_rest_waits_for_an_admin_whose_first_word_stands() {
    let (server, desk, mut actor) = stage().await;
    let (admin, member) = (desk.person("ada", "admin").await, desk.person("mel", "member").await);
    let rules = json!([{"action": "allow", "command": "git"}, {"action": "deny", "command": "git push"}]);
    let agent = json!({"name": "a", "runtime": "acp", "command": ["agent"], "rules": rules});
    assert_eq!(member.send("POST /agents", agent.clone()).await.refusal(), (403, "forbidden"));
    let agent = text(&admin.send("POST /agents", agent).await.ok()["id"]);
    let change = format!("PATCH /agents/{agent}");
    assert_eq!(member.send(&change, json!({"rules": []})).await.refusal(), (403, "forbidden"));
    assert_eq!(member.send(&change, json!({"name": "b"})).await.ok()["rules"], rules);

    let request = member.ask(&agent, "work").await;
    actor.job().await;
    actor.report(&request, 1, &[wants("git status"), wants("git push"), wants("make")]).await;
    let approval = member.pending(&request).await;
    assert_eq!(member.decide(&approval, "allow").await.refusal(), (403, "forbidden"));
    // The decision reaches a machine that was out of touch when it was made.
    actor.tunnel.close();
    let allowed = admin.decide(&approval, "allow").await.ok();
    assert_eq!((&allowed["state"], &allowed["decided_by"]["id"]), (&json!("allowed"), &json!("ada")));
    assert_eq!(desk.decide(&approval, "allow").await.ok(), allowed);
    assert_eq!(desk.decide(&approval, "deny").await.refusal(), (409, "already_decided"));
    actor = Actor::replace(&server, actor.project.clone()).await;
    let answers = [(1, true), (2, false), (3, true)].map(|(index, allow)| Answer { index, allow });
    assert_eq!(actor.roster(|_| true).await[0].answers, answers);

    admin.send(&change, json!({"rules": [{"action": "deny"}]})).await.ok();
    actor.report(&request, 4, &[wants("git status")]).await;
    actor.roster(|requests| requests[0].answers.contains(&Answer { index: 4, allow: false })).await;
    actor.report(&request, 5, &[completed()]).await;
    assert_eq!(member.end_of(&request).await, "completed");
    let expected = "request.queued request.running approval.decided approval.decided approval.requested \
        request.awaiting_approval approval.decided request.running approval.decided request.completed";
    assert_eq!(member.kinds(&request).await.join(" "), expected);
    let audit = desk.who.call("GET /v1/audit").await.ok();
    let by_ada = |entry: &serde_json::Value| {
        entry["actor"]["id"] == "ada" && text(&entry["target"]).ends_with(&format!("{approval}/allow"))
    };
    assert!(audit["items"].as_array().unwrap().iter().any(by_ada), "{audit}");
}

#[tokio::test]
async fn two_replicas_share_one_queue_and_agree_on_one_decision() {
    let installation = Installation::start(&[("BERTH_GATEWAY_LISTEN", "127.0.0.1:0")]).await;
    let project = installation.replicas[0].open("shared").await;
    let holder = usize::from(process::machines_in(&installation.replicas[0].data_dir).is_empty());
    let desks = [holder, 1 - holder].map(|replica| Desk::new(&installation.replicas[replica], &project));
    let mut actor = Actor::replace(&installation.replicas[holder], project).await;
    let far = &desks[1];
    let agent = far.shell("a", json!([{"action": "ask"}])).await;
    // Each is sent to both replicas at once.
    let sent = (0..12).map(|number| {
        let request = desks[number % 2].request("POST /requests").header("Idempotency-Key", number / 2);
        let attachments = json!([{"name": "f", "base64": "aGk"}]);
        Reply::to(request.json(&json!({"agent_id": agent, "prompt": "work", "attachments": attachments})))
    });
    let ids: Vec<_> = join_all(sent).await.into_iter().map(|reply| text(&reply.ok()["id"])).collect();
    assert!(ids.chunks(2).all(|pair| pair[0] == pair[1]));
    let queue: Vec<_> = far.list("/requests").await.iter().map(|request| text(&request["id"])).collect();
    assert_eq!(queue.len(), 6);

    for (turn, request) in queue[..5].iter().enumerate() {
        assert_eq!(actor.job().await.request.as_str(), request);
        assert_eq!(actor.work.receive_bytes().await.unwrap(), b"hi");
        actor.report(request, 1, &[wants("deploy"), json!({"type": "artifact", "path": "a.txt"})]).await;
        actor.work.send_bytes(b"made").await.unwrap();
        let approval = far.pending(request).await;
        if turn == 4 {
            break;
        }
        let (allow, deny) = tokio::join!(desks[0].decide(&approval, "allow"), far.decide(&approval, "deny"));
        assert!(
            matches!((allow.status, deny.status), (200, 409) | (409, 200)),
            "{} {}",
            allow.body,
            deny.body
        );
        far.call(&format!("POST /requests/{request}/cancel")).await.ok();
        let told = actor.roster(|requests| requests[0].cancel).await;
        assert_eq!(told[0].answers, [Answer { index: 1, allow: allow.status == 200 }]);
        actor.report(request, 3, &[completed()]).await;
        assert_eq!(far.end_of(request).await, "completed");
    }
    far.send("POST /close", json!({"force": "discard"})).await.ok();
    for request in &queue[4..] {
        assert_eq!(far.end_of(request).await, "cancelled project_closed");
    }
    assert_eq!(far.list("/approvals?state=withdrawn").await.len(), 1);
    let artifact = text(&far.list("/artifacts").await[0]["id"]);
    assert_eq!(far.call(&format!("GET /artifacts/{artifact}")).await.body, "made");
    far.call(&format!("DELETE /agents/{agent}")).await.ok();
}
