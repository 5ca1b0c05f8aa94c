//! The Kubernetes runtime: a machine is a Pod, and a Secret that holds its key.

mod cache;
mod doctor;
mod logs;
mod manifest;
mod probe;
mod request;
mod status;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt::Debug, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use berth_protocol::{MachineId, api::Fault};
use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    jiff::Timestamp,
};
use kube::{
    Api, Client, Config, Resource,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::wait::{await_condition, conditions::is_deleted},
};
use secrecy::SecretString;
use serde::{Serialize, de::DeserializeOwned};

pub use self::doctor::examine;
use self::{
    cache::Cache,
    manifest::Installation,
    request::{Failure, optional, send},
};
use super::{Description, Observed, Runtime, RuntimeError, Shape, Wiring, fingerprint_of};
use crate::{config::KubernetesRuntime, tls::Authority};

/// The least grace with which the API server still waits for the kubelet to confirm the end.
const SHORT_GRACE_SECONDS: u32 = 1;
/// How long a kubelet has to confirm that, before its node is taken for dead.
const KUBELET_PATIENCE: Duration = Duration::from_secs(60);
/// How long the removal of an object may take when it needs no kubelet.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(5);
const LOG_LINES: i64 = 1000;
const PAGE: u32 = 500;

/// The machines of one installation in one namespace.
pub struct Kubernetes {
    settings: KubernetesRuntime,
    installation: Installation,
    pods: Api<Pod>,
    secrets: Api<Secret>,
    cache: Cache,
}

impl Kubernetes {
    /// Uses the cluster that `KUBECONFIG` or `~/.kube/config` names, or else the one that this
    /// process runs in. The API server need not be up.
    pub async fn connect(settings: &KubernetesRuntime, wiring: Wiring) -> anyhow::Result<Self> {
        Ok(Self::new(client(inferred_config().await?)?, settings, wiring))
    }

    /// Like [`Kubernetes::connect`], with the present context of this file whatever the environment says.
    pub async fn connect_with(
        kubeconfig: &Path,
        settings: &KubernetesRuntime,
        wiring: Wiring,
    ) -> anyhow::Result<Self> {
        let file = Kubeconfig::read_from(kubeconfig)?;
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        Ok(Self::new(client(config)?, settings, wiring))
    }

    fn new(client: Client, settings: &KubernetesRuntime, wiring: Wiring) -> Self {
        let installation = Installation::new(wiring.installation);
        let pods = Api::namespaced(client.clone(), &settings.namespace);
        Self {
            cache: Cache::watch(pods.clone(), installation.clone(), wiring.changed),
            secrets: Api::namespaced(client, &settings.namespace),
            settings: settings.clone(),
            installation,
            pods,
        }
    }

    /// The machine's object as the API server has it now, unless it is another installation's.
    async fn fetch<K: Object>(&self, api: &Api<K>, machine: &MachineId) -> Result<Option<K>, Failure> {
        let found = optional(send(api.get(&manifest::name(machine))).await)?;
        Ok(found.filter(|object| self.installation.machine_of(object.meta()).as_ref() == Some(machine)))
    }

    /// The machine's Pod, which may be a moment out of date.
    async fn pod(&self, machine: &MachineId) -> Result<Option<Arc<Pod>>, Failure> {
        match self.cache.get(machine) {
            Some(pod) => Ok(Some(pod)),
            None => Ok(self.fetch(&self.pods, machine).await?.map(Arc::new)),
        }
    }

