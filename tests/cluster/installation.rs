//! A real `berth serve` whose machines are Pods in a namespace of its own.

use std::net::SocketAddr;

use berth_client::MachineId;
use berth_harness::{gitea::Gitea, scenarios::Stage, server::Server};
use tokio::net::{TcpListener, TcpSocket};

use crate::{
    namespace::{self, Namespace, pod_name},
    relay::Relay,
};

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");

/// The fields are dropped in this order, so the server is gone before its machines and its forge.
pub struct Installation {
    pub server: Server,
    pub namespace: Namespace,
    pub gitea: Gitea,
    /// Bound but not listening, so that no other test is given the gateway's port.
    _gateway: TcpSocket,
}

impl Installation {
    /// With the manifest's rights, a Gitea, and these variables besides.
    pub async fn start(variables: &[(&str, &str)]) -> Self {
        let (gitea, namespace) = tokio::join!(Gitea::start(), Namespace::create());
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket
            .bind((namespace::host(), 0).into())
            .expect("BERTH_TEST_HOST is an IPv4 address of this computer");
        let gateway = socket.local_addr().unwrap();
        namespace.allow_gateway(gateway);

        let own = [settings(&namespace, gateway), gitea.env()].concat();
        let own = own.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let server = Server::start(BERTH, &own.chain(variables.iter().copied()).collect::<Vec<_>>()).await;
        Self { server, namespace, gitea, _gateway: socket }
    }

    /// With a relay between the machines and the gateway.
    pub async fn start_behind_relay(variables: &[(&str, &str)]) -> (Self, Relay) {
        let listener = TcpListener::bind((namespace::host(), 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("ws://{address}");
        let berth = Self::start(&[variables, &[("BERTH_GATEWAY_URL", &url)]].concat()).await;
        berth.namespace.allow_gateway(address);
        let relay = Relay::between(listener, berth.server.gateway_address.into_iter().collect());
        (berth, relay)
    }

    /// Tells one of the stories that every runtime shares.
    pub async fn stage<T>(&mut self, story: impl AsyncFnOnce(&mut Stage<'_>) -> T) -> T {
        let namespace = &self.namespace;
        let remains =
            |machine: &MachineId| namespace.contents().iter().any(|name| name.ends_with(&pod_name(machine)));
        story(&mut Stage { server: &mut self.server, git_env: self.gitea.git_env(), remains: &remains }).await
    }
}

/// Points Berth at the namespace.
pub fn settings(namespace: &Namespace, gateway: SocketAddr) -> Vec<(String, String)> {
    [
        ("KUBECONFIG", namespace.kubeconfig.display().to_string()),
        ("BERTH_RUNTIME", "kubernetes".into()),
        ("BERTH_NAMESPACE", namespace.name.clone()),
        ("BERTH_IMAGE", namespace::image()),
        ("BERTH_MACHINE_MEMORY", "512Mi".into()),
        ("BERTH_GATEWAY_LISTEN", gateway.to_string()),
        ("BERTH_GATEWAY_URL", format!("ws://{gateway}")),
        ("BERTH_PUSH_INTERVAL", "1s".into()),
    ]
    .map(|(name, value)| (name.to_owned(), value))
    .into()
}
