//! `berth ask`, `approve` and `events`, and the client's calls for agents.

use std::{fs, process::Stdio};

use berth_client::{
    Agent, AgentRuntime, ApprovalState, CreateAgent, CreateRequest, ListApprovals, ListArtifacts,
    ListRequests, ListTimeline, Project, RequestState, Rule, RuleAction, UpdateAgent, Wait,
};
use berth_harness::{process, scripted::steps, server::Server, user::SETTLED, wait};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::timeout,
};

use crate::{
    berth::{embedded, workspace},
    cli::{done, ended, fed, spawn, talking},
};

/// A running project with the canvas id `demo`.
struct Demo {
    server: Server,
    project: Project,
}

impl Demo {
    async fn open() -> Self {
        let server = embedded(&[]).await;
        Self { project: server.open("demo").await, server }
    }

    fn berth(&self, action: &str, arguments: &[&str]) -> Command {
        let mut berth = Command::from(self.server.cli());
        berth.args([action, "demo"]).args(arguments);
        berth
    }

    async fn scripted(&self) -> Agent {
        let mut agent = CreateAgent::new("ada", AgentRuntime::Acp);
        agent.command = Some(self.server.scripted_agent(&self.project, "resume").await);
        self.server.client.create_agent(&self.project.id, &agent).await.unwrap()
    }

    async fn pending(&self) -> String {
        let mut filter = ListApprovals::default();
        filter.state = Some(ApprovalState::Pending);
        let client = &self.server.client;
        let oldest = async || client.approvals(&self.project.id, &filter).await.unwrap().items.pop();
        wait::until("a question", oldest).await.id.to_string()
    }

    async fn states(&self) -> Vec<RequestState> {
        let requests = self.server.client.requests(&self.project.id, &ListRequests::default()).await.unwrap();
        requests.items.iter().map(|request| request.state).collect()
    }
}

/// Reads until `wanted` has come, and gives what was read.
async fn sees(output: &mut (impl AsyncRead + Unpin), wanted: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(wanted.as_bytes()) {
        match timeout(wait::DEADLINE, output.read_u8()).await {
            Ok(Ok(byte)) => seen.push(byte),
            _ => panic!("no {wanted:?} in {:?}", String::from_utf8_lossy(&seen)),
        }
    }
    String::from_utf8(seen).unwrap()
}

fn wants(command: &str) -> Value {
    json!({"ask": {"toolCallId": command, "kind": "execute", "title": "Run", "rawInput": {"command": command}}})
}

