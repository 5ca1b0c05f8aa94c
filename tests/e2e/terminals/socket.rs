//! A terminal's WebSocket, frame by frame, as a browser opens it.

use berth_harness::{process, scenarios::machine, server::Server, wait};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{Error, Message, client::IntoClientRequest},
};

use super::{Viewer, refusal, running};
use crate::{
    berth::embedded,
    callers::{Reply, Who},
};

type Socket = WebSocketStream<TcpStream>;

/// The socket, or the status that refused it.
async fn connect(server: &Server, path: &str, protocols: &str) -> Result<Socket, u16> {
    let address = server.url.strip_prefix("http://").unwrap();
    let mut request = format!("ws://{address}{path}").into_client_request().unwrap();
    request.headers_mut().insert("sec-websocket-protocol", protocols.parse().unwrap());
    match client_async(request, TcpStream::connect(address).await.unwrap()).await {
        Ok((socket, response)) => {
            assert_eq!(response.headers()["sec-websocket-protocol"], "berth.terminal.v1");
            Ok(socket)
        }
        Err(Error::Http(response)) => {
            assert!(!format!("{response:?}").contains("bearer."));
            Err(response.status().as_u16())
        }
        Err(error) => panic!("{error}"),
    }
}

fn offering(who: &Who) -> String {
    format!("berth.bearer.{}, berth.terminal.v1", who.key)
}

/// The code with which the server closes, and that of the problem that it sent before.
async fn ending(mut socket: Socket) -> (u16, String) {
    let mut events = Vec::<Value>::new();
    loop {
        match timeout(wait::DEADLINE, socket.next()).await.unwrap().unwrap().unwrap() {
            Message::Text(text) => events.push(serde_json::from_str(&text).unwrap()),
            Message::Close(Some(frame)) => {
                let last = events.last().unwrap();
                assert_eq!(
                    (&last["type"], &last["problem"]["code"]),
                    (&json!("error"), &json!(*frame.reason))
                );
                return (frame.code.into(), frame.reason.to_string());
            }
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_browser_attaches_with_a_members_token_for_as_long_as_that_counts() {
    let server = embedded(&[("BERTH_LOG", "debug")]).await;
    let project = server.open("browser").await;
    let id = running(&server, &project, "exec cat").await;
    let base = format!("/v1/projects/{}", project.id);
    let (operator, path) = (Who::operator(&server), format!("{base}/terminals/{id}/attach"));
    let member = operator.person(project.id.as_str(), "mel", "member").await;
    let viewer = operator.person(project.id.as_str(), "vic", "viewer").await;

    for (protocols, status) in [
        (offering(&viewer), 403),
        (offering(&operator.with_key("unknown")), 401),
        ("berth.terminal.v1".into(), 401),
        (format!("berth.bearer.{}", member.key), 400),
    ] {
        assert_eq!(connect(&server, &path, &protocols).await.err(), Some(status), "{protocols}");
    }
    let plain = operator.with_key("").request(&format!("GET {base}"));
    assert_eq!(Reply::to(plain.header("sec-websocket-protocol", offering(&member))).await.status, 401);
    assert_eq!(member.call(&format!("GET {path}")).await.refusal(), (400, "websocket_required"));

    for (message, code, reason) in [
        (Message::text("ls\r"), 4400, "invalid_request"),
        (Message::text(r#"{"type": "resize", "columns": 0, "rows": 1}"#), 4400, "invalid_request"),
        (Message::text(r#"{"type": "resize", "columns": 1, "rows": 1, "x": 1}"#), 4400, "invalid_request"),
        (Message::binary(vec![b'x'; (64 << 10) + 1]), 4413, "too_large"),
    ] {
        let mut socket = connect(&server, &path, &offering(&member)).await.unwrap();
        socket.send(message).await.unwrap();
        assert_eq!(ending(socket).await, (code, reason.into()));
    }

    let mut socket = connect(&server, &path, &offering(&member)).await.unwrap();
    let first: Value = serde_json::from_slice(&socket.next().await.unwrap().unwrap().into_data()).unwrap();
    assert_eq!(
        (&first["type"], &first["offset"], &first["terminal"]["id"]),
        (&json!("attached"), &json!(0), &json!(id))
    );
    operator.call(&format!("DELETE {base}/tokens?subject=mel")).await.ok();
    let expiring = async {
        let brief = json!({"subject": "bea", "name": "Bea", "role": "member", "ttl_seconds": 2});
        let socket = wait::until("a token to last until it is used", async || {
            let token = operator.mint(&format!("{base}/tokens"), brief.clone()).await;
            connect(&server, &path, &offering(&token)).await.ok()
        });
        ending(socket.await).await
    };
    let endings = tokio::join!(ending(socket), expiring);
    assert_eq!(endings, ((4401, "key_revoked".into()), (4401, "token_expired".into())));
    assert!(!server.log().contains(&member.key) && !server.log().contains(&viewer.key));

    let mut last = Viewer::of(&server.client, &project, &id, None).await;
    // The daemon goes before the terminal's program, whose end it would otherwise report.
    for pid in process::of_machine(machine(&project)) {
        process::signal(pid, nix::sys::signal::Signal::SIGSTOP);
    }
    process::kill_machine(machine(&project));
    let (_, code) = refusal(last.event().await);
    assert!(code == "machine_unreachable" || code == "project_not_running", "{code}");
}

#[tokio::test]
async fn typing_puts_off_the_idle_timeout_and_output_does_not() {
    let server = embedded(&[]).await;
    let project = server.open("activity").await;
    let id = running(&server, &project, "while sleep 0.05; do echo tick; done").await;
    let mut viewer = Viewer::of(&server.client, &project, &id, None).await;
    let closes_at = async || server.client.get(&project.id).await.unwrap().closes_at.unwrap();
    server.client.checkpoint(&project.id, berth_harness::user::SETTLED).await.unwrap();
    let before = closes_at().await;
    let ticks = viewer.attachment.terminal.offset as usize / 6 + 40;
    viewer.sees(&"tick\r\n".repeat(ticks)).await;
    assert_eq!(closes_at().await, before);
    wait::until("input to count", async || {
        viewer.enter("typed").await;
        (closes_at().await > before).then_some(())
    })
    .await;
}
