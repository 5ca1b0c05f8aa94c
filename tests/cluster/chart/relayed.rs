//! Work in a machine, asked of the replica that does not hold its tunnel.

use std::net::Ipv4Addr;

use berth_client::{
    AgentId, AgentRuntime, Client, CloseProject, CreateAgent, CreatePreview, CreateProject, CreateRequest,
    CreateTerminal, ExecRequest, ListTimeline, Project, ProjectState, RequestState, TerminalOutput,
    TerminalReader,
};
use berth_harness::{scenarios::machine, user::SETTLED, wait};
use tokio::time::timeout;

use super::{
    backing::Backing,
    release::{Release, text},
};
use crate::namespace::pod_name;

const GATEWAY_PORT: u16 = 7421;
const APP_PORT: u16 = 8000;
/// Answers with the machine's name and the head of the request.
const APP: &str = r#"setsid perl -MIO::Socket::INET -e '
    $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9); $/ = "\r\n\r\n";
    while ($visitor = $server->accept) {
        $body = "$ARGV[0]\n" . <$visitor>;
        print $visitor "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: ", length $body, "$/$body";
        close $visitor;
    }' "$(uname -n)" &>/dev/null &"#;

/// A project, and a client of one replica.
struct Far {
    api: Client,
    project: Project,
    pod: String,
}

/// Every call after the open goes to the other replica, and the tunnel stays where it was.
pub async fn a_request_a_terminal_and_a_preview(release: &Release, backing: &Backing, key: &str) {
    let any = Client::new(&backing.url, key).unwrap();
    let project = any.create(&CreateProject::new("relayed"), SETTLED).await.unwrap();
    assert_eq!(project.state, ProjectState::Running, "{:?}", project.reason);
    let pod = pod_name(machine(&project));
    let before = tunnels(release, &pod).await;
    let other = match &before[..] {
        [(_, held), (other, none)] | [(other, none), (_, held)] if held.len() == 1 && none.is_empty() => {
            other
        }
        _ => panic!("not one tunnel to one of two replicas: {before:?}"),
    };
    let far = Far { api: Client::new(&backing.only(release, other).await, key).unwrap(), project, pod };
    wait::until("the chosen replica to answer", async || far.api.ready().await.ok()).await;

    tokio::join!(far.agents_work_apart(release), far.terminal(), far.preview(key));
    assert_eq!(tunnels(release, &far.pod).await, before, "the tunnel moved");
    let closed = far.api.close(&far.project.id, &CloseProject::default(), SETTLED).await.unwrap();
    assert_eq!(closed.state, ProjectState::Closed, "{:?}", closed.reason);
}

