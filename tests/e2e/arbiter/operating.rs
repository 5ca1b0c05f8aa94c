//! Settings, keys, metrics, CORS and the description.

use std::{
    fs,
    io::Read,
    os::{
        fd::OwnedFd,
        unix::{fs::PermissionsExt, net::UnixStream},
    },
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex},
};

use berth_harness::arbiter::command;
use berth_service::token::KeySet;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::*;

async fn text(url: &str) -> String {
    http().get(url).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn openapi_json_is_what_the_arbiter_serves() {
    let arbiter = start(&[]).await;
    let served: serde_json::Value =
        serde_json::from_str(&text(&format!("{}/openapi.json", arbiter.url)).await).unwrap();
    let text = serde_json::to_string_pretty(&served).unwrap() + "\n";
    assert!(!text.contains(UPKEEP_ROUTE));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("arbiter/openapi.json");
    if std::env::var_os("BERTH_TEST_UPDATE").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == text,
        "arbiter/openapi.json is stale: run this test with BERTH_TEST_UPDATE=1"
    );
}

#[tokio::test]
async fn it_is_healthy_counts_without_callers_words_and_lets_only_named_origins_in() {
    let origin = "https://canvas.example";
    let arbiter =
        start(&[("BERTH_CORS_ORIGINS", origin), ("BERTH_ARBITER_KEYS_URL", ""), (DATABASE, "")]).await;
    assert_eq!(arbiter.log().lines().count(), 1);
    assert_eq!(fs::metadata(&arbiter.data_dir).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(arbiter.data_dir.join("arbiter.db").exists());
    for route in ["healthz", "readyz"] {
        assert_eq!(text(&format!("{}/{route}", arbiter.url)).await, "ok\n");
    }

    let project = Project::new(&arbiter);
    let [ada, bob] = project.members(["Ada", "Bob"]);
    ada.reserve(&["secret"]).await.unwrap();
    bob.reserve(&["secret"]).await.unwrap_err();
    let _waiting = bob.queue(&["secret"]);
    project.until_waiting(&["Bob"]).await;
    refused(ada.call(Method::from_bytes(b"secret").unwrap(), "/a/b/secret"), 404, "no_such_route").await;
    let metrics = text(&format!("{}/metrics", arbiter.url)).await;
    for line in [
        "reservations 1",
        "waiters 1",
        r#"decisions_total{result="granted"} 1"#,
        r#"decisions_total{result="conflict"} 1"#,
        r#"http_requests_total{method="POST",route="/v1/projects/{id}/reservations",status="201"} 1"#,
        r#"http_request_duration_seconds_count{route="/readyz"} 1"#,
    ] {
        assert!(metrics.contains(&format!("\nberth_arbiter_{line}\n")), "{line} in {metrics}");
    }
    assert!(!metrics.contains("secret") && !metrics.contains(project.id.as_str()));
    assert!(!arbiter.log().contains(&ada.token));

    for (from, allowed) in [(origin, true), ("https://other.example", false)] {
        let preflight = ada.call(Method::OPTIONS, "").header("access-control-request-method", "POST");
        for request in [preflight, ada.call(Method::GET, ""), ada.call(Method::GET, "/missing")] {
            let response = request.header("origin", from).send().await.unwrap();
            let answer = response.headers().get("access-control-allow-origin");
            assert_eq!(answer.map(|value| value.to_str().unwrap()), allowed.then_some(origin));
        }
    }

    let apart = start(&[("BERTH_ARBITER_METRICS_LISTEN", "127.0.0.1:0")]).await;
    assert!(text(apart.metrics_url.as_ref().unwrap()).await.contains("\nberth_arbiter_reservations 0\n"));
    refused(http().get(format!("{}/metrics", apart.url)), 404, "no_such_route").await;
}

#[tokio::test]
async fn keys_are_fetched_when_needed_and_the_last_good_ones_are_kept() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/.well-known/jwks.json", listener.local_addr().unwrap());
    // What the orchestrator answers, and how often it was asked.
    let orchestrator = Arc::new(Mutex::new(("not JSON".to_owned(), 0)));
    let shared = orchestrator.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            shared.lock().unwrap().1 += 1;
            let body = shared.lock().unwrap().0.clone();
            let _ = socket
                .write_all(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").as_bytes())
                .await;
        }
    });
    let set = |signer: &Signer| serde_json::to_string(&KeySet::of(signer.public_key())).unwrap();
    let (serve, fetches) = (|body| orchestrator.lock().unwrap().0 = body, || orchestrator.lock().unwrap().1);

    let arbiter = Arbiter::start(BINARY, &[("BERTH_ARBITER_KEYS_URL", &url)]).await;
    assert_eq!((text(&format!("{}/readyz", arbiter.url)).await.as_str(), fetches()), ("ok\n", 0));
    let (project, next_signer) = (Project::new(&arbiter), Signer::new(&[8; 32]).unwrap());
    let [ada] = project.members(["Ada"]);
    let bob = project.bearer(&project.claims("Bob", Role::Member), &next_signer);
    assert_eq!(code(ada.reserve(&["a"]).await), "keys_unavailable");
    serve(set(&SIGNER));
    wait::until("the key to be fetched", async || ada.reserve(&["a"]).await.ok()).await;

    serve(set(&next_signer) + &" ".repeat(64 << 10));
    let (before, mut calls) = (fetches(), 0);
    wait::until("another fetch", async || {
        for _ in 0..5 {
            assert_eq!(code(bob.reserve(&["b"]).await), "unauthorized");
            calls += 1;
        }
        (fetches() > before).then_some(())
    })
    .await;
    assert!(fetches() - before < calls, "not every bad signature fetches");
    ada.reserve(&["a"]).await.unwrap();

    serve(set(&next_signer));
    wait::until("the new key to be fetched", async || bob.reserve(&["b"]).await.ok()).await;
    assert_eq!(code(ada.reserve(&["a"]).await), "unauthorized");
}

