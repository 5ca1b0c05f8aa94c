//! As much of an API server as a replica needs for Pods that only run. It counts the calls.

use std::{
    collections::HashMap,
    fs,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, State},
    http::HeaderMap,
    routing::get,
};
use berth_client::{CreateProject, Wait};
use berth_harness::wait;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::runtime::Runtime;

use super::seed::Seeded;
use crate::rig::Rig;

pub const IMAGE: &str = "example.invalid/berth-machine:1";
pub const NODE: &str = "node-1";
pub const DIGEST: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";

pub struct Cluster {
    objects: Arc<Objects>,
    kubeconfig: NamedTempFile,
    runtime: Option<Runtime>,
}

#[derive(Default)]
struct Objects {
    calls: AtomicU32,
    /// A Pod that Berth has really asked for. The others are copies.
    model: OnceLock<Value>,
    /// Each Pod's metadata, and the whole of it.
    pods: Mutex<Vec<(String, String)>>,
}

impl Cluster {
    pub async fn start() -> Self {
        let (objects, listener) =
            (Arc::<Objects>::default(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (kubeconfig, url) =
            (NamedTempFile::new().unwrap(), format!("http://{}", listener.local_addr().unwrap()));
        let settings = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": url}}],
        });
        fs::write(&kubeconfig, settings.to_string()).unwrap();
        let (state, counted) = (objects.clone(), objects.clone());
        let router = Router::new().route("/api/v1/namespaces/machines/{kind}", get(list).post(create));
        let router = router.fallback(async move || {
            counted.calls.fetch_add(1, Ordering::Relaxed);
            http::StatusCode::NOT_IMPLEMENTED
        });
        let runtime = super::machine::own_thread();
        listener.set_nonblocking(true).unwrap();
        runtime.spawn(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, router.with_state(state)).await
        });
        let cluster = Self { objects, kubeconfig, runtime: Some(runtime) };

        let rig = Rig::start(&cluster.variables()).await;
        rig.client.create(&CreateProject::new("model"), Wait::No).await.unwrap();
        wait::until("Berth to create a Pod", async || cluster.objects.model.get().map(drop)).await;
        cluster
    }

    pub fn variables(&self) -> [(&str, &str); 6] {
        [
            ("KUBECONFIG", self.kubeconfig.path().to_str().unwrap()),
            ("BERTH_RUNTIME", "kubernetes"),
            ("BERTH_NAMESPACE", "machines"),
            ("BERTH_IMAGE", IMAGE),
            ("BERTH_GATEWAY_LISTEN", "127.0.0.1:0"),
            ("BERTH_GATEWAY_URL", "ws://127.0.0.1:1"),
        ]
    }

    pub fn fill(&self, installation: &str, machines: &[Seeded]) {
        let mut pod = self.objects.model.get().unwrap().clone();
        let digits = pod["metadata"]["name"].as_str().unwrap().replace("mch-", "");
        pod["metadata"]["labels"]["berth/installation"] = installation.into();
        pod["metadata"]["labels"]["berth/claimed"] = "true".into();
        pod["spec"]["nodeName"] = NODE.into();
        let time = "2026-01-01T00:00:00Z";
        let conditions =
            ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
        pod["status"] = json!({
            "phase": "Running",
            "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time})),
            "containerStatuses": [{
                "name": "machine", "image": IMAGE, "imageID": DIGEST, "ready": true, "restartCount": 0,
                "state": {"running": {"startedAt": time}},
                "resources": pod["spec"]["containers"][0]["resources"],
                "volumeMounts": pod["spec"]["containers"][0]["volumeMounts"],
            }],
        });
        let texts = [json!({"metadata": pod["metadata"]}).to_string(), pod.to_string()];
        let copy = |it: &Seeded| {
            texts.each_ref().map(|text| text.replace(&digits, it.hello.machine.digits())).into()
        };
        *self.objects.pods.lock().unwrap() = machines.iter().map(copy).collect();
    }

    pub fn calls(&self) -> f64 {
        self.objects.calls.load(Ordering::Relaxed).into()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// A Secret has the same metadata as its Pod.
async fn list(
    State(objects): State<Arc<Objects>>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Body {
    objects.calls.fetch_add(1, Ordering::Relaxed);
    let number = |name: &str| query.get(name).and_then(|text| text.parse::<usize>().ok());
    if query.contains_key("watch") {
        let silence = tokio::time::sleep(Duration::from_secs(number("timeoutSeconds").unwrap() as u64));
        return Body::from_stream(futures::stream::once(async {
            (silence.await, std::io::Result::Ok("")).1
        }));
    }
    let brief =
        headers.get("accept").is_some_and(|kinds| kinds.to_str().unwrap().contains("PartialObjectMetadata"));
    let (pods, first) = (objects.pods.lock().unwrap(), number("continue").unwrap_or(0));
    let page = pods.iter().skip(first).take(number("limit").unwrap_or(usize::MAX));
    let items: Vec<_> = page.map(|(metadata, whole)| if brief { metadata.as_str() } else { whole }).collect();
    let next = Some(first + items.len()).filter(|next| *next < pods.len()).map(|next| next.to_string());
    format!(
        r#"{{"metadata": {}, "items": [{}]}}"#,
        json!({"resourceVersion": "1", "continue": next}),
        items.join(",")
    )
    .into()
}

async fn create(
    State(objects): State<Arc<Objects>>,
    Path(kind): Path<String>,
    Json(object): Json<Value>,
) -> Json<Value> {
    objects.calls.fetch_add(1, Ordering::Relaxed);
    if kind == "pods" {
        objects.model.get_or_init(|| object.clone());
    }
    Json(object)
}
