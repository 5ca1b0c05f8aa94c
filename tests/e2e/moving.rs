//! Moving a project to a new repository.

use std::time::Duration;

use berth_client::{Force, Project, ProjectState};
use berth_harness::{checkout::Checkout, github::GitHub, server::Server};

use crate::{
    berth::{is, on_github, reason},
    forge_trouble::{full_name, pushed, told},
};

const SUMMARY: &str = "git branch --show-current; git log --format=%s; cat a";
const DELIVERED: &str = "main\nSave the workspace at close\nOne\nStart the project\none\ntwo\n";

async fn with_work(server: &Server, canvas: &str) -> Project {
    let project = server.open(canvas).await;
    server.bash(&project, "echo one > a; git add a; git commit -qm One; git branch side").await;
    pushed(server, &project).await
}

fn refs(project: &Project, github: &GitHub) -> String {
    Checkout::try_clone(project, None, &github.git_env()).unwrap().bash("git ls-remote --symref origin")
}

async fn refusal(server: &Server, project: &Project) -> (u16, String) {
    let error = server.client.move_repository(&project.id).await.unwrap_err();
    let problem = error.problem().unwrap();
    (problem.status, problem.code.clone())
}

#[tokio::test]
async fn a_move_copies_every_branch_and_tag_and_leaves_the_old_repository_as_it_is() {
    let (server, github) = on_github(&[]).await;
    let old = with_work(&server, "copied").await;
    Checkout::try_clone(&old, None, &github.git_env())
        .unwrap()
        .bash("git tag -am One v1; git push -q origin HEAD:a-first-by-name v1");
    let before = refs(&old, &github);
    github.set_archived(full_name(&old), true);
    github.set(|rules| rules.down = true);
    assert_eq!(refusal(&server, &old).await, (503, "forge_unavailable".into()));

    github.set(|rules| (rules.down, rules.hide_new_for) = (false, Duration::from_millis(500)));
    let moved = server.client.move_repository(&old.id).await.unwrap();
    assert_eq!(full_name(&moved), format!("{}-2", full_name(&old)));
    assert_eq!(refs(&moved, &github), before);
    // The orchestrator's working copy is enough.
    github.delete(full_name(&moved));
    let moved = server.client.move_repository(&old.id).await.unwrap();
    assert_eq!(refs(&moved, &github), before);
    server.bash(&moved, "echo two >> a").await;
    let closed = server.close(&moved).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).bash(SUMMARY), DELIVERED);
    assert_eq!(refs(&old, &github), before);

    let again = server.client.move_repository(&old.id).await.unwrap();
    assert_eq!((again.state, full_name(&again)), (ProjectState::Closed, &*format!("{}-4", full_name(&old))));
    assert_eq!(Checkout::of_receipt(&again, &github.git_env()).bash(SUMMARY), DELIVERED);
}

#[tokio::test]
async fn after_a_deletion_the_machine_sends_everything_again_and_a_blocked_close_finishes() {
    let (mut server, github) = on_github(&[]).await;
    let (replaced, idle, closed) = tokio::join!(
        with_work(&server, "replaced"),
        with_work(&server, "idle"),
        with_work(&server, "closed")
    );
    server.close(&closed).await;
    // The restart takes the orchestrator's own copies away.
    server.kill();
    github.replace(full_name(&replaced));
    github.delete(full_name(&idle));
    github.delete(full_name(&closed));
    server.start_again().await;
    assert_eq!(refusal(&server, &closed).await, (409, "nothing_to_move".into()));

    server.client.move_repository(&idle.id).await.unwrap();
    let resent =
        server.until(&idle, "its files, with no edit", |project| project.saved.pushed.is_some()).await;
    let autosave = Checkout::try_clone(&resent, Some("berth/autosave"), &github.git_env()).unwrap();
    assert_eq!(autosave.read("a").unwrap(), "one\n");

    server.bash(&replaced, "echo two >> a").await;
    told(&server, &replaced, "repository_missing", "move the project").await;
    assert_eq!(reason(&server.try_close(&replaced, None).await), "repository_missing");
    server.client.move_repository(&replaced.id).await.unwrap();
    let finished = server.until(&replaced, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(Checkout::of_receipt(&finished, &github.git_env()).bash(SUMMARY), DELIVERED);
    assert_eq!(refs(&replaced, &github), "", "the repository that took the name got nothing");
    assert_eq!(server.bash(&server.open("replaced").await, "git log -1 --format=%s side").await, "One\n");
}

#[tokio::test]
async fn keep_saved_after_a_deletion_first_takes_everything_from_the_machine() {
    let (mut server, github) = on_github(&[]).await;
    let project = with_work(&server, "forced").await;
    server.kill();
    github.delete(full_name(&project));
    server.start_again().await;
    server.bash(&project, "echo two >> a").await;
    assert_eq!(reason(&server.try_close(&project, None).await), "repository_missing");
    assert_eq!(server.try_close(&project, Some(Force::KeepSaved)).await.state, ProjectState::Closed);

    server.client.move_repository(&project.id).await.unwrap();
    let delivered =
        |project: &Project| project.receipt.as_ref().is_some_and(|receipt| receipt.commit.is_some());
    let closed = server.until(&project, "the final push", delivered).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).bash(SUMMARY), DELIVERED);
}
