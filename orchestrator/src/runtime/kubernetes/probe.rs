//! Finding out whether machines can reach each other, with two Pods that are placed as machines are.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use berth_protocol::MachineId;
use k8s_openapi::{
    api::{core::v1::Pod, networking::v1::NetworkPolicy},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use serde_json::json;

use super::{
    logs,
    manifest::{self, Installation},
    request::{Failure, optional, send},
    status,
};
use crate::{
    config::KubernetesRuntime,
    random,
    runtime::{Observed, Shape},
};

/// Marks the objects of one run. They have no installation's label, so no orchestrator sees them.
const RUN_LABEL: &str = "berth/doctor";
const PORT: u16 = 7429;
/// For each Pod, whose node may have to pull an image.
const START_PATIENCE: Duration = Duration::from_secs(120);
/// For a network plugin to act on a change of policy.
const POLICY_PATIENCE: Duration = Duration::from_secs(20);
/// The Pods of a doctor that was killed end after this long, and the next doctor deletes them.
const LIFE_SECONDS: i64 = 600;
/// So many attempts in a row must fail, since one may be lost by chance.
const FAILURES: i64 = 3;
const POLL: Duration = Duration::from_millis(300);

pub enum Isolation {
    Enforced,
    Open,
}

/// The error says why it cannot tell.
pub async fn isolation(client: &Client, settings: &KubernetesRuntime) -> Result<Isolation, String> {
    let probe = Probe {
        run: random::hex::<5>(),
        settings,
        pods: Api::namespaced(client.clone(), &settings.namespace),
        policies: Api::namespaced(client.clone(), &settings.namespace),
    };
    let outcome = tokio::select! {
        outcome = probe.run() => outcome,
        Ok(()) = tokio::signal::ctrl_c() => Err("it was interrupted".to_owned()),
    };
    probe.clean_up().await.map_err(|failure| {
        let command = format!("kubectl -n {} delete pods,networkpolicies -l {RUN_LABEL}", settings.namespace);
        format!("the test's objects may be left ({}); run `{command}`", failure.cause())
    })?;
    outcome
}

struct Probe<'a> {
    run: String,
    settings: &'a KubernetesRuntime,
    pods: Api<Pod>,
    policies: Api<NetworkPolicy>,
}

