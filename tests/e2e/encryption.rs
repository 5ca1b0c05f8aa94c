//! Rotating the encryption key.

use std::time::Instant;

use berth_client::{ConnectForge, CreateProject, Project, PutCredential};
use berth_harness::{checkout::Checkout, postgres::Postgres, server::Server, wait};
use berth_orchestrator::{
    clock,
    config::Database,
    project::{self, DEFAULT_OWNER, Spec},
    random,
    store::{Change, Filter, Store},
};
use berth_protocol::ProjectId;
use secrecy::SecretString;
use sqlx::{Connection, PgConnection};

use crate::{berth::on_github, forge_trouble::shown, replicas::Installation};

const OLD: &str = "the-old-encryption-key";
const NEW: &str = "the-new-encryption-key";

async fn restart(server: &mut Server, main: &str, other: &str) {
    server.stop().await;
    server.set("BERTH_ENCRYPTION_KEY", main);
    server.set("BERTH_OTHER_ENCRYPTION_KEY", other);
    server.start_again().await;
}

async fn rotate(server: &Server) {
    let finished = async || {
        Some(server.client.rotate_encryption().await.unwrap()).filter(|state| !state.other_key_needed)
    };
    let state = wait::until("the rotation to finish", finished).await;
    assert_eq!((state.left, state.unreadable), (0, 0));
}

async fn open(database: &Database, main: &str, other: Option<&str>) -> anyhow::Result<Store> {
    Store::open_rotating(database, &main.into(), other.map(SecretString::from).as_ref()).await
}

#[tokio::test]
async fn unpushed_work_kept_files_and_tokens_outlive_the_old_key() {
    let (mut server, github) = on_github(&[("BERTH_ENCRYPTION_KEY", OLD)]).await;
    server.client.connect_forge("default", &ConnectForge::new(github.token_of("ada"))).await.unwrap();
    let mut request = CreateProject::new("rotated");
    request.keep = Some(vec![".env".into()]);
    request.env = Some([("GREETING".to_owned(), "hello".to_owned())].into());
    let project = server.open_with(&request).await;
    server.bash(&project, "echo kept > .env").await;
    server.close(&project).await;
    let project = server.open("rotated").await;
    github.set(|rules| rules.down = true);
    server.bash(&project, "seq 400000 > work.txt").await;
    shown(&server, &project, "forge_unavailable").await;
    server.try_close(&project, Some(berth_client::Force::KeepSaved)).await;

    restart(&mut server, NEW, OLD).await;
    let before = server.client.encryption().await.unwrap();
    assert!(before.left >= 4 && before.other_key_needed, "{before:?}");
    rotate(&server).await;
    restart(&mut server, NEW, "").await;
    let after = server.client.encryption().await.unwrap();
    assert_eq!((after.key, after.other_key, after.unreadable), (before.key, None, 0));

    github.set(|rules| rules.down = false);
    let project = server.open("rotated").await;
    assert_eq!(
        server.bash(&project, "echo $GREETING; cat .env; wc -l < work.txt").await,
        "hello\nkept\n400000\n"
    );
    assert!(
        Checkout::of_receipt(&server.close(&project).await, &github.git_env()).read("work.txt").is_some()
    );
}

