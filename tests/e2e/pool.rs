//! The warm pool on the embedded runtime, and the operator's view of machines.

mod catalogue;
mod pause;
mod replicas;

use std::fs;

use berth_client::{CreateProject, ListMachines, MachineId, MachineKind, MachineState, Wait};
use berth_harness::{process, scenarios::machine, server::Server, wait};
use nix::sys::signal::Signal;

use crate::berth::{clone, embedded};

const SIZE: &str = "BERTH_POOL_SIZE";

fn code<T: std::fmt::Debug>(refused: Result<T, berth_client::Error>) -> (u16, String) {
    let error = refused.unwrap_err();
    let problem = error.problem().unwrap_or_else(|| panic!("{error}"));
    (problem.status, problem.code.clone())
}

/// Waits until the disk holds these machines and no others.
async fn only(server: &Server, machines: &[MachineId]) {
    wait::until("the other machines to be destroyed", async || {
        let present = process::machines_in(&server.data_dir);
        (present.len() == machines.len() && machines.iter().all(|id| present.contains(id))).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_project_takes_a_blank_machine_for_good_and_a_clean_stop_leaves_no_other() {
    let mut server = embedded(&[(SIZE, "2")]).await;
    let blanks = server.full_pool(2, &[]).await;
    let mut request = CreateProject::new("warm");
    request.env = Some([("WORD".into(), "hello".into())].into());
    request.setup = Some(["sh", "-c", "echo $WORD >> setup.txt"].map(Into::into).into());
    let project = server.open_with(&request).await;
    let first = machine(&project).clone();
    assert!(blanks.contains(&first));
    let details = server.client.machine(&first).await.unwrap();
    assert_eq!((details.kind, details.state), (MachineKind::Cloud, MachineState::Claimed));
    assert_eq!(
        (details.project.as_ref(), &*details.image, &*details.size),
        (Some(&project.id), "host", "default")
    );
    assert!(server.client.machine_logs(&first).await.unwrap().text.contains("connected to the gateway"));
    assert_eq!(clone(&server.close(&project).await).read("setup.txt").unwrap(), "hello\n");
    assert_eq!(code(server.client.machine_logs(&first).await), (409, "machine_gone".into()));

    let blanks = server.full_pool(2, std::slice::from_ref(&first)).await;
    let project = server.open("warm").await;
    assert!(blanks.contains(machine(&project)));
    assert_eq!(server.bash(&project, "cat setup.txt").await, "hello\nhello\n");

    let mut filter = ListMachines::default();
    (filter.project, filter.limit) = (Some(project.id.clone()), Some(1));
    let page = server.client.machines(&filter).await.unwrap();
    filter.cursor = Some(page.next_cursor.unwrap());
    let last = server.client.machines(&filter).await.unwrap();
    let listed: Vec<_> = page.items.iter().chain(&last.items).map(|machine| &machine.id).collect();
    assert!(listed.contains(&&first) && listed.contains(&machine(&project)) && last.next_cursor.is_none());
    filter.cursor = Some("nonsense".into());
    assert_eq!(code(server.client.machines(&filter).await).0, 400);
    assert_eq!(
        code(server.client.machine(&MachineId::from_bytes([7; 10])).await),
        (404, "machine_not_found".into())
    );

    let blanks = server.full_pool(2, &[]).await;
    assert!(server.stop().await.success());
    assert_eq!(process::machines_in(&server.data_dir), [machine(&project).clone()]);
    assert!(blanks.iter().all(|blank| process::of_machine(blank).is_empty()));
}

#[tokio::test]
async fn the_pool_replaces_dead_and_outdated_machines_and_follows_its_size() {
    let mut server = embedded(&[(SIZE, "3")]).await;
    let first = server.full_pool(3, &[]).await;
    process::kill_machine(&first[0]);
    let mended = server.full_pool(3, &first[..1]).await;
    assert!(first[1..].iter().all(|blank| mended.contains(blank)));
    only(&server, &mended).await;

    server.kill();
    server.set(SIZE, "1");
    server.start_again().await;
    let shrunk = server.full_pool(1, &[]).await;
    assert!(mended.contains(&shrunk[0]), "a machine that is still wanted is adopted");
    only(&server, &shrunk).await;

    server.kill();
    server.set("BERTH_MACHINE_DISK", "1GiB");
    server.start_again().await;
    assert_ne!(machine(&server.open("at once").await), &shrunk[0]);
    server.full_pool(1, &shrunk).await;
}

#[tokio::test]
async fn a_project_whose_claimed_machine_hangs_starts_cold() {
    let server = embedded(&[(SIZE, "1"), ("BERTH_CLOSE_PATIENCE", "1s")]).await;
    let hung = server.full_pool(1, &[]).await.remove(0);
    let is_daemon =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "berthd\n");
    process::of_machine(&hung)
        .into_iter()
        .filter(is_daemon)
        .for_each(|pid| process::signal(pid, Signal::SIGSTOP));
    let project = server.open("unlucky").await;
    assert!(!server.is_warm(&project).await && project.reason.is_none());
    assert_eq!(server.client.machine(&hung).await.unwrap().project, Some(project.id));
    wait::until("the hung machine to end", async || process::of_machine(&hung).is_empty().then_some(()))
        .await;
}

#[tokio::test]
async fn a_used_machine_that_a_restored_database_takes_for_blank_is_neither_claimed_nor_destroyed() {
    let mut server = embedded(&[(SIZE, "1")]).await;
    let used = server.full_pool(1, &[]).await;
    let backup = server.scratch().to_owned();
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        let _ = fs::remove_file(to.join("berth.db-shm"));
        for name in ["berth.db", "berth.db-wal"] {
            fs::copy(from.join(name), to.join(name)).unwrap();
        }
    };
    server.kill();
    copy(&server.data_dir, &backup);
    server.start_again().await;
    server.full_pool(1, &[]).await;
    let project = server.open("first").await;
    assert_eq!(machine(&project), &used[0]);
    server.bash(&project, "echo private > private.txt").await;

    server.kill();
    copy(&backup, &server.data_dir);
    server.start_again().await;
    assert_ne!(machine(&server.open("second").await), &used[0]);
    server.full_pool(1, &used).await;
    server.stop().await;
    assert!(crate::berth::workspace(&server, &project).join("private.txt").exists());
}

#[tokio::test]
async fn a_database_that_forgets_a_claim_under_a_running_server_gives_the_machine_to_nobody_else() {
    let postgres = berth_harness::postgres::Postgres::start().await;
    let server = embedded(&[(SIZE, "1"), ("BERTH_DATABASE_URL", &postgres.url)]).await;
    server.full_pool(1, &[]).await;
    let first = server.open("first").await;
    server.bash(&first, "echo private > private.txt").await;

    let database = sqlx::PgPool::connect(&postgres.url).await.unwrap();
    let rewind = "UPDATE machines SET state = 'retired' WHERE state = 'blank';
                  UPDATE machines SET state = 'blank', project_id = NULL, owner_id = NULL, slot = 0 WHERE state = 'live';
                  DELETE FROM projects";
    // The keeper may be refilling the slot at this very moment.
    wait::until("the rewind", async || sqlx::raw_sql(rewind).execute(&database).await.ok()).await;
    let second = server.open("second").await;
    assert_ne!(machine(&second), machine(&first));
    assert_eq!(server.bash(&second, "ls").await, "");
    wait::until("a warning", async || server.log().contains("has had a project").then_some(())).await;
    assert!(crate::berth::workspace(&server, &first).join("private.txt").exists());
}

#[tokio::test]
async fn a_kill_around_any_step_of_the_pool_leaves_it_full_and_no_machine_unknown() {
    const CRASH_AT: &str = "BERTH_TEST_CRASH_AT";
    let steps = [
        ("recording a blank machine", 2),
        ("creating a blank machine", 2),
        ("recording a claim in starting", 1),
    ];
    let points = steps
        .into_iter()
        .flat_map(|(step, pass)| ["before", "after"].map(|side| format!("{side} {step}#{pass}")));
    let runs = points.map(async |point| {
        let mut server = embedded(&[(SIZE, "1"), (CRASH_AT, &point)]).await;
        server.full_pool(1, &[]).await;
        // The crash may take the answer with it.
        let _ = server.client.create(&CreateProject::new("crashing"), Wait::No).await;
        wait::until(&point, async || server.ended()).await;
        server.set(CRASH_AT, "nowhere");
        server.start_again().await;
        let project = server.open("crashing").await;
        server.bash(&project, "true").await;
        let blanks = server.full_pool(1, &[]).await;
        only(&server, &[blanks[0].clone(), machine(&project).clone()]).await;
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn the_server_of_a_single_command_keeps_no_pool() {
    let mut server = embedded(&[]).await;
    server.stop().await;
    let mut run = berth_harness::server::berth(crate::berth::BERTH, &server.data_dir);
    let output = run.env(SIZE, "2").args(["run", "once", "--", "true"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    server.start_again().await;
    assert_eq!(server.machines(MachineState::Destroyed).await.len(), 1);
}
