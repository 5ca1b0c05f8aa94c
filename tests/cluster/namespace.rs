//! A namespace for one test, set up from the manifest that operators apply.

use std::{
    env, fs,
    io::Write,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::{Command, Output, Stdio},
    thread,
};

use berth_harness::wait;
use berth_orchestrator::config::KubernetesRuntime;
use berth_protocol::MachineId;
use serde_json::{Value, json};
use tempfile::TempDir;

const MANIFEST: &str = include_str!("../../deploy/machines.yaml");

/// Nothing listens on this port of a node's loopback, so the pull fails without leaving the node.
pub const UNPULLABLE_IMAGE: &str = "127.0.0.1:1/berth/missing:1";

/// Removed, with all that is in it, when this is dropped.
pub struct Namespace {
    pub name: String,
    /// Has the rights of the manifest's Role, and no others.
    pub kubeconfig: PathBuf,
    /// The other namespace of the manifest, which holds the service account.
    system: String,
    _scratch: TempDir,
}

impl Namespace {
    pub async fn create() -> Self {
        setting("BERTH_TEST_KUBECONFIG");
        let name = format!("berth-test-{:08x}", fastrand::u32(..));
        let scratch = TempDir::with_prefix("berth-cluster-").unwrap();
        let namespace = Self {
            system: format!("{name}-system"),
            kubeconfig: scratch.path().join("kubeconfig"),
            name,
            _scratch: scratch,
        };
        let manifest = MANIFEST.replace("berth-machines", &namespace.name);
        succeed(kubectl(&["create", "-f", "-"], &manifest.replace("berth-system", &namespace.system)));
        fs::write(&namespace.kubeconfig, namespace.restricted_kubeconfig().to_string()).unwrap();
        wait::until("the namespace's default service account", async || {
            namespace.get("serviceaccounts").first().map(drop)
        })
        .await;
        namespace
    }

    /// For a runtime here whose daemons have no orchestrator, and dial their own loopback.
    pub fn runtime_settings(&self) -> KubernetesRuntime {
        KubernetesRuntime {
            namespace: self.name.clone(),
            image: image(),
            gateway_url: "ws://127.0.0.1:1".into(),
            gateway_ca: None,
            daemon_image: None,
            options: Box::default(),
            cpu: "1".into(),
            memory: "256Mi".into(),
            disk: 1 << 30,
        }
    }

    /// Runs kubectl here as the cluster's administrator, and gives its output.
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        succeed(self.try_kubectl(arguments, ""))
    }

    pub fn add(&self, object: &Value) {
        succeed(self.try_kubectl(&["create", "-f", "-"], &object.to_string()));
    }

    /// Every object of these kinds, such as `pods,secrets`.
    pub fn get(&self, kinds: &str) -> Vec<Value> {
        let mut list: Value = serde_json::from_str(&self.kubectl(&["get", kinds, "-o", "json"])).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    pub fn pod(&self, machine: &MachineId) -> Value {
        serde_json::from_str(&self.kubectl(&["get", "pod", &pod_name(machine), "-o", "json"])).unwrap()
    }

    /// Runs a script in the workspace without Berth, which may be out of touch with the machine. It is
    /// in no Landlock domain.
    pub fn bash(&self, machine: &MachineId, script: &str) -> String {
        self.kubectl(&["exec", &pod_name(machine), "--", "bash", "-ec", script])
    }

    /// What the daemons have printed so far.
    pub fn logs(&self) -> String {
        let output = self.try_kubectl(&["logs", "--selector=berth/machine", "--tail=-1"], "");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// What `kubectl drain` does to each Pod of a node.
    pub fn evict(&self, machine: &MachineId) {
        let (namespace, name) = (&self.name, pod_name(machine));
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        succeed(kubectl(&["create", "--raw", &path, "-f", "-"], &eviction.to_string()));
    }

    /// The Pods and Secrets that there are, as `pod/NAME` and `secret/NAME`.
    pub fn contents(&self) -> Vec<String> {
        self.kubectl(&["get", "pods,secrets", "-o", "name"]).lines().map(str::to_owned).collect()
    }

    /// Adds a quota with no room in it.
    pub fn forbid_pods(&self) {
        self.kubectl(&["create", "quota", "none", "--hard=pods=0"]);
        self.kubectl(&["wait", "quota/none", "--for=jsonpath={.status.used.pods}=0", "--timeout=2m"]);
    }

    /// Adds the policy that docs/kubernetes.md gives for an orchestrator outside the cluster.
    pub fn allow_gateway(&self, gateway: SocketAddr) {
        self.add(&json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": format!("gateway-{}", gateway.port())},
            "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{
                "to": [{"ipBlock": {"cidr": format!("{}/32", gateway.ip())}}],
                "ports": [{"protocol": "TCP", "port": gateway.port()}],
            }]},
        }));
    }

    fn restricted_kubeconfig(&self) -> Value {
        let token = succeed(kubectl(&["--namespace", &self.system, "create", "token", "berth"], ""));
        let admin = self.kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]);
        let mut config: Value = serde_json::from_str(&admin).unwrap();
        config["users"][0]["user"] = json!({"token": token.trim()});
        config
    }

    fn try_kubectl(&self, arguments: &[&str], input: &str) -> Output {
        kubectl(&[&["--namespace", &self.name], arguments].concat(), input)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = ["logs", "--selector=berth/machine", "--prefix", "--tail=100", "--ignore-errors"];
            for arguments in [&["get", "pods,events"], logs.as_slice()] {
                let output = self.try_kubectl(arguments, "").stdout;
                eprintln!("---- kubectl {}:\n{}", arguments.join(" "), String::from_utf8_lossy(&output));
            }
        }
        // Or each daemon would spend its whole grace period looking for an orchestrator.
        self.try_kubectl(&["delete", "pods", "--all", "--now", "--wait=false"], "");
        kubectl(&["delete", "namespace", "--wait=false", &self.name, &self.system], "");
    }
}

pub fn pod_name(machine: &MachineId) -> String {
    format!("mch-{}", machine.digits())
}

/// The machine image, built from this source.
pub fn image() -> String {
    setting("BERTH_TEST_IMAGE")
}

/// This computer, as Pods reach it.
pub fn host() -> IpAddr {
    setting("BERTH_TEST_HOST").parse().expect("BERTH_TEST_HOST is an IP address")
}

pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| {
        panic!("{name} is not set. These tests need a cluster: run them with `./dev test --cluster`.")
    })
}

fn kubectl(arguments: &[&str], input: &str) -> Output {
    let kubeconfig = setting("BERTH_TEST_KUBECONFIG");
    let mut child = Command::new("kubectl")
        .env("KUBECACHEDIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/kubectl"))
        .args(["--kubeconfig", &kubeconfig])
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("these tests need kubectl on PATH: run them with `./dev test --cluster`");
    // A kubectl that ends before it reads says why on its standard error.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

fn succeed(output: Output) -> String {
    assert!(output.status.success(), "kubectl failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
