//! What a healthy cluster cannot show: no API server at all, and a proxy that answers in its place.

use axum::{Router, http::StatusCode};
use tokio::{net::TcpListener, sync::mpsc};

use super::*;

fn runtime_at(server: std::net::SocketAddr) -> Kubernetes {
    let settings = KubernetesRuntime {
        namespace: "machines".into(),
        image: "localhost/machine:1".into(),
        gateway_url: "ws://127.0.0.1:1".into(),
        gateway_ca: None,
        daemon_image: None,
        options: Box::default(),
        cpu: "1".into(),
        memory: "1Gi".into(),
        disk: 1 << 30,
    };
    let wiring = Wiring {
        installation: "a".repeat(20),
        changed: mpsc::unbounded_channel().0,
        connections: mpsc::channel(1).0,
    };
    let config = Config::new(format!("http://{server}").parse().unwrap());
    Kubernetes::new(client(config).unwrap(), &settings, wiring)
}

async fn assert_nothing_is_known(runtime: &Kubernetes, cause: &str) {
    let machine = MachineId::from_bytes([1; 10]);
    let observed = runtime.observe(&machine).await;
    assert!(matches!(&observed, Observed::Unknown(fault) if fault.detail.contains(cause)), "{observed:?}");
    assert!(matches!(
        runtime.create(&machine, &"key".into(), &runtime.default_shape()).await,
        Err(RuntimeError::Unavailable(_))
    ));
    assert!(matches!(runtime.destroy(&machine).await, Err(RuntimeError::Unavailable(_))));
    assert!(matches!(runtime.list().await, Err(RuntimeError::Unavailable(_))));
}

#[tokio::test]
async fn without_an_api_server_a_machine_is_unknown_and_never_gone() {
    // Bound but not listening, so the port refuses and stays ours.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    assert_nothing_is_known(&runtime_at(socket.local_addr().unwrap()), "refused").await;
}

#[tokio::test]
async fn the_404_of_a_proxy_does_not_make_a_machine_gone() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let runtime = runtime_at(listener.local_addr().unwrap());
    let proxy = Router::new().fallback(async || (StatusCode::NOT_FOUND, "no route to the backend"));
    tokio::spawn(axum::serve(listener, proxy).into_future());
    assert_nothing_is_known(&runtime, "no route to the backend").await;
}

#[test]
fn a_destroy_that_is_tried_again_does_not_start_its_wait_over() {
    let now: Timestamp = "2026-01-01T12:00:00Z".parse().unwrap();
    for (deadline, seconds) in [("12:00:01", 60), ("11:59:40", 40), ("11:00:00", 5)] {
        let pod = serde_json::json!({"metadata": {"deletionTimestamp": format!("2026-01-01T{deadline}Z")}});
        assert_eq!(patience_left(&serde_json::from_value(pod).unwrap(), now).as_secs(), seconds);
    }
}
