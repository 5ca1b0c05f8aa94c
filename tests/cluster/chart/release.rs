//! One Helm release in a namespace of its own, as its operator handles it.

use std::{
    env,
    io::Write,
    process::{Command, Output, Stdio},
    thread,
};

use serde_json::{Value, json};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/berth");

/// Named `berth`. Both its namespaces are removed when this is dropped.
pub struct Release {
    pub namespace: String,
    pub machines: String,
}

impl Release {
    /// Makes the namespace, and installs nothing yet.
    pub async fn prepare() -> Self {
        let namespace = format!("berth-test-{:08x}", fastrand::u32(..));
        succeed(run("kubectl", &["create", "namespace", &namespace], "").await);
        Self { machines: format!("{namespace}-machines"), namespace }
    }

    /// With the suite's images, and requests small enough for two cores. Gives the chart's notes.
    pub async fn install(&self, values: &Value) -> String {
        let image = |variable| {
            let image = setting(variable);
            let (repository, tag) = image.rsplit_once(':').expect("the image has a tag");
            json!({"repository": repository, "tag": tag})
        };
        let mut values = values.clone();
        values["image"] = image("BERTH_TEST_SERVER_IMAGE");
        values["machines"]["image"] = image("BERTH_TEST_IMAGE");
        values["machines"]["memory"] = "256Mi".into();
        values["resources"] = json!({"requests": {"cpu": "50m", "memory": "64Mi"}});
        values["arbiter"]["resources"] = json!({"requests": {"cpu": "30m", "memory": "32Mi"}});
        let arguments = ["install", "berth", CHART, "--values=-", "--wait", "--timeout=4m"];
        succeed(run("helm", &self.within(&arguments), &values.to_string()).await)
    }

    /// Changes values, and waits until the old replicas are leaving.
    pub async fn upgrade(&self, change: &str) {
        self.helm(&["upgrade", "berth", CHART, "--reuse-values", "--set", change]).await;
        self.rolled_out().await;
    }

    pub async fn rolled_out(&self) {
        for deployment in ["deploy/berth", "deploy/berth-arbiter"] {
            self.kubectl(&["rollout", "status", deployment, "--timeout=4m"]).await;
        }
    }

    pub async fn helm(&self, arguments: &[&str]) -> String {
        succeed(self.try_helm(arguments).await)
    }

    pub async fn try_helm(&self, arguments: &[&str]) -> Output {
        run("helm", &self.within(arguments), "").await
    }

    /// In the release's namespace, unless the arguments name another.
    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        succeed(run("kubectl", &self.within(arguments), "").await)
    }

    pub async fn apply(&self, manifest: &str) {
        succeed(run("kubectl", &self.within(&["apply", "--filename=-"]), manifest).await);
    }

    pub async fn get(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.kubectl(&[&["get", "--output=json"], arguments].concat()).await).unwrap()
    }

    /// The orchestrator's Pods, less those that are leaving.
    pub async fn replicas(&self) -> Vec<Value> {
        self.staying("orchestrator").await
    }

    /// The arbiter's, likewise.
    pub async fn arbiters(&self) -> Vec<Value> {
        self.staying("arbiter").await
    }

    /// The metrics of these Pods, one after the other.
    pub async fn scrape(&self, pods: &[Value]) -> String {
        let mut served = String::new();
        for pod in pods {
            let (namespace, name) = (&self.namespace, text(&pod["metadata"]["name"]));
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:7424/proxy/metrics");
            served += &self.kubectl(&["get", "--raw", &path]).await;
        }
        served
    }

    async fn staying(&self, component: &str) -> Vec<Value> {
        let pods = self.get(&["pods", &format!("--selector=app.kubernetes.io/component={component}")]).await;
        items(&pods).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).cloned().collect()
    }

    /// The content of the two Secrets that the chart generates.
    pub async fn generated(&self) -> Vec<Value> {
        let secrets = self.get(&["secrets", "berth-keys", "berth-gateway"]).await;
        items(&secrets).iter().map(|secret| secret["data"].clone()).collect()
    }

    /// Runs a script in a machine without Berth, which may be away.
    pub async fn bash(&self, pod: &str, script: &str) -> String {
        self.kubectl(&["--namespace", &self.machines, "exec", pod, "--", "bash", "-ec", script]).await
    }

    fn within<'a>(&'a self, arguments: &[&'a str]) -> Vec<&'a str> {
        [&["--namespace", &self.namespace], arguments].concat()
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let kubectl = |arguments: &[&str]| finish(command("kubectl", &self.within(arguments)), "").stdout;
        if thread::panicking() {
            let logs = ["logs", "--prefix", "--all-containers", "--ignore-errors"];
            for arguments in [
                vec!["get", "pods,events"],
                vec!["--namespace", &self.machines, "get", "pods"],
                [&logs[..], &["--namespace", &self.machines, "--selector=berth/machine", "--tail=8"]]
                    .concat(),
                [&logs[..], &["--selector=app.kubernetes.io/name=berth", "--tail=80"]].concat(),
            ] {
                let output = kubectl(&arguments);
                eprintln!("---- kubectl {}:\n{}", arguments.join(" "), String::from_utf8_lossy(&output));
            }
        }
        kubectl(&["delete", "deployments,pods", "--all", "--now", "--wait=false"]);
        // Or each daemon would spend its whole grace period looking for an orchestrator.
        kubectl(&["--namespace", &self.machines, "delete", "pods", "--all", "--now", "--wait=false"]);
        kubectl(&["delete", "namespace", "--wait=false", &self.namespace, &self.machines]);
        let volumes = [self.namespace.clone(), format!("{}-arbiter", self.namespace)];
        kubectl(&["delete", "persistentvolume", "--wait=false", &volumes[0], &volumes[1]]);
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().or(list["items"].as_array()).unwrap_or_else(|| panic!("not a list: {list}"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

/// What would change if the Pod were replaced or its container restarted.
pub fn life(pod: &Value) -> Value {
    let container = &pod["status"]["containerStatuses"][0];
    json!([pod["metadata"]["name"], pod["metadata"]["uid"], container["restartCount"]])
}

pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| {
        panic!("{name} is not set. These tests need a cluster: run them with `./dev test --cluster`.")
    })
}

/// Runs `helm` or `kubectl` on the test cluster, and lets the test's other futures go on meanwhile.
pub async fn run(program: &str, arguments: &[&str], input: &str) -> Output {
    let (command, input) = (command(program, arguments), input.to_owned());
    tokio::task::spawn_blocking(move || finish(command, &input)).await.unwrap()
}

pub fn succeed(output: Output) -> String {
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{}:\n{stdout}{stderr}", output.status);
    stdout
}

fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).env("KUBECONFIG", setting("BERTH_TEST_KUBECONFIG"));
    command.env("KUBECACHEDIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/kubectl"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn finish(mut command: Command, input: &str) -> Output {
    let mut child =
        command.spawn().expect("helm and kubectl are on PATH, as `./dev test --cluster` has them");
    // One that ends before it reads says why on its standard error.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}