    /// Creates the object, or finds that an earlier attempt, whose reply was lost, made the `same`.
    async fn ensure<K: Object>(
        &self,
        api: &Api<K>,
        machine: &MachineId,
        object: &K,
        same: impl Fn(&K) -> bool,
    ) -> Result<(), Failure> {
        match send(api.create(&PostParams::default(), object)).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.is_already_exists() => match self.fetch(api, machine).await? {
                Some(existing) if same(&existing) => Ok(()),
                _ => Err(failure),
            },
            Err(failure) => Err(failure),
        }
    }

    async fn remove_pod(&self, machine: &MachineId) -> Result<(), Failure> {
        let Some(pod) = self.fetch(&self.pods, machine).await? else { return Ok(()) };
        let Some(pod) = delete(&self.pods, &pod, SHORT_GRACE_SECONDS).await? else { return Ok(()) };
        if self.vanishes(&pod, patience_left(&pod, Timestamp::now())).await? {
            return Ok(());
        }
        tracing::warn!(%machine, "the Pod's node has not confirmed its end, so it is deleted by force");
        match delete(&self.pods, &pod, 0).await? {
            Some(pod) if !self.vanishes(&pod, REMOVAL_PATIENCE).await? => Err(Failure::lingering(&pod)),
            _ => Ok(()),
        }
    }

    async fn remove_secret(&self, machine: &MachineId) -> Result<(), Failure> {
        let Some(secret) = self.fetch(&self.secrets, machine).await? else { return Ok(()) };
        delete(&self.secrets, &secret, 0).await?;
        match self.fetch(&self.secrets, machine).await? {
            Some(secret) => Err(Failure::lingering(&secret)),
            None => Ok(()),
        }
    }

    async fn vanishes(&self, pod: &Pod, patience: Duration) -> Result<bool, Failure> {
        let name = pod.metadata.name.as_deref().unwrap_or_default();
        let uid = pod.metadata.uid.as_deref().unwrap_or_default();
        match tokio::time::timeout(patience, await_condition(self.pods.clone(), name, is_deleted(uid))).await
        {
            Ok(Ok(_)) => Ok(true),
            Ok(Err(error)) => Err(Failure::silent(&error)),
            Err(_elapsed) => Ok(false),
        }
    }

    async fn machines<K: Object>(&self, api: &Api<K>) -> Result<Vec<MachineId>, Failure> {
        let (mut ours, mut machines) =
            (ListParams::default().labels(&self.installation.selector()).limit(PAGE), Vec::new());
        loop {
            let page = send(api.list_metadata(&ours)).await?;
            machines.extend(page.iter().filter_map(|object| self.installation.machine_of(&object.metadata)));
            ours.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if ours.continue_token.is_none() {
                return Ok(machines);
            }
        }
    }

    fn failed(&self, action: &'static str) -> impl Fn(Failure) -> RuntimeError {
        move |failure| failure.explain(action, &self.settings.namespace)
    }
}

#[async_trait]
impl Runtime for Kubernetes {
    fn default_shape(&self) -> Shape {
        manifest::default_shape(&self.settings)
    }

    /// A tag that has moved goes unnoticed, as it does for the node that has the image.
    fn fingerprint(&self, shape: &Shape) -> String {
        let pod = manifest::pod(&self.installation, &MachineId::from_bytes([0; 10]), shape, &self.settings);
        let ca = self.settings.gateway_ca.as_ref().map(Authority::pem).unwrap_or_default();
        fingerprint_of(&[serde_json::json!(pod).to_string().as_bytes(), &ca])
    }

    async fn create(
        &self,
        machine: &MachineId,
        key: &SecretString,
        shape: &Shape,
    ) -> Result<(), RuntimeError> {
        // The Secret comes first: a kubelet that finds none backs off before it looks again.
        let ca = self.settings.gateway_ca.as_ref().map(Authority::pem);
        let secret = manifest::secret(&self.installation, machine, key, ca.as_deref());
        self.ensure(&self.secrets, machine, &secret, |existing| {
            manifest::key_in(existing) == manifest::key_in(&secret)
        })
        .await
        .map_err(self.failed("create the machine's Secret"))?;
        let pod = manifest::pod(&self.installation, machine, shape, &self.settings);
        self.ensure(&self.pods, machine, &pod, |_| true)
            .await
            .map_err(self.failed("create the machine's Pod"))
    }

