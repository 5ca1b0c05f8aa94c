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
use kube::{ResourceExt, api::ObjectMeta};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    config::{KubernetesRuntime, PodOptions},
    runtime::Shape,
};

pub const CONTAINER: &str = "machine";
/// The init container that adds `berthd`.
pub const INSTALLER: &str = "install";
/// Where the image that BERTH_DAEMON_IMAGE names has it.
pub const PACKAGED_DAEMON: &str = "/usr/local/bin/berthd";
const DAEMON_VOLUME: (&str, &str) = ("daemon", "/opt/berth/bin");
const CLAIMED_LABEL: &str = "berth/claimed";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const INSTALLATION_LABEL: &str = "berth/installation";
const MACHINE_LABEL: &str = "berth/machine";

/// How long a daemon has for its last checkpoint when someone else deletes or drains its Pod.
const GRACE_SECONDS: i64 = 120;
/// Machines mostly wait for a model or a person, so they reserve little CPU and burst to their limit.
const CPU_REQUEST: &str = "100m";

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

pub fn default_shape(settings: &KubernetesRuntime) -> Shape {
    let KubernetesRuntime { image, cpu, memory, disk, .. } = settings;
    Shape { image: image.clone(), cpu: cpu.clone(), memory: memory.clone(), disk: *disk }
}

pub fn secret(
    installation: &Installation,
    machine: &MachineId,
    key: &SecretString,
    ca: Option<&[u8]>,
) -> Secret {
    let file = |path, bytes: &[u8]| (split(path).1.to_owned(), ByteString(bytes.into()));
    let key = file(machine::KEY_FILE, key.expose_secret().as_bytes());
    Secret {
        metadata: installation.metadata(machine),
        data: Some(ca.map(|pem| file(machine::CA_FILE, pem)).into_iter().chain([key]).collect()),
        // Which also spares the kubelet a watch for each machine.
        immutable: Some(true),
        ..Secret::default()
    }
}

pub fn key_in(secret: &Secret) -> Option<&ByteString> {
    secret.data.as_ref()?.get(split(machine::KEY_FILE).1)
}

/// The patch that keeps autoscalers off this very Pod, unless it has it: a move would end its agents' processes.
pub fn claim(pod: &Pod) -> Option<serde_json::Value> {
    let patch = serde_json::json!({"metadata": {
        "uid": pod.metadata.uid,
        "labels": {CLAIMED_LABEL: "true"},
        "annotations": {SAFE_TO_EVICT: "false", "karpenter.sh/do-not-disrupt": "true"},
    }});
    (!pod.labels().contains_key(CLAIMED_LABEL)).then_some(patch)
}

