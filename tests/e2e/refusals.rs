//! Files and commits that the forge will not take.

use berth_client::{Force, LeftOutReason, Project, ProjectState, Wait};
use berth_harness::{checkout::Checkout, github::GitHub, server::Server};
use futures::future::join_all;

use crate::{
    berth::{is, on_github, reason},
    forge_trouble::{pushed, shown, told},
};

const SECRET: &str = "sk_live_1234";

/// With push protection, and without the workflow permission.
async fn strict() -> (Server, GitHub) {
    let (server, github) = on_github(&[]).await;
    github.set(|rules| (rules.secret, rules.scopes) = (Some(SECRET.into()), vec!["repo"]));
    (server, github)
}

fn refused(project: &Project) -> Vec<&str> {
    let refused = project.saved.left_out.iter().filter(|entry| entry.reason == LeftOutReason::Refused);
    refused.map(|entry| entry.path.as_str()).collect()
}

fn autosave(project: &Project, github: &GitHub) -> Checkout {
    Checkout::try_clone(project, Some("berth/autosave"), &github.git_env()).unwrap()
}

async fn blocked(server: &Server, project: &Project, code: &str) -> Vec<String> {
    let blocked = server.try_close(project, None).await;
    assert_eq!((blocked.state, reason(&blocked)), (ProjectState::Blocked, code), "{:?}", blocked.reason);
    blocked.reason.unwrap().paths
}

async fn closed(server: &Server, project: &Project, github: &GitHub) -> Checkout {
    let closed = server.until(project, "the close to finish", is(ProjectState::Closed)).await;
    assert!(refused(&closed).is_empty() && !closed.receipt.as_ref().unwrap().lost, "{closed:?}");
    Checkout::of_receipt(&closed, &github.git_env())
}

#[tokio::test]
async fn a_refused_file_is_left_out_and_blocks_the_close_until_it_is_mended_or_removed() {
    let (server, github) = strict().await;
    let workflows: Vec<_> = (1..=7).map(|n| format!(".github/workflows/{n}.yml")).collect();
    let cases = [
        (
            "secret",
            format!("echo {SECRET} >> 'my config.js'"),
            vec!["my config.js".to_owned()],
            "echo mended > 'my config.js'",
            "mended\n",
        ),
        (
            "workflow",
            format!("mkdir -p .github/workflows; touch {}", workflows.join(" ")),
            workflows,
            "rm -r .github",
            "before\n",
        ),
    ];
    let cases = cases.map(async |(word, spoil, paths, mend, config)| {
        let project = server.open(word).await;
        server.bash(&project, "echo before > 'my config.js'").await;
        pushed(&server, &project).await;
        server.bash(&project, &format!("{spoil}; echo one > rest.txt")).await;
        let acknowledged = server.client.checkpoint(&project.id, Wait::No).await.unwrap().commit.unwrap();
        let settled =
            |project: &Project| refused(project) == paths && project.saved.pushed == project.saved.checkpoint;
        server.until(&project, "the files to be left out", settled).await;
        server.bash(&project, "echo two >> rest.txt").await;
        let project = pushed(&server, &project).await;
        let error = shown(&server, &project, "content_refused").await;
        assert!(error.detail.contains(word) && error.paths == paths, "{error:?}");

        let saved = autosave(&project, &github);
        assert_eq!(saved.bash("git ls-files; cat *"), "my config.js\nrest.txt\nbefore\none\ntwo\n");
        let accounted = saved.bash("git log --format='%H %(trailers:key=Berth-Supersedes,valueonly)'");
        assert!(accounted.contains(acknowledged.as_str()), "{acknowledged} is not in {accounted}");

        assert_eq!(blocked(&server, &project, "files_not_saved").await, paths);
        server.bash(&project, mend).await;
        let clone = closed(&server, &project, &github).await;
        assert_eq!(clone.bash("git branch --show-current; cat *"), format!("main\n{config}one\ntwo\n"));
    });
    join_all(cases).await;
}

