//! What leaves a paired computer, and by which way.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    net::SocketAddr,
    os::unix::fs::symlink,
    sync::{Arc, Mutex},
};

use berth_client::{AgentRuntime, CreatePairing};
use berth_harness::{certificates::Ca, proxy::Proxy, wait};
use berth_orchestrator::tls::Tls;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::computer::{Computer, Pair, without_cloud};
use crate::{berth::embedded, runtimes::Desk};

/// Runs commands as tools and reports their output, edits a file, and then repeats the environment and `.env`.
const WORK: &str = r#"
tell() { python3 -c 'import json, sys; print(json.dumps(eval(sys.argv[1], {"a": sys.argv[2:]})))' "$@"; }
run() {
  tell '{"update": {"sessionUpdate": "tool_call", "toolCallId": a[0], "title": a[0], "kind": "execute",
    "status": "completed", "content": [{"type": "content", "content": {"type": "text", "text": a[1]}}]}}' \
    "$1" "$(sh -c "$1" 2>&1)"
}
for command in env 'cat .env' 'cat src/main.rs' 'cat OWNER/.ssh/id_ed25519' 'cat /proc/*/environ'; do run "$command"; done
tell '{"update": {"sessionUpdate": "tool_call", "toolCallId": "e", "title": a[0], "kind": "edit", "status": "completed",
  "content": [{"type": "diff", "path": "src/main.rs", "oldText": a[0], "newText": a[0] + "more"}]}}' "$(cat src/main.rs)"
echo more >>src/main.rs; sed -i '$a more' notes.md; cp src/main.rs copy.rs; mv old.md moved.md; ln kept.md linked.md
ln -s OWNER/.ssh/id_ed25519 key.txt; ln -s src/main.rs source.txt; cp .env env.txt; echo The report >report.md
tell '{"say": a[0]}' "$(env; cat .env ~/.codex/auth.json OWNER/.ssh/id_ed25519 outside/id_ed25519 2>&1)"
tell '{"say": a[0]}' " See src/main.rs copy.rs notes.md moved.md linked.md key.txt source.txt .env env.txt report.md
  outside/id_ed25519 outside/new.md ../.ssh/id_ed25519 OWNER/.ssh/id_ed25519 OWNER/.config/chromium/Cookies"
