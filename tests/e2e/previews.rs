//! Ports and previews.

mod access;
mod browser;
mod proxy;

use berth_client::{CreatePreview, ExecRequest, Preview, Project};
use berth_harness::{process, scenarios::machine, server::Server, wait};
use reqwest::{RequestBuilder, Response, Url};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    berth::embedded,
    callers::{Reply, Who},
    replicas::Installation,
};

const PORT: u16 = 3000;

/// A project whose machine runs `tests/browser/app.js` on [`PORT`].
async fn with_app(server: &Server) -> Project {
    let project = server.open("app").await;
    start_app(server, &project, "127.0.0.1", PORT).await;
    project
}

async fn start_app(server: &Server, project: &Project, address: &str, port: u16) {
    let script = format!(
        "cat > /tmp/{port}.mjs && node --version && (node /tmp/{port}.mjs {address} {port} &>/dev/null &)"
    );
    let mut start = ExecRequest::new(["bash", "-c", &script]);
    start.stdin = Some(include_str!("../browser/app.js").into());
    let started = server.client.exec(&project.id, &start).await.unwrap();
    assert_eq!(
        started.exit_code, 0,
        "these tests need Node.js under /usr, where machines see it: {started:?}"
    );
    listens(server, project, port).await;
}

async fn listens(server: &Server, project: &Project, port: u16) {
    wait::until("the app to listen", async || {
        server
            .client
            .ports(&project.id, None)
            .await
            .unwrap()
            .items
            .into_iter()
            .find(|found| found.port == port)
    })
    .await;
}

async fn preview(server: &Server, project: &Project, port: u16) -> Preview {
    server.client.create_preview(&project.id, &CreatePreview::new(port)).await.unwrap()
}

fn host(preview: &Preview) -> String {
    Url::parse(&preview.origin).unwrap().authority().to_owned()
}

/// A request to the preview's host, with no proof of anything. `operation` is a method and a path.
fn request(server: &Server, preview: &Preview, operation: &str) -> RequestBuilder {
    Who::operator(server).with_key("").request(operation).header("host", host(preview))
}

/// The query of the preview's link.
fn ticket(preview: &Preview) -> &str {
    preview.url.split_once('?').unwrap().1
}

/// Follows the link, and gives the cookie as a browser would send it back.
async fn enter(server: &Server, preview: &Preview) -> String {
    let reply = Reply::to(request(server, preview, &format!("GET /?{}", ticket(preview)))).await;
    reply.header("set-cookie").unwrap().split(';').next().unwrap().to_owned()
}

/// A stream of events and a WebSocket, both known to work.
struct Open(Response, TcpStream);

impl Open {
    async fn to(server: &Server, preview: &Preview, cookie: &str) -> Self {
        let mut events =
            request(server, preview, "GET /events").header("cookie", cookie).send().await.unwrap();
        assert_eq!(events.chunk().await.unwrap().unwrap(), "data: first\n\n");
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        let (host, origin) = (host(preview), &preview.origin);
        let upgrade = format!(
            "GET /socket HTTP/1.1\r\nHost: {host}\r\nOrigin: {origin}\r\nCookie: {cookie}\r\n\
             Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n"
        );
        socket.write_all(upgrade.as_bytes()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(socket.read_u8().await.unwrap().into());
        }
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        let mut open = Self(events, socket);
        open.echoes().await;
        open
    }

    async fn echoes(&mut self) {
        self.1.write_u64(0xfeed).await.unwrap();
        assert_eq!(self.1.read_u64().await.unwrap(), 0xfeed);
    }

    async fn until_cut(mut self) {
        let ends =
            tokio::time::timeout(wait::DEADLINE, async { tokio::join!(self.0.chunk(), self.1.read_u8()) });
        let (events, socket) = ends.await.expect("both connections end");
        assert!(events.is_err() && socket.is_err(), "{events:?} {socket:?}");
    }
}

#[tokio::test]
async fn ports_are_listed_as_they_open_and_a_preview_reaches_either_loopback() {
    let server = embedded(&[]).await;
    let (project, operator) = (server.open("ports").await, Who::operator(&server));
    assert_eq!(server.client.ports(&project.id, None).await.unwrap().items, [], "the daemon listens on none");
    let early = preview(&server, &project, 3001).await;
    let refusal = server.client.visit_preview(&early, "/").await.unwrap_err();
    assert_eq!(refusal.problem().unwrap().code, "nothing_listening");

    tokio::join!(
        start_app(&server, &project, "::1", 3001),
        start_app(&server, &project, "0.0.0.0", 3002),
        start_app(&server, &project, "127.0.0.2", 3003),
    );
    let ports = format!("GET /v1/projects/{}/ports", project.id);
    let first = [
        json!({"port": 3001, "addresses": ["::1"], "reachable": true}),
        json!({"port": 3002, "addresses": ["0.0.0.0"], "reachable": true}),
    ];
    assert_eq!(
        operator.call(&format!("{ports}?limit=2")).await.ok(),
        json!({"items": first, "next_cursor": "3002"})
    );
    let last = json!({"port": 3003, "addresses": ["127.0.0.2"], "reachable": false});
    assert_eq!(
        operator.call(&format!("{ports}?cursor=3002")).await.ok(),
        json!({"items": [last], "next_cursor": null})
    );
    for preview in [early, preview(&server, &project, 3002).await] {
        let answer = server.client.visit_preview(&preview, "/").await.unwrap();
        assert_eq!((answer.status, &answer.body[..]), (200, &b"<h1>The app</h1>"[..]));
    }
}

