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

macro_rules! cases {
    ($($case:ident),* $(,)?) => {$(
        #[tokio::test]
        async fn $case() {
            runtime_cases::$case(&Cluster::new().await).await;
        }
    )*};
}

cases!(
    a_machine_dials_with_its_own_key_and_is_gone_once_destroyed,
    creating_and_destroying_can_be_repeated,
    a_machine_has_a_log_until_it_is_gone_and_a_fingerprint_follows_the_shape,
    a_machine_that_was_never_made_is_gone_and_cannot_be_restarted,
    the_next_orchestrator_adopts_a_running_machine,
    another_installation_neither_sees_nor_destroys_a_machine,
);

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
