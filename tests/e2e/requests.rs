//! The orchestrator's side of agents, requests, approvals and artifacts.

mod actor;
mod approvals;
mod endings;
mod lies;
mod reserving;
mod timeline;

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_client::Project;
use berth_harness::{server::Server, wait};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    berth::embedded,
    callers::{Reply, Who, text},
};

/// One caller's view of one project.
#[derive(Clone)]
struct Desk {
    who: Who,
    project: String,
}

impl Desk {
    fn new(server: &Server, project: &Project) -> Self {
        Self { who: Who::operator(server), project: project.id.to_string() }
    }

    async fn person(&self, subject: &str, role: &str) -> Self {
        Self { who: self.who.person(&self.project, subject, role).await, ..self.clone() }
    }

    /// `operation` is a method and a path within the project.
    fn request(&self, operation: &str) -> reqwest::RequestBuilder {
        self.who.request(&operation.replacen(' ', &format!(" /v1/projects/{}", self.project), 1))
    }

    async fn call(&self, operation: &str) -> Reply {
        Reply::to(self.request(operation)).await
    }

    async fn send(&self, operation: &str, body: Value) -> Reply {
        Reply::to(self.request(operation).json(&body)).await
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        self.call(&format!("GET {path}")).await.ok()["items"].as_array().unwrap().clone()
    }

    async fn shell(&self, name: &str, rules: Value) -> String {
        let agent = json!({"name": name, "runtime": "shell", "rules": rules});
        text(&self.send("POST /agents", agent).await.ok()["id"])
    }

    async fn ask(&self, agent: &str, prompt: &str) -> String {
        text(&self.send("POST /requests", json!({"agent_id": agent, "prompt": prompt})).await.ok()["id"])
    }

    async fn read(&self, request: &str) -> Value {
        self.call(&format!("GET /requests/{request}")).await.ok()
    }

    /// Its state, with its reason's code if it has one.
    async fn end_of(&self, request: &str) -> String {
        let ended = self.call(&format!("GET /requests/{request}?wait=true&timeout_seconds=120")).await.ok();
        let code = ended["reason"]["code"].as_str().unwrap_or_default();
        format!("{} {code}", text(&ended["state"])).trim().to_owned()
    }

    async fn until(&self, request: &str, state: &str) {
        wait::until(state, async || (self.read(request).await["state"] == state).then_some(())).await;
    }

    /// The request's one pending approval.
    async fn pending(&self, request: &str) -> String {
        self.until(request, "awaiting_approval").await;
        text(&self.list(&format!("/approvals?state=pending&request_id={request}")).await[0]["id"])
    }

    async fn decide(&self, approval: &str, decision: &str) -> Reply {
        self.send(&format!("POST /approvals/{approval}"), json!({"decision": decision})).await
    }

    async fn events(&self, request: &str) -> Vec<Value> {
        let events = self.list(&format!("/events?request_id={request}&limit=500")).await;
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{events:?}");
        events
    }

    async fn kinds(&self, request: &str) -> Vec<String> {
        self.events(request).await.iter().map(|event| text(&event["type"])).collect()
    }
}