pub fn pod(
    installation: &Installation,
    machine: &MachineId,
    shape: &Shape,
    settings: &KubernetesRuntime,
) -> Pod {
    let (user, options) = (Some(i64::from(machine::UID)), &settings.options);
    let mut metadata = installation.metadata(machine);
    metadata.labels.get_or_insert_default().extend(options.labels.clone());
    // Or a blank machine, with its emptyDirs and no controller, would pin its node.
    metadata.annotations =
        Some(strings([(SAFE_TO_EVICT, "true")]).into_iter().chain(options.annotations.clone()).collect());
    let mut node_selector = strings([("kubernetes.io/os", "linux")]);
    node_selector.extend(options.node_selector.clone());
    Pod {
        metadata,
        spec: Some(PodSpec {
            init_containers: settings
                .daemon_image
                .as_ref()
                .map(|image| vec![installer(image, shape, options)]),
            containers: vec![container(machine, shape, settings)],
            volumes: Some(volumes(machine, shape.disk, settings)),
            runtime_class_name: options.runtime_class_name.clone(),
            priority_class_name: options.priority_class_name.clone(),
            tolerations: Some(options.tolerations.clone()),
            image_pull_secrets: Some(options.image_pull_secrets.clone()),
            // A Pod that ends loses its emptyDirs, so a daemon that crashes must not end it.
            restart_policy: Some("Always".into()),
            termination_grace_period_seconds: Some(GRACE_SECONDS),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            node_selector: Some(node_selector),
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

fn container(machine: &MachineId, shape: &Shape, settings: &KubernetesRuntime) -> Container {
    let variable =
        |name: &str, value: &str| EnvVar { name: name.into(), value: Some(value.into()), value_from: None };
    let own = [
        variable(machine::ID_VARIABLE, machine.as_str()),
        variable(machine::GATEWAY_VARIABLE, &settings.gateway_url),
        variable(machine::DISK_QUOTA_VARIABLE, &shape.disk.to_string()),
        variable("HOME", machine::HOME),
    ];
    let added = settings.daemon_image.as_ref().map(|_| DAEMON_VOLUME);
    let daemon = added.map_or("berthd".into(), |_| added_daemon());
    let read_only = [(KEY_VOLUME, split(machine::KEY_FILE).0)].into_iter().chain(added);
    let read_only = read_only.map(|volume| VolumeMount { read_only: Some(true), ..mount(volume) });
    Container {
        working_dir: Some(machine::WORKSPACE.into()),
        env: Some([&own, settings.options.env.as_slice()].concat()),
        volume_mounts: Some(DISKS.into_iter().map(mount).chain(read_only).collect()),
        ..confined(CONTAINER, &shape.image, vec![daemon, "run".into()], shape, &settings.options)
    }
}

/// A Pod reserves the most that any one step asks for, so the machine's own resources cost nothing here.
fn installer(image: &str, shape: &Shape, options: &PodOptions) -> Container {
    let command = vec![PACKAGED_DAEMON.into(), "install".into(), added_daemon()];
    Container {
        volume_mounts: Some(vec![mount(DAEMON_VOLUME)]),
        ..confined(INSTALLER, image, command, shape, options)
    }
}

fn added_daemon() -> String {
    format!("{}/berthd", DAEMON_VOLUME.1)
}

fn mount((name, path): (&str, &str)) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.into(), ..VolumeMount::default() }
}

pub fn confined(
    name: &str,
    image: &str,
    command: Vec<String>,
    shape: &Shape,
    options: &PodOptions,
) -> Container {
    Container {
        name: name.into(),
        image: Some(image.into()),
        // With `Always`, a daemon could not restart over its files while the registry is down.
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(command),
        resources: Some(resources(shape, options)),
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

fn volumes(machine: &MachineId, quota: u64, settings: &KubernetesRuntime) -> Vec<Volume> {
    let added = settings.daemon_image.as_ref().map(|_| DAEMON_VOLUME);
    let disks = DISKS.into_iter().chain(added).map(|(name, _)| Volume {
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
fn resources(shape: &Shape, options: &PodOptions) -> ResourceRequirements {
    let amounts = |cpu: &str| {
        let amounts = [("cpu", cpu), ("memory", &shape.memory)];
        Some(amounts.map(|(name, amount)| (name.to_owned(), Quantity(amount.to_owned()))).into())
    };
    ResourceRequirements {
        requests: amounts(cpu_request(options.cpu_request.as_deref().unwrap_or(CPU_REQUEST), &shape.cpu)),
        limits: amounts(&shape.cpu),
        claims: None,
    }
}

/// A request above the limit is invalid.
fn cpu_request<'a>(wanted: &'a str, limit: &'a str) -> &'a str {
    let cores = |quantity: &str| match quantity.strip_suffix('m') {
        Some(thousandths) => thousandths.parse().ok().map(|amount: f64| amount / 1000.0),
        None => quantity.parse().ok(),
    };
    if cores(limit) > cores(wanted) { wanted } else { limit }
}

/// A file's directory and its name there.
fn split(path: &'static str) -> (&'static str, &'static str) {
    path.rsplit_once('/').expect("the path is absolute")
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
            assert_eq!(cpu_request(CPU_REQUEST, limit), request);
        }
        assert_eq!([cpu_request("10m", "2"), cpu_request("4", "2")], ["10m", "2"]);
    }
}