"#;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_listens_and_the_traffic_has_no_canary_and_is_all_in_the_log() {
    let server = embedded(&[]).await;
    let recorder = Recorder::start(server.url.replace("http://", "").parse().unwrap()).await;
    let mut computer = Computer::new();
    computer.env = [("SHELL_ONLY", "CANARY-in-the-shell"), ("GIVEN", "CANARY-given-to-agents")]
        .map(|(name, value)| (name.into(), value.into()))
        .into();
    for (path, text) in [
        (".ssh/id_ed25519", "CANARY-ssh"),
        (".config/chromium/Cookies", "CANARY-browser"),
        (".codex/auth.json", r#"{"tokens": {"access": "CANARY-of-the-login"}}"#),
        ("work/.env", "API_TOKEN=CANARY-named\nGREETING=CANARY-with-no-name"),
        ("work/src/main.rs", "// CANARY-source"),
        ("work/notes.md", "CANARY-edited"),
        ("work/old.md", "CANARY-moved"),
        ("work/kept.md", "CANARY-linked"),
    ] {
        computer.put(path, &format!("{text}\n"));
    }
    symlink(computer.home().join(".ssh"), computer.work().join("outside")).unwrap();
    let desk = Desk { project: server.open_with(&without_cloud("own")).await, server };
    let configure = |computer: &Computer| {
        computer.allow_scripted_agent();
        computer.set("pass_env", "['GIVEN']");
        let file = computer.profile().join("config.toml");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace("codex = [", "acp = [")).unwrap();
    };
    let Pair { desk, mut computer, agent, .. } =
        Pair::of(desk, computer, &recorder.url, &[], AgentRuntime::Acp, configure).await;

    let done = desk.ask(&agent, &WORK.replace("OWNER", computer.home().to_str().unwrap())).await;
    let said = done.said();
    for seen in ["GIVEN=[masked]", "GREETING=[masked]", r#""access": "[masked]""#, "Permission denied"] {
        assert!(said.contains(seen), "{seen}: {said}");
    }
    assert!(!said.contains("SHELL_ONLY"), "{said}");
    assert_eq!(
        (done.payloads("command").len(), &done.payloads("diff")[0]["path"]),
        (5, &json!("src/main.rs"))
    );
    let artifacts: Vec<_> = done.payloads("artifact").iter().map(|it| it["path"].clone()).collect();
    assert_eq!(artifacts, ["env.txt", "report.md"]);
    assert_eq!(sockets(computer.pid()), ["tcp established"]);
    computer.stop().await;

    let sent = wait::until("the recording to end", async || recorder.frames()).await;
    let all = String::from_utf8_lossy(&sent.concat()).into_owned();
    assert!(all.contains("The report") && all.contains("See src/main.rs"), "the recording is not decoded");
    assert!(!all.contains("CANARY"), "{all}");
    let mut messages: Vec<Value> =
        sent.iter().filter_map(|frame| serde_json::from_slice(frame).ok()).collect();
    for secret in ["key", "code"] {
        messages.iter_mut().filter_map(|it| it.get_mut(secret)).for_each(|value| *value = "[masked]".into());
    }
    let log = computer.succeed(&["logs", "--bodies"]);
    let logged: Vec<Value> =
        log.lines().filter_map(|line| serde_json::from_str(line.split_once('\t')?.1).ok()).collect();
    assert_eq!(messages.iter().collect::<HashSet<_>>(), logged.iter().collect());
    let summaries = computer.succeed(&["logs"]);
    assert!(
        summaries.contains("artifact artifact_bytes=11") && summaries.contains(" sent hello\n"),
        "{summaries}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_dials_over_tls_through_a_proxy_and_trusts_no_other_certificate() {
    let server = embedded(&[]).await;
    let ca = Ca::generate();
    let front = tls_in_front_of(server.url.replace("http://", "").parse().unwrap(), &ca).await;
    let proxy = Proxy::start([127, 0, 0, 1].into(), front).await;
    let secure_proxy = tls_in_front_of(proxy.address, &ca).await;
    let (url, trusted) = (format!("https://{front}"), ca.file().display().to_string());

    let mut computer = Computer::new();
    let code = server.client.create_pairing(&CreatePairing::default()).await.unwrap().code.unwrap();
    let other = Ca::generate();
    assert!(
        computer.fail(&["pair", &url, &code, "--ca", other.file().to_str().unwrap()]).contains("certificate")
    );
    computer.env = vec![("https_proxy".into(), proxy.url())];
    let machine = computer.pair(&url, &code, &["--ca", &trusted]);
    assert_eq!(proxy.requests(), [format!("CONNECT {front} HTTP/1.1")]);
    assert!(!computer.succeed(&["status"]).contains("p%40ss"));

    // As a service, which has no such variable; and then through a proxy that has TLS itself.
    for (requests, proxy_url) in [(2, None), (3, Some(format!("https://agent:p%40ss@{secure_proxy}")))] {
        computer.env = proxy_url.map(|url| ("HTTPS_PROXY".into(), url)).into_iter().collect();
        let connected =
            async |wanted| server.client.machine(&machine).await.ok().filter(|it| it.connected == wanted);
        computer.start();
        wait::until("it to connect", async || connected(true).await).await;
        assert_eq!(proxy.requests().len(), requests);
        computer.stop().await;
        wait::until("it to be gone", async || connected(false).await).await;
    }
}

