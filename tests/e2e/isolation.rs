//! What an embedded machine cannot see.

use std::{fs, net::TcpListener};

use berth_client::CreateProject;
use berth_harness::{github::GitHub, postgres::Postgres, wait};

use crate::berth::{embedded, on_forge, staged};

#[tokio::test]
async fn two_machines_share_no_file_and_no_process() {
    staged(&mut embedded(&[]).await, Vec::new(), async |stage| stage.neighbours().await).await;
}

#[tokio::test]
async fn a_machine_has_ports_of_its_own_and_its_daemon_listens_on_none() {
    let server = embedded(&[]).await;
    let (one, other) = tokio::join!(server.open("one"), server.open("other"));
    let listening = "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -c ' 0A ' || true";
    assert_eq!(server.bash(&one, listening).await, "0\n");

    // The port is taken on the host, so the machine can bind it only if its ports are its own.
    let on_host = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = on_host.local_addr().unwrap().port();
    let listen = format!("$s = IO::Socket::INET->new(LocalPort => {port}, Listen => 9); 1 while $s->accept");
    server.bash(&one, &format!("setsid perl -MIO::Socket::INET -e '{listen}' &>/dev/null &")).await;
    let connect = format!(": </dev/tcp/127.0.0.1/{port}");
    wait::until("the listener", async || {
        (server.try_bash(&one, &connect).await.exit_code == 0).then_some(())
    })
    .await;
    assert!(server.try_bash(&other, &connect).await.stderr.contains("refused"));
    assert_eq!(server.bash(&other, listening).await, "0\n");
}

#[tokio::test]
async fn no_secret_of_the_orchestrator_is_in_a_machine_or_in_the_log() {
    let (github, postgres) = (GitHub::start(), Postgres::start().await);
    let server =
        on_forge(&github.env(), &[("BERTH_DATABASE_URL", &postgres.url), ("BERTH_LOG", "debug")]).await;
    let mut request = CreateProject::new("searched");
    request.env = Some([("PLANTED".into(), "a-secret-of-the-project".into())].into());
    let project = server.open_with(&request).await;
    server.client.checkpoint(&project.id, berth_harness::user::SETTLED).await.unwrap();

    // The machine hands over all that it can read, so that the secrets never go in to be searched for.
    let everything = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n'
                      for top in /*; do case $top in /proc|/sys|/dev|/usr|/bin|/sbin|/lib*) ;; *)
                          find $top -path /etc/ssl -prune -o -type f -size -2048k -print0 2>/dev/null |
                              xargs -0r grep -ahoE '[[:graph:]]{12,}' 2>/dev/null || true
                      esac; done | sort -u";
    let seen = server.bash(&project, everything).await;
    assert!(seen.contains("a-secret-of-the-project"), "the search finds what is there");
    assert_ne!(server.try_bash(&project, &format!("ls '{}'", server.data_dir.display())).await.exit_code, 0);

    let database: reqwest::Url = postgres.url.parse().unwrap();
    let address = format!("{}:{}", database.host_str().unwrap(), database.port().unwrap());
    assert!(!seen.contains(&address));
    let encryption_key = fs::read_to_string(server.data_dir.join("encryption.key")).unwrap();
    let log = server.log();
    for secret in [&github.token(), &server.key, encryption_key.trim(), database.password().unwrap()] {
        assert!(!seen.contains(secret), "{secret} is in the machine");
        assert!(!log.contains(secret), "{secret} is in the log");
    }
    assert!(!log.contains("a-secret-of-the-project"));
}
