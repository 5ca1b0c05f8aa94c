//! Where the final push puts the work, and what a reopened workspace is like.

use berth_client::Project;
use berth_harness::{checkout::Checkout, server::Server, user::SETTLED};

use crate::berth::{clone, embedded, on_github};

const COMMIT_ONE: &str = "echo one > a; git add a; git commit -qm One";

fn branch(project: &Project) -> &str {
    project.receipt.as_ref().unwrap().branch.as_deref().unwrap()
}

/// Pushes a commit to `main` as the owner would from a laptop.
async fn owner_pushes(server: &Server, project: &Project) {
    let project = server.until(project, "the first push", |project| project.saved.pushed.is_some()).await;
    Checkout::try_clone(&project, None, &[])
        .unwrap()
        .bash("echo mine > owner.txt; git add .; git commit -qm Owner; git push -q");
}

#[tokio::test]
async fn the_agents_commits_are_kept_and_uncommitted_work_is_one_commit_on_their_branch() {
    let server = embedded(&[]).await;
    let project = server.open("feature").await;
    server.bash(&project, &format!("{COMMIT_ONE}; git switch -qc feature/x; echo two >> a")).await;
    let closed = server.close(&project).await;
    assert_eq!(branch(&closed), "feature/x");
    assert_eq!(
        clone(&closed).bash("git log --format=%s; cat a"),
        "Save the workspace at close\nOne\nStart the project\none\ntwo\n"
    );
    let again = server
        .bash(&server.open("feature").await, "git status --short --branch; git log -1 --format=%s main")
        .await;
    assert_eq!(again, "## feature/x...origin/feature/x\nOne\n");
}

#[tokio::test]
async fn a_clean_workspace_is_pushed_as_it_is_and_its_stashes_come_back() {
    let server = embedded(&[]).await;
    let project = server.open("clean").await;
    let stashes = "echo x >> a; git stash push -qm first; echo y >> a; git stash push -qm second";
    let head = server.bash(&project, &format!("{COMMIT_ONE}; {stashes}; git rev-parse HEAD")).await;
    assert_eq!(clone(&server.close(&project).await).bash("git rev-parse HEAD"), head);
    let again = server
        .bash(&server.open("clean").await, "git stash list --format=%gs; git stash pop -q stash@{1}; cat a")
        .await;
    assert_eq!(again, "On main: second\nOn main: first\none\nx\n");
}

#[tokio::test]
async fn work_that_no_branch_can_take_goes_to_a_new_one() {
    let server = embedded(&[]).await;
    let conflict =
        "git switch -qc side; echo side > a; git commit -qam Side; git switch -q main; echo main > a
                    git commit -qam Main; git merge side &>/dev/null || true";
    for (canvas, script) in [
        ("detached", "git switch -q --detach"),
        ("merging", conflict),
        ("ours", "git switch -qc berth/autosave"),
    ] {
        let project = server.open(canvas).await;
        let on_disk = server.bash(&project, &format!("{COMMIT_ONE}; {script}; echo more >> a; cat a")).await;
        let closed = server.close(&project).await;
        assert!(branch(&closed).starts_with("berth/closed-"), "{canvas}: {}", branch(&closed));
        assert_eq!(
            clone(&closed).bash("cat a; git log -1 --format=%s origin/main"),
            format!("{on_disk}Start the project\n")
        );
        assert_eq!(server.bash(&server.open(canvas).await, "cat a").await, on_disk);
    }
}

#[tokio::test]
async fn what_the_owner_pushed_meanwhile_is_not_overwritten() {
    let server = embedded(&[]).await;
    let project = server.open("diverged").await;
    server.bash(&project, "echo agents > agents.txt").await;
    owner_pushes(&server, &project).await;
    let closed = server.close(&project).await;
    assert!(branch(&closed).starts_with("berth/closed-"));
    assert_eq!(clone(&closed).bash("ls; git ls-tree --name-only origin/main"), "agents.txt\nowner.txt\n");
    assert_eq!(server.bash(&server.open("diverged").await, "ls").await, "agents.txt\n");
}

#[tokio::test]
async fn reopening_a_clean_workspace_brings_what_the_owner_pushed() {
    let server = embedded(&[]).await;
    let project = server.open("followed").await;
    server.bash(&project, "echo agents > agents.txt").await;
    owner_pushes(&server, &server.close(&project).await).await;
    let again = server.open("followed").await;
    assert_eq!(
        server.bash(&again, "git status --short; ls; echo more >> agents.txt").await,
        "agents.txt\nowner.txt\n"
    );
    assert_eq!(
        clone(&server.close(&again).await).bash("git branch --show-current; cat *.txt"),
        "main\nagents\nmore\nmine\n"
    );
}

#[tokio::test]
async fn undoing_berths_own_commit_does_not_move_the_work_off_its_branch() {
    let server = embedded(&[]).await;
    let project = server.open("undone").await;
    server.bash(&project, "echo draft > a").await;
    server.close(&project).await;
    server
        .bash(
            &server.open("undone").await,
            "git reset -q HEAD~; echo final > a; git add a; git commit -qm Proper",
        )
        .await;
    let closed = server.close(&project).await;
    assert_eq!(
        clone(&closed).bash("git branch --show-current; cat a; git log --format=%s | grep -c Proper"),
        "main\nfinal\n1\n"
    );
}

#[tokio::test]
async fn a_protected_branch_is_left_alone() {
    let (server, github) = on_github(&[]).await;
    let project = server.open("protected").await;
    server.client.checkpoint(&project.id, SETTLED).await.unwrap();
    github.set(|rules| rules.protected_branches = vec!["main".into()]);
    server.bash(&project, "echo work > work.txt").await;
    let closed = server.close(&project).await;
    assert!(branch(&closed).starts_with("berth/closed-"));
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("work.txt").unwrap(), "work\n");
}

#[tokio::test]
async fn going_back_behind_a_pushed_commit_is_neither_hidden_nor_undone() {
    let server = embedded(&[]).await;
    let project = server.open("rewound").await;
    server.bash(&project, &format!("{COMMIT_ONE}; touch bad; git add bad; git commit -qm Bad")).await;
    server.close(&project).await;
    server.bash(&server.open("rewound").await, "git reset -q --hard HEAD~").await;
    for _ in 0..2 {
        assert_eq!(clone(&server.close(&project).await).bash("ls"), "a\n");
        assert_eq!(server.bash(&server.open("rewound").await, "ls").await, "a\n");
    }
}
