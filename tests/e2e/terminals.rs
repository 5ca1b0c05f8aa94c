//! Terminals: real pseudo-terminals in a real machine.

mod flood;
mod shell;
mod socket;

use berth_client::{
    Client, CreateProject, CreateTerminal, Error, Project, PutCredential, TerminalAttachment, TerminalOutput,
};
use berth_harness::{server::Server, wait};
use berth_protocol::{AgentId, TerminalId};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    berth::embedded,
    callers::{Reply, Who, text},
};

/// An attachment, and the output that it has read.
struct Viewer {
    attachment: TerminalAttachment,
    seen: Vec<u8>,
}

impl Viewer {
    async fn of(client: &Client, project: &Project, terminal: &TerminalId, offset: Option<u64>) -> Self {
        Self {
            attachment: client.attach_terminal(&project.id, terminal, offset).await.unwrap(),
            seen: Vec::new(),
        }
    }

    async fn enter(&mut self, line: &str) {
        self.attachment.writer.write(format!("{line}\r").as_bytes()).await.unwrap();
    }

    async fn next(&mut self) -> Result<TerminalOutput, Error> {
        let next = timeout(wait::DEADLINE, self.attachment.reader.next()).await;
        let next = next.unwrap_or_else(|_| panic!("the terminal is silent after {:?}", self.text()));
        if let Ok(TerminalOutput::Bytes(bytes)) = &next {
            self.seen.extend(bytes);
        }
        next
    }

    /// Reads up to what is not bytes.
    async fn event(&mut self) -> Result<TerminalOutput, Error> {
        loop {
            match self.next().await {
                Ok(TerminalOutput::Bytes(_)) => {}
                other => return other,
            }
        }
    }

    async fn sees(&mut self, wanted: &str) {
        while !self.text().contains(wanted) {
            let next = self.next().await.unwrap();
            assert!(!matches!(next, TerminalOutput::Exit { .. }), "no {wanted:?} in {:?}", self.text());
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.seen).into_owned()
    }
}

/// A terminal that runs this script.
async fn running(server: &Server, project: &Project, script: &str) -> TerminalId {
    let mut request = CreateTerminal::default();
    request.command = Some(vec!["bash".into(), "-c".into(), script.into()]);
    server.client.create_terminal(&project.id, &request).await.unwrap().id
}

async fn shell(server: &Server, project: &Project) -> TerminalId {
    server.client.create_terminal(&project.id, &CreateTerminal::default()).await.unwrap().id
}

async fn agent(server: &Server, project: &Project, name: &str) -> AgentId {
    let (create, agent) =
        (format!("POST /v1/projects/{}/agents", project.id), json!({"name": name, "runtime": "shell"}));
    text(&Who::operator(server).send(&create, agent).await.ok()["id"]).parse().unwrap()
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T, Error>) -> (u16, String) {
    let error = outcome.unwrap_err();
    error
        .problem()
        .map(|problem| (problem.status, problem.code.clone()))
        .unwrap_or_else(|| panic!("{error:?}"))
}

#[tokio::test]
async fn two_viewers_share_a_shell_with_its_environment_size_job_control_and_exit_code() {
    let server = embedded(&[]).await;
    let mut create = CreateProject::new("shell");
    create.env = Some([("PLAIN".into(), "plain".into())].into());
    let project = server.open_with(&create).await;
    server.client.put_credential(&project.id, "TOKEN", &PutCredential::new("connected")).await.unwrap();
    let id = shell(&server, &project).await;
    let mut one = Viewer::of(&server.client, &project, &id, None).await;
    let mut other = Viewer::of(&server.client, &project, &id, None).await;
    assert_eq!(other.attachment.terminal.viewers, 2);

    one.enter("echo $PWD $PLAIN $TOKEN $TERM $(stty size) $(tty)").await;
    other.sees("/workspace plain connected xterm-256color 24 80 /dev/pts/").await;
    other.attachment.writer.resize(132, 43).await.unwrap();
    other.enter("stty size").await;
    assert_eq!(one.event().await.unwrap(), TerminalOutput::Resized { columns: 132, rows: 43 });
    one.sees("43 132").await;

    one.enter("sh -c 'echo $((6 * 7))nd; exec sleep 1000'").await;
    other.sees("42nd").await;
    other.attachment.writer.write(b"\x03").await.unwrap();
    other.sees("^C").await;
    other.enter("exit $(($? - 123))").await;
    for viewer in [&mut one, &mut other] {
        assert_eq!(viewer.event().await.unwrap(), TerminalOutput::Exit { exit_code: 7 });
    }
    assert_eq!(one.text(), other.text());

    let ended = server.client.terminal(&project.id, &id).await.unwrap();
    assert_eq!((ended.exit_code, ended.offset, ended.columns), (Some(7), one.seen.len() as u64, 132));
    let mut late = Viewer::of(&server.client, &project, &id, Some(10)).await;
    assert_eq!(late.event().await.unwrap(), TerminalOutput::Exit { exit_code: 7 });
    assert_eq!(late.seen, one.seen[10..]);
}

