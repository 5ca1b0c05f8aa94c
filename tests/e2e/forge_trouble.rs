//! A forge that fails, limits Berth or loses the repository: the error is shown, and the work arrives.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use berth_client::{Project, ProjectState, Wait};
use berth_harness::{
    checkout::Checkout,
    github::{Fault, GitHub, Operation},
    server::Server,
    user::SETTLED,
    wait,
};
use futures::future::join_all;

use crate::berth::{is, on_forge, on_github, reason};

/// Checkpoints, and gives the project once the forge has all that it holds.
pub async fn pushed(server: &Server, project: &Project) -> Project {
    assert!(server.client.checkpoint(&project.id, SETTLED).await.unwrap().pushed);
    server.client.get(&project.id).await.unwrap()
}

pub fn full_name(project: &Project) -> &str {
    &project.repository.as_ref().unwrap().full_name
}

/// Gives the error once the project shows it.
pub async fn shown(server: &Server, project: &Project, code: &str) -> berth_client::Fault {
    let shows = |project: &Project| project.saved.error.as_ref().is_some_and(|error| error.code == code);
    server.until(project, &format!("{} to show {code}", project.canvas_id), shows).await.saved.error.unwrap()
}

/// With nobody's help, the error goes and the forge has `work.txt`.
async fn recovers(server: &Server, github: &GitHub, project: &Project, work: &str) {
    let well = |project: &Project| {
        let saved = &project.saved;
        saved.error.is_none() && saved.pushed.is_some() && saved.pushed == saved.checkpoint
    };
    let project = server.until(project, &format!("{} to recover from {work}", project.canvas_id), well).await;
    let autosave = Checkout::try_clone(&project, Some("berth/autosave"), &github.git_env()).unwrap();
    assert_eq!(autosave.read("work.txt").unwrap().trim(), work);
}

async fn work(server: &Server, project: &Project, text: &str) {
    server.bash(project, &format!("echo '{text}' > work.txt")).await;
    server.client.checkpoint(&project.id, Wait::No).await.unwrap();
}

fn soon() -> SystemTime {
    SystemTime::now() + Duration::from_secs(1)
}