    async fn claim(&self, machine: &MachineId) -> Result<(), RuntimeError> {
        let failed = self.failed("mark the machine's Pod as claimed");
        let Some(pod) = self.pod(machine).await.map_err(&failed)? else { return Ok(()) };
        let Some(patch) = manifest::claim(&pod) else { return Ok(()) };
        let name = manifest::name(machine);
        let reply = send(self.pods.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await;
        optional(reply).map(drop).map_err(failed)
    }

    async fn describe(&self, machine: &MachineId) -> Result<Description, RuntimeError> {
        let pod = self.pod(machine).await.map_err(self.failed("read the machine's Pod"))?;
        Ok(pod.as_deref().map(status::describe).unwrap_or_default())
    }

    async fn logs(&self, machine: &MachineId) -> Result<String, RuntimeError> {
        let failed = self.failed("read the log of the machine's Pod");
        match self.pod(machine).await.map_err(&failed)? {
            Some(_) => logs::tail(&self.pods, &manifest::name(machine), LOG_LINES).await.map_err(failed),
            None => Ok(String::new()),
        }
    }

    /// No Pod is ever `Stopped`: the kubelet restarts a daemon that ends.
    async fn restart(&self, machine: &MachineId) -> Result<(), RuntimeError> {
        match self.observe(machine).await {
            Observed::Unknown(fault) => Err(RuntimeError::Unavailable(fault)),
            Observed::Gone => Err(RuntimeError::Refused(Fault::new(
                "machine_gone",
                format!(
                    "The Pod of {machine} is gone, and its files with it. Open the project for a new one."
                ),
            ))),
            _ => Ok(()),
        }
    }

    async fn observe(&self, machine: &MachineId) -> Observed {
        // A Pod that is being deleted may be gone already, and must not look up after `destroy`.
        if let Some(pod) = self.cache.get(machine).filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            return status::observe(&pod, Timestamp::now());
        }
        // The cache may only be behind, and `Gone` costs a project its machine: ask the API server.
        match self.fetch(&self.pods, machine).await.map_err(self.failed("read the machine's Pod")) {
            Ok(Some(pod)) => status::observe(&pod, Timestamp::now()),
            Ok(None) => Observed::Gone,
            Err(RuntimeError::Unavailable(fault) | RuntimeError::Refused(fault)) => Observed::Unknown(fault),
        }
    }

    async fn destroy(&self, machine: &MachineId) -> Result<(), RuntimeError> {
        self.remove_pod(machine).await.map_err(self.failed("delete the machine's Pod"))?;
        self.cache.forget(machine);
        self.remove_secret(machine).await.map_err(self.failed("delete the machine's Secret"))
    }

    async fn list(&self) -> Result<Vec<MachineId>, RuntimeError> {
        let pods = self.machines(&self.pods).await.map_err(self.failed("list Pods"))?;
        let secrets = self.machines(&self.secrets).await.map_err(self.failed("list Secrets"))?;
        Ok(pods.into_iter().chain(secrets).collect::<BTreeSet<_>>().into_iter().collect())
    }
}

/// A Pod or a Secret.
trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}

impl Object for Pod {}
impl Object for Secret {}

/// Deletes this very object, never a later one of its name. Returns it if it may still be there.
async fn delete<K: Object>(api: &Api<K>, object: &K, grace_seconds: u32) -> Result<Option<K>, Failure> {
    let meta = object.meta();
    let params = DeleteParams::default()
        .grace_period(grace_seconds)
        .preconditions(Preconditions { uid: meta.uid.clone(), resource_version: None });
    let reply = optional(send(api.delete(meta.name.as_deref().unwrap_or_default(), &params)).await)?;
    Ok(reply.and_then(|reply| reply.left()))
}

/// Counted from the Pod's own deadline, so that a `destroy` which is tried again does not start over.
fn patience_left(pod: &Pod, now: Timestamp) -> Duration {
    let overdue = status::overdue(pod, now).unwrap_or_default();
    KUBELET_PATIENCE.saturating_sub(overdue).max(REMOVAL_PATIENCE)
}

async fn inferred_config() -> anyhow::Result<Config> {
    Config::infer().await.map_err(|error| {
        anyhow::anyhow!(
            "No Kubernetes cluster is configured ({error}). Set KUBECONFIG, or run Berth in a Pod that \
             has a service account."
        )
    })
}

fn client(mut config: Config) -> anyhow::Result<Client> {
    // The reconciler tries again by itself, and shows the reason while it waits.
    config.default_retry = false;
    config.connect_timeout = Some(request::CONNECT_TIMEOUT);
    config.read_timeout = Some(cache::SILENCE_LIMIT);
    Client::try_from(config).context("The kubeconfig's address, certificates or credentials are unusable")
}
