//! Closing while the forge is down, or while something cannot be saved.

use std::fs;

use berth_client::{Force, LeftOutReason, Project, ProjectState, Wait};
use berth_harness::{checkout::Checkout, gitea::Gitea, process, scenarios::machine, user::SETTLED};
use nix::sys::signal::Signal;

use crate::berth::{clone, embedded, is, on_forge, on_github, reason, remains};

fn delivered(project: &Project) -> bool {
    project.receipt.as_ref().is_some_and(|receipt| receipt.commit.is_some())
}

#[tokio::test]
async fn with_the_forge_down_a_close_is_blocked_and_finishes_by_itself_when_it_is_back() {
    let gitea = Gitea::start().await;
    let server = on_forge(&gitea.env(), &[("BERTH_CLOSE_PATIENCE", "2s")]).await;
    let project = server.open("outage").await;
    server.until(&project, "the first push", |project| project.saved.pushed.is_some()).await;
    gitea.stop();
    server.bash(&project, "echo during > during.txt").await;

    let blocked = server.try_close(&project, None).await;
    assert_eq!((blocked.state, reason(&blocked)), (ProjectState::Blocked, "forge_unavailable"));
    assert_eq!(blocked.saved.error.as_ref().unwrap().code, "forge_unavailable");
    assert!(
        blocked.receipt.is_none() && blocked.closes_at.is_some() && machine(&blocked) == machine(&project)
    );
    assert_eq!(server.bash(&project, "cat during.txt; echo blocked > blocked.txt").await, "during\n");

    gitea.restart().await;
    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    let clone = Checkout::of_receipt(&closed, &gitea.git_env());
    assert_eq!(
        clone.bash("git branch --show-current; cat during.txt blocked.txt"),
        "main\nduring\nblocked\n"
    );
    assert!(closed.saved.error.is_none() && !remains(&server, &project));
}

#[tokio::test]
async fn a_project_runs_and_saves_before_the_forge_has_made_its_repository() {
    let (server, github) = on_github(&[]).await;
    github.set(|rules| rules.down = true);
    let project = server.open("early").await;
    server.bash(&project, "echo early > early.txt").await;
    assert!(!server.client.checkpoint(&project.id, Wait::No).await.unwrap().pushed);
    let waiting = server.until(&project, "the forge's error", |project| project.saved.error.is_some()).await;
    assert!(waiting.repository.is_none() && waiting.saved.error.unwrap().retry_at.is_some());

    github.set(|rules| rules.down = false);
    let checkpoint = server.client.checkpoint(&project.id, SETTLED).await.unwrap();
    let pushed = server.client.get(&project.id).await.unwrap();
    assert!(checkpoint.pushed && checkpoint.commit.is_some() && pushed.saved.pushed == checkpoint.commit);
    let autosave = Checkout::try_clone(&pushed, Some("berth/autosave"), &github.git_env()).unwrap();
    assert_eq!(autosave.read("early.txt").unwrap(), "early\n");
}

#[tokio::test]
async fn keep_saved_frees_the_machine_in_an_outage_and_the_outbox_drains_even_after_a_restart() {
    let (mut server, github) = on_github(&[]).await;
    let project = server.open("kept").await;
    github.set(|rules| rules.down = true);
    server.bash(&project, "echo kept > kept.txt").await;

    let closed = server.try_close(&project, Some(Force::KeepSaved)).await;
    assert_eq!(
        (closed.state, closed.receipt.as_ref().unwrap().forced),
        (ProjectState::Closed, Some(Force::KeepSaved))
    );
    assert!(!delivered(&closed) && !remains(&server, &project));
    let refusal = server.client.delete(&project.id).await.unwrap_err();
    assert_eq!(refusal.problem().unwrap().code, "work_not_pushed");

    server.kill();
    github.set(|rules| rules.down = false);
    server.start_again().await;
    let drained = server.until(&project, "the receipt to be completed", delivered).await;
    assert_eq!(
        Checkout::of_receipt(&drained, &github.git_env()).bash("git branch --show-current; cat kept.txt"),
        "main\nkept\n"
    );
    server.client.delete(&project.id).await.unwrap();
    assert_eq!(github.repositories().len(), 1, "the repository outlives the project");
}

#[tokio::test]
async fn discard_frees_even_a_frozen_machine_and_what_was_saved_stays() {
    let server = embedded(&[]).await;
    let project = server.open("discarded").await;
    server.bash(&project, "echo saved > saved.txt").await;
    server.client.checkpoint(&project.id, Wait::No).await.unwrap();
    let is_daemon =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "berthd\n");
    let daemon: Vec<_> = process::of_machine(machine(&project)).into_iter().filter(is_daemon).collect();
    assert_eq!(daemon.len(), 2, "init and its worker");
    daemon.into_iter().for_each(|pid| process::signal(pid, Signal::SIGSTOP));

    server.client.close(&project.id, &Default::default(), Wait::No).await.unwrap();
    let closed = server.try_close(&project, Some(Force::Discard)).await;
    assert_eq!((closed.state, closed.receipt.unwrap().forced), (ProjectState::Closed, Some(Force::Discard)));
    assert!(!remains(&server, &project));
    let drained = server.until(&project, "the receipt to be completed", delivered).await;
    assert_eq!(clone(&drained).bash("git branch --show-current; cat saved.txt"), "berth/autosave\nsaved\n");
    assert_eq!(server.bash(&server.open("discarded").await, "cat saved.txt").await, "saved\n");
}

