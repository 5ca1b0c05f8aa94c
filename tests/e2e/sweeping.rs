//! What is swept away, and what a database that is empty or restored from a backup leaves alone.

use std::{fs, path::Path};

use berth_client::{CloseProject, Project, ProjectState, Wait};
use berth_harness::{
    checkout::Checkout, github::Fault, github::Operation, process, scenarios::machine, server::Server,
    user::SETTLED, wait,
};

use crate::berth::{clone, embedded, is, on_github, remains, workspace};

/// An edit that is on the machine's disk and nowhere else.
const UNSAVED: &str = "echo only.here > .gitignore; echo work > only.here";

/// Makes the database in `to` that of `from`, while the server is down.
fn copy_database(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in ["berth.db", "berth.db-wal", "berth.db-shm"] {
        let _ = fs::remove_file(to.join(file));
        if from.join(file).exists() {
            fs::copy(from.join(file), to.join(file)).unwrap();
        }
    }
}

async fn back_up(server: &mut Server) {
    server.kill();
    copy_database(&server.data_dir, &server.scratch().join("backup"));
    assert!(server.scratch().join("backup/berth.db").exists());
    server.start_again().await;
}

/// With no backup, the database is empty afterwards.
async fn restore(server: &mut Server) {
    server.kill();
    copy_database(&server.scratch().join("backup"), &server.data_dir);
    server.start_again().await;
}

/// Plants what a crash leaves of a machine, and waits until a round of the janitor has removed it.
async fn sweep(server: &mut Server) {
    server.kill();
    let stray = server.data_dir.join("machines").join("mch_ffffffffffffffffffff.remains");
    fs::create_dir_all(stray.join("workspace")).unwrap();
    server.start_again().await;
    wait::until("the stray directory to go", async || (!stray.exists()).then_some(())).await;
}

fn assert_intact(server: &Server, project: &Project) {
    assert!(!process::of_machine(machine(project)).is_empty());
    assert_eq!(fs::read_to_string(workspace(server, project).join("only.here")).unwrap(), "work\n");
}

#[tokio::test]
async fn a_database_that_is_empty_or_older_than_a_machine_leaves_the_machine_alone() {
    for backed_up in [false, true] {
        let mut server = embedded(&[]).await;
        if backed_up {
            back_up(&mut server).await;
        }
        let project = server.open("forgotten").await;
        server.bash(&project, UNSAVED).await;
        restore(&mut server).await;
        server.client.get(&project.id).await.unwrap_err();
        sweep(&mut server).await;
        server.close(&server.open("forgotten").await).await;
        assert_intact(&server, &project);
        assert_eq!(server.log().contains("does not know this machine"), backed_up);
    }
}

#[tokio::test]
async fn a_machine_that_is_ahead_of_a_restored_database_goes_on_with_all_its_work() {
    let (mut server, github) = on_github(&[]).await;
    let project = server.open("ahead").await;
    server.bash(&project, "echo one > one").await;
    server.client.checkpoint(&project.id, SETTLED).await.unwrap();
    back_up(&mut server).await;

    // A close that is cancelled leaves the machine refusing commands of all earlier generations.
    github.set(|rules| rules.down = true);
    assert_eq!(server.try_close(&project, None).await.state, ProjectState::Blocked);
    server.open("ahead").await;
    github.set(|rules| rules.down = false);
    server.bash(&project, "echo two > two; git add two; git commit -qm Two").await;
    let pushed = server.client.checkpoint(&project.id, SETTLED).await.unwrap().commit.unwrap();
    restore(&mut server).await;
    wait::until("the machine", async || server.log().contains("ahead of the store").then_some(())).await;

    server.bash(&project, "echo three > three").await;
    let clone = Checkout::of_receipt(&server.close(&project).await, &github.git_env());
    assert_eq!(clone.bash("cat one two three; git log -1 --format=%s HEAD^"), "one\ntwo\nthree\nTwo\n");
    clone.bash(&format!("git merge-base --is-ancestor {pushed} origin/berth/autosave"));
}

#[tokio::test]
async fn a_backup_from_the_middle_of_a_close_does_not_destroy_what_was_done_after_it() {
    let (mut server, github) = on_github(&[("BERTH_CLOSE_PATIENCE", "10m")]).await;
    let project = server.open("cancelled").await;
    server.bash(&project, "echo one > one").await;
    server.client.checkpoint(&project.id, SETTLED).await.unwrap();
    github.fail_always(Operation::Advertise, Fault::ServerError(503));
    server.client.close(&project.id, &CloseProject::default(), Wait::No).await.unwrap();
    server.until(&project, "a final push to fail", |project| project.reason.is_some()).await;
    back_up(&mut server).await;

    server.open("cancelled").await;
    server.bash(&project, "true").await;
    server.kill();
    fs::write(workspace(&server, &project).join("two"), "two\n").unwrap();
    github.heal();
    restore(&mut server).await;

    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).bash("cat one two"), "one\ntwo\n");
    assert!(!remains(&server, &project));
}

#[tokio::test]
async fn a_restored_database_reopens_a_project_with_what_the_forge_got_after_the_backup() {
    let mut server = embedded(&[]).await;
    let project = server.open("behind").await;
    server.bash(&project, "echo one > one").await;
    server.close(&project).await;
    back_up(&mut server).await;
    server.bash(&server.open("behind").await, "echo two > two").await;
    server.close(&project).await;
    restore(&mut server).await;

    server.bash(&server.open("behind").await, "echo three > three").await;
    let closed = server.close(&project).await;
    assert_eq!(closed.receipt.as_ref().unwrap().branch.as_deref(), Some("main"));
    assert_eq!(clone(&closed).bash("cat one two three"), "one\ntwo\nthree\n");
}
