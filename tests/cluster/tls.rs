//! Real Pods that reach the gateway over TLS.

use berth_client::{CreateProject, ProjectState, Wait};
use berth_harness::{certificates::Ca, proxy::Proxy, wait};
use serde_json::json;

use crate::{installation::Installation, namespace};

#[tokio::test]
async fn a_machine_waits_out_a_certificate_from_another_ca_and_then_works_through_its_proxy() {
    let (ca, host) = (Ca::generate(), namespace::host());
    let stranger = Ca::generate();
    let served = stranger.issue(&host.to_string());
    let mut berth = Installation::start(&[]).await;
    let gateway = berth.server.gateway_address.unwrap();
    let proxy = Proxy::start(host, gateway).await;
    berth.namespace.allow_gateway(proxy.address);
    berth.server.stop().await;
    for (name, value) in [
        ("BERTH_GATEWAY_URL", format!("wss://{gateway}")),
        ("BERTH_GATEWAY_TLS_CERT", served.certificate.display().to_string()),
        ("BERTH_GATEWAY_TLS_KEY_FILE", served.key.display().to_string()),
        ("BERTH_GATEWAY_TLS_CA", ca.file().display().to_string()),
        ("BERTH_POD_OPTIONS", json!({"env": [{"name": "HTTPS_PROXY", "value": proxy.url()}]}).to_string()),
    ] {
        berth.server.set(name, &value);
    }
    berth.server.start_again().await;

    let project = berth.server.client.create(&CreateProject::new("wary"), Wait::No).await.unwrap();
    wait::until("the daemon to refuse the certificate", async || {
        berth.namespace.logs().contains("invalid peer certificate").then_some(())
    })
    .await;
    assert_eq!(berth.server.client.get(&project.id).await.unwrap().state, ProjectState::Starting);
    assert_eq!(proxy.requests()[0], format!("CONNECT {gateway} HTTP/1.1"));

    ca.issue(&host.to_string()).replace(&served);
    berth.server.until(&project, "the machine to connect", |now| now.state == ProjectState::Running).await;
    berth.stage(async |stage| stage.main_job().await).await;
}
