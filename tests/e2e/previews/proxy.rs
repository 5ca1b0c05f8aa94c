//! What crosses a preview, and what does not.

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_harness::{memory::Gauge, wait};
use futures::future::join_all;
use serde_json::json;

use super::{PORT, enter, preview, request, ticket, with_app};
use crate::{
    berth::embedded,
    callers::{Reply, Who},
};

#[tokio::test]
async fn the_app_gets_its_own_headers_and_none_of_berths_credentials() {
    let server = embedded(&[("BERTH_LOG", "debug")]).await;
    let project = with_app(&server).await;
    let preview = preview(&server, &project, PORT).await;
    let token = Who::operator(&server).person(project.id.as_str(), "mel", "member").await.key;
    let (cookie, ticket, origin, key) =
        (enter(&server, &preview).await, ticket(&preview), &preview.origin, &server.key);
    let echo = async |query: &str, headers: &[(&str, &str)]| {
        let request = request(&server, &preview, &format!("GET /echo{query}"));
        Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .await
            .ok()
    };

    let headers = [
        ("cookie", &*format!("theirs=1; {cookie}; berth-preview=stale; kept={token}; more=2")),
        ("authorization", "Bearer the-apps-own"),
        ("origin", origin),
        ("referer", &format!("{origin}/page?a=b")),
        ("berth-key", &token),
        ("x-api-key", key),
        ("x-note", &format!("before {token} after")),
        ("sec-websocket-protocol", &format!("chat, bearer.{token}")),
        ("connection", "x-hop, upgrade"),
        ("x-hop", "1"),
        ("upgrade", "h2c"),
        ("proxy-authorization", "Basic eDp5"),
        ("x-forwarded-host", "elsewhere.example"),
    ];
    let passed = json!({
        "host": "localhost:3000",
        "accept": "*/*",
        "cookie": "theirs=1; more=2",
        "authorization": "Bearer the-apps-own",
        "origin": "http://localhost:3000",
        "referer": "http://localhost:3000/page?a=b",
        "sec-websocket-protocol": "chat",
    });
    let seen = echo(&format!("?a=%20&{ticket}&key={key}&b"), &headers).await;
    assert_eq!(seen, json!({"method": "GET", "url": "/echo?a=%20&b", "headers": passed}));
    for authorization in
        [format!("Bearer {key}"), format!("Basic {}", STANDARD.encode(format!("me:{token}")))]
    {
        let headers = [("cookie", &*cookie), ("authorization", &authorization), ("referer", &preview.url)];
        assert_eq!(echo("", &headers).await["headers"], json!({"host": "localhost:3000", "accept": "*/*"}));
    }

    let answer = request(&server, &preview, "GET /answer").header("cookie", &cookie).query(&[
        ("set-cookie", "session=1; Path=/; HttpOnly"),
        ("set-cookie", "wide=1; dOmain = localhost; Path=/"),
        ("set-cookie", "__Host-berth-preview=x; Path=/; Secure"),
        ("set-cookie", "Berth-Preview =x"),
        ("set-cookie", "=berth-preview=x"),
        ("location", "http://localhost:3000/next?a=b"),
        ("cache-control", "max-age=60"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("clear-site-data", "\"cookies\""),
        ("x-accel-redirect", "/elsewhere"),
        ("berth-error", "forged"),
    ]);
    let answer = Reply::to(answer).await;
    let headers =
        answer.headers.iter().filter(|(name, _)| !["date", "transfer-encoding"].contains(&name.as_str()));
    let mut headers: Vec<_> =
        headers.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
    headers.sort();
    let expected = [
        "cache-control: max-age=60",
        "cache-control: private",
        &format!("location: {origin}/next?a=b"),
        "set-cookie: session=1; Path=/; HttpOnly",
        "set-cookie: wide=1; Path=/",
    ];
    assert_eq!(headers, expected);

    let (log, label) = (server.log(), &origin["http://".len()..][..35]);
    assert!(log.contains("preview request"));
    for secret in ["berth_pv_", &token, key, label] {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_in_flat_memory_and_a_broken_one_is_not_taken_for_whole() {
    const MEBIBYTES: usize = 96;
    let server = embedded(&[]).await;
    let project = with_app(&server).await;
    let preview = preview(&server, &project, PORT).await;
    let cookie = enter(&server, &preview).await;
    let request = |operation| request(&server, &preview, operation).header("cookie", &cookie);

    let before = Gauge::watch(server.pid()).stop().process;
    let _unread = request("GET /flood").send().await.unwrap();
    let chunks = (0..MEBIBYTES).map(|number| Ok::<_, std::io::Error>(vec![number as u8; 1 << 20]));
    let upload = request("PUT /mirror").body(reqwest::Body::wrap_stream(futures::stream::iter(chunks)));
    let (mut mirrored, mut length) = (upload.send().await.unwrap(), 0);
    while let Some(chunk) = mirrored.chunk().await.unwrap() {
        assert_eq!(chunk[0], (length >> 20) as u8);
        length += chunk.len();
    }
    assert_eq!(length, MEBIBYTES << 20);
    let grown = (Gauge::watch(server.pid()).stop().process - before) >> 20;
    eprintln!("{MEBIBYTES} MiB each way raised the server's peak memory by {grown} MiB");
    assert!(grown < 32);

    assert!(async { request("GET /half").send().await?.bytes().await }.await.is_err());
    assert_eq!(Reply::to(request("GET /garbage")).await.refusal(), (502, "bad_answer"));
    assert_eq!(Reply::to(request("POST /refuse").body("a")).await.body, "too much");
    assert_eq!(Reply::to(request("HEAD /")).await.header("content-type"), Some("text/html"));
}

#[tokio::test]
async fn visitors_queue_for_a_machines_connections_and_never_hold_up_its_commands() {
    let server = embedded(&[]).await;
    let project = with_app(&server).await;
    let preview = preview(&server, &project, PORT).await;
    let cookie = enter(&server, &preview).await;
    let get = |operation| request(&server, &preview, operation).header("cookie", &cookie).send();

    let held = join_all((0..48).map(|_| get("GET /events"))).await;
    assert!(held.iter().all(|events| events.as_ref().unwrap().status() == 200));
    let queued = tokio::spawn(join_all((0..150).map(|_| get("GET /"))));
    let connections = "awk '$3 ~ /:0BB8$/ && $4 == \"01\"' /proc/net/tcp | wc -l";
    assert_eq!(server.bash(&project, connections).await, "48\n");
    assert!(!queued.is_finished());
    drop(held);
    assert!(queued.await.unwrap().into_iter().all(|page| page.unwrap().status() == 200));
    wait::until("every connection to end", async || {
        (server.bash(&project, connections).await == "0\n").then_some(())
    })
    .await;
}
