//! The Pod and the Secret of a machine, and the labels that prove whose they are.

use std::collections::BTreeMap;

use berth_protocol::{MachineId, machine};
use k8s_openapi::{
    ByteString,
    api::core::v1::{
        Capabilities, Container, EmptyDirVolumeSource, EnvVar, Pod, PodSecurityContext, PodSpec,
        ResourceRequirements, SeccompProfile, Secret, SecretVolumeSource, SecurityContext, Volume,
        VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::api::ObjectMeta;
use secrecy::{ExposeSecret, SecretString};

use crate::config::KubernetesRuntime;

pub const CONTAINER: &str = "machine";
const INSTALLATION_LABEL: &str = "berth/installation";
const MACHINE_LABEL: &str = "berth/machine";

/// How long a daemon has for its last checkpoint when someone else deletes or drains its Pod.
const GRACE_SECONDS: i64 = 120;
/// Machines mostly wait for a model or a person, so they reserve little CPU and burst to their limit.
const CPU_REQUEST: (&str, f64) = ("100m", 0.1);

const DISKS: [(&str, &str); 4] = [
    ("workspace", machine::WORKSPACE),
    ("home", machine::HOME),
    ("state", machine::STATE),
    ("tmp", machine::TMP),
];
const KEY_VOLUME: &str = "key";

/// Marks objects as one installation's, and recognises them again.
#[derive(Debug, Clone)]
pub struct Installation(String);

impl Installation {
    pub fn new(id: String) -> Self {
        Self(id)
    }

    pub fn selector(&self) -> String {
        format!("{INSTALLATION_LABEL}={}", self.0)
    }

    /// The machine that this object is part of. A copy under another name, such as `kubectl debug`
    /// can make, is part of none.
    pub fn machine_of(&self, object: &ObjectMeta) -> Option<MachineId> {
        let labels = object.labels.as_ref()?;
        let machine = labels.get(MACHINE_LABEL)?.parse().ok()?;
        (*labels.get(INSTALLATION_LABEL)? == self.0 && *object.name.as_ref()? == name(&machine))
            .then_some(machine)
    }

    fn metadata(&self, machine: &MachineId) -> ObjectMeta {
        ObjectMeta {
            name: Some(name(machine)),
            labels: Some(strings([
                ("app.kubernetes.io/name", "berth-machine"),
                ("app.kubernetes.io/managed-by", "berth"),
                (INSTALLATION_LABEL, &self.0),
                (MACHINE_LABEL, machine.as_str()),
            ])),
            ..ObjectMeta::default()
        }
    }
}

/// The name of both objects. Kubernetes allows no underscore in one.
pub fn name(machine: &MachineId) -> String {
    format!("mch-{}", machine.digits())
}

pub fn secret(installation: &Installation, machine: &MachineId, key: &SecretString) -> Secret {
    let (_, file) = key_path();
    Secret {
        metadata: installation.metadata(machine),
        data: Some([(file.to_owned(), ByteString(key.expose_secret().into()))].into()),
        // Which also spares the kubelet a watch for each machine.
        immutable: Some(true),
        ..Secret::default()
    }
}

pub fn pod(installation: &Installation, machine: &MachineId, settings: &KubernetesRuntime) -> Pod {
    let user = Some(i64::from(machine::UID));
    Pod {
        metadata: ObjectMeta {
            // Moving a machine to save a node would end its agents' processes.
            annotations: Some(strings([
                ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
                ("karpenter.sh/do-not-disrupt", "true"),
            ])),
            ..installation.metadata(machine)
        },
        spec: Some(PodSpec {
            containers: vec![container(machine, settings)],
            volumes: Some(volumes(machine, settings.disk)),
            // A Pod that ends loses its emptyDirs, so a daemon that crashes must not end it.
            restart_policy: Some("Always".into()),
            termination_grace_period_seconds: Some(GRACE_SECONDS),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            node_selector: Some(strings([("kubernetes.io/os", "linux")])),
            security_context: Some(PodSecurityContext {
                run_as_non_root: Some(true),
                run_as_user: user,
                run_as_group: user,
                fs_group: user,
                seccomp_profile: Some(SeccompProfile {
                    type_: "RuntimeDefault".into(),
                    localhost_profile: None,
                }),
                ..PodSecurityContext::default()
            }),
            ..PodSpec::default()
        }),
        status: None,
    }
}

fn container(machine: &MachineId, settings: &KubernetesRuntime) -> Container {
    let variable =
        |name: &str, value: &str| EnvVar { name: name.into(), value: Some(value.into()), value_from: None };
    let mount = |(name, path): (&str, &str)| VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        ..Default::default()
    };
    let key = VolumeMount { read_only: Some(true), ..mount((KEY_VOLUME, key_path().0)) };
    Container {
        name: CONTAINER.into(),
        image: Some(settings.image.clone()),
        // With `Always`, a daemon could not restart over its files while the registry is down.
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(vec!["berthd".into(), "run".into()]),
        working_dir: Some(machine::WORKSPACE.into()),
        env: Some(vec![
            variable(machine::ID_VARIABLE, machine.as_str()),
            variable(machine::GATEWAY_VARIABLE, &settings.gateway_url),
            variable(machine::DISK_QUOTA_VARIABLE, &settings.disk.to_string()),
            variable("HOME", machine::HOME),
        ]),
        volume_mounts: Some(DISKS.into_iter().map(mount).chain([key]).collect()),
        resources: Some(resources(settings)),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    }
}

/// Passing a `sizeLimit` evicts the Pod at once and erases the workspace, so it lies well above the
/// daemon's quota: a checkpoint makes copies, and a fast writer gets far before it is stopped.
fn backstop(quota: u64) -> Quantity {
    Quantity(format!("{}Mi", 3 * quota.div_ceil(1 << 20) + 8192))
}

fn volumes(machine: &MachineId, quota: u64) -> Vec<Volume> {
    let disks = DISKS.into_iter().map(|(name, _)| Volume {
        name: name.into(),
        empty_dir: Some(EmptyDirVolumeSource { size_limit: Some(backstop(quota)), ..Default::default() }),
        ..Volume::default()
    });
    let key = Volume {
        name: KEY_VOLUME.into(),
        secret: Some(SecretVolumeSource {
            secret_name: Some(name(machine)),
            default_mode: Some(0o440),
            ..SecretVolumeSource::default()
        }),
        ..Volume::default()
    };
    disks.chain([key]).collect()
}

/// All of the memory is reserved, because a node that runs short first evicts the Pods that use
/// more than they asked for, and does so without grace.
fn resources(settings: &KubernetesRuntime) -> ResourceRequirements {
    let amounts = |cpu: &str| {
        let amounts = [("cpu", cpu), ("memory", &settings.memory)];
        Some(amounts.map(|(name, amount)| (name.to_owned(), Quantity(amount.to_owned()))).into())
    };
    ResourceRequirements {
        requests: amounts(cpu_request(&settings.cpu)),
        limits: amounts(&settings.cpu),
        claims: None,
    }
}

/// A request above the limit is invalid.
fn cpu_request(limit: &str) -> &str {
    let cores = match limit.strip_suffix('m') {
        Some(thousandths) => thousandths.parse().map(|amount: f64| amount / 1000.0),
        None => limit.parse(),
    };
    if cores.is_ok_and(|cores| cores > CPU_REQUEST.1) { CPU_REQUEST.0 } else { limit }
}

/// The key's directory and its name there.
fn key_path() -> (&'static str, &'static str) {
    machine::KEY_FILE.rsplit_once('/').expect("the key's path is absolute")
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_recognises_only_its_own_objects() {
        let (ours, theirs) = (Installation::new("a".repeat(20)), Installation::new("b".repeat(20)));
        let machine = MachineId::from_bytes([7; 10]);
        let object = ours.metadata(&machine);
        assert_eq!(ours.machine_of(&object), Some(machine));
        assert_eq!(theirs.machine_of(&object), None);
        assert_eq!(ours.machine_of(&ObjectMeta { name: Some("copy".into()), ..object.clone() }), None);
        assert_eq!(ours.machine_of(&ObjectMeta { labels: None, ..object }), None);
    }

    #[test]
    fn the_cpu_request_never_exceeds_the_limit() {
        for (limit, request) in
            [("2", "100m"), ("0.5", "100m"), ("250m", "100m"), ("50m", "50m"), ("0.05", "0.05")]
        {
            assert_eq!(cpu_request(limit), request);
        }
    }
}