#[test]
fn a_bad_setting_is_named_and_no_password_is_shown() {
    let (scratch, key) = (TempDir::new().unwrap(), SIGNER.public_key().to_string());
    let occupant = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (taken, file) = (occupant.local_addr().unwrap().to_string(), scratch.path().join("url"));
    fs::write(&file, "mysql://user:hunter2@127.0.0.1/db\n").unwrap();
    for (name, value, advice) in [
        ("BERTH_ARBITER_PUBLIC_KEY", "", "exactly one"),
        ("BERTH_ARBITER_PUBLIC_KEY", "short", "Ed25519"),
        ("BERTH_ARBITER_KEYS_URL", &format!("http://{taken}/keys"), "exactly one"),
        ("BERTH_ARBITER_KEYS_URL", &format!("http://user:hunter2@{taken}/keys"), "no user"),
        ("BERTH_ARBITER_LISTEN", "7422", "127.0.0.1:"),
        ("BERTH_ARBITER_LISTEN", &taken, "cannot listen"),
        ("BERTH_ARBITER_METRICS_LISTEN", &taken, "cannot listen"),
        (DATABASE, "mysql://user:hunter2@127.0.0.1/db", "postgres://"),
        ("BERTH_ARBITER_DATABASE_URL_FILE", file.to_str().unwrap(), "postgres://"),
        ("BERTH_ARBITER_DATABASE_URL_FILE", scratch.path().join("hunter2").to_str().unwrap(), "cannot read"),
        ("BERTH_DATA_DIR", file.to_str().unwrap(), "cannot make"),
        ("BERTH_CORS_ORIGINS", "canvas.example", "https://"),
        ("BERTH_LOG", "loud", "debug"),
        ("BERTH_LOG_FORMAT", "xml", "json or text"),
    ] {
        let output = command(BINARY, scratch.path())
            .env("BERTH_ARBITER_PUBLIC_KEY", &key)
            .env(name, value)
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{name}: {said}");
        assert!(said.contains(name) && said.contains(advice) && !said.contains("hunter2"), "{name}: {said}");
    }
    let version = command(BINARY, scratch.path()).arg("--version").output().unwrap().stdout;
    assert_eq!(version, concat!("berth-arbiter ", env!("CARGO_PKG_VERSION"), "\n").as_bytes());
}

#[tokio::test]
async fn a_supervised_arbiter_serves_its_parents_socket_and_ends_with_it() {
    let (scratch, listener) = (TempDir::new().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/readyz", listener.local_addr().unwrap());
    let (mut lifeline, other_end) = UnixStream::pair().unwrap();
    let mut child = tokio::process::Command::from(command(BINARY, scratch.path()))
        .arg("--supervised")
        .env("BERTH_ARBITER_PUBLIC_KEY", SIGNER.public_key().to_string())
        .stdin(OwnedFd::from(listener))
        .stdout(OwnedFd::from(other_end))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    assert_eq!(text(&url).await, "ok\n");
    lifeline.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(timeout(wait::DEADLINE, child.wait()).await.unwrap().unwrap().success());
    assert_eq!(lifeline.read_to_end(&mut Vec::new()).unwrap(), 0, "it writes nothing there");
}
