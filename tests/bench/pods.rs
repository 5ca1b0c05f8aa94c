//! The peer on Kubernetes: a bare Pod of the machine image, through the API server alone.

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    api::{DeleteParams, ListParams, PostParams},
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::wait::await_condition,
};
use serde_json::json;
use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::Role};

use crate::namespace::{self, Namespace};

pub struct Pods {
    client: Client,
    api: Api<Pod>,
    namespace: String,
}

impl Pods {
    pub async fn of(namespace: &Namespace) -> Self {
        let file = Kubeconfig::read_from(namespace::setting("BERTH_TEST_KUBECONFIG")).unwrap();
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        let client = Client::try_from(config).unwrap();
        Self {
            api: Api::namespaced(client.clone(), &namespace.name),
            client,
            namespace: namespace.name.clone(),
        }
    }

    /// Gives its name, once its first command has answered. It has only what the namespace demands.
    pub async fn create_and_run(&self) -> String {
        let name = format!("bare-{:016x}", fastrand::u64(..));
        let pod = json!({
            "metadata": {"name": name, "labels": {"bare": "true"}},
            "spec": {
                "automountServiceAccountToken": false,
                "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": "bare",
                    "image": namespace::image(),
                    "command": ["sh", "-c", "trap exit TERM; sleep infinity & wait"],
                    "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                }],
            },
        });
        self.api.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
        let is_ready = |pod: Option<&Pod>| {
            let mut conditions =
                pod.into_iter().flat_map(|pod| &pod.status).flat_map(|it| &it.conditions).flatten();
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
        };
        await_condition(self.api.clone(), &name, is_ready).await.unwrap();
        self.echo(&name).await;
        name
    }

    /// Returns with the first output, without waiting for the command's end.
    async fn echo(&self, name: &str) {
        let path = format!("/api/v1/namespaces/{}/pods/{name}/exec", self.namespace);
        let request = http::Request::get(format!("{path}?command=echo&command=hello&stdout=true"))
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
            .header("sec-websocket-protocol", "v4.channel.k8s.io");
        let response = self.client.send(request.body(Body::empty()).unwrap()).await.unwrap();
        assert_eq!(response.status(), http::StatusCode::SWITCHING_PROTOCOLS);
        let socket = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(socket, Role::Client, None).await;
        // The first byte of a message names its channel, and 1 is standard output.
        while socket.next().await.unwrap().unwrap().into_data() != b"\x01hello\n"[..] {}
    }

    pub async fn remove_all(&self) {
        let bare = ListParams::default().labels("bare");
        self.api.delete_collection(&DeleteParams::default(), &bare).await.unwrap();
        let gone = async || self.api.list_metadata(&bare).await.unwrap().items.is_empty().then_some(());
        berth_harness::wait::until("the bare Pods to go", gone).await;
    }
}