#[tokio::test]
async fn any_bytes_pass_both_ways_and_a_replay_says_what_is_no_longer_kept() {
    let server = embedded(&[]).await;
    let project = server.open("bytes").await;
    let bytes: Vec<u8> = (0..=255).cycle().take(256 * 1000).collect();
    let id = running(&server, &project, "stty raw -echo; printf ready; head -c 256000").await;
    let mut viewer = Viewer::of(&server.client, &project, &id, None).await;
    viewer.sees("ready").await;
    viewer.attachment.writer.write(&bytes).await.unwrap();
    assert_eq!(viewer.event().await.unwrap(), TerminalOutput::Exit { exit_code: 0 });
    assert!(viewer.seen[5..] == bytes);

    let id = running(&server, &project, "seq 300000; trap '' HUP; sleep 1000 &").await;
    wait::until("its end", async || server.client.terminal(&project.id, &id).await.unwrap().exit_code).await;
    let all: String = (1..=300_000).map(|n| format!("{n}\r\n")).collect();
    let lost = all.len() - (1 << 20);
    let mut viewer = Viewer::of(&server.client, &project, &id, Some(5)).await;
    assert_eq!(viewer.next().await.unwrap(), TerminalOutput::Skipped { missed: lost as u64 - 5 });
    assert_eq!(viewer.event().await.unwrap(), TerminalOutput::Exit { exit_code: 0 });
    assert!(viewer.text() == all[lost..]);
    assert_eq!(viewer.attachment.reader.offset(), all.len() as u64);
}

#[tokio::test]
async fn output_has_no_gap_or_duplicate_across_restarts_of_the_orchestrator() {
    let mut server = embedded(&[]).await;
    let project = server.open("restarts").await;
    let script = "n=0; until [ -e /tmp/enough ]; do echo $((n += 1)); sleep 0.01; done; echo end";
    let id = running(&server, &project, script).await;
    let mut viewer = Viewer::of(&server.client, &project, &id, None).await;
    for graceful in [false, true] {
        for _ in 0..3 {
            viewer.next().await.unwrap();
        }
        if graceful {
            let (status, ending) = tokio::join!(server.stop(), viewer.event());
            assert!(status.success());
            assert_eq!(refusal(ending), (503, "shutting_down".into()));
        } else {
            server.kill();
            assert!(matches!(viewer.event().await, Err(Error::Transport(_))));
        }
        server.start_again().await;
        let offset = viewer.attachment.reader.offset();
        wait::until("output that nobody has seen", async || {
            server.client.terminal(&project.id, &id).await.ok().filter(|terminal| terminal.offset > offset)
        })
        .await;
        viewer.attachment = server.client.attach_terminal(&project.id, &id, Some(offset)).await.unwrap();
    }
    server.bash(&project, "touch /tmp/enough").await;
    assert_eq!(viewer.event().await.unwrap(), TerminalOutput::Exit { exit_code: 0 });
    let counted: String = (1..viewer.text().lines().count()).map(|n| format!("{n}\r\n")).collect();
    assert_eq!(viewer.text(), counted + "end\r\n");
}

#[tokio::test]
async fn deleting_a_terminal_ends_every_job_of_its_session_and_a_close_says_why_it_ends_the_rest() {
    let server = embedded(&[]).await;
    let project = server.open("endings").await;
    let id = shell(&server, &project).await;
    let mut viewer = Viewer::of(&server.client, &project, &id, None).await;
    viewer
        .enter("trap '' HUP; sleep 1000 & echo /proc/$$ /proc/$! > /tmp/pids; echo $((6 * 7))nd; sleep 1000")
        .await;
    viewer.sees("42nd").await;
    let living = "ls -d $(cat /tmp/pids) 2>/dev/null | wc -l";
    assert_eq!(server.bash(&project, living).await, "2\n");
    server.client.delete_terminal(&project.id, &id).await.unwrap();
    assert_eq!(server.bash(&project, living).await, "0\n");
    assert_eq!(viewer.event().await.unwrap(), TerminalOutput::Exit { exit_code: 137 });
    assert_eq!(refusal(server.client.terminal(&project.id, &id).await), (404, "terminal_not_found".into()));

    let id = running(&server, &project, "echo work > work.txt; echo done; sleep 1000").await;
    let mut viewer = Viewer::of(&server.client, &project, &id, None).await;
    viewer.sees("done").await;
    let (closed, ending) = tokio::join!(server.close(&project), viewer.event());
    assert_eq!(refusal(ending), (409, "project_not_running".into()));
    assert_eq!(crate::berth::clone(&closed).read("work.txt").unwrap(), "work\n");
    assert_eq!(refusal(server.client.terminals(&project.id).await), (409, "project_not_running".into()));
}