type Change = fn(&GitHub, &str);
/// Its name, the code and some of the words that show it, how it begins and how it ends.
type Trouble = (&'static str, &'static str, &'static str, Change, Change);

const HEAL: Change = |github, _| github.heal();
const SECONDARY: Fault = Fault::SecondaryLimit { status: 403, retry_after: Some(1) };

/// One project meets each of these in turn, and then closes.
async fn endure(troubles: &[Trouble]) {
    let (server, github) = on_github(&[]).await;
    let project = pushed(&server, &server.open("troubled").await).await;
    for (name, code, words, begin, end) in troubles {
        begin(&github, full_name(&project));
        work(&server, &project, name).await;
        let error = shown(&server, &project, code).await;
        assert!(error.detail.contains(words) && error.retry_at.is_some(), "{name}: {error:?}");
        assert!(!error.detail.contains(&github.token()), "{name}");
        end(&github, full_name(&project));
        recovers(&server, &github, &project, name).await;
    }
    let clone = Checkout::of_receipt(&server.close(&project).await, &github.git_env());
    assert_eq!(clone.read("work.txt").unwrap().trim(), troubles.last().unwrap().0);
    assert_eq!(github.repositories().len(), 1);
}

#[tokio::test]
async fn each_trouble_of_the_forge_is_shown_and_saving_goes_on_when_it_ends() {
    const DOWN: &str = "forge_unavailable";
    #[rustfmt::skip]
    let tables: [&[Trouble]; 3] = [
        &[
            ("a 500 from the API", DOWN, "500",
                |github, _| github.fail_always(Operation::GetRepositoryById, Fault::ServerError(500)), HEAL),
            ("a 503 to a fetch", DOWN, "503",
                |github, _| github.fail_always(Operation::Advertise, Fault::ServerError(503)), HEAL),
            ("a 502 to a push", DOWN, "502",
                |github, _| github.fail_always(Operation::Push, Fault::ServerError(502)), HEAL),
            ("a secondary limit", "forge_rate_limited", "rate limit",
                |github, _| github.fail_always(Operation::GetRepositoryById, SECONDARY), HEAL),
        ],
        &[
            ("a revoked token", "forge_unauthorized", "replace it",
                |github, _| github.set(|rules| rules.token_revoked = true),
                |github, _| github.set(|rules| rules.token_revoked = false)),
            ("an archived repository", "repository_archived", "Unarchive it",
                |github, name| github.set_archived(name, true), |github, name| github.set_archived(name, false)),
            ("an internal repository", "repository_public", "Make it private",
                |github, name| github.set_visibility(name, "internal"),
                |github, name| github.set_visibility(name, "private")),
            ("a protected autosave branch", "branch_protected", "berth/autosave",
                |github, _| github.set(|rules| rules.protected_branches = vec!["berth/autosave".into()]),
                |github, _| github.set(|rules| rules.protected_branches.clear())),
        ],
        &[("an API that hangs", DOWN, "did not answer",
            |github, _| github.fail_always(Operation::GetRepositoryById, Fault::Hang), HEAL)],
    ];
    join_all(tables.map(endure)).await;
}

#[tokio::test]
#[ignore = "waits a minute for git to give up"]
async fn a_push_that_hangs_is_given_up_and_tried_again() {
    let hang: Change = |github, _| github.fail_always(Operation::Push, Fault::Hang);
    endure(&[("a push that hangs", "forge_unavailable", "too slow", hang, HEAL)]).await;
}

#[tokio::test]
async fn the_primary_limit_is_waited_out_in_silence_and_the_close_then_finishes() {
    let (server, github) = on_github(&[]).await;
    let project = pushed(&server, &server.open("limited").await).await;
    // The limit keeps a second ahead until it has been seen, however slow the host is.
    let limit = async {
        loop {
            github.set(|rules| (rules.requests_left, rules.rate_limit_reset) = (0, soon()));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let meet = async {
        work(&server, &project, "limited").await;
        assert_eq!(reason(&server.try_close(&project, None).await), "forge_rate_limited");
    };
    let began = SystemTime::now();
    tokio::select! { biased; () = limit => {}, () = meet => {} }
    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("work.txt").unwrap(), "limited\n");
    let refused = github.log().iter().filter(|exchange| exchange.status == Some(403)).count() as u64;
    assert!(refused <= began.elapsed().unwrap().as_secs() + 1, "{refused} requests in spite of the limit");
}

#[tokio::test]
async fn work_waits_for_a_repository_that_is_throttled_and_then_too_new_to_be_seen() {
    let (server, github) = on_github(&[]).await;
    github.fail_always(
        Operation::CreateRepository,
        Fault::CreationThrottle { status: 422, retry_after: Some(1) },
    );
    github.set(|rules| {
        rules.hide_new_for = Duration::MAX;
        // As an organisation's ruleset does, before the branch exists.
        rules.protected_branches = vec!["main".into()];
    });
    let project = server.open("unborn").await;
    work(&server, &project, "early").await;
    told(&server, &project, "forge_rate_limited", "creation").await;
    github.heal();
    told(&server, &project, "repository_missing", "too new").await;
    github.set(|rules| rules.hide_new_for = Duration::ZERO);
    recovers(&server, &github, &project, "early").await;
    let closed = server.close(&project).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("work.txt").unwrap(), "early\n");
    assert_eq!(github.repositories().len(), 1);
}

#[tokio::test]
async fn losing_the_reply_to_every_push_neither_loses_nor_repeats_anything() {
    let (server, github) = on_github(&[("BERTH_CLOSE_PATIENCE", "2m")]).await;
    github.fail_once(Operation::CreateRepository, Fault::LoseReply);
    github.fail_always(Operation::Push, Fault::LoseReply);
    let project = server.open("unanswered").await;
    work(&server, &project, "lost").await;
    recovers(&server, &github, &project, "lost").await;
    github.fail_always(Operation::Push, Fault::TimeOut);
    server.bash(&project, "git add .; git commit -qm One; echo more >> work.txt").await;
    assert_eq!(
        Checkout::of_receipt(&server.close(&project).await, &github.git_env())
            .bash("git branch --show-current; git log --format=%s; cat work.txt"),
        "main\nSave the workspace at close\nOne\nStart the project\nlost\nmore\n"
    );
    assert_eq!(github.repositories().len(), 1);
}

#[tokio::test]
async fn a_token_file_that_is_replaced_is_used_without_a_restart() {
    let (github, directory) = (GitHub::start(), tempfile::tempdir().unwrap());
    let file = directory.path().join("token");
    fs::write(&file, github.token()).unwrap();
    let mut forge = github.env();
    forge.retain(|(name, _)| name != "BERTH_FORGE_TOKEN");
    let server = on_forge(&forge, &[("BERTH_FORGE_TOKEN_FILE", file.to_str().unwrap())]).await;
    let project = server.open("rotated").await;
    fs::write(&file, "").unwrap();
    pushed(&server, &project).await;

    let token = github.replace_token();
    work(&server, &project, "rotated").await;
    shown(&server, &project, "forge_unauthorized").await;
    fs::write(&file, format!("{token}\n")).unwrap();
    recovers(&server, &github, &project, "rotated").await;
    assert!(!server.log().contains(&token));
}

#[tokio::test]
async fn an_apps_expired_token_is_replaced_and_a_renamed_repository_is_followed() {
    let github = GitHub::start();
    // Too short a life for Berth to take a refused token for one that is merely new, and keep it.
    github.set(|rules| rules.app_token_life = Duration::from_secs(15 * 60 + 3));
    let server = on_forge(&github.app_env(), &[]).await;
    let project = pushed(&server, &server.open("renamed").await).await;
    github.expire_app_tokens();
    github.rename(full_name(&project), "acme/shop");
    let usurper = github.create(full_name(&project));
    work(&server, &project, "renamed").await;
    recovers(&server, &github, &project, "renamed").await;
    assert_eq!(full_name(&server.close(&project).await), "acme/shop");
    assert_eq!(fs::read_dir(usurper.path.join("refs/heads")).unwrap().count(), 0);
}

#[tokio::test]
async fn one_projects_trouble_holds_up_no_other() {
    let (server, github) = on_github(&[]).await;
    let open = async |canvas| pushed(&server, &server.open(canvas).await).await;
    let (hanging, deleted, well) = tokio::join!(open("hanging"), open("deleted"), open("well"));
    github.delete(full_name(&deleted));
    work(&server, &deleted, "deleted").await;
    shown(&server, &deleted, "repository_missing").await;
    let pushes = github.count(Operation::Push);
    github.fail_once(Operation::Push, Fault::Hang);
    work(&server, &hanging, "hanging").await;
    wait::until("the push that hangs", async || (github.count(Operation::Push) > pushes).then_some(())).await;

    work(&server, &well, "well").await;
    let closed = server.close(&well).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("work.txt").unwrap(), "well\n");
    let still = server.client.get(&hanging.id).await.unwrap().saved;
    assert_eq!((still.pushed, still.error), (hanging.saved.pushed, None), "it hung all the while");
}

/// Waits for the words too, since a push that the trouble cuts short may give the same code without them.
pub async fn told(server: &Server, project: &Project, code: &str, words: &str) {
    let has = |error: &berth_client::Fault| error.code == code && error.detail.contains(words);
    server.until(project, words, |project| project.saved.error.as_ref().is_some_and(has)).await;
}
