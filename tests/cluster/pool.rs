//! The warm pool and the catalogue, with Pods.

use std::time::Instant;

use berth_client::{CreateProject, MachineState, Project, Wait};
use berth_harness::{scenarios::machine, wait};

use crate::{installation::Installation, namespace::pod_name};

#[tokio::test]
async fn a_project_claims_a_blank_pod_and_in_a_full_namespace_blank_pods_give_way() {
    let catalogue = r#"{"sizes": [{"name": "small", "memory": "256Mi"}]}"#;
    let berth = Installation::start(&[("BERTH_POOL_SIZE", "1"), ("BERTH_CATALOGUE", catalogue)]).await;
    let Installation { server, namespace, .. } = &berth;
    let blank = server.full_pool(1, &[]).await.remove(0);
    let unclaimed = namespace.pod(&blank)["metadata"]["annotations"].clone();
    let began = Instant::now();
    let warm = server.open("warm").await;
    println!("a warm open took {:?}", began.elapsed());
    assert_eq!(machine(&warm), &blank);
    wait::until("autoscalers to be told", async || {
        (namespace.pod(&blank)["metadata"]["annotations"] != unclaimed).then_some(())
    })
    .await;
    let has_digest = |now: &Project| now.machine.as_ref().is_some_and(|machine| machine.digest.is_some());
    server.until(&warm, "the digest", has_digest).await;
    let details = server.client.machine(&blank).await.unwrap();
    assert_eq!(details.pod, Some(pod_name(&blank)));
    assert_eq!(details.node.as_deref(), namespace.pod(&blank)["spec"]["nodeName"].as_str());
    assert!(server.client.machine_logs(&blank).await.unwrap().text.contains("connected to the gateway"));

    let spare = server.full_pool(1, &[]).await.remove(0);
    namespace.kubectl(&["create", "quota", "two", "--hard=pods=2"]);
    namespace.kubectl(&["wait", "quota/two", "--for=jsonpath={.status.used.pods}=2", "--timeout=2m"]);
    let mut request = CreateProject::new("small");
    request.size = Some("small".into());
    let small = server.open_with(&request).await;
    assert_ne!(server.client.machine(&spare).await.unwrap().state, MachineState::Blank);
    assert_eq!(
        namespace.pod(machine(&small))["spec"]["containers"][0]["resources"]["limits"]["memory"],
        "256Mi"
    );

    let third = server.client.create(&CreateProject::new("third"), Wait::No).await.unwrap();
    let over_quota = |now: &Project| now.reason.as_ref().is_some_and(|why| why.code == "quota_exceeded");
    server.until(&third, "the quota to be given as the reason", over_quota).await;
    server.close(&warm).await;
    server.open("third").await;
}