#[tokio::test]
async fn previews_are_made_once_within_limits_and_outlast_a_close() {
    let server = embedded(&[("BERTH_PREVIEW_URL", "https://*.previews.example.net")]).await;
    let (project, operator) = (with_app(&server).await, Who::operator(&server));
    let (id, client) = (&project.id, &server.client);
    let create = format!("POST /v1/projects/{id}/previews");
    for (body, named) in [
        (json!({}), "port"),
        (json!({"port": 0}), "port"),
        (json!({"port": 65_536}), "port"),
        (json!({"port": 1, "ttl_seconds": 604_801}), "ttl_seconds"),
        (json!({"port": 1, "host": "a"}), "host"),
    ] {
        let reply = operator.send(&create, body).await;
        assert!(reply.status == 400 && reply.body.to_string().contains(named), "{}", reply.body);
    }
    let once =
        || Reply::to(operator.request(&create).header("idempotency-key", "k").json(&json!({"port": PORT})));
    let made: Preview = serde_json::from_value(once().await.ok()).unwrap();
    assert_eq!(once().await.ok()["url"], made.url);
    assert!(
        !made.public
            && made.origin.starts_with("https://pv-")
            && made.origin.ends_with(".previews.example.net")
    );
    let read = client.preview(id, &made.id).await.unwrap();
    assert_eq!((&read.url, read.ticket_expires_at), (&format!("{}/", made.origin), None));
    assert_eq!(client.previews(id, None).await.unwrap().items, [read]);

    let entered = Reply::to(request(&server, &made, &format!("GET /?{}", ticket(&made)))).await;
    let cookies: Vec<_> =
        entered.headers.get_all("set-cookie").iter().map(|text| text.to_str().unwrap()).collect();
    assert!(cookies.len() == 1 && cookies[0].starts_with("__Host-"), "{cookies:?}");
    assert!(cookies[0].ends_with("; HttpOnly; Secure; SameSite=None; Partitioned"), "{cookies:?}");

    let cookie = enter(&server, &made).await;
    let open = Open::to(&server, &made, &cookie).await;
    server.close(&project).await;
    open.until_cut().await;
    let visit = || {
        Reply::to(request(&server, &made, "GET /").header("cookie", &cookie).header("accept", "text/html"))
    };
    let page = visit().await;
    assert_eq!((page.status, page.header("content-type")), (409, Some("text/plain; charset=utf-8")));
    assert!(page.body.as_str().unwrap().starts_with("The project is closed"), "{}", page.body);
    assert_eq!(operator.send(&create, json!({"port": 1})).await.refusal(), (409, "project_not_running"));
    with_app(&server).await;
    assert_eq!(visit().await.ok(), "<h1>The app</h1>");

    for _ in 1..100 {
        preview(&server, &project, PORT).await;
    }
    assert_eq!(operator.send(&create, json!({"port": 1})).await.refusal(), (429, "too_many_previews"));
    server.close(&project).await;
    client.delete(id).await.unwrap();
    assert_eq!(visit().await.header("berth-error"), Some("preview_not_found"));
}

#[tokio::test]
async fn traffic_keeps_a_project_open_and_a_silent_connection_does_not() {
    let server = embedded(&[]).await;
    let project = with_app(&server).await;
    let preview = preview(&server, &project, PORT).await;
    let mut open = Open::to(&server, &preview, &enter(&server, &preview).await).await;
    let closes_at = async || server.client.get(&project.id).await.unwrap().closes_at.unwrap();
    let before = closes_at().await;
    wait::until("a WebSocket's bytes to put off the close", async || {
        open.echoes().await;
        (closes_at().await > before + jiff::SignedDuration::from_secs(1)).then_some(())
    })
    .await;
    let shorten = format!("PATCH /v1/projects/{}", project.id);
    Who::operator(&server).send(&shorten, json!({"idle_timeout_seconds": 3})).await.ok();
    open.until_cut().await;
}

#[tokio::test]
async fn either_replica_serves_a_preview_and_ends_it_on_the_others_word() {
    let installation = Installation::start(&[]).await;
    let project = with_app(&installation.replicas[0]).await;
    let holds = |server: &&Server| process::machines_in(&server.data_dir).contains(machine(&project));
    let holder = installation.replicas.iter().find(holds).unwrap();
    let other = installation.replicas.iter().find(|server| !holds(server)).unwrap();
    let person = Who::operator(holder).person(project.id.as_str(), "mel", "member").await;
    let preview = person.client().create_preview(&project.id, &CreatePreview::new(PORT)).await.unwrap();
    assert_eq!(other.client.previews(&project.id, None).await.unwrap().items.len(), 1);

    let cookie = enter(other, &preview).await;
    let (near, far) = (Open::to(holder, &preview, &cookie).await, Open::to(other, &preview, &cookie).await);
    let text = "0123456789".repeat(200_000) + "!";
    let mirror = request(other, &preview, "PUT /mirror").header("cookie", &cookie).body(text.clone());
    assert!(Reply::to(mirror).await.ok() == text);
    holder.client.delete_preview(&project.id, &preview.id).await.unwrap();
    tokio::join!(near.until_cut(), far.until_cut());
}
