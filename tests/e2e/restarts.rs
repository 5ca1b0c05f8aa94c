//! The orchestrator, or a machine, ends without warning.

use std::fs;

use berth_client::{Project, ProjectState, Wait};
use berth_harness::{checkout::Checkout, postgres::Postgres, process, scenarios::machine, server, wait};

use crate::berth::{BERTH, clone, embedded, is, on_github, staged, workspace};

#[tokio::test]
async fn after_kill_9_the_next_orchestrator_adopts_its_machines_and_finishes_a_close() {
    let postgres = Postgres::start().await;
    for database in [&[][..], &[("BERTH_DATABASE_URL", postgres.url.as_str())]] {
        staged(&mut embedded(database).await, Vec::new(), async |stage| stage.orchestrator_killed().await)
            .await;
    }
}

#[tokio::test]
async fn after_a_reboot_an_embedded_machine_comes_back_with_even_its_unsaved_files() {
    let mut server = embedded(&[]).await;
    let project = server.open("rebooted").await;
    server
        .bash(&project, "echo ignored.txt > .gitignore; echo kept > ignored.txt; echo work > work.txt")
        .await;
    server.kill();
    process::kill_machine(machine(&project));
    server.start_again().await;

    assert_eq!(server.bash(&project, "cat ignored.txt work.txt").await, "kept\nwork\n");
    assert_eq!(machine(&server.client.get(&project.id).await.unwrap()), machine(&project));
    assert_eq!(clone(&server.close(&project).await).read("work.txt").unwrap(), "work\n");
}

#[tokio::test]
async fn a_vanished_machine_is_replaced_from_a_checkpoint_that_only_the_outbox_has() {
    let (mut server, github) = on_github(&[]).await;
    github.set(|rules| rules.down = true);
    let project = server.open("vanished").await;
    server.bash(&project, "echo one > a; git add a; git commit -qm One; echo two >> a").await;
    server.client.checkpoint(&project.id, Wait::No).await.unwrap();
    server.kill();
    process::end_machines_in(&server.data_dir);
    fs::remove_dir_all(server.data_dir.join("machines")).unwrap();
    server.start_again().await;

    let replaced = |now: &Project| now.state == ProjectState::Running && machine(now) != machine(&project);
    server.until(&project, "a new machine", replaced).await;
    assert_eq!(
        server.bash(&project, "git log -1 --format=%s; git status --short; cat a").await,
        "One\n M a\none\ntwo\n"
    );
    github.set(|rules| rules.down = false);
    assert_eq!(
        Checkout::of_receipt(&server.close(&project).await, &github.git_env()).read("a").unwrap(),
        "one\ntwo\n"
    );
}

#[tokio::test]
async fn a_machine_that_is_lost_while_blocked_ends_closed_with_a_receipt_that_says_so() {
    let (mut server, github) = on_github(&[]).await;
    github.set(|rules| rules.down = true);
    let project = server.open("lost").await;
    server.bash(&project, "echo work > work.txt").await;
    assert_eq!(server.try_close(&project, None).await.state, ProjectState::Blocked);
    server.kill();
    process::end_machines_in(&server.data_dir);
    fs::remove_dir_all(server.data_dir.join("machines")).unwrap();
    github.set(|rules| rules.down = false);
    server.start_again().await;

    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    assert!(closed.receipt.as_ref().unwrap().lost);
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("work.txt").unwrap(), "work\n");
}

#[tokio::test]
async fn a_shutdown_leaves_machines_working_and_they_save_their_backlog_afterwards() {
    let mut server = embedded(&[]).await;
    let project = server.open("backlog").await;
    let workspace = workspace(&server, &project);
    server
        .bash(&project, "(until test -e go; do sleep 0.05; done; echo alone > alone.txt) &>/dev/null &")
        .await;
    assert!(server.stop().await.success());
    fs::write(workspace.join("go"), "").unwrap();
    wait::until("the machine to write", async || workspace.join("alone.txt").exists().then_some(())).await;
    server.start_again().await;

    wait::until("the backlog to reach the forge", async || {
        let project = server.client.get(&project.id).await.ok()?;
        Checkout::try_clone(&project, Some("berth/autosave"), &[])
            .ok()?
            .read("alone.txt")
            .filter(|text| text == "alone\n")
    })
    .await;
}

#[tokio::test]
async fn a_server_with_the_wrong_encryption_key_refuses_to_start() {
    let mut first = embedded(&[]).await;
    first.stop().await;
    let mut second = server::berth(BERTH, &first.data_dir);
    second.arg("serve").env("BERTH_LISTEN", "127.0.0.1:0").env("BERTH_ENCRYPTION_KEY", "x".repeat(64));
    let output = second.output().unwrap();
    assert!(!output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("BERTH_ENCRYPTION_KEY is not the key"),
        "{output:?}"
    );
}
