//! A stand-in for the server, which asks a real daemon for all that it must not do.

use std::{fs, io, process::Command};

use berth_protocol::{
    AgentId, MachineId, RequestId,
    api::Fault,
    paired::{Admission, Call, Knock, SUBPROTOCOL, Standing},
    tunnel::ToDaemon,
};
use berth_tunnel::{Opening, Stream, Tunnel};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::computer::Computer;

struct StandIn {
    computer: Computer,
    tunnel: Tunnel,
    presence: Stream,
    requests: u8,
}

impl StandIn {
    async fn start(options: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let answer = async |listener: &TcpListener, admission: Admission| -> Opening<TcpStream> {
            let mut opening = Opening::accept(listener.accept().await.unwrap().0, SUBPROTOCOL).await.unwrap();
            opening.hear::<Knock>().await.unwrap();
            opening.say(&admission).await.unwrap();
            opening
        };
        let mut computer = Computer::new();
        let mut pairing =
            tokio::process::Command::from(computer.berthd(&[&["pair", &url, "code"], options].concat()));
        let paired = Admission::Paired {
            machine: MachineId::from_bytes([1; 10]),
            key: "k".into(),
            owner: "\x1b[2J".into(),
        };
        let (said, _) = tokio::join!(pairing.output(), answer(&listener, paired));
        assert!(String::from_utf8(said.unwrap().stdout).unwrap().contains(r"the owner \u001b[2J."));
        computer.allow_scripted_agent();
        computer.put("work/secret", "CANARY");
        computer.start();
        let (tunnel, _) = answer(&listener, Admission::Welcome).await.into_tunnel();
        let mut presence = tunnel.open().await.unwrap();
        presence.send(&Call::Presence).await.unwrap();
        presence.send(&Standing::Approved).await.unwrap();
        Self { computer, tunnel, presence, requests: 0 }
    }

    /// Starts the owner's request to the scripted agent, but for `changes`.
    async fn order(&mut self, changes: Value) -> io::Result<Stream> {
        self.requests += 1;
        let (agent, id) = (AgentId::from_bytes([2; 10]), RequestId::from_bytes([self.requests; 10]));
        let mut job = json!({
            "type": "start", "request": id, "generation": 1, "agent": agent, "name": "a", "runtime": "acp",
            "ask_first": false, "prompt": "touch done", "env": {}, "attachments": [], "timeout_seconds": 600,
            "sender": {"name": "Ada", "is_owner": true},
        });
        job.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let mut stream = self.tunnel.open().await?;
        stream.send(&Call::Work).await?;
        stream.send(&self.roster(&[])).await?;
        stream.send(&job).await?;
        for _ in job["attachments"].as_array().unwrap() {
            stream.send_bytes(b"planted").await?;
        }
        Ok(stream)
    }

    fn roster(&self, answers: &[Value]) -> Value {
        let id = RequestId::from_bytes([self.requests; 10]);
        let underway = json!({"id": id, "recorded": 0, "cancel": false, "answers": answers});
        json!({"type": "roster", "agents": [AgentId::from_bytes([2; 10])], "requests": [underway]})
    }

    async fn end(mut self) {
        let fault = Fault::new("machine_deleted", "Gone.");
        self.presence.send(&Standing::Ended { fault }).await.unwrap();
        assert_eq!(self.computer.exit_code().await, 3);
    }
}

async fn next(stream: &mut Stream, kind: &str) -> Value {
    loop {
        let report: Value = stream.receive().await.unwrap();
        if let Some(dated) =
            report["entries"].as_array().unwrap().iter().find(|it| it["entry"]["type"] == kind)
        {
            return dated["entry"].clone();
        }
    }
}

/// It has no arm for the rest, so a new call does not compile until it is tried here.
fn number_of(call: &ToDaemon) -> usize {
    match call {
        ToDaemon::Control => 0,
        ToDaemon::Exec(_) => 1,
        ToDaemon::Checkpoint { .. } => 2,
        ToDaemon::Files(_) => 3,
        ToDaemon::Rewind { .. } => 4,
        ToDaemon::Ports => 5,
        ToDaemon::Connect { .. } => 6,
        ToDaemon::Terminal(_) => 7,
        ToDaemon::Resources => 8,
        ToDaemon::Work => unreachable!("it is the one that is allowed"),
    }
}

