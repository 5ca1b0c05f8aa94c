//! The real Claude Code, Codex and Gemini CLI, in a machine whose only network is its loopback.

use berth_client::{AgentRuntime, CreateAgent, Decision, RequestState, ToolKind};
use berth_harness::scripted::{agent_tools, offline_path};
use berth_protocol::AgentId;
use serde_json::{Value, json};

use super::Desk;
use crate::berth::{clone, embedded};

const LOCK_FILE: &str = include_str!("../../../images/machine/package-lock.json");

struct Preset {
    runtime: AgentRuntime,
    package: &'static str,
    credential: &'static str,
    /// The variable that names its model server, and what follows the server's URL in it.
    server: (&'static str, &'static str),
    /// How a request fails in which a permission is denied, if it does.
    denial: &'static str,
}

#[tokio::test]
async fn added_tools_come_before_the_hosts_and_cannot_be_changed() {
    let path = offline_path();
    let server = embedded(&[("BERTH_TOOLS", &agent_tools()), ("PATH", path.path().to_str().unwrap())]).await;
    let project = server.open("tools").await;
    assert_eq!(server.bash(&project, "command -v node").await, "/opt/berth/tools/0/bin/node\n");
    assert!(server.bash(&project, "node --version").await.starts_with("v22."));
    let written = server.try_bash(&project, "touch /opt/berth/tools/0/bin/new").await;
    assert!(written.stderr.contains("Read-only"), "{written:?}");
    server.close(&project).await;
}

#[tokio::test]
async fn claude_code_asks_edits_and_remembers() {
    check(Preset {
        runtime: AgentRuntime::ClaudeCode,
        package: "@agentclientprotocol/claude-agent-acp",
        credential: "ANTHROPIC_API_KEY",
        server: ("ANTHROPIC_BASE_URL", ""),
        denial: "",
    })
    .await;
}

#[tokio::test]
async fn codex_asks_edits_and_remembers() {
    check(Preset {
        runtime: AgentRuntime::Codex,
        package: "@agentclientprotocol/codex-acp",
        credential: "OPENAI_API_KEY",
        server: ("OPENAI_BASE_URL", "/v1"),
        denial: "permission_denied",
    })
    .await;
}

#[tokio::test]
async fn gemini_asks_edits_and_remembers() {
    check(Preset {
        runtime: AgentRuntime::Gemini,
        package: "@google/gemini-cli",
        credential: "GEMINI_API_KEY",
        server: ("GOOGLE_GEMINI_BASE_URL", ""),
        denial: "",
    })
    .await;
}

async fn check(preset: Preset) {
    let path = offline_path();
    let server = embedded(&[("BERTH_TOOLS", &agent_tools()), ("PATH", path.path().to_str().unwrap())]).await;
    let desk = Desk { project: server.open("presets").await, server };
    let (server, project) = (&desk.server, &desk.project);
    let offline = async || {
        // A kernel with tunnel modules gives every namespace devices that are down and lead nowhere.
        let up = "python3 -c 'import fcntl, socket; [print(name) for _, name in socket.if_nameindex() \
            if fcntl.ioctl(socket.socket(), 0x8913, name.encode().ljust(40, bytes(1)))[16] & 1]'";
        assert_eq!(server.bash(project, up).await, "lo\n");
    };
    offline().await;

    let locked: Value = serde_json::from_str(LOCK_FILE).unwrap();
    let locked = locked["packages"][format!("node_modules/{}", preset.package)]["version"].as_str();
    assert_eq!(desk.detected(preset.runtime).await.as_deref(), locked);

    let agent = desk.agent(&CreateAgent::new("coder", preset.runtime)).await;
    let refused = desk.ask(&agent, "Hello").await;
    refused.assert_failed("login_required", &[preset.credential, agent.as_str()]);

    let url = server.scripted_model(project).await;
    // Longer than a terminal is wide, and of no shape that is masked anyway.
    let key = "a-made-up-key-".repeat(8);
    desk.connect(preset.server.0, &(url + preset.server.1)).await;
    desk.connect(preset.credential, &key).await;
    desk.connect("DEPLOY", &key).await;
    let file = "/workspace/poem.txt";
    let script = [
        json!({ "write": file, "text": "CONTENT one\nCONTENT two\nCONTENT three\n" }),
        json!({ "read": file }),
        json!({ "edit": file, "old": "CONTENT two", "new": "CONTENT 2\nCONTENT 2.5" }),
        json!({ "run": "touch ran; seq 50; printenv DEPLOY" }),
        json!({ "say": "The poem is written." }),
    ];
    server.tell_model(project, &script).await;
    let first = desk.send(&agent, "Write about a heron").await;
    let asked = desk.pending(&first).await;
    assert_eq!(
        (asked.permission.kind, &asked.permission.paths[..]),
        (ToolKind::Edit, &["poem.txt".to_owned()][..])
    );
    server.bash(project, "test ! -e poem.txt").await;
    let first = desk.finish(&first, Decision::Allow).await;
    assert_eq!(first.said(), "The poem is written.");
    let diff = |added, removed| json!({ "path": "poem.txt", "added": added, "removed": removed });
    assert_eq!(first.payloads("diff"), [diff(3, 0), diff(2, 1)]);
    let command = first.asked.last().and_then(|it| it.command.as_deref());
    assert_eq!(command, script[3]["run"].as_str());
    let [ran] = &first.payloads("command")[..] else { panic!("{first:#?}") };
    let tail: String = (12..=50).map(|line| format!("{line}\n")).collect();
    assert_eq!(ran["output"].as_str().unwrap().trim_end(), tail + "[masked]");
    first.assert_hides("CONTENT");

    let script =
        [json!({ "write": "/workspace/no.txt", "text": "CONTENT\n" }), json!({ "say": "As you wish." })];
    server.tell_model(project, &script).await;
    let denied = desk.finish(&desk.send(&agent, "Another").await, Decision::Deny).await;
    assert_eq!((denied.code(), denied.asked.len(), denied.payloads("diff")), (preset.denial, 1, vec![]));
    assert_eq!(denied.payloads("tool_call").last().unwrap()["state"], "failed");
    assert!(server.model_saw(project, "Write about a heron").await);

    take_turns(&desk, &agent, &preset).await;

    // The cancel kills its process, so the next request has to resume the conversation.
    server.tell_model(project, &[json!({ "run": "touch /tmp/sleeping; sleep 7654" })]).await;
    let sleeping = desk.send(&agent, "Sleep").await;
    desk.decide(&desk.pending(&sleeping).await, Decision::Allow).await;
    desk.until("test -e /tmp/sleeping").await;
    assert_eq!(desk.cancel(&sleeping).await.request.state, RequestState::Cancelled);
    desk.assert_none_runs("sleep.765[4]").await;

    desk.connect(preset.credential, &key.replace("up", "new")).await;
    let script = [
        json!({ "write": "/workspace/more.txt", "text": "more\n" }),
        json!({ "berth": "release", "with": { "all": true } }),
        json!({ "say": "Awake." }),
    ];
    server.tell_model(project, &script).await;
    let resumed = desk.ask(&agent, "Wake up").await;
    assert_eq!((resumed.said().as_str(), resumed.asked.len()), ("Awake.", 1));
    assert_eq!((resumed.payloads("notice"), resumed.payloads("diff").len()), (vec![], 1));
    assert!(server.model_saw(project, "Released more.txt").await);
    assert!(server.model_saw(project, "Write about a heron").await);

    offline().await;
    let forge = clone(&server.close(project).await);
    assert_eq!(forge.read("poem.txt").unwrap(), "CONTENT one\nCONTENT 2\nCONTENT 2.5\nCONTENT three\n");
    assert_eq!(forge.read("list.txt").unwrap(), "one by Ann\ntwo\nthree by the model\nfour by Ann\n");
    assert_eq!(forge.bash("git ls-files"), "list.txt\nmore.txt\npoem.txt\nran\n");
}

