//! An App's installation and tokens.

use std::time::Duration;

use berth_harness::{
    github::{APP_ID, Operation, Rules, git_env},
    wait,
};
use berth_orchestrator::{
    config::{GitHubAuth, GitHubForge},
    forge::{Forge, Repository, Trouble},
};
use secrecy::ExposeSecret;
use serde_json::json;

use super::{Account, StandIn, connect, start};
use crate::forge::{MARKER, checkout::Checkout, checkout_of};

async fn git_token(forge: &dyn Forge, repository: &Repository) -> String {
    forge.credential(repository).await.unwrap().unwrap().password.expose_secret().to_owned()
}

#[tokio::test]
async fn the_token_for_git_reaches_only_the_contents_of_its_own_repository() {
    let (github, forge) = start(Account::App);
    let (mine, other) =
        (forge.create("mine", MARKER).await.unwrap(), forge.create("other", MARKER).await.unwrap());
    let env = git_env("x-access-token", &git_token(&*forge, &mine).await);
    let permissions = &github.log().pop().unwrap().body["permissions"];
    assert_eq!(*permissions, json!({ "contents": "write", "metadata": "read", "workflows": "write" }));

    Checkout::new(&mine.clone_url, env.clone()).remote_refs().unwrap();
    assert_eq!(Checkout::new(&other.clone_url, env).remote_refs().unwrap_err().trouble, Trouble::Missing);
}

#[tokio::test]
async fn a_token_is_reused_only_while_it_has_time_to_spare() {
    for (minutes, reused) in [(60, true), (12, false)] {
        let (github, forge) = start(Account::App);
        github.set(|rules| rules.app_token_life = Duration::from_secs(minutes * 60));
        let repository = forge.create("demo", MARKER).await.unwrap();
        assert_eq!(git_token(&*forge, &repository).await == git_token(&*forge, &repository).await, reused);
    }
}

#[tokio::test]
async fn a_token_that_is_too_new_to_be_accepted_is_kept_until_it_is() {
    let (github, forge) = start(Account::App);
    let repository = forge.create("demo", MARKER).await.unwrap();
    let minted = github.count(Operation::MintToken);
    github.set(|rules| rules.app_token_lag = Duration::MAX);
    for _attempt in 0..2 {
        let error = forge.inspect(&repository).await.unwrap_err();
        assert!(error.trouble == Trouble::Unavailable && error.retry_after.is_some(), "{error:?}");
    }
    github.set(|rules| rules.app_token_lag = Duration::ZERO);
    forge.inspect(&repository).await.unwrap();
    assert_eq!(github.count(Operation::MintToken), minted + 1);
}

#[tokio::test]
async fn creation_completes_although_every_new_token_lags() {
    let (github, forge) = start(Account::App);
    github.set(|rules| rules.app_token_lag = Duration::from_millis(500));
    wait::until("the repository", async || forge.create("demo", MARKER).await.ok()).await;
    assert_eq!(github.count(Operation::CreateRepository), 1);
    assert!(!github.repository("acme/demo").actions);
}

#[tokio::test]
async fn a_token_that_dies_early_is_replaced_by_the_inspection_before_a_push() {
    let (github, forge) = start(Account::App);
    let repository = forge.create("demo", MARKER).await.unwrap();
    let stale = checkout_of(&*forge, &repository).await;
    github.expire_app_tokens();
    assert_eq!(stale.remote_refs().unwrap_err().trouble, Trouble::Unauthorized);

    wait::until("a new token", async || forge.inspect(&repository).await.ok()).await;
    checkout_of(&*forge, &repository).await.remote_refs().unwrap();
}

#[tokio::test]
async fn a_repository_that_another_orchestrator_made_is_within_reach() {
    let (github, forge) = start(Account::App);
    forge.create("earlier", MARKER).await.unwrap();
    let repository = connect(github.settings(Account::App)).create("demo", MARKER).await.unwrap();
    assert_eq!(forge.inspect(&repository).await.unwrap(), repository);
    assert_eq!(forge.create("demo", MARKER).await.unwrap(), repository);
}

#[tokio::test]
async fn what_is_wrong_with_the_installation_is_named() {
    type Spoil = fn(&mut Rules);
    let cases: [(Spoil, _, _); 4] = [
        (|rules| rules.app_installed = false, Trouble::Forbidden, "not installed on acme"),
        (|rules| rules.app_suspended = true, Trouble::Forbidden, "suspended"),
        (|rules| rules.app_permissions = vec!["contents"], Trouble::Forbidden, "administration"),
        (|rules| rules.clock_behind = Duration::from_secs(300), Trouble::Unauthorized, "clock"),
    ];
    for (spoil, trouble, cause) in cases {
        let (github, forge) = start(Account::App);
        github.set(spoil);
        for error in [forge.check().await.unwrap_err(), forge.create("demo", MARKER).await.unwrap_err()] {
            assert!(error.trouble == trouble && error.detail.contains(cause), "{cause}: {error:?}");
        }
    }
}

#[tokio::test]
async fn the_key_of_another_app_is_unauthorized() {
    let github = StandIn::start();
    let auth = GitHubAuth::App { id: APP_ID + 1, key: github.app_key().into() };
    let error = connect(GitHubForge { auth, ..github.settings(Account::App) }).check().await.unwrap_err();
    assert_eq!(error.trouble, Trouble::Unauthorized);
}
