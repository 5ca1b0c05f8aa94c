//! An agent that does what the real ones do not, or not on demand.

use std::fs;

use berth_client::{
    AgentRuntime, Attachment, CreateAgent, CreateProject, CreateRequest, Decision, RequestState,
};
use berth_harness::{process, scenarios::machine, scripted::steps, wait};
use berth_protocol::AgentId;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::Desk;
use crate::berth::embedded;

const RECALL: &str = r#"echo '{"recall": true}'"#;

impl Desk {
    pub async fn open() -> Self {
        let server = embedded(&[]).await;
        Self { project: server.open("scripted").await, server }
    }

    pub async fn scripted(&self, manner: &str) -> AgentId {
        let mut agent = CreateAgent::new(format!("scripted {manner}"), AgentRuntime::Acp);
        agent.command = Some(self.server.scripted_agent(&self.project, manner).await);
        self.agent(&agent).await
    }

    /// The agent's process, how many prompts its conversation has had, and the request's notices.
    async fn recall(&self, agent: &AgentId) -> (u32, u32, Vec<Value>) {
        let done = self.ask(agent, RECALL).await;
        let said: Vec<u32> = done.said().split(' ').map(|word| word.parse().unwrap()).collect();
        (said[0], said[1], done.payloads("notice").iter().map(|notice| notice["code"].clone()).collect())
    }

    /// The daemon's process that does the work.
    pub fn worker(&self) -> Option<u32> {
        let is_worker =
            |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"\0worker\0"));
        process::of_machine(machine(&self.project)).into_iter().find(is_worker)
    }
}

fn tool(id: &str, mut fields: Value) -> Value {
    (fields["sessionUpdate"], fields["toolCallId"]) = ("tool_call_update".into(), id.into());
    json!({ "update": fields })
}

fn text(text: &str) -> Value {
    json!([{ "type": "content", "content": { "type": "text", "text": text } }])
}

#[tokio::test]
async fn a_conversation_outlasts_a_crash_a_cancel_new_credentials_and_the_daemon() {
    let desk = Desk::open().await;
    let agent = desk.scripted("load").await;
    let (first, ..) = desk.recall(&agent).await;
    assert_eq!(desk.recall(&agent).await, (first, 2, vec![]));
    let error = json!({ "code": -32603, "message": "Internal error", "data": { "details": "no quota" } });
    desk.ask(&agent, &steps(&[json!({ "error": error })])).await.assert_failed("agent_failed", &["no quota"]);
    assert_eq!(desk.recall(&agent).await, (first, 4, vec![]));

    let mut last = first;
    let mut resumed = async |prompts| {
        let (process, had, notices) = desk.recall(&agent).await;
        assert_eq!((process == last, had, notices), (false, prompts, vec![]));
        last = process;
        process
    };
    desk.ask(&agent, &steps(&[json!({ "exit": 3 })])).await.assert_failed("agent_failed", &["code 3"]);
    resumed(6).await;

    let stuck = desk.send(&agent, "(setsid sleep 7654 &); touch /tmp/stuck; sleep 7654").await;
    desk.until("test -e /tmp/stuck").await;
    assert_eq!(desk.cancel(&stuck).await.request.state, RequestState::Cancelled);
    desk.assert_none_runs("sleep.765[4]").await;
    resumed(8).await;

    desk.connect("NEW", "a-new-credential-of-some-length").await;
    let idle = resumed(9).await;
    desk.server.bash(&desk.project, &format!("kill -9 {idle}")).await;
    desk.until(&format!("! grep -qs agent /proc/{idle}/cmdline")).await;
    resumed(10).await;

    let worker = desk.worker().unwrap();
    process::signal(worker, Signal::SIGKILL);
    wait::until("a new daemon", async || desk.worker().filter(|&new| new != worker)).await;
    resumed(11).await;
}