#[tokio::test]
async fn the_operators_limit_forces_a_blocked_close_and_loses_nothing() {
    let (server, github) = on_github(&[("BERTH_BLOCKED_LIMIT", "1s")]).await;
    github.set(|rules| rules.down = true);
    let project = server.open("overdue").await;
    server.bash(&project, "echo work > work.txt").await;
    server.client.close(&project.id, &Default::default(), Wait::No).await.unwrap();

    let closed = server.until(&project, "the close to be forced", is(ProjectState::Closed)).await;
    assert_eq!(
        (reason(&closed), closed.receipt.as_ref().unwrap().forced),
        ("blocked_limit", Some(Force::KeepSaved))
    );
    github.set(|rules| rules.down = false);
    let drained = server.until(&project, "the receipt to be completed", delivered).await;
    assert_eq!(Checkout::of_receipt(&drained, &github.git_env()).read("work.txt").unwrap(), "work\n");
}

#[tokio::test]
async fn open_cancels_a_blocked_close_and_keeps_the_machine() {
    let (server, github) = on_github(&[]).await;
    let project = server.open("cancelled").await;
    github.set(|rules| rules.down = true);
    server.bash(&project, "echo one > work.txt").await;
    assert_eq!(server.try_close(&project, None).await.state, ProjectState::Blocked);

    assert_eq!(machine(&server.open("cancelled").await), machine(&project));
    github.set(|rules| rules.down = false);
    server.bash(&project, "echo two >> work.txt").await;
    let closed = server.close(&project).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("work.txt").unwrap(), "one\ntwo\n");
}

#[tokio::test]
async fn reopening_waits_for_the_forge_rather_than_offer_an_empty_workspace() {
    let (server, github) = on_github(&[]).await;
    let project = server.open("waiting").await;
    server.bash(&project, "echo work > work.txt").await;
    server.close(&project).await;
    github.set(|rules| rules.down = true);

    server.client.open(&project.id, Wait::No).await.unwrap();
    let waiting = server.until(&project, "a reason", |project| project.reason.is_some()).await;
    assert_eq!((waiting.state, reason(&waiting)), (ProjectState::Starting, "forge_unavailable"));
    let closed = server.close(&project).await;
    assert!(delivered(&closed), "the earlier receipt stands, with no need of the forge");

    server.client.open(&project.id, Wait::No).await.unwrap();
    server.until(&project, "a reason", |project| project.reason.is_some()).await;
    github.set(|rules| rules.down = false);
    let running = server.until(&project, "the project to run", is(ProjectState::Running)).await;
    assert_eq!((server.bash(&project, "cat work.txt").await.as_str(), running.reason), ("work\n", None));
}

#[tokio::test]
async fn a_file_that_cannot_be_saved_blocks_the_close_until_it_is_removed() {
    let server = embedded(&[]).await;
    let project = server.open("large").await;
    server.bash(&project, "echo small > small.txt; truncate -s 101M huge.bin").await;

    let blocked = server.try_close(&project, None).await;
    assert_eq!((blocked.state, reason(&blocked)), (ProjectState::Blocked, "files_not_saved"));
    assert_eq!(blocked.reason.unwrap().paths, ["huge.bin"]);
    assert_eq!(blocked.saved.left_out[0].reason, LeftOutReason::TooLarge);

    // The close must not resume, and so end this command, while it is still mending.
    server.bash(&project, "mv huge.bin /tmp; sleep 3; gzip -c /tmp/huge.bin > huge.gz").await;
    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(clone(&closed).bash("ls"), "huge.gz\nsmall.txt\n");
}

#[tokio::test]
async fn nothing_is_pushed_to_a_repository_that_has_been_made_public() {
    let (server, github) = on_github(&[]).await;
    let project = server.open("public").await;
    server.client.checkpoint(&project.id, SETTLED).await.unwrap();
    let project = server.client.get(&project.id).await.unwrap();
    let name = &project.repository.as_ref().unwrap().full_name;
    github.set_visibility(name, "public");
    server.bash(&project, "echo private > private.txt").await;

    let blocked = server.try_close(&project, None).await;
    assert_eq!(
        (reason(&blocked), blocked.repository.as_ref().unwrap().private),
        ("repository_public", false)
    );
    let public = Checkout::try_clone(&project, None, &github.git_env()).unwrap();
    assert_eq!(public.bash("git log --all --format=%H -- private.txt"), "");

    github.set_visibility(name, "private");
    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("private.txt").unwrap(), "private\n");
}
