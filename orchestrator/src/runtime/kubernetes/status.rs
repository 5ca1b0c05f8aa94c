//! What a Pod's status says about its machine.

use std::time::Duration;

use berth_protocol::api::Fault;
use k8s_openapi::{
    api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition},
    jiff::Timestamp,
};

use super::{
    KUBELET_PATIENCE,
    manifest::{CONTAINER, INSTALLER},
    request::quote,
};
use crate::runtime::{Description, Observed};

/// How a registry or a container runtime words trouble that passes. Anything else, such as an
/// unknown name, a refused login, a host that does not exist or a closed port, needs a person.
const PASSING_TROUBLE: &[&str] = &[
    "bad gateway",
    "connection reset",
    "context canceled",
    "deadline exceeded",
    "gateway timeout",
    "handshake timeout",
    "i/o timeout",
    "internal server error",
    "is reserved for",
    "qps exceeded",
    "server misbehaving",
    "service unavailable",
    "temporary failure",
    "timed out",
    "too many requests",
    "toomanyrequests",
    "unexpected eof",
];

const NEEDS_DAEMON: &str = "A machine's image needs berthd on its PATH, unless BERTH_DAEMON_IMAGE is set.";

pub fn observe(pod: &Pod, now: Timestamp) -> Observed {
    let Some(status) = &pod.status else { return Observed::Pending(None) };
    match status.phase.as_deref() {
        // The kubelet erases the emptyDirs of a Pod that has ended, though the object stays.
        Some("Failed" | "Succeeded") => return Observed::Gone,
        Some("Unknown") => return node_is_silent(pod),
        _ => {}
    }
    if overdue(pod, now).is_some_and(|overdue| overdue > KUBELET_PATIENCE) {
        return node_is_silent(pod);
    }
    let installer = status.init_container_statuses.iter().flatten().find(|found| found.name == INSTALLER);
    if let Some(observed) = installer.and_then(|installer| not_installed(pod, installer)) {
        return observed;
    }
    let Some(container) = status.container_statuses.iter().flatten().find(|found| found.name == CONTAINER)
    else {
        return Observed::Pending(unmet(pod, "PodScheduled").map(unschedulable));
    };
    if container.state.as_ref().is_none_or(|state| state.running.is_none()) {
        return not_running(image(pod, CONTAINER), container);
    }
    // The control plane withdraws a Pod's readiness when its node falls silent, and leaves the
    // containers' as the kubelet last reported it.
    let withdrawn = unmet(pod, "Ready").is_some() && unmet(pod, "ContainersReady").is_none();
    // A Pod that someone is deleting stays up: its daemon is using the grace period to save.
    if withdrawn && pod.metadata.deletion_timestamp.is_none() { node_is_silent(pod) } else { Observed::Up }
}

pub fn describe(pod: &Pod) -> Description {
    let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let container = containers.find(|found| found.name == CONTAINER);
    // `NAME@sha256:HEX`, or the bare id of an image that came from no registry.
    let digest = container.and_then(|container| container.image_id.rsplit('@').next());
    let last_termination = container.and_then(last_end).map(|ended| {
        let when = ended.finished_at.as_ref().map(|time| format!(" at {}", time.0)).unwrap_or_default();
        format!("{} (status {}){when}", quote(ended.reason.as_deref().unwrap_or("Ended")), ended.exit_code)
    });
    Description {
        pod: pod.metadata.name.clone(),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        digest: digest.filter(|digest| !digest.is_empty()).map(str::to_owned),
        last_termination,
    }
}

fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&container.state, &container.last_state]
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())
}

/// What holds up the init container, if anything does.
fn not_installed(pod: &Pod, installer: &ContainerStatus) -> Option<Observed> {
    let state = installer.state.as_ref()?;
    if state.running.is_some() || state.terminated.as_ref().is_some_and(|ended| ended.exit_code == 0) {
        return None;
    }
    let blame = |fault: Fault| {
        let detail = fault.detail.replace("BERTH_IMAGE", "BERTH_DAEMON_IMAGE");
        let detail =
            detail.replace(NEEDS_DAEMON, "BERTH_DAEMON_IMAGE must name the image of Berth's server.");
        Fault { detail, ..fault }
    };
    match not_running(image(pod, INSTALLER), installer) {
        Observed::Stuck(fault) => Some(Observed::Stuck(blame(fault))),
        Observed::Pending(Some(fault)) => Some(Observed::Pending(Some(blame(fault)))),
        _ => None,
    }
}