#[tokio::test]
async fn an_agent_that_cannot_resume_starts_afresh_and_the_timeline_says_so() {
    let desk = Desk::open().await;
    let restarted = vec![json!("conversation_restarted")];
    for manner in ["resume", "never", "load-fails", "load-crashes"] {
        let agent = desk.scripted(manner).await;
        desk.ask(&agent, &steps(&[json!({ "exit": 0 })])).await.assert_failed("agent_failed", &["code 0"]);
        let (_, prompts, notices) = desk.recall(&agent).await;
        let expected = if manner == "resume" { (2, vec![]) } else { (1, restarted.clone()) };
        assert_eq!((prompts, notices), expected, "{manner}");
    }
}

#[tokio::test]
async fn an_agent_that_misbehaves_fails_its_request_with_the_cause() {
    let desk = Desk::open().await;
    let secret = "a-credential-that-is-printed";
    desk.connect("DEPLOY", secret).await;
    let agent = desk.scripted("resume").await;
    let open_calls: Vec<_> = (0..200).map(|id| tool(&id.to_string(), json!({}))).collect();
    let question = json!({ "id": 1, "method": "fs/read_text_file" });
    for (prompt, code, words) in [
        (
            "{ yes | head -c 50000000; printenv DEPLOY; } >&2; kill -9 $PPID".into(),
            "agent_failed",
            "y\n[masked]",
        ),
        (steps(&[json!({ "raw": "x".repeat(50_000), "times": 1_000_000 })]), "agent_failed", "16 MiB"),
        (steps(&[json!({ "raw": "nonsense\n", "times": 1_000_000 })]), "agent_failed", "no messages"),
        (
            steps(&[json!({ "raw": format!("{question}\n"), "times": 1_000_000 })]),
            "agent_failed",
            "does not read",
        ),
        (steps(&open_calls), "agent_failed", "128 tool calls"),
        (steps(&[json!({ "stop": "bored" })]), "agent_failed", "malformed"),
        (steps(&[json!({ "stop": "max_tokens" })]), "agent_limit", "tokens"),
        (steps(&[json!({ "stop": "refusal" })]), "agent_refused", "refused"),
    ] {
        let done = desk.ask(&agent, &prompt).await;
        done.assert_failed(code, &[words]);
        done.assert_hides(secret);
    }
    let status = fs::read_to_string(format!("/proc/{}/status", desk.worker().unwrap())).unwrap();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
    assert!(peak.is_some_and(|kib: u64| kib < 128 << 10), "{peak:?}");

    let mut request = CreateRequest::new(desk.scripted("hang").await, RECALL);
    request.timeout_seconds = Some(8);
    let hung = desk.finish(&desk.submit(&request).await, Decision::Deny).await;
    hung.assert_failed("agent_failed", &["not ready within 4 s"]);
    desk.assert_none_runs("agent.py.han[g]").await;

    let agent = desk.scripted("login").await;
    desk.ask(&agent, RECALL).await.assert_failed("login_required", &["credential", agent.as_str()]);
    desk.connect("AGENT_KEY", "anything").await;
    assert_eq!(desk.recall(&agent).await.1, 1);
}