#[tokio::test]
async fn at_each_step_of_a_rollout_either_replica_reads_what_the_other_wrote() {
    async fn exchange(replicas: &[Server; 2], project: &Project, step: usize) {
        for (writer, reader) in [(0, 1), (1, 0)] {
            let name = format!("STEP_{step}_{writer}");
            replicas[writer]
                .client
                .put_credential(&project.id, &name, &PutCredential::new("x"))
                .await
                .unwrap();
            let listed = replicas[reader].client.credentials(&project.id).await.unwrap().items;
            assert!(listed.iter().any(|credential| credential.name == name));
        }
    }
    let mut installation = Installation::start(&[("BERTH_ENCRYPTION_KEY", OLD)]).await;
    let replicas = &mut installation.replicas;
    let project = replicas[0].open("rolling").await;
    replicas[0].bash(&project, "echo one > a").await;
    for (step, (main, other)) in
        [(OLD, NEW), (OLD, NEW), (NEW, OLD), (NEW, OLD), (NEW, ""), (NEW, "")].into_iter().enumerate()
    {
        if step == 4 {
            rotate(&replicas[1]).await;
        }
        restart(&mut replicas[step % 2], main, other).await;
        exchange(replicas, &project, step).await;
    }
    assert_eq!(replicas[0].client.encryption().await.unwrap().unreadable, 0);
    let connected = |project: &Project| project.machine.as_ref().is_some_and(|machine| machine.connected);
    for replica in replicas.iter() {
        replica.until(&project, "the machine to be in touch", connected).await;
        assert_eq!(replica.bash(&project, "cat a").await, "one\n");
    }
}

#[tokio::test]
async fn a_rotation_resumes_loses_no_concurrent_write_and_lets_the_old_key_go_only_at_its_end() {
    let postgres = Postgres::start().await;
    let database = Database::Postgres(postgres.url.clone().into());
    let old = open(&database, OLD, None).await.unwrap();
    let mut ids = Vec::new();
    // More than a batch.
    for canvas in 0..230 {
        let id = ProjectId::from_bytes(random::bytes());
        let fresh = project::Project::new(
            id,
            DEFAULT_OWNER.into(),
            canvas.to_string(),
            Spec::default(),
            clock::now(),
        );
        old.add_project(&fresh).await.unwrap();
        ids.push(fresh.id);
    }
    let both = open(&database, NEW, Some(OLD)).await.unwrap();
    let stopped = both.reencrypt(Instant::now()).await.unwrap();
    // Each project has its spec and one event.
    assert_eq!((stopped.left, stopped.other_key_needed), (2 * 230, true));
    for key in [OLD, NEW] {
        assert!(open(&database, key, None).await.err().unwrap().to_string().contains("not finished"));
    }

    // A write that is made, and not yet committed, when the rotation reads the row.
    let mut writer = PgConnection::connect(&postgres.url).await.unwrap();
    let mut watcher = PgConnection::connect(&postgres.url).await.unwrap();
    let read = || sqlx::query_scalar::<_, Vec<u8>>("SELECT spec FROM projects WHERE canvas_id = '0'");
    let write = |spec: Vec<u8>| sqlx::query("UPDATE projects SET spec = $1 WHERE canvas_id = '0'").bind(spec);
    let (unnamed, seen) =
        (read().fetch_one(&mut writer).await.unwrap(), both.project(&ids[0]).await.unwrap().unwrap());
    let spec = Some(Spec { name: "renamed".into(), ..Spec::default() });
    assert!(
        both.change(&seen, &Change { spec, ..seen.lifecycle.clone().into() }, clock::now()).await.unwrap()
    );
    let renamed = read().fetch_one(&mut writer).await.unwrap();
    write(unnamed).execute(&mut writer).await.unwrap();
    let mut transaction = writer.begin().await.unwrap();
    write(renamed).execute(&mut *transaction).await.unwrap();
    let (finished, ()) = tokio::join!(both.reencrypt(Instant::now() + wait::DEADLINE), async {
        wait::until("the rotation to wait for the writer", async || {
            sqlx::query("SELECT 1 FROM pg_locks WHERE NOT granted")
                .fetch_optional(&mut watcher)
                .await
                .unwrap()
                .map(drop)
        })
        .await;
        transaction.commit().await.unwrap();
    });
    assert!(!finished.unwrap().other_key_needed);

    assert!(open(&database, OLD, None).await.is_err());
    let new = open(&database, NEW, None).await.unwrap();
    assert_eq!(new.projects(&Filter::default(), 1000).await.unwrap().len(), 230);
    assert_eq!(new.project(&ids[0]).await.unwrap().unwrap().spec.name, "renamed");
}