/// Gives the project a request that has ended, with an approval that is allowed and ten artifacts.
pub async fn furnish(server: &Server, project: &Project) {
    let (desk, mut actor) =
        (Desk::new(server, project), actor::Actor::replace(server, project.clone()).await);
    let request = desk.ask(&desk.shell("first", json!([{"action": "allow"}])).await, "true").await;
    actor.job().await;
    actor.report(&request, 1, &vec![json!({"type": "artifact", "path": "a"}); 10]).await;
    for _ in 0..10 {
        actor.work.send_bytes(b"a").await.unwrap();
    }
    actor.report(&request, 11, &[actor::wants("true"), actor::completed()]).await;
    assert_eq!(desk.end_of(&request).await, "completed");
    actor.leave();
    let command = json!({"command": ["true"]});
    wait::until("the daemon", async || {
        (desk.send("POST /exec", command.clone()).await.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_agent_takes_its_requests_in_order_and_a_repeated_key_makes_no_second_one() {
    let server = embedded(&[]).await;
    let project = server.open("order").await;
    let desk = Desk::new(&server, &project).person("mel", "member").await;
    let (slow, other) = (desk.shell("slow", json!([])).await, desk.shell("other", json!([])).await);
    let mut asked = vec![desk.ask(&slow, "until [ -e go ]; do sleep 0.05; done; echo 0 >> log").await];
    for number in 1..4 {
        asked.push(desk.ask(&slow, &format!("echo {number} >> log")).await);
    }
    desk.until(&asked[0], "running").await;
    assert_eq!(desk.list("/requests?state=queued").await.len(), 3);
    assert_eq!(desk.call(&format!("GET /agents/{slow}")).await.ok()["state"], "working");
    assert_eq!(desk.call(&format!("POST /requests/{}/cancel", asked[2])).await.ok()["state"], "cancelled");

    let keyed = async |prompt: &str| {
        let request = desk.request("POST /requests?wait=true").header("Idempotency-Key", "k");
        Reply::to(request.json(&json!({"agent_id": other, "prompt": prompt}))).await
    };
    let replies = join_all((0..4).map(|_| keyed("echo once >> log; touch go"))).await;
    assert!(replies.iter().all(|reply| reply.status == 201 && reply.body == replies[0].body));
    assert_eq!(
        (&replies[0].body["exit_code"], &replies[0].body["created_by"]["id"]),
        (&json!(0), &json!("mel"))
    );
    assert_eq!(keyed("something else").await.refusal(), (422, "idempotency_key_reused"));

    assert_eq!(desk.end_of(&asked[3]).await, "completed");
    assert_eq!(server.bash(&project, "cat log").await, "once\n0\n1\n3\n");
    let page = desk.call(&format!("GET /requests?agent_id={slow}&limit=3")).await.ok();
    let rest = desk.list(&format!("/requests?agent_id={slow}&cursor={}", text(&page["next_cursor"]))).await;
    let listed = page["items"].as_array().unwrap().iter().chain(&rest);
    assert_eq!(listed.map(|request| text(&request["id"])).collect::<Vec<_>>(), asked);

    server.close(&project).await;
    assert_eq!(keyed("echo once >> log; touch go").await.body, replies[0].body);
    let late = desk.send("POST /requests", json!({"agent_id": slow, "prompt": "true"})).await;
    assert_eq!(late.refusal(), (409, "project_not_running"));
    desk.shell("needs no machine", json!([])).await;
    assert!(desk.list("/agents").await.iter().map(|agent| &agent["state"]).eq(["idle"; 3].iter()));
}

#[tokio::test]
async fn bad_input_and_every_limit_get_an_error_that_names_them() {
    let (_server, desk, _actor) = actor::stage().await;
    let agent = desk.shell("taken", json!([])).await;
    let rule = |rule: Value| json!({"name": "n", "runtime": "shell", "rules": [rule]});
    for (body, status, word) in [
        (json!({"name": "taken", "runtime": "shell"}), 409, "name"),
        (json!({"name": "", "runtime": "shell"}), 400, "`name`"),
        (json!({"name": "n", "runtime": "cursor"}), 400, "`runtime`"),
        (json!({"name": "n", "runtime": "acp"}), 400, "`command`"),
        (json!({"name": "n", "runtime": "acp", "command": []}), 400, "`command`"),
        (json!({"name": "n", "runtime": "shell", "command": ["sh"]}), 400, "`command`"),
        (json!({"name": "n", "runtime": "shell", "rules": vec![json!({"action": "ask"}); 101]}), 413, "100"),
        (rule(json!({"action": "maybe"})), 400, "`rules[0].action`"),
        (rule(json!({"action": "deny", "kind": "write"})), 400, "`rules[0].kind`"),
        (rule(json!({"action": "deny", "path": "[a"})), 400, "`rules[0].path`"),
        (rule(json!({"action": "deny", "path": "../a"})), 400, "`rules[0].path`"),
        (rule(json!({"action": "deny", "command": "a | b"})), 400, "`rules[0].command`"),
    ] {
        let reply = desk.send("POST /agents", body).await;
        assert!(
            reply.status == status && text(&reply.body["detail"]).contains(word),
            "{word}: {}",
            reply.body
        );
    }

    let file = |bytes: usize| json!({"name": "f", "base64": STANDARD.encode(vec![0; bytes])});
    let codex = desk.send("POST /agents", json!({"name": "codex", "runtime": "codex"})).await.ok();
    for (field, value, status, word) in [
        ("agent_id", json!(format!("agt_{}", "0".repeat(20))), 404, "agent"),
        ("agent_id", codex["id"].clone(), 409, "`codex`"),
        ("prompt", json!(""), 400, "`prompt`"),
        ("prompt", json!("a\0"), 400, "NUL"),
        ("prompt", json!("a".repeat((100 << 10) + 1)), 413, "`prompt`"),
        ("timeout_seconds", json!(0), 400, "`timeout_seconds`"),
        ("attachments", json!([{"name": "f", "base64": "!"}]), 400, "`attachments[0].base64`"),
        ("attachments", json!(vec![file(0); 17]), 413, "16"),
        ("attachments", json!([file(8 << 20), file(1)]), 413, "8388608"),
    ] {
        let mut body = json!({"agent_id": agent, "prompt": "true"});
        body[field] = value;
        let reply = desk.send("POST /requests", body).await;
        assert!(
            reply.status == status && text(&reply.body["detail"]).contains(word),
            "{word}: {}",
            reply.body
        );
    }
    assert_eq!(desk.call("GET /requests?state=done").await.status, 400);

    let more = async |path: &str, body: Value| desk.send(&format!("POST {path}"), body).await;
    let agents =
        (0..31).map(|number| more("/agents", json!({"name": number.to_string(), "runtime": "shell"})));
    let requests = (0..201).map(|_| more("/requests", json!({"agent_id": agent, "prompt": "true"})));
    for (replies, refusal) in
        [(join_all(agents).await, (409, "too_many_agents")), (join_all(requests).await, (429, "queue_full"))]
    {
        let refused: Vec<_> =
            replies.iter().filter(|reply| reply.status != 201).map(Reply::refusal).collect();
        assert_eq!(refused, [refusal]);
    }
}