#[tokio::test]
async fn a_checkpoint_with_nothing_but_a_refused_file_is_recorded_and_a_close_offers_it_again() {
    let (server, github) = strict().await;
    let project = pushed(&server, &server.open("allowed").await).await;
    github.set(|rules| rules.down = true);
    server.bash(&project, &format!("echo {SECRET} > key.js")).await;
    let acknowledged = server.client.checkpoint(&project.id, Wait::No).await.unwrap().commit.unwrap();
    github.set(|rules| rules.down = false);
    let settled = |project: &Project| {
        refused(project) == ["key.js"] && project.saved.pushed == project.saved.checkpoint
    };
    server.until(&project, "the file to be left out", settled).await;
    let superseded =
        autosave(&project, &github).bash("git log --format='%(trailers:key=Berth-Supersedes,valueonly)'");
    assert_eq!(superseded.trim(), acknowledged.as_str());

    github.set(|rules| rules.secret = None);
    let clone = Checkout::of_receipt(&server.close(&project).await, &github.git_env());
    assert_eq!(clone.read("key.js").unwrap().trim(), SECRET);
}

#[tokio::test]
async fn a_refused_history_never_stops_the_files_and_blocks_the_close_until_it_is_rewritten() {
    let (server, github) = strict().await;
    let project = pushed(&server, &server.open("history").await).await;
    // The secret is never in the workspace, so no checkpoint can have it.
    let leak = format!(
        "git update-index --add --cacheinfo 100644,$(echo {SECRET} | git hash-object -w --stdin),key.js
         git commit -qm Leak; git rm -q --cached key.js; git commit -qm Unleak"
    );
    server.bash(&project, &leak).await;
    assert_eq!(shown(&server, &project, "content_refused").await.paths, ["key.js"]);
    server.bash(&project, "echo later > later.txt").await;
    let later = server.client.checkpoint(&project.id, Wait::No).await.unwrap().commit;
    server.until(&project, "the files to be pushed", |project| project.saved.pushed == later).await;

    assert_eq!(blocked(&server, &project, "content_refused").await, ["key.js"]);
    server.bash(&project, "git reset -q HEAD~2; git add .; git commit -qm Clean").await;
    assert_eq!(
        closed(&server, &project, &github).await.bash("git branch --show-current; git log --format=%s; ls"),
        "main\nClean\nStart the project\nlater.txt\n"
    );
}

#[tokio::test]
async fn a_file_that_is_refused_after_its_machine_has_gone_stays_in_the_outbox_for_the_next() {
    let (server, github) = strict().await;
    let project = pushed(&server, &server.open("orphan").await).await;
    github.set(|rules| rules.down = true);
    // The forge names these one at a time, and they are more than one attempt finds.
    let unnamed = "mkdir -p .github/workflows; touch .github/workflows/{1..6}.sh";
    server.bash(&project, &format!("echo {SECRET} > key.js; echo rest > rest.txt; {unnamed}")).await;
    assert_eq!(server.try_close(&project, Some(Force::KeepSaved)).await.state, ProjectState::Closed);
    github.set(|rules| rules.down = false);
    server.until(&project, "every refusal", |project| refused(project).len() == 7).await;
    told(&server, &project, "content_refused", "open the project").await;
    assert_eq!(autosave(&project, &github).bash("git ls-files"), "rest.txt\n");
    assert_eq!(
        server.client.delete(&project.id).await.unwrap_err().problem().unwrap().code,
        "work_not_pushed"
    );

    let again = server.open("orphan").await;
    assert_eq!(server.bash(&again, "cat key.js; echo mended > key.js; rm -r .github").await.trim(), SECRET);
    server.try_close(&again, None).await;
    assert_eq!(closed(&server, &again, &github).await.bash("cat *"), "mended\nrest\n");
}

#[tokio::test]
async fn a_forced_close_delivers_the_files_past_a_refused_history_and_a_secret_that_is_gone() {
    let (server, github) = strict().await;
    let project = pushed(&server, &server.open("forced").await).await;
    github.set(|rules| rules.down = true);
    server.bash(&project, &format!("echo {SECRET} > key.js; git add .; git commit -qm Leak")).await;
    server.client.checkpoint(&project.id, Wait::No).await.unwrap();
    server.bash(&project, "echo mended > key.js").await;
    server.try_close(&project, Some(Force::KeepSaved)).await;
    github.set(|rules| rules.down = false);

    let delivered = |project: &Project| project.receipt.as_ref().unwrap().commit.is_some();
    let closed = server.until(&project, "the receipt to be completed", delivered).await;
    assert!(!closed.receipt.as_ref().unwrap().lost);
    assert_eq!(
        Checkout::of_receipt(&closed, &github.git_env()).bash("git log --format=%s; cat key.js"),
        "Save the workspace at close\nStart the project\nmended\n"
    );
    assert_eq!(
        server.bash(&server.open("forced").await, "git log -1 --format=%s; cat key.js").await,
        "Leak\nmended\n"
    );
}
