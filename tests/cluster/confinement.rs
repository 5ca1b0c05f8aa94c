//! What a Pod can reach, and what it is given.

use std::net::{SocketAddr, TcpListener};

use berth_client::Project;
use berth_harness::{postgres::Postgres, scenarios::machine, wait};
use serde_json::json;

use crate::{installation::Installation, namespace};

#[tokio::test]
async fn two_machines_share_no_file_and_no_process() {
    Installation::start(&[]).await.stage(async |stage| stage.neighbours().await).await;
}

/// Each barrier is lifted in turn, which shows that it was the policy that stood in the way.
#[tokio::test]
async fn the_shipped_policy_keeps_a_machine_from_its_neighbour_and_from_the_orchestrators_host() {
    const LISTEN: &str = r#"setsid perl -MIO::Socket::INET \
        -e '$s = IO::Socket::INET->new(LocalPort => 8000, Listen => 9); 1 while $s->accept' &>/dev/null &"#;
    let berth = Installation::start(&[]).await;
    let (server, client) = tokio::join!(berth.server.open("server"), berth.server.open("client"));
    // A daemon can connect before the kubelet has reported its Pod's address.
    let address = wait::until("the Pod's address", async || {
        berth.namespace.pod(machine(&server))["status"]["podIP"].as_str()?.parse().ok()
    });
    let neighbour = SocketAddr::new(address.await, 8000);
    let listener = TcpListener::bind((namespace::host(), 0)).unwrap();
    let host = listener.local_addr().unwrap();
    let reaches = async |from: &Project, to: SocketAddr| {
        let script = format!("timeout 2 bash -c ': </dev/tcp/{}/{}'", to.ip(), to.port());
        berth.server.try_bash(from, &script).await.exit_code == 0
    };

    berth.server.bash(&server, LISTEN).await;
    wait::until("the server to listen", async || reaches(&server, neighbour).await.then_some(())).await;
    // A network plugin filters a new Pod a moment after it starts.
    wait::until("the policy to apply", async || (!reaches(&client, host).await).then_some(())).await;
    assert!(!reaches(&client, neighbour).await);

    berth.namespace.add(&json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "any-egress"},
        "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]},
    }));
    wait::until("egress to open", async || reaches(&client, host).await.then_some(())).await;
    assert!(!reaches(&client, neighbour).await, "nothing may connect to a machine");

    berth.namespace.kubectl(&["delete", "networkpolicy", "machines"]);
    wait::until("ingress to open", async || reaches(&client, neighbour).await.then_some(())).await;
}

#[tokio::test]
async fn neither_the_pods_spec_nor_its_inside_holds_a_secret_of_the_orchestrator() {
    const ENCRYPTION_KEY: &str = "an-encryption-key-that-no-machine-may-see";
    let postgres = Postgres::start().await;
    let berth = Installation::start(&[
        ("BERTH_DATABASE_URL", &postgres.url),
        ("BERTH_ENCRYPTION_KEY", ENCRYPTION_KEY),
    ])
    .await;
    let project = berth.server.open("searched").await;
    let database: reqwest::Url = postgres.url.parse().unwrap();
    let address = format!("{}:{}", database.host_str().unwrap(), database.port().unwrap());
    let secrets =
        [berth.gitea.token(), &berth.server.key, ENCRYPTION_KEY, database.password().unwrap(), &address];

    // The machine hands over all that it can read, so that the secrets never go in to be searched for.
    // Only a command has a command's environment, and only kubectl can read the daemon's files.
    const SEARCH: &str = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n'
        grep -rahoE '[[:graph:]]{12,}' /workspace /home /tmp /run /var/lib/berth /etc/hosts /dev/shm || true";
    let mut seen = berth
        .server
        .bash(&project, &format!("echo planted-by-a-command | tr a-z A-Z > ~/control; {SEARCH}"))
        .await;
    assert!(seen.contains("PLANTED-BY-A-COMMAND") && seen.contains("HOME=/home/agent"), "{seen}");
    let plant = "echo planted-in-the-state | tr a-z A-Z > /var/lib/berth/control";
    seen += &berth.namespace.bash(machine(&project), &format!("{plant}; {SEARCH}"));
    assert!(seen.contains("PLANTED-IN-THE-STATE"), "{seen}");
    let pod = berth.namespace.get("pods").remove(0).to_string();
    seen += &pod;
    for secret in secrets {
        assert!(!seen.contains(secret), "{secret} is in the machine or its Pod's spec");
    }

    let key = berth.namespace.kubectl(&[
        "get",
        "secrets",
        "-o",
        "go-template={{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}",
    ]);
    assert!(key.len() >= 32 && !pod.contains(&key), "the machine's own key is a literal in its spec");
    assert!(seen.contains(key.trim()), "the search missed /run/berth");
    assert!(secrets.iter().all(|secret| !key.contains(secret)));
}

#[tokio::test]
async fn a_machine_is_unprivileged_listens_on_no_port_and_has_no_identity_in_the_cluster() {
    let berth = Installation::start(&[]).await;
    let project = berth.server.open("confined").await;
    for (script, expected) in [
        ("id -u; id -g", "1000\n1000\n"),
        ("cat /proc/1/comm", "berthd\n"),
        ("grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2", "0000000000000000\n1\n2\n"),
        ("grep ' / ' /proc/mounts | cut -d' ' -f4 | cut -d, -f1", "ro\n"),
        ("cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep ' 0A ' | wc -l", "0\n"),
        ("ls /var/run/secrets 2>/dev/null | wc -l", "0\n"),
        ("touch /tmp/a ~/a a; git add a; git commit -qm 'An ordinary commit'; git status --short", ""),
    ] {
        assert_eq!(berth.server.bash(&project, script).await, expected, "{script}");
    }
}