#[tokio::test]
async fn ask_finds_or_creates_its_agent_and_exits_as_the_request_ended() {
    let demo = Demo::open().await;
    let ask = async |arguments: &[&str]| done(&mut demo.berth("ask", arguments)).await;
    ask(&["true"]).await.expect(125).says("--runtime");
    let first = ask(&["--runtime", "shell", "echo", "two", "words"]).await.expect(0).says("created");
    assert_eq!(first.text(), "two words\n");
    assert_eq!(ask(&[r"printf 'a\033[2J\tb\r\n'; exit 7"]).await.expect(7).text(), "a\tb\n");
    ask(&["sleep 600", "--timeout", "1s"]).await.expect(124).says("timed_out");

    let file = demo.server.scratch().join("notes.txt");
    fs::write(&file, "attached\n").unwrap();
    let mut attaching = demo.berth("ask", &["--json", "--attach", file.to_str().unwrap(), "-"]);
    let read = fed(&mut attaching, b"cat $BERTH_ATTACHMENTS/notes.txt").await.expect(0).json();
    assert_eq!(read["request"]["state"], "completed");
    let command = read["events"].as_array().unwrap().iter().find(|event| event["type"] == "command");
    assert_eq!(command.unwrap()["payload"]["output"], "attached\n");

    ask(&["--attach", "/dev/zero", "true"]).await.expect(125).says("8 MiB");
    ask(&["--attach", "/no/such/file", "true"]).await.expect(125).says("/no/such/file");
    ask(&["-"]).await.expect(125).says("empty");
    ask(&["--agent", "bob", "true"]).await.expect(125).says(r#"no agent "bob""#);
    ask(&["--agent", "shell", "--runtime", "codex", "true"]).await.expect(125).says("has the runtime shell");
    ask(&["--agent", "bob", "--runtime", "shell", "true"]).await.expect(0);
    ask(&["true"]).await.expect(125).says(r#"["shell", "bob"]"#);
    demo.server.close(&demo.project).await;
    let refused = ask(&["--agent", "bob", "--json", "true"]).await.expect(125).json();
    assert_eq!(refused["error"]["code"], "project_not_running");
}

#[tokio::test]
async fn ask_and_events_outlast_the_server_and_show_each_event_once() {
    let mut demo = Demo::open().await;
    demo.scripted().await;
    let read = json!({"sessionUpdate": "tool_call", "toolCallId": "1", "status": "completed", "title": "Look\u{1b}[2J around"});
    let prompt = steps(&[json!({"say": "before\n"})])
        + "until [ -e go ]; do sleep 0.02; done\n"
        + &steps(&[json!({"update": read}), json!({"say": "after"})]);
    let mut asking = spawn(&mut demo.berth("ask", &[&prompt]));
    assert_eq!(sees(asking.stdout.as_mut().unwrap(), "\n").await, "before\n");
    let requests = demo.server.client.requests(&demo.project.id, &ListRequests::default()).await.unwrap();
    let request = requests.items[0].id.as_str();
    let mut following = spawn(&mut demo.berth("events", &["--json", "--follow", "--request", request]));
    let early = sees(following.stdout.as_mut().unwrap(), "\n").await;

    demo.server.kill();
    sees(asking.stderr.as_mut().unwrap(), "the connection is lost").await;
    fs::write(workspace(&demo.server, &demo.project).join("go"), "").unwrap();
    demo.server.start_again().await;
    let asked = ended(asking).await.expect(0).says("around");
    assert_eq!((asked.text().as_str(), asked.stderr.contains('\u{1b}')), ("after\n", false));
    let followed = early + &ended(following).await.expect(0).text();
    let again =
        done(&mut demo.berth("events", &["--json", "--follow", "--request", request])).await.expect(0);
    assert_eq!(followed, again.text());
    let last: Value = serde_json::from_str(followed.lines().last().unwrap()).unwrap();
    assert_eq!(
        (&last["type"], &last["seq"]),
        (&json!("request.completed"), &json!(followed.lines().count()))
    );

    demo.server.close(&demo.project).await;
    let all = done(&mut demo.berth("events", &[])).await.expect(0).text();
    for said in ["agent.created", "ada (acp", "tool_call", "after", "project.closed"] {
        assert!(all.contains(said) && !all.contains('\u{1b}'), "{said}: {all}");
    }
    let newest = done(&mut demo.berth("events", &["--last", "2"])).await.expect(0).text();
    assert!(newest.lines().count() == 2 && all.ends_with(&newest), "{newest}");
    let unknown = ["--follow", "--request", "req_00000000000000000000"];
    done(&mut demo.berth("events", &unknown)).await.expect(1).says("request_not_found");
}

#[tokio::test]
async fn ctrl_c_or_a_reader_that_leaves_cancels_the_request_and_no_wait_does_not() {
    let demo = Demo::open().await;
    demo.scripted().await;
    let mut asking = spawn(&mut demo.berth("ask", &[&(steps(&[json!({"say": "up\n"})]) + "sleep 600")]));
    sees(asking.stdout.as_mut().unwrap(), "up\n").await;
    process::signal(asking.id().unwrap(), Signal::SIGINT);
    ended(asking).await.expect(130).says("is cancelled");

    let chatter = r#"while sleep 0.05; do printf '%s\n' '{"say": "more\n"}'; done"#;
    ended(talking(&mut demo.berth("ask", &[chatter])).await).await.expect(141);
    assert_eq!(demo.states().await, [RequestState::Cancelled; 2]);

    let queued = done(&mut demo.berth("ask", &["--no-wait", "sleep 600"])).await.expect(0).text();
    let (client, request) = (&demo.server.client, queued.trim().parse().unwrap());
    assert!(!client.get_request(&demo.project.id, &request, Wait::No).await.unwrap().state.has_ended());
    let cancelled = client.cancel_request(&demo.project.id, &request, SETTLED).await.unwrap();
    assert_eq!(cancelled.state, RequestState::Cancelled);
}

#[tokio::test]
async fn without_a_terminal_ask_names_the_command_that_decides() {
    let demo = Demo::open().await;
    demo.scripted().await;
    let mut asking = spawn(&mut demo.berth("ask", &[&steps(&[wants("make one"), wants("make two")])]));
    for (command, flags, state) in [("make one", &[][..], "allowed"), ("make two", &["--deny"], "denied")] {
        let approval = demo.pending().await;
        let said = sees(asking.stderr.as_mut().unwrap(), &format!("`berth approve demo {approval}`")).await;
        assert!(said.contains(command), "{said}");
        let decided = done(demo.berth("approve", &[&approval, "--json"]).args(flags)).await.expect(0).json();
        assert_eq!(decided["state"], state);
    }
    assert_eq!(ended(asking).await.expect(0).text(), "allow_once;\nreject_once;\n");
    let unknown = berth_client::ApprovalId::from_bytes([0; 10]);
    done(&mut demo.berth("approve", &[unknown.as_str()])).await.expect(1).says("approval_not_found");
}

#[tokio::test]
async fn on_a_terminal_ask_takes_only_answers_that_follow_their_question() {
    let demo = Demo::open().await;
    demo.scripted().await;
    let prompt = steps(&["make one", "make two", "make three", "make four"].map(wants));
    let (mut pty, pts) = pty_process::open().unwrap();
    pty.write_all(b"y\r").await.unwrap();
    sees(&mut pty, "y\r\n").await;
    let command = pty_process::Command::from(demo.berth("ask", &[&prompt]));
    let asking = command.stdout(Stdio::piped()).kill_on_drop(true).spawn_borrowed(&pts).unwrap();

    for keys in ["what\r", "n\r", "Y\r"] {
        sees(&mut pty, "[y/n] ").await;
        pty.write_all(keys.as_bytes()).await.unwrap();
    }
    assert!(sees(&mut pty, "[y/n] ").await.contains("make three"));
    done(&mut demo.berth("approve", &[&demo.pending().await])).await.expect(0);
    assert!(sees(&mut pty, "[y/n] ").await.contains("make four"));
    pty.write_all(b"\x03").await.unwrap();
    sees(&mut pty, "is withdrawn").await;
    let said = ended(asking).await.expect(130).text();
    assert!(said.starts_with("reject_once;\nallow_once;\nallow_once;\n"), "{said}");
}

#[tokio::test]
async fn the_client_manages_agents_and_their_artifacts() {
    let demo = Demo::open().await;
    let (client, id) = (&demo.server.client, &demo.project.id);
    let agent = client.create_agent(id, &CreateAgent::new("a", AgentRuntime::Shell)).await.unwrap();
    let mut changes = UpdateAgent::default();
    (changes.name, changes.rules) = (Some("b".into()), Some(vec![Rule::new(RuleAction::Allow)]));
    let changed = client.update_agent(id, &agent.id, &changes).await.unwrap();
    assert_eq!((changed.name.as_str(), &client.agent(id, &agent.id).await.unwrap()), ("b", &changed));

    let wanted = CreateRequest::new(agent.id.clone(), "echo made > report.txt; echo see report.txt");
    let request = client.create_request_once(id, &wanted, "once", SETTLED).await.unwrap();
    assert_eq!(client.create_request_once(id, &wanted, "once", Wait::No).await.unwrap(), request);
    let other = client.create_request(id, &CreateRequest::new(agent.id.clone(), "exit 3"), SETTLED).await;
    assert_eq!(other.unwrap().exit_code, Some(3));
    let approval = client.approvals(id, &ListApprovals::default()).await.unwrap().items.remove(0);
    assert_eq!(client.approval(id, &approval.id).await.unwrap().request_id, request.id);

    let artifact = client.artifacts(id, &ListArtifacts::default()).await.unwrap().items.remove(0);
    assert_eq!(client.download_artifact(id, &artifact.id).await.unwrap(), "made\n");
    client.delete_artifact(id, &artifact.id).await.unwrap();
    assert_eq!(client.artifacts(id, &ListArtifacts::default()).await.unwrap().items, []);
    client.delete_agent(id, &agent.id).await.unwrap();
    assert_eq!(client.agents(id).await.unwrap().items, []);
    let timeline = client.timeline(id, &ListTimeline::default()).await.unwrap().items;
    assert!(timeline.iter().any(|event| event.kind == "agent.deleted"), "{timeline:?}");
}