/// How long ago the grace period of a deleted Pod ended.
pub fn overdue(pod: &Pod, now: Timestamp) -> Option<Duration> {
    now.duration_since(pod.metadata.deletion_timestamp.as_ref()?.0).try_into().ok()
}

fn not_running(image: &str, container: &ContainerStatus) -> Observed {
    let state = container.state.as_ref();
    let waiting = state.and_then(|state| state.waiting.as_ref());
    let reason = waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
    let message = waiting.and_then(|waiting| waiting.message.as_deref()).unwrap_or(reason);
    match (reason, last_end(container)) {
        ("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "SignatureValidationFailed", _) => {
            held_up(cannot_pull(image, message), message)
        }
        ("RegistryUnavailable" | "ImageInspectError", _) => {
            Observed::Pending(Some(cannot_pull(image, message)))
        }
        ("InvalidImageName", _) => Observed::Stuck(Fault::new(
            "image_unavailable",
            format!("{image} is not an image's name: {}. Correct BERTH_IMAGE.", quote(message)),
        )),
        ("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError", _) => {
            held_up(cannot_start(image, message), message)
        }
        (_, Some(ended)) if matches!(ended.reason.as_deref(), Some("StartError" | "ContainerCannotRun")) => {
            let message = ended.message.as_deref().unwrap_or("the container runtime gave no reason");
            held_up(cannot_start(image, message), message)
        }
        (_, Some(ended)) => Observed::Pending(Some(daemon_ended(image, ended))),
        (_, None) => Observed::Pending(None),
    }
}

fn held_up(fault: Fault, cause: &str) -> Observed {
    let cause = cause.to_lowercase();
    if PASSING_TROUBLE.iter().any(|words| cause.contains(words)) {
        Observed::Pending(Some(fault))
    } else {
        Observed::Stuck(fault)
    }
}

fn cannot_pull(image: &str, cause: &str) -> Fault {
    let remedy = "Check BERTH_IMAGE, and that the nodes can reach its registry and may pull from it.";
    Fault::new("image_unavailable", format!("The image {image} cannot be pulled: {}. {remedy}", quote(cause)))
}

fn cannot_start(image: &str, cause: &str) -> Fault {
    Fault::new(
        "image_unusable",
        format!("The image {image} cannot be started: {}. {NEEDS_DAEMON}", quote(cause)),
    )
}

fn daemon_ended(image: &str, ended: &ContainerStateTerminated) -> Fault {
    if ended.reason.as_deref() == Some("OOMKilled") {
        return Fault::new(
            "out_of_memory",
            "The machine ran out of memory and is being restarted with its files. If this recurs, raise \
             the machines' memory limit.",
        );
    }
    let last_line = ended.message.as_deref().and_then(|log| log.trim_end().lines().next_back());
    let said = last_line.map(|line| format!(" ({})", quote(line))).unwrap_or_default();
    Fault::new(
        "daemon_restarting",
        format!(
            "The daemon of the image {image} ended with status {}{said} and is being restarted. If this \
             recurs, read the Pod's log.",
            ended.exit_code
        ),
    )
}

fn unschedulable(condition: &PodCondition) -> Fault {
    let cause = condition.message.as_deref().or(condition.reason.as_deref()).unwrap_or("no reason given");
    let remedy = "Close other projects, add a node, or lower the machines' memory limit.";
    Fault::new("unschedulable", format!("No node can take the machine yet: {}. {remedy}", quote(cause)))
}

fn node_is_silent(pod: &Pod) -> Observed {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("of the machine");
    Observed::Unknown(Fault::new(
        "node_unreachable",
        format!(
            "The node {node} does not report. The machine is kept in case it comes back. If it never \
             will, delete the Node, and the project gets a new machine from its last checkpoint."
        ),
    ))
}

fn unmet<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind && condition.status == "False")
}