#[tokio::test]
async fn the_timeline_has_what_tools_did_but_nothing_of_the_files() {
    let desk = Desk::open().await;
    let agent = desk.scripted("").await;
    desk.server.bash(&desk.project, "mkdir src; ln -s /tmp src/out; ln -s src alias").await;
    let diff =
        |path| json!([{ "type": "diff", "path": path, "oldText": "CONTENT\n", "newText": "CONTENT 1\nb\n" }]);
    let edit = |id, path| json!({ "toolCallId": id, "kind": "edit", "title": "CONTENT => 1", "content": diff(path) });
    let input = json!({ "command": "cat >a <<EOF\nCONTENT\nEOF\nrm b" });
    let script = steps(&[
        json!({ "update": { "sessionUpdate": "agent_thought_chunk", "content": text("CONTENT")[0]["content"] } }),
        json!({ "update": { "sessionUpdate": "of_a_later_version" } }),
        tool(
            "read",
            json!({ "kind": "read", "locations": [{ "path": "alias/a" }], "content": text("CONTENT") }),
        ),
        tool("read", json!({ "status": "completed", "rawOutput": "CONTENT", "content": text("CONTENT") })),
        json!({ "ask": edit("done", "/workspace/alias/../src/out/x") }),
        tool("done", json!({ "status": "completed" })),
        tool("done", json!({ "status": "completed", "content": diff("again") })),
        tool("failed", json!({ "kind": "edit", "status": "failed", "content": diff("failed") })),
        json!({ "ask": edit("always", "always"), "options": ["allow_always", "reject_always"] }),
        tool("always", json!({ "status": "completed" })),
        json!({ "ask": { "toolCallId": "run", "kind": "execute", "title": input["command"], "rawInput": input } }),
        tool(
            "run",
            json!({ "status": "completed", "content": text("```\nok\n```"), "rawOutput": { "exit_code": 0 } }),
        ),
        tool("left", json!({ "status": "in_progress", "title": "post {\"body\":\"CONTENT\"}" })),
        json!({ "call": "fs/write_text_file" }),
    ]);
    // The prompt is on the timeline, so the steps come from a file.
    desk.server.bash(&desk.project, &format!("exec >/tmp/steps; {script}")).await;
    let done = desk.ask(&agent, "cat /tmp/steps").await;

    done.assert_hides("CONTENT");
    assert_eq!(done.said(), "allow_once;cancelled;allow_once;-32601;");
    assert_eq!(done.payloads("diff"), [json!({ "path": "/tmp/x", "added": 2, "removed": 1 })]);
    assert_eq!(done.payloads("notice")[0]["code"], "permission_unanswerable");
    let [edit, run] = &done.asked[..] else { panic!("{done:#?}") };
    assert_eq!(edit.paths, ["/tmp/x"]);
    assert_eq!(
        (run.command.as_deref(), run.truncated),
        (Some("cat >a <<EOF\n[lines left out: 1]\nEOF\nrm b"), true)
    );
    let ran = json!({ "command": "cat >a <<EOF", "exit_code": 0, "output": "ok\n", "truncated": false });
    assert_eq!(done.payloads("command"), [ran]);
    let ended: Vec<_> =
        done.payloads("tool_call").into_iter().filter(|call| call["state"] != "running").collect();
    assert_eq!(
        json!(ended.iter().map(|call| [&call["call"], &call["title"], &call["state"]]).collect::<Vec<_>>()),
        json!([
            [1, "Read src/a", "completed"],
            [2, "Edit /tmp/x", "completed"],
            [3, "Edit failed", "failed"],
            [4, "Edit always", "failed"],
            [5, "cat >a <<EOF", "completed"],
            [6, "post", "failed"],
        ])
    );

    let asking = desk.send(&agent, &steps(&[json!({ "ask": { "toolCallId": "x" } })])).await;
    assert_eq!(desk.finish(&asking, Decision::Deny).await.said(), "reject_once;");

    let mut request = CreateRequest::new(agent, steps(&[json!({ "links": true })]));
    request.attachments = Some(vec![Attachment::new("notes.txt", "aGk=")]);
    let link = desk.finish(&desk.submit(&request).await, Decision::Deny).await.said();
    assert!(link.starts_with("file:///") && link.ends_with("notes.txt"), "{link}");
}

#[tokio::test]
async fn a_runtime_is_missing_until_setup_has_installed_it() {
    let server = embedded(&[]).await;
    let mut request = CreateProject::new("installs");
    request.env = Some([("PATH".to_owned(), "/tmp/bin:/usr/bin:/bin".to_owned())].into());
    let install =
        "mkdir /tmp/bin; printf '#!/bin/sh\\necho gemini v1.2.3' >/tmp/bin/gemini; chmod +x /tmp/bin/*";
    request.setup = Some(["sh", "-c", install].map(str::to_owned).into());
    let desk = Desk { project: server.open_with(&request).await, server };
    assert_eq!(desk.detected(AgentRuntime::Gemini).await.as_deref(), Some("1.2.3"));
    assert_eq!(
        (desk.detected(AgentRuntime::Shell).await, desk.detected(AgentRuntime::Acp).await),
        (None, None)
    );

    let mut agent = CreateAgent::new("absent", AgentRuntime::Acp);
    agent.command = Some(vec!["no-such-agent".into()]);
    desk.ask(&desk.agent(&agent).await, "Hello")
        .await
        .assert_failed("runtime_missing", &["no-such-agent", "BERTH_TOOLS"]);
}