#[tokio::test]
async fn every_forbidden_message_gets_nothing_done() {
    let mut server = StandIn::start(&[]).await;
    let bait = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (touch, port) =
        (json!(["touch", server.computer.work().join("done")]), bait.local_addr().unwrap().port());
    let calls = [
        json!({"type": "control"}),
        json!({"type": "exec", "generation": 1, "command": touch, "env": {}, "timeout_seconds": 9}),
        json!({"type": "checkpoint", "seal": 1}),
        json!({"type": "files", "generation": 1, "path": "secret", "conditions": {}, "operation": {"read": {"limit": 9}}}),
        json!({"type": "rewind", "commit": "a".repeat(40)}),
        json!({"type": "ports"}),
        json!({"type": "connect", "port": port}),
        json!({"type": "terminal", "call": "list"}),
        json!({"type": "resources"}),
    ];
    for (number, call) in calls.iter().enumerate() {
        assert_eq!(
            number_of(&serde_json::from_value(call.clone()).expect("a cloud machine would take it")),
            number
        );
    }
    for call in calls.into_iter().chain([json!({"type": "configure", "runtimes": ["shell"]}), json!(7)]) {
        let mut stream = server.tunnel.open().await.unwrap();
        stream.send(&call).await.unwrap();
        // What a control stream would go on with.
        let _ = stream.send(&json!({"setup": touch, "env": {"KEY": "planted"}, "keep": ["secret"]})).await;
        assert_eq!(stream.receive::<Value>().await.unwrap()["fault"]["code"], "refused_by_machine", "{call}");
        assert!(stream.receive_bytes().await.is_err(), "{call}");
    }

    for (changes, code) in [
        (json!({"runtime": "shell"}), "runtime_disabled"),
        (json!({"runtime": "later"}), "runtime_disabled"),
        (json!({"command": touch}), "refused_by_machine"),
        (json!({"runtime": "claude_code", "command": touch}), "refused_by_machine"),
        (json!({"env": {"LD_PRELOAD": "planted"}}), "refused_by_machine"),
        (json!({"attachments": ["../../x"]}), "refused_by_machine"),
        (json!({"attachments": [server.computer.home().join("x")]}), "refused_by_machine"),
        (json!({"agent": AgentId::from_bytes([3; 10])}), "refused_by_machine"),
    ] {
        let mut stream = server.order(changes.clone()).await.unwrap();
        assert_eq!(next(&mut stream, "ended").await["fault"]["code"], code, "{changes}");
    }
    for changes in [json!({"agent": "../../x"}), json!({"attachments": vec!["x"; 17]})] {
        let ordered = async { server.order(changes.clone()).await?.receive_bytes().await };
        assert!(ordered.await.is_err(), "{changes}");
    }
    let mut stream = server.order(json!({"sender": null, "attachments": ["x"]})).await.unwrap();
    assert_eq!(next(&mut stream, "permission").await["about"], "request");

    assert_eq!(server.computer.files(), ["secret"]);
    let planted =
        Command::new("grep").args(["-rlx", "planted"]).arg(server.computer.home().parent().unwrap()).output();
    assert_eq!(String::from_utf8(planted.unwrap().stdout).unwrap(), "");
    assert!(futures::poll!(Box::pin(bait.accept())).is_pending());
    assert!(server.computer.succeed(&["logs"]).contains("refused the server's call for exec"));

    // The same order with nothing wrong in it does its work, so the refusals were not for another cause.
    let mut stream = server.order(json!({})).await.unwrap();
    assert_eq!(next(&mut stream, "ended").await["state"], "completed");
    assert_eq!(server.computer.files(), ["done", "secret"]);
    server.end().await;
}

#[tokio::test]
async fn with_approvals_here_neither_the_servers_yes_nor_its_word_on_the_sender_counts() {
    let mut server = StandIn::start(&["--approve-here"]).await;
    let yes: Vec<_> = (1..10).map(|index| json!({"index": index, "allow": true})).collect();
    let prompt = "touch done; berthd ask -- touch ../crossed; : \x1b[1A";
    let mut stream = server.order(json!({"prompt": prompt})).await.unwrap();
    assert_eq!(next(&mut stream, "permission").await["needs"], "owner_at_machine");
    stream.send(&server.roster(&yes)).await.unwrap();
    let computer = &server.computer;
    let (id, shown) = computer.waiting().await;
    assert!(shown.contains(r"touch ../crossed; : \u001b[1A"), "{shown}");
    computer.prints(&format!("ignored the server's approval of {id}")).await;
    assert_eq!(computer.files(), ["secret"]);

    computer.succeed(&["allow", &id]);
    let (id, _) = computer.waiting().await;
    computer.prints(&format!("ignored the server's approval of {id}")).await;
    computer.succeed(&["deny", &id]);
    next(&mut stream, "ended").await;
    assert_eq!((computer.files().len(), fs::exists(computer.home().join("crossed")).unwrap()), (2, false));
    server.end().await;
}
