//! What a machine reaches in its cluster, with the chart's policies and without them.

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
        // The orchestrator's own policy still guards its three other ports.
        self.until(&["database", "forge", "gateway", "kubernetes", "neighbour"]).await;
        self.release.kubectl(&["delete", "networkpolicies", "--all"]).await;
        self.until(&["api", "database", "forge", "gateway", "kubernetes", "metrics", "neighbour", "peer"])
            .await;
    }

    /// A network plugin follows a change a moment later.
    async fn until(&self, expected: &[&str]) {
        let mut last = Vec::new();
        wait::until(&format!("just {expected:?} to answer"), async || {
            let found = self.answering().await;
            if found != last {
                eprintln!("answering: {found:?}");
            }
            last = found;
            (last == expected).then_some(())
        })
        .await;
    }

    async fn answering(&self) -> Vec<String> {
        let namespace = &self.release.namespace;
        let replicas = self.release.replicas().await;
        let replica = text(&replicas[0]["status"]["podIP"]);
        let places = [
            ("api", format!("berth.{namespace}.svc/7420")),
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
        let output = self.release.bash(&self.machine, &(tries.concat() + "wait")).await;
        let mut answering: Vec<_> = output.lines().map(str::to_owned).collect();
        answering.sort();
        answering
    }
}