#[tokio::test]
async fn a_terminal_reads_neither_the_machines_key_nor_another_agents_home() {
    let server = embedded(&[]).await;
    let project = server.open("confined").await;
    let (ada, bob) = (agent(&server, &project, "ada").await, agent(&server, &project, "bob").await);
    let run = async |agent: Option<&AgentId>, script: &str| {
        let mut request = CreateTerminal::default();
        (request.agent_id, request.command) =
            (agent.cloned(), Some(vec!["sh".into(), "-c".into(), script.into()]));
        let terminal = server.client.create_terminal(&project.id, &request).await.unwrap();
        assert_eq!(terminal.agent_id.as_ref(), agent);
        let mut viewer = Viewer::of(&server.client, &project, &terminal.id, None).await;
        viewer.event().await.unwrap();
        viewer.text().trim().to_owned()
    };
    let login = run(Some(&ada), "echo signed-in > login; [ $PWD = $HOME ] && echo $HOME/login").await;
    assert_eq!(run(Some(&ada), &format!("cat {login}")).await, "signed-in");
    for (agent, path) in
        [(None, "/run/berth/key"), (Some(&ada), "/run/berth/key"), (Some(&bob), &login), (None, &login)]
    {
        assert_eq!(run(agent, &format!("cat {path}")).await, format!("cat: {path}: Permission denied"));
    }
}

#[tokio::test]
async fn terminals_are_made_once_listed_in_pages_and_held_to_their_limits() {
    let server = embedded(&[]).await;
    let project = server.open("limits").await;
    let (who, path) = (Who::operator(&server), format!("/v1/projects/{}/terminals", project.id));
    let create = format!("POST {path}");
    for (body, expected) in [
        (json!({"columns": 0}), (400, "invalid_request")),
        (json!({"rows": 1001}), (400, "invalid_request")),
        (json!({"colour": true}), (400, "invalid_request")),
        (json!({"command": []}), (400, "invalid_request")),
        (json!({"command": ["no-such-program"]}), (400, "invalid_command")),
        (json!({"agent_id": AgentId::from_bytes([0; 10])}), (404, "agent_not_found")),
    ] {
        assert_eq!(who.send(&create, body.clone()).await.refusal(), expected, "{body}");
    }

    let once = async || Reply::to(who.request(&create).header("idempotency-key", "one")).await.ok();
    let first = once().await;
    assert_eq!(once().await, first);
    let first: TerminalId = text(&first["id"]).parse().unwrap();
    for _ in 0..20 {
        let id = running(&server, &project, "true").await;
        Viewer::of(&server.client, &project, &id, None).await.event().await.unwrap();
    }
    for _ in 1..16 {
        running(&server, &project, "exec sleep 1000").await;
    }
    assert_eq!(who.call(&create).await.refusal(), (429, "too_many_terminals"));

    let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = who.call(&format!("GET {path}?limit=7{after}")).await.ok();
        paged.extend(page["items"].as_array().unwrap().iter().map(|item| item["id"].clone()));
        cursor = page["next_cursor"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert_eq!((paged.len(), &paged[0]), (32, &json!(first)));
    assert_eq!(paged, who.listed(&path, "id").await);

    let attach = async |offset| server.client.attach_terminal(&project.id, &first, offset).await;
    assert_eq!(refusal(attach(Some(1 << 40)).await), (400, "invalid_offset".into()));
    let mut viewers = Vec::new();
    for _ in 0..32 {
        viewers.push(attach(None).await.unwrap());
    }
    assert_eq!(refusal(attach(None).await), (429, "too_many_viewers".into()));
    viewers.pop();
    wait::until("the viewer's place to be free", async || attach(None).await.ok()).await;
    server.client.delete_terminal(&project.id, &first).await.unwrap();
    assert_eq!(who.call(&create).await.status, 201);
}