impl Probe<'_> {
    /// A connection that fails proves something only if it worked while a policy allowed it.
    async fn run(&self) -> Result<Isolation, String> {
        let cause = |failure: Failure| failure.cause();
        let listener = self.start("listener", vec!["listen".into(), PORT.to_string()]).await?;
        let control = self.control(&listener).map_err(|error| error.to_string())?;
        send(self.policies.create(&PostParams::default(), &control)).await.map_err(cause)?;
        let arguments = ["probe".to_owned()].into_iter().chain(addresses(&listener)).collect();
        let caller = self.start("caller", arguments).await?.name_any();
        if !self.says(&caller, "open\n", 1, 3 * POLICY_PATIENCE).await.map_err(cause)? {
            return Err("two Pods do not reach each other even while a policy allows it".into());
        }
        send(self.policies.delete(&control.name_any(), &DeleteParams::default())).await.map_err(cause)?;
        let closed = self.says(&caller, "closed\n", FAILURES, POLICY_PATIENCE).await.map_err(cause)?;
        for name in [listener.name_any(), caller] {
            let pod = send(self.pods.get(&name)).await.map_err(cause)?;
            if status::observe(&pod, Timestamp::now()) != Observed::Up {
                return Err(format!("the Pod {name} ended during the test"));
            }
        }
        Ok(if closed { Isolation::Enforced } else { Isolation::Open })
    }

    /// Gives the Pod once it runs and has an address.
    async fn start(&self, role: &str, arguments: Vec<String>) -> Result<Pod, String> {
        let pod = pod(self.settings, &self.run, role, arguments);
        send(self.pods.create(&PostParams::default(), &pod)).await.map_err(|failure| failure.cause())?;
        let (name, began) = (pod.name_any(), Instant::now());
        loop {
            let pod = send(self.pods.get(&name)).await.map_err(|failure| failure.cause())?;
            let late = began.elapsed() > START_PATIENCE;
            match status::observe(&pod, Timestamp::now()) {
                Observed::Up if !addresses(&pod).is_empty() => return Ok(pod),
                Observed::Stuck(fault) => return Err(fault.detail),
                Observed::Pending(Some(fault)) if late => return Err(fault.detail),
                Observed::Gone => return Err(format!("the Pod {name} ended at once; is its berthd older?")),
                _ if late => return Err(format!("the Pod {name} did not start in {START_PATIENCE:?}")),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Whether the caller's log comes to end in `times` of `line`.
    async fn says(&self, caller: &str, line: &str, times: i64, patience: Duration) -> Result<bool, Failure> {
        let began = Instant::now();
        while logs::tail(&self.pods, caller, times).await? != line.repeat(times as usize) {
            if began.elapsed() > patience {
                return Ok(false);
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(true)
    }

    /// Lets this run's Pods reach each other. Kubernetes removes it with the listener.
    fn control(&self, listener: &Pod) -> serde_json::Result<NetworkPolicy> {
        let ours = json!({"matchLabels": {RUN_LABEL: self.run}});
        let (peers, ports) = (json!([{"podSelector": ours}]), json!([{"protocol": "TCP", "port": PORT}]));
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": listener.name_any(), "uid": listener.uid()});
        serde_json::from_value(json!({
            "metadata": {"name": name(&self.run, "control"), "labels": ours["matchLabels"], "ownerReferences": [owner]},
            "spec": {
                "podSelector": ours,
                "policyTypes": ["Ingress", "Egress"],
                "ingress": [{"from": peers, "ports": ports}],
                "egress": [{"to": peers, "ports": ports}],
            },
        }))
    }

    /// Without grace, so that nothing is left when the doctor returns.
    async fn clean_up(&self) -> Result<(), Failure> {
        let at_once = DeleteParams::default().grace_period(0);
        let policy = optional(send(self.policies.delete(&name(&self.run, "control"), &at_once)).await);
        for pod in send(self.pods.list_metadata(&ListParams::default().labels(RUN_LABEL))).await? {
            let age = pod.creation_timestamp().map(|made| Timestamp::now().duration_since(made.0).as_secs());
            if pod.labels().get(RUN_LABEL) == Some(&self.run) || age > Some(LIFE_SECONDS) {
                optional(send(self.pods.delete(&pod.name_any(), &at_once)).await)?;
            }
        }
        policy.map(drop)
    }
}

fn name(run: &str, role: &str) -> String {
    format!("doctor-{run}-{role}")
}

/// A machine's Pod with nothing in it but `berthd`, so that the same nodes take it and policies select it.
fn pod(settings: &KubernetesRuntime, run: &str, role: &str, arguments: Vec<String>) -> Pod {
    let (image, daemon) = match &settings.daemon_image {
        Some(image) => (image, manifest::PACKAGED_DAEMON),
        None => (&settings.image, "berthd"),
    };
    let shape = Shape { image: image.clone(), cpu: "200m".into(), memory: "128Mi".into(), disk: 0 };
    let mut pod =
        manifest::pod(&Installation::new(run.into()), &MachineId::from_bytes([0; 10]), &shape, settings);
    pod.metadata.name = Some(name(run, role));
    let labels = pod.labels_mut();
    labels.retain(|label, _| !label.starts_with("berth/"));
    labels.insert(RUN_LABEL.into(), run.into());
    let spec = pod.spec.get_or_insert_default();
    let command = [daemon.to_owned()].into_iter().chain(arguments).collect();
    spec.containers =
        vec![manifest::confined(manifest::CONTAINER, image, command, &shape, &settings.options)];
    (spec.init_containers, spec.volumes) = (None, None);
    spec.restart_policy = Some("Never".into());
    spec.active_deadline_seconds = Some(LIFE_SECONDS);
    spec.termination_grace_period_seconds = Some(0);
    pod
}

fn addresses(listener: &Pod) -> Vec<String> {
    let found = listener.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
    found.filter_map(|found| Some(SocketAddr::new(found.ip.parse().ok()?, PORT).to_string())).collect()
}
