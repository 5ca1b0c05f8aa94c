//! The cases of every runtime, on Kubernetes. One that is left out here is dead code, and fails the lint.

use std::sync::Arc;

use berth_orchestrator::{
    config::KubernetesRuntime,
    runtime::{Runtime, Wiring, kubernetes::Kubernetes},
};
use tokio::net::TcpListener;

use crate::{
    namespace::{self, Namespace},
    runtime_cases::{self, Site},
};

runtime_cases::test_all!(Cluster::new().await);

struct Cluster {
    namespace: Namespace,
    gateway: TcpListener,
}

impl Cluster {
    async fn new() -> Self {
        let namespace = Namespace::create().await;
        let gateway = TcpListener::bind((namespace::host(), 0)).await.unwrap();
        namespace.allow_gateway(gateway.local_addr().unwrap());
        Self { namespace, gateway }
    }
}

impl Site for Cluster {
    async fn connect(&self, wiring: Wiring) -> Arc<dyn Runtime> {
        let gateway_url = format!("ws://{}", self.gateway.local_addr().unwrap());
        let settings = KubernetesRuntime { gateway_url, ..self.namespace.runtime_settings() };
        Arc::new(Kubernetes::connect_with(&self.namespace.kubeconfig, &settings, wiring).await.unwrap())
    }

    fn gateway(&self) -> Option<&TcpListener> {
        Some(&self.gateway)
    }
}
