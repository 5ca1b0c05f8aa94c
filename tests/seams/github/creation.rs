//! Creating and inspecting repositories while GitHub misbehaves.

use std::time::Duration;

use berth_harness::github::{Fault, Operation};
use berth_orchestrator::{
    config::{GitHubAuth, GitHubForge},
    forge::{Repository, Trouble},
};
use serde_json::{Value, json};

use super::{Account, StandIn, connect, start};
use crate::forge::MARKER;

#[tokio::test]
async fn a_creation_whose_reply_is_lost_is_not_sent_again_and_is_adopted() {
    for account in [Account::User, Account::Organisation, Account::App] {
        for fault in [Fault::LoseReply, Fault::TimeOut] {
            let (github, forge) = start(account);
            github.fail_once(Operation::CreateRepository, fault);
            assert_eq!(forge.create("demo", MARKER).await.unwrap_err().trouble, Trouble::Unavailable);
            assert_eq!(github.count(Operation::CreateRepository), 1);

            let repository = forge.create("demo", MARKER).await.unwrap();
            assert_eq!(github.count(Operation::CreateRepository), 1, "{account:?} {fault:?}");
            assert_eq!(github.repositories().len(), 1);
            assert!(!github.repository(&repository.full_name).actions);
        }
    }
}

#[tokio::test]
async fn a_repository_that_is_too_new_to_be_seen_is_waited_for_and_not_taken_for_anothers() {
    for account in [Account::User, Account::App] {
        let (github, forge) = start(account);
        github.set(|rules| rules.hide_new_for = Duration::MAX);
        for _attempt in 0..2 {
            let error = forge.create("demo", MARKER).await.unwrap_err();
            assert!(error.trouble == Trouble::Missing && error.retry_after.is_some(), "{error:?}");
        }
        github.set(|rules| rules.hide_new_for = Duration::ZERO);
        let repository = forge.create("demo", MARKER).await.unwrap();
        assert!(!github.repository(&repository.full_name).actions);
    }
}

#[tokio::test]
async fn two_orchestrators_that_race_get_the_same_repository() {
    for account in [Account::User, Account::App] {
        let (github, one) = start(account);
        let other = connect(github.settings(account));
        let (first, second) = tokio::join!(one.create("demo", MARKER), other.create("demo", MARKER));
        assert_eq!(first.unwrap(), second.unwrap());
    }
}

#[tokio::test]
async fn the_owners_own_repository_is_left_alone_whatever_the_case_of_its_name() {
    let (github, forge) = start(Account::User);
    github.create("octocat/DEMO");
    assert_eq!(forge.create("demo", MARKER).await.unwrap_err().trouble, Trouble::NameTaken);
    assert_eq!(github.count(Operation::CreateRepository), 0);
    assert!(github.repository("octocat/demo").actions);
}

#[tokio::test]
async fn a_repository_that_comes_out_public_is_refused_until_it_is_private() {
    let (github, forge) = start(Account::Organisation);
    github.set(|rules| rules.create_public = true);
    assert_eq!(forge.create("demo", MARKER).await.unwrap_err().trouble, Trouble::Public);
    github.set_visibility("acme/demo", "internal");
    assert_eq!(forge.create("demo", MARKER).await.unwrap_err().trouble, Trouble::Public);
    github.set_visibility("acme/demo", "private");
    assert!(forge.create("demo", MARKER).await.unwrap().private);
}

#[tokio::test]
async fn creation_succeeds_only_once_actions_are_off_even_across_a_crash() {
    let (github, forge) = start(Account::User);
    github.fail_once(Operation::SetActions, Fault::ServerError(500));
    assert_eq!(forge.create("demo", MARKER).await.unwrap_err().trouble, Trouble::Unavailable);
    assert!(github.repository("octocat/demo").actions);

    connect(github.settings(Account::User)).create("demo", MARKER).await.unwrap();
    assert!(!github.repository("octocat/demo").actions);
}

#[tokio::test]
async fn actions_are_left_alone_if_they_are_wanted() {
    let github = StandIn::start();
    connect(GitHubForge { actions: true, ..github.settings(Account::User) })
        .create("demo", MARKER)
        .await
        .unwrap();
    assert_eq!(github.count(Operation::SetActions), 0);
}