/// It uses Berth's tools unasked, waits for another agent's file, and cannot undo that one's edit.
async fn take_turns(desk: &Desk, agent: &AgentId, preset: &Preset) {
    let (server, project, file) = (&desk.server, &desk.project, "/workspace/list.txt");
    let ann = desk.shell("Ann").await;
    server.bash(project, "printf 'one\\ntwo\\nthree\\n' >list.txt").await;
    let anns = desk.pause(&ann, "berthd reserve list.txt", "sed -i 's/one/one by Ann/' list.txt").await;

    let script = [
        json!({ "berth": "reserve", "with": { "paths": ["notes/"] } }),
        json!({ "berth": "reservations", "with": {} }),
        json!({ "say": "Reserved." }),
    ];
    server.tell_model(project, &script).await;
    let tools = desk.finish(&desk.send(agent, "Reserve").await, Decision::Deny).await;
    assert_eq!((tools.said().as_str(), &tools.asked[..]), ("Reserved.", &[][..]));
    assert!(
        server.model_saw(project, "Reserved notes/").await && server.model_saw(project, "Ann  until").await
    );

    let edit = json!({ "edit": file, "old": "three", "new": "three by the model" });
    server.tell_model(project, &[json!({ "read": file }), edit, json!({ "say": "Edited." })]).await;
    let request = desk.send(agent, "Edit the list").await;
    assert!(desk.until_it_waits(&request).await.contains("Ann"));
    desk.until_held(&["Ann: list.txt"]).await;
    desk.go_on(anns).await;
    let edited = desk.finish(&request, Decision::Allow).await;
    assert_eq!((edited.said().as_str(), edited.payloads("diff").len()), ("Edited.", 1), "{edited:#?}");

    let anns = desk.pause(&ann, "berthd reserve --wait 60 list.txt", "echo 'four by Ann' >>list.txt").await;
    let script =
        [json!({ "read": file }), json!({ "write": file, "text": "all new\n" }), json!({ "say": "No." })];
    server.tell_model(project, &script).await;
    let request = desk.send(agent, "Rewrite the list").await;
    desk.until_it_waits(&request).await;
    desk.go_on(anns).await;
    let refused = desk.finish(&request, Decision::Allow).await;
    assert_eq!(refused.payloads("notice").last().unwrap()["code"], "edit_refused");
    match preset.runtime {
        AgentRuntime::ClaudeCode => assert!(server.model_saw(project, "make the edit anew").await),
        AgentRuntime::Gemini => assert_eq!(refused.said(), "No."),
        _ => refused.assert_failed("edit_refused", &["list.txt", "Read it again"]),
    }
}