/// The process's network sockets, and any unix socket that listens.
fn sockets(pid: u32) -> Vec<String> {
    let links =
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    let own: Vec<_> =
        links.filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', ""))).collect();
    let mut found = Vec::new();
    for table in ["tcp", "tcp6", "udp", "udp6", "raw", "raw6", "unix"] {
        for row in fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default().lines().skip(1)
        {
            let columns: Vec<_> = row.split_whitespace().collect();
            match (table, columns[3]) {
                _ if !own.iter().any(|inode| inode == columns[if table == "unix" { 6 } else { 9 }]) => {}
                ("unix", "00000000") => {}
                ("tcp", "01") => found.push("tcp established".into()),
                _ => found.push(format!("{table} {row}")),
            }
        }
    }
    found
}

async fn tls_in_front_of(server: SocketAddr, ca: &Ca) -> SocketAddr {
    let issued = ca.issue("127.0.0.1");
    let tls = Tls::load(&issued.certificate, &issued.key, Some(&ca.file()), "wss://127.0.0.1").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let tls = tls.clone();
            tokio::spawn(async move {
                copy_bidirectional(&mut tls.accept(socket).await?, &mut TcpStream::connect(server).await?)
                    .await
            });
        }
    });
    address
}

/// Stands between a daemon and the server, and keeps every byte that the daemon sends.
struct Recorder {
    url: String,
    /// Of each connection, once it has ended.
    connections: Arc<Mutex<Vec<Option<Vec<u8>>>>>,
}

impl Recorder {
    async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let recorder =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), connections: Arc::default() };
        let connections = recorder.connections.clone();
        tokio::spawn(async move {
            for number in 0.. {
                let (mut from_daemon, mut to_daemon) = listener.accept().await.unwrap().0.into_split();
                let (mut from_server, mut to_server) = TcpStream::connect(server).await.unwrap().into_split();
                let connections = connections.clone();
                connections.lock().unwrap().push(None);
                tokio::spawn(async move { copy(&mut from_server, &mut to_daemon).await });
                tokio::spawn(async move {
                    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
                    while let Ok(length @ 1..) = from_daemon.read(&mut buffer).await {
                        all.extend(&buffer[..length]);
                        let _ = to_server.write_all(&buffer[..length]).await;
                    }
                    connections.lock().unwrap()[number] = Some(all);
                });
            }
        });
        recorder
    }

    /// Each HTTP head, WebSocket message and frame of a stream, with no layer left that could hide a word.
    fn frames(&self) -> Option<Vec<Vec<u8>>> {
        let connections: Option<Vec<_>> = self.connections.lock().unwrap().iter().cloned().collect();
        Some(connections?.iter().flat_map(|bytes| decode(bytes)).collect())
    }
}

fn decode(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let take = |bytes: &mut &[u8], count: usize| bytes.split_off(..count).unwrap().to_vec();
    let number = |digits: &[u8]| digits.iter().fold(0, |sum, &digit| sum << 8 | usize::from(digit));
    let head = bytes.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
    let (mut frames, mut multiplexed) = (vec![take(&mut bytes, head)], Vec::new());
    while !bytes.is_empty() {
        let start = take(&mut bytes, 2);
        let length = match start[1] & 0x7f {
            126 => number(&take(&mut bytes, 2)),
            127 => number(&take(&mut bytes, 8)),
            short => short.into(),
        };
        let mask = take(&mut bytes, 4);
        let payload =
            take(&mut bytes, length).into_iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
        match start[0] & 0xf {
            2 => multiplexed.extend(payload),
            _ => frames.push(payload.collect()),
        }
    }
    let (mut rest, mut streams) = (&multiplexed[..], BTreeMap::<_, Vec<u8>>::new());
    while !rest.is_empty() {
        // yamux: a version, a type of which 0 is data, flags, a stream and a length.
        let header = take(&mut rest, 12);
        if header[1] == 0 {
            streams.entry(number(&header[4..8])).or_default().extend(take(&mut rest, number(&header[8..])));
        }
    }
    for mut stream in streams.values().map(Vec::as_slice) {
        while !stream.is_empty() {
            let length = number(&take(&mut stream, 4));
            frames.push(take(&mut stream, length));
        }
    }
    frames
}