#[tokio::test]
async fn inspection_costs_nothing_while_nothing_changes_and_sees_every_change() {
    let (github, forge) = start(Account::User);
    let repository = forge.create("demo", MARKER).await.unwrap();
    for _push in 0..3 {
        assert_eq!(forge.inspect(&repository).await.unwrap(), repository);
    }
    let inspections =
        github.log().into_iter().filter(|exchange| exchange.operation == Operation::GetRepositoryById);
    assert_eq!(inspections.filter_map(|exchange| exchange.status).collect::<Vec<_>>(), [200, 304, 304]);

    github.set_visibility("octocat/demo", "public");
    assert!(!forge.inspect(&repository).await.unwrap().private);
    github.set_archived("octocat/demo", true);
    assert!(forge.inspect(&repository).await.unwrap().archived);
    github.replace("octocat/demo");
    assert_eq!(forge.inspect(&repository).await.unwrap_err().trouble, Trouble::Missing);
}

#[tokio::test]
async fn a_repository_of_another_forge_is_not_confused_with_one_that_has_its_id() {
    let (_github, forge) = start(Account::User);
    let here = forge.create("demo", MARKER).await.unwrap();
    let elsewhere = Repository {
        full_name: "ada/notes".into(),
        clone_url: "https://forge.invalid/ada/notes.git".into(),
        ..here
    };
    assert_eq!(forge.inspect(&elsewhere).await.unwrap_err().trouble, Trouble::Missing);
}

#[tokio::test]
async fn an_outage_draws_one_request_and_a_hang_ends() {
    let (github, forge) = start(Account::Organisation);
    github.set(|rules| rules.down = true);
    assert_eq!(forge.create("demo", MARKER).await.unwrap_err().trouble, Trouble::Unavailable);
    assert_eq!(github.log().len(), 1);

    github.set(|rules| rules.down = false);
    github.fail_once(Operation::CreateRepository, Fault::Hang);
    assert_eq!(forge.create("demo", MARKER).await.unwrap_err().trouble, Trouble::Unavailable);
    forge.create("demo", MARKER).await.unwrap();
}

#[tokio::test]
async fn a_token_that_ends_in_a_newline_works_until_it_is_revoked() {
    let github = StandIn::start();
    let auth = GitHubAuth::Token(format!("{}\r\n", github.token()).into());
    let forge = connect(GitHubForge { auth, ..github.settings(Account::User) });
    let repository = forge.create("demo", MARKER).await.unwrap();

    github.set(|rules| rules.token_revoked = true);
    assert_eq!(forge.inspect(&repository).await.unwrap_err().trouble, Trouble::Unauthorized);
    assert_eq!(forge.check().await.unwrap_err().trouble, Trouble::Unauthorized);
}

#[tokio::test]
async fn the_check_changes_nothing_and_says_what_the_token_lacks() {
    let (github, forge) = start(Account::Organisation);
    github.set(|rules| rules.scopes = vec!["repo"]);
    assert!(forge.check().await.unwrap().contains("`workflow` scope"));
    github.set(|rules| rules.scopes = vec!["public_repo"]);
    assert!(forge.check().await.unwrap_err().detail.contains("`repo` scope"));
    github.set(|rules| rules.fine_grained = true);
    assert!(forge.check().await.unwrap().contains("unchecked"));
    assert!(github.log().iter().all(|exchange| exchange.method == "GET"));

    let error = forge.create("demo", MARKER).await.unwrap_err();
    assert!(error.trouble == Trouble::Forbidden && error.detail.contains("administration=write"), "{error}");
}

#[tokio::test]
async fn an_organisation_that_does_not_exist_is_named() {
    let github = StandIn::start();
    let forge =
        connect(GitHubForge { organisation: Some("nobody".into()), ..github.settings(Account::User) });
    for error in [forge.check().await.unwrap_err(), forge.create("demo", MARKER).await.unwrap_err()] {
        assert!(error.detail.contains("BERTH_FORGE_ORG"), "{error}");
    }
}

#[tokio::test]
async fn the_stand_in_alters_a_careless_clients_name_and_makes_its_repository_public() {
    let github = StandIn::start();
    let client = reqwest::Client::builder().no_proxy().user_agent("careless").build().unwrap();
    let request = client.post(github.url() + "/user/repos").bearer_auth(github.token());
    let reply = request.json(&json!({ "name": "my 倉庫 notes.git" })).send().await.unwrap();
    let made: Value = reply.json().await.unwrap();
    assert_eq!((&made["name"], &made["private"]), (&json!("my-notes"), &json!(false)));
}
