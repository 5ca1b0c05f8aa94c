//! What the Kubernetes runtime makes of the things that only a cluster does.

use berth_harness::wait;
use berth_orchestrator::{
    config::KubernetesRuntime,
    runtime::{Observed, Runtime, RuntimeError, Wiring, kubernetes::Kubernetes},
};
use berth_protocol::{MachineId, api::Fault};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{
    namespace::{Namespace, UNPULLABLE_IMAGE, pod_name},
    relay::Relay,
};

const KEY: &str = "the-key-of-one-machine";

#[tokio::test]
async fn an_image_with_an_invalid_name_is_stuck() {
    let bench = Bench::new(|settings| settings.image = "localhost/Capital::1".into()).await;
    let fault = bench.create_until_stuck().await;
    assert_eq!(fault.code, "image_unavailable");
    assert!(fault.detail.contains("localhost/Capital::1"), "{fault}");
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_stays_stuck_while_the_kubelet_backs_off() {
    let bench = Bench::new(|settings| settings.image = UNPULLABLE_IMAGE.into()).await;
    bench.create_until_stuck().await;
    wait::until("the kubelet to back off", async || match bench.runtime.observe(&bench.machine).await {
        Observed::Stuck(fault) => {
            assert!(fault.detail.contains("connection refused"), "{fault}");
            fault.detail.contains("Back-off").then_some(())
        }
        other => panic!("no longer stuck: {other:?}"),
    })
    .await;
}

#[tokio::test]
async fn a_machine_that_fits_no_node_is_pending_with_the_reason_and_can_be_destroyed() {
    let bench = Bench::new(|settings| settings.memory = "1000Ti".into()).await;
    bench.create().await.unwrap();
    let fault = wait::until("a reason", async || match bench.runtime.observe(&bench.machine).await {
        Observed::Pending(fault) => fault,
        other => panic!("not pending: {other:?}"),
    })
    .await;
    assert_eq!(fault.code, "unschedulable");
    assert!(fault.detail.contains("Insufficient memory"), "{fault}");
    bench.destroy_leaves_nothing().await;
}

#[tokio::test]
async fn a_full_quota_is_waited_out_and_the_same_create_then_succeeds() {
    let bench = Bench::new(|_| {}).await;
    bench.namespace.forbid_pods();
    let probe = bench.create().await;
    assert!(
        matches!(&probe, Err(RuntimeError::Unavailable(fault)) if fault.code == "quota_exceeded"),
        "{probe:?}"
    );
    assert_eq!(
        bench.runtime.list().await.unwrap(),
        std::slice::from_ref(&bench.machine),
        "its Secret is left"
    );

    bench.namespace.kubectl(&["delete", "quota", "--all"]);
    wait::until("the create to succeed", async || bench.create().await.ok()).await;
    bench.until(Observed::Up).await;
}

#[tokio::test]
async fn a_pod_that_the_cluster_rejects_is_refused_with_the_cause_and_leaves_nothing() {
    let bench = Bench::new(|settings| settings.memory = "plenty".into()).await;
    let fault = bench.refusal().await;
    assert_eq!(fault.code, "machine_refused");
    assert!(fault.detail.contains("quantities must match"), "{fault}");
    bench.destroy_leaves_nothing().await;
}

#[tokio::test]
async fn without_its_rights_the_runtime_is_refused_and_knows_nothing() {
    let bench = Bench::new(|_| {}).await;
    bench.namespace.kubectl(&["delete", "rolebinding", "berth"]);
    wait::until("the rights to lapse", async || bench.runtime.list().await.err()).await;
    assert_eq!(bench.refusal().await.code, "cluster_forbidden");
    assert!(matches!(bench.runtime.observe(&bench.machine).await, Observed::Unknown(_)));
}

#[tokio::test]
async fn a_second_create_must_bring_the_same_key() {
    let bench = Bench::new(|_| {}).await;
    bench.create().await.unwrap();
    bench.create().await.unwrap();
    let other = bench.runtime.create(&bench.machine, &"another".into(), &bench.runtime.default_shape()).await;
    assert!(
        matches!(&other, Err(RuntimeError::Refused(fault)) if fault.code == "machine_exists"),
        "{other:?}"
    );
}

#[tokio::test]
async fn a_pod_that_has_ended_is_gone_though_a_finalizer_keeps_its_object() {
    let mut bench = Bench::new(|_| {}).await;
    let pod = format!("pod/{}", pod_name(&bench.machine));
    let set_finalizers = |namespace: &Namespace, finalizers: &[&str]| {
        let patch = json!({"metadata": {"finalizers": finalizers}}).to_string();
        namespace.kubectl(&["patch", &pod, "--type=merge", "--patch", &patch]);
    };
    bench.create().await.unwrap();
    bench.until(Observed::Up).await;
    set_finalizers(&bench.namespace, &["berth.test/hold"]);

    while bench.changed.try_recv().is_ok() {}
    bench.namespace.kubectl(&["delete", &pod, "--now", "--wait=false"]);
    bench.until(Observed::Gone).await;
    let changed = wait::until("a nudge", async || bench.changed.try_recv().ok()).await;
    let listed = bench.runtime.list().await;
    set_finalizers(&bench.namespace, &[]);

    assert_eq!(changed, bench.machine);
    assert_eq!(listed.unwrap(), std::slice::from_ref(&bench.machine));
    bench.destroy_leaves_nothing().await;
}

#[tokio::test]
async fn objects_of_the_same_name_without_the_label_are_left_alone() {
    let bench = Bench::new(|_| {}).await;
    bench.create().await.unwrap();
    bench.namespace.kubectl(&["label", "pods,secrets", "--all", "berth/installation-"]);
    bench.runtime.destroy(&bench.machine).await.unwrap();
    assert_eq!(bench.runtime.list().await.unwrap(), []);
    assert_eq!(bench.namespace.contents().len(), 2);
    assert!(bench.namespace.pod(&bench.machine)["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn a_machine_is_unknown_during_an_outage_and_a_deletion_in_it_is_noticed_afterwards() {
    let namespace = Namespace::create().await;
    let relay = Relay::insert_into(&namespace.kubeconfig).await;
    let mut bench = Bench::within(namespace, |_| {}).await;
    bench.create().await.unwrap();
    bench.until(Observed::Up).await;

    relay.cut();
    let unknown =
        async |bench: &Bench| matches!(bench.runtime.observe(&bench.machine).await, Observed::Unknown(_));
    wait::until("the machine to be unknown", async || unknown(&bench).await.then_some(())).await;
    bench.namespace.kubectl(&["delete", "pods", "--all", "--now"]);
    assert!(unknown(&bench).await);

    while bench.changed.try_recv().is_ok() {}
    relay.mend();
    assert_eq!(wait::until("a nudge", async || bench.changed.try_recv().ok()).await, bench.machine);
    assert_eq!(bench.runtime.observe(&bench.machine).await, Observed::Gone);
}

#[tokio::test]
async fn a_pod_has_the_operators_options_tells_what_it_ran_and_is_protected_once_claimed() {
    const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let options = json!({
        "labels": {"team": "a"},
        "annotations": {"note": "b"},
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "agents", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "registry"}],
    });
    let bench =
        Bench::new(|settings| settings.options = serde_json::from_value(options.clone()).unwrap()).await;
    bench.create().await.unwrap();
    bench.until(Observed::Up).await;
    let pod = bench.namespace.pod(&bench.machine);
    assert_eq!([&pod["metadata"]["labels"]["team"], &pod["metadata"]["annotations"]["note"]], ["a", "b"]);
    assert_eq!(pod["spec"]["tolerations"][0], options["tolerations"][0]);
    assert_eq!(pod["spec"]["imagePullSecrets"], options["imagePullSecrets"]);
    assert_eq!(pod["metadata"]["annotations"][SAFE_TO_EVICT], "true");

    for _ in 0..2 {
        bench.runtime.claim(&bench.machine).await.unwrap();
    }
    let annotations = bench.namespace.pod(&bench.machine)["metadata"]["annotations"].take();
    assert_eq!([&annotations[SAFE_TO_EVICT], &annotations["karpenter.sh/do-not-disrupt"]], ["false", "true"]);

    let found = bench.runtime.describe(&bench.machine).await.unwrap();
    assert_eq!(
        (found.pod, found.node.as_deref()),
        (Some(pod_name(&bench.machine)), pod["spec"]["nodeName"].as_str())
    );
    let digest = found.digest.unwrap();
    assert!(digest.starts_with("sha256:") && digest.len() == 71, "{digest}");
    assert_eq!(found.last_termination, None);
}

#[tokio::test]
async fn a_runtime_class_that_does_not_exist_is_refused_by_name() {
    let bench =
        Bench::new(|settings| settings.options.runtime_class_name = Some("no-such-sandbox".into())).await;
    let fault = bench.refusal().await;
    assert!(fault.code == "machine_refused" && fault.detail.contains("no-such-sandbox"), "{fault}");
}

#[tokio::test]
async fn a_daemon_image_that_cannot_be_pulled_is_stuck_and_names_its_setting() {
    let bench = Bench::new(|settings| settings.daemon_image = Some(UNPULLABLE_IMAGE.into())).await;
    let fault = bench.create_until_stuck().await;
    assert!(
        fault.detail.contains(UNPULLABLE_IMAGE) && fault.detail.contains("BERTH_DAEMON_IMAGE"),
        "{fault}"
    );
    assert_eq!(bench.runtime.logs(&bench.machine).await.unwrap(), "");
}

#[tokio::test]
async fn a_daemon_that_finds_no_git_says_so_and_its_end_is_described() {
    let path = json!([{"name": "PATH", "value": "/usr/local/bin"}]);
    let bench = Bench::new(|settings| settings.options.env = serde_json::from_value(path).unwrap()).await;
    bench.create().await.unwrap();
    wait::until("the reason", async || match bench.runtime.observe(&bench.machine).await {
        Observed::Pending(fault) => fault.filter(|fault| fault.detail.contains("no git on PATH")),
        _ => None,
    })
    .await;
    let ended = bench.runtime.describe(&bench.machine).await.unwrap().last_termination.unwrap();
    assert!(ended.starts_with("Error (status 1) at 20"), "{ended}");
}

/// A runtime in a namespace of its own, and one machine's id.
struct Bench {
    runtime: Kubernetes,
    machine: MachineId,
    changed: mpsc::UnboundedReceiver<MachineId>,
    namespace: Namespace,
}

impl Bench {
    async fn new(adjust: impl FnOnce(&mut KubernetesRuntime)) -> Self {
        Self::within(Namespace::create().await, adjust).await
    }

    async fn within(namespace: Namespace, adjust: impl FnOnce(&mut KubernetesRuntime)) -> Self {
        let mut settings = namespace.runtime_settings();
        adjust(&mut settings);
        let (nudges, changed) = mpsc::unbounded_channel();
        let wiring =
            Wiring { installation: "a".repeat(20), changed: nudges, connections: mpsc::channel(1).0 };
        let runtime = Kubernetes::connect_with(&namespace.kubeconfig, &settings, wiring).await.unwrap();
        Self { runtime, machine: MachineId::from_bytes([1; 10]), changed, namespace }
    }

    async fn create(&self) -> Result<(), RuntimeError> {
        self.runtime.create(&self.machine, &KEY.into(), &self.runtime.default_shape()).await
    }

    async fn refusal(&self) -> Fault {
        match self.create().await {
            Err(RuntimeError::Refused(fault)) => fault,
            other => panic!("not refused: {other:?}"),
        }
    }

    async fn create_until_stuck(&self) -> Fault {
        self.create().await.unwrap();
        wait::until("the machine to be stuck", async || match self.runtime.observe(&self.machine).await {
            Observed::Stuck(fault) => Some(fault),
            _ => None,
        })
        .await
    }

    async fn until(&self, expected: Observed) {
        wait::until(&format!("the machine to be {expected:?}"), async || {
            (self.runtime.observe(&self.machine).await == expected).then_some(())
        })
        .await;
    }

    async fn destroy_leaves_nothing(&self) {
        self.runtime.destroy(&self.machine).await.unwrap();
        assert_eq!(self.namespace.contents(), [""; 0]);
        assert_eq!(self.runtime.observe(&self.machine).await, Observed::Gone);
    }
}