fn image<'a>(pod: &'a Pod, name: &str) -> &'a str {
    let mut containers =
        pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    containers.find(|container| container.name == name).and_then(|found| found.image.as_deref()).unwrap_or("")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: &str = "2026-01-01T12:00:00Z";

    #[track_caller]
    fn check(deleted_at: Option<&str>, status: Value, expected: &str) -> String {
        let pod = serde_json::from_value(json!({
            "metadata": {"deletionTimestamp": deleted_at},
            "spec": {"nodeName": "n1", "containers": [{"name": CONTAINER, "image": "example/machine:1"}]},
            "status": status,
        }));
        let (summary, detail) = match observe(&pod.unwrap(), NOW.parse().unwrap()) {
            Observed::Unknown(fault) => (format!("Unknown {}", fault.code), fault.detail),
            Observed::Pending(Some(fault)) => (format!("Pending {}", fault.code), fault.detail),
            Observed::Stuck(fault) => (format!("Stuck {}", fault.code), fault.detail),
            plain => (format!("{plain:?}"), String::new()),
        };
        assert_eq!(summary, expected, "{detail}");
        detail
    }

    fn with_container(state: Value, last_state: Value) -> Value {
        json!({"phase": "Running", "containerStatuses": [{"name": CONTAINER, "state": state, "lastState": last_state}]})
    }

    fn running() -> Value {
        with_container(json!({"running": {}}), json!({}))
    }

    #[test]
    fn a_waiting_container_is_stuck_only_when_it_needs_a_person() {
        for (reason, message, expected) in [
            ("ErrImagePull", "failed to resolve reference: not found", "Stuck image_unavailable"),
            ("ErrImagePull", "connect: connection refused", "Stuck image_unavailable"),
            ("ImagePullBackOff", "ErrImagePull: 401 Unauthorized", "Stuck image_unavailable"),
            ("InvalidImageName", "repository name must be lowercase", "Stuck image_unavailable"),
            ("ErrImagePull", "429 Too Many Requests", "Pending image_unavailable"),
            ("ErrImagePull", "pull QPS exceeded", "Pending image_unavailable"),
            ("ImagePullBackOff", "ErrImagePull: dial tcp: i/o timeout", "Pending image_unavailable"),
            ("RunContainerError", "executable file not found in $PATH", "Stuck image_unusable"),
            ("CreateContainerError", "context deadline exceeded", "Pending image_unusable"),
        ] {
            let status =
                with_container(json!({"waiting": {"reason": reason, "message": message}}), json!({}));
            let detail = check(None, status, expected);
            assert!(detail.contains("example/machine:1") && detail.contains(message), "{detail}");
        }
        check(
            None,
            with_container(json!({"waiting": {"reason": "ContainerCreating"}}), json!({})),
            "Pending(None)",
        );
    }

    #[test]
    fn a_daemon_that_crashed_is_on_its_way_back_but_one_that_cannot_start_is_not() {
        let after = |reason: &str, message: &str| {
            let ended = json!({"terminated": {"exitCode": 1, "reason": reason, "message": message}});
            with_container(json!({"waiting": {"reason": "CrashLoopBackOff"}}), ended)
        };
        assert!(
            check(None, after("Error", "one\ntwo\n"), "Pending daemon_restarting").contains("status 1 (two)")
        );
        check(None, after("OOMKilled", ""), "Pending out_of_memory");
        check(None, after("StartError", "executable file not found"), "Stuck image_unusable");
    }

    #[test]
    fn an_installer_that_cannot_start_blames_the_daemons_image() {
        let with_installer = |state: Value| {
            let mut status = with_container(json!({"waiting": {"reason": "PodInitializing"}}), json!({}));
            status["initContainerStatuses"] = json!([{"name": INSTALLER, "state": state}]);
            status
        };
        for (reason, expected) in
            [("ErrImagePull", "Stuck image_unavailable"), ("RunContainerError", "Stuck image_unusable")]
        {
            let detail = check(None, with_installer(json!({"waiting": {"reason": reason}})), expected);
            assert!(detail.contains("BERTH_DAEMON_IMAGE") && !detail.contains("PATH"), "{detail}");
        }
        check(None, with_installer(json!({"terminated": {"exitCode": 0}})), "Pending(None)");
    }

    #[test]
    fn a_pod_without_a_node_says_why() {
        check(None, json!({"phase": "Pending"}), "Pending(None)");
        let condition =
            json!({"type": "PodScheduled", "status": "False", "message": "1 Insufficient memory."});
        let detail =
            check(None, json!({"phase": "Pending", "conditions": [condition]}), "Pending unschedulable");
        assert!(detail.contains("Insufficient memory"));
    }

    #[test]
    fn a_pod_is_gone_when_it_has_ended_and_not_while_it_is_being_deleted() {
        check(None, running(), "Up");
        check(Some("2026-01-01T12:01:00Z"), running(), "Up");
        check(None, json!({"phase": "Failed", "reason": "Evicted"}), "Gone");
        check(Some("2026-01-01T12:01:00Z"), json!({"phase": "Succeeded"}), "Gone");
    }

    #[test]
    fn a_pod_on_a_silent_node_is_unknown() {
        let mut withdrawn = running();
        withdrawn["conditions"] =
            json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
        assert!(check(None, withdrawn, "Unknown node_unreachable").contains("n1"));
        check(Some("2026-01-01T11:50:00Z"), running(), "Unknown node_unreachable");
    }
}
