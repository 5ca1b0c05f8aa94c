//! What a machine and the arbiter reach in their cluster, with the chart's policies and without them.

use berth_harness::wait;

use super::release::{Release, text};

const LISTEN: &str = r#"setsid perl -MIO::Socket::INET \
    -e '$s = IO::Socket::INET->new(LocalPort => 8000, Listen => 9); 1 while $s->accept' &>/dev/null &"#;

/// The places that one machine tries. All are the test's own.
pub struct Network<'a> {
    release: &'a Release,
    machine: String,
    neighbour: String,
}

impl<'a> Network<'a> {
    /// Takes the names of two machines' Pods.
    pub async fn between(release: &'a Release, machine: &str, neighbour: &str) -> Self {
        release.bash(neighbour, LISTEN).await;
        let neighbour = wait::until("the Pod's address", async || {
            let pod = release.get(&["--namespace", &release.machines, "pod", neighbour]).await;
            pod["status"]["podIP"].as_str().map(str::to_owned)
        });
        Self { release, machine: machine.to_owned(), neighbour: neighbour.await }
    }

    pub async fn until_only_the_gateway_answers(&self) {
        self.until(&["gateway"]).await;
    }

    /// Lifts the policies in turn, which shows that it was they that stood in the way. The next
    /// `helm upgrade` puts them back.
    pub async fn lift_the_policies(&self) {
        self.release
            .kubectl(&["--namespace", &self.release.machines, "delete", "networkpolicies", "--all"])
            .await;
        // Their own policies still guard the arbiter, and the orchestrator's three other ports.
        self.until(&["database", "forge", "gateway", "kubernetes", "neighbour"]).await;
        self.release.kubectl(&["delete", "networkpolicies", "--all"]).await;
        let all = "api arbiter arbiter-metrics arbiter-pod database forge gateway kubernetes metrics neighbour peer";
        self.until(&all.split(' ').collect::<Vec<_>>()).await;
    }

    pub async fn until_the_arbiter_reaches_only_the_api_and_its_database(&self) {
        wait::until("the arbiter to be confined", async || {
            let script = self.tries().await;
            let exec = ["exec", "deploy/berth-arbiter", "--", "bash", "-ec", &script];
            let mut found = sorted(&self.release.kubectl(&exec).await);
            // A Pod may always reach itself.
            found.retain(|name| !name.starts_with("arbiter"));
            (found == ["api", "database"]).then_some(())
        })
        .await;
    }

    /// A network plugin follows a change a moment later.
    async fn until(&self, expected: &[&str]) {
        let mut last = Vec::new();
        wait::until(&format!("just {expected:?} to answer"), async || {
            let found = sorted(&self.release.bash(&self.machine, &self.tries().await).await);
            if found != last {
                eprintln!("answering: {found:?}");
            }
            last = found;
            (last == expected).then_some(())
        })
        .await;
    }

    /// A script that prints the name of each place that answers.
    async fn tries(&self) -> String {
        let namespace = &self.release.namespace;
        let replicas = self.release.replicas().await;
        let replica = text(&replicas[0]["status"]["podIP"]);
        let arbiters = self.release.arbiters().await;
        let arbiter = text(&arbiters[0]["status"]["podIP"]);
        let places = [
            ("api", format!("berth.{namespace}.svc/7420")),
            ("arbiter", format!("berth-arbiter.{namespace}.svc/7422")),
            ("arbiter-metrics", format!("{arbiter}/7424")),
            ("arbiter-pod", format!("{arbiter}/7422")),
            ("database", format!("postgres.{namespace}.svc/5432")),
            ("forge", format!("gitea.{namespace}.svc/3000")),
            ("gateway", format!("berth-gateway.{namespace}.svc/7421")),
            ("kubernetes", "kubernetes.default.svc/443".to_owned()),
            ("metrics", format!("{replica}/7424")),
            ("neighbour", format!("{}/8000", self.neighbour)),
            ("peer", format!("{replica}/7423")),
        ];
        let tries =
            places.map(|(name, place)| format!("timeout 4 bash -c ': </dev/tcp/{place} && echo {name}' &\n"));
        tries.concat() + "wait"
    }
}

fn sorted(output: &str) -> Vec<String> {
    let mut lines: Vec<_> = output.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}