/// Each replica's name, with the connections that its kernel has from this Pod to the gateway.
async fn tunnels(release: &Release, pod: &str) -> Vec<(String, Vec<String>)> {
    const ESTABLISHED: &str = "01";
    let address = wait::until("the Pod's address", async || {
        let pod = release.get(&["--namespace", &release.machines, "pod", pod]).await;
        pod["status"]["podIP"].as_str()?.parse::<Ipv4Addr>().ok()
    });
    let from = format!("{:08X}:", u32::from_le_bytes(address.await.octets()));
    let to = format!(":{GATEWAY_PORT:04X}");
    let mut tunnels = Vec::new();
    for replica in release.replicas().await {
        let name = text(&replica["metadata"]["name"]);
        let sockets = release.kubectl(&["exec", name, "--", "sh", "-c", "cat /proc/net/tcp*"]).await;
        let held = sockets.lines().filter_map(|line| {
            let [_, local, remote, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            (local.ends_with(&to) && remote.contains(&from) && state == ESTABLISHED)
                .then(|| remote.to_owned())
        });
        tunnels.push((name.to_owned(), held.collect()));
    }
    tunnels
}

impl Far {
    async fn agents_work_apart(&self, release: &Release) {
        let id = &self.project.id;
        let landlock = wait::until("the machine's Landlock version", async || {
            self.api.get(id).await.unwrap().machine?.landlock
        });
        assert!(landlock.await > 0, "this cluster's Pods have no Landlock");
        let agent = async |name| {
            self.api.create_agent(id, &CreateAgent::new(name, AgentRuntime::Shell)).await.unwrap().id
        };
        let (one, other) = (agent("one").await, agent("other").await);
        let said = self.ask(&one, "echo mine > ~/note; uname -n; printf %s ~/note").await;
        let (host, note) = said.split_once('\n').unwrap();
        assert_eq!(host, self.pod);

        let read = |file| format!("cat {file} 2>&1 || true");
        let denied = |file| format!("cat: {file}: Permission denied\n");
        let key = "/run/berth/key";
        assert_eq!(self.ask(&one, &read(note)).await, "mine\n");
        assert_eq!(self.ask(&other, &read(note)).await, denied(note));
        assert_eq!(self.ask(&other, &read(key)).await, denied(key));
        assert_eq!(self.bash(&read(key)).await, denied(key));
        // The same user outside any domain reads both, so it was Landlock that stood in the way.
        release.bash(&self.pod, &format!("cat {note} {key} > /dev/null")).await;
    }

    /// What the request printed, by its timeline.
    async fn ask(&self, agent: &AgentId, prompt: &str) -> String {
        let id = &self.project.id;
        let request = CreateRequest::new(agent.clone(), prompt);
        let request = self.api.create_request(id, &request, SETTLED).await.unwrap();
        assert_eq!((request.state, request.exit_code), (RequestState::Completed, Some(0)), "{request:?}");
        let mut list = ListTimeline::default();
        list.request_id = Some(request.id);
        let events = self.api.timeline(id, &list).await.unwrap().items;
        assert!(events.iter().zip(1..).all(|(event, seq)| event.seq == Some(seq)), "{events:?}");
        let kinds: Vec<_> = events.iter().map(|event| event.kind.as_str()).collect();
        assert_eq!(kinds, ["request.queued", "request.running", "command", "request.completed"]);
        text(&events[2].payload["output"]).to_owned()
    }

    async fn terminal(&self) {
        let id = &self.project.id;
        let terminal = self.api.create_terminal(id, &CreateTerminal::default()).await.unwrap().id;
        let mut first = self.api.attach_terminal(id, &terminal, None).await.unwrap();
        first.writer.resize(100, 30).await.unwrap();
        first.writer.write(b"echo $(uname -n) $(stty size)\n").await.unwrap();
        let answer = format!("{} 30 100", self.pod);
        until_shown(&mut first.reader, &answer).await;
        drop(first);

        let mut second = self.api.attach_terminal(id, &terminal, None).await.unwrap();
        until_shown(&mut second.reader, &answer).await;
        second.writer.write(b"exit 7\n").await.unwrap();
        loop {
            if let TerminalOutput::Exit { exit_code } = next(&mut second.reader, "its end").await {
                return assert_eq!(exit_code, 7);
            }
        }
    }

    async fn preview(&self, key: &str) {
        let id = &self.project.id;
        self.bash(APP).await;
        wait::until("the app's port to be listed", async || {
            self.api.ports(id, None).await.unwrap().items.iter().any(|it| it.port == APP_PORT).then_some(())
        })
        .await;
        let preview = self.api.create_preview(id, &CreatePreview::new(APP_PORT)).await.unwrap();
        let answer = self.api.visit_preview(&preview, "/page?a=1").await.unwrap();
        let body = String::from_utf8(answer.body).unwrap();
        assert_eq!(answer.status, 200, "{body}");
        assert!(body.starts_with(&format!("{}\nGET /page?a=1 HTTP/1.1\r\n", self.pod)), "{body}");
        assert!(!body.contains(key), "the app was shown Berth's key");
    }

    async fn bash(&self, script: &str) -> String {
        let result =
            self.api.exec(&self.project.id, &ExecRequest::new(["bash", "-ec", script])).await.unwrap();
        assert_eq!(result.exit_code, 0, "{result:?}");
        result.stdout
    }
}

async fn until_shown(reader: &mut TerminalReader, wanted: &str) {
    let mut shown = String::new();
    while !shown.contains(wanted) {
        if let TerminalOutput::Bytes(bytes) = next(reader, &format!("{wanted:?} after {shown:?}")).await {
            shown += &String::from_utf8_lossy(&bytes);
        }
    }
}

async fn next(reader: &mut TerminalReader, wanted: &str) -> TerminalOutput {
    match timeout(wait::DEADLINE, reader.next()).await {
        Ok(Ok(output)) => output,
        failure => panic!("the terminal did not show {wanted}: {failure:?}"),
    }
}
