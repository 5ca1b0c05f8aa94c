//! The one test that meets the real GitHub. It runs only when asked: see docs/forges.md.

use std::{env, fs, time::Duration};

use berth_orchestrator::{
    config::{GitHubAuth, GitHubForge},
    forge::{ForgeError, Trouble},
};

use super::{Account, StandIn, connect};
use crate::forge::checkout_of;

#[tokio::test]
#[ignore = "creates a private repository on the real GitHub, and leaves it there"]
async fn the_real_github_does_what_berth_expects() {
    let variable = |name: &str| env::var(format!("BERTH_SMOKE_{name}")).ok();
    let auth = match (variable("TOKEN"), variable("APP_ID"), variable("APP_KEY_FILE")) {
        (Some(token), ..) => GitHubAuth::Token(token.into()),
        (None, Some(id), Some(file)) => GitHubAuth::App {
            id: id.parse().expect("BERTH_SMOKE_APP_ID is a number"),
            key: fs::read_to_string(file).expect("BERTH_SMOKE_APP_KEY_FILE can be read").into(),
        },
        _ => panic!(
            "set BERTH_SMOKE_TOKEN, or BERTH_SMOKE_APP_ID, BERTH_SMOKE_APP_KEY_FILE and BERTH_SMOKE_ORG"
        ),
    };
    let url = variable("URL").as_deref().unwrap_or("https://api.github.com").parse().unwrap();
    smoke(GitHubForge { url, auth, organisation: variable("ORG"), actions: false }).await;
}

/// So that a failure against the real one is not merely a broken test.
#[tokio::test]
async fn the_smoke_test_passes_on_the_stand_in() {
    for account in [Account::User, Account::App] {
        let github = StandIn::start();
        smoke(github.settings(account)).await;
    }
}

async fn smoke(settings: GitHubForge) {
    let forge = connect(settings.clone());
    println!("{}", forge.check().await.unwrap());
    let name = format!("berth-smoke-{:08x}", fastrand::u32(..));
    let marker = "Made by Berth's smoke test; delete it";
    let repository = patiently(async || forge.create(&name, marker).await).await;
    println!("Delete {} when you have seen that its Actions are off.", repository.url);
    assert!(repository.private);

    let restarted = connect(settings);
    assert_eq!(patiently(async || restarted.create(&name, marker).await).await, repository);
    assert_eq!(restarted.create(&name, "another project").await.unwrap_err().trouble, Trouble::NameTaken);
    for _conditional in [false, true] {
        assert_eq!(patiently(async || forge.inspect(&repository).await).await, repository);
    }

    let checkout = checkout_of(&*forge, &repository).await;
    checkout.commit("notes.txt", "first");
    patiently(async || checkout.push("main")).await;
    checkout.commit("notes.txt", "second");
    checkout.push("main:berth/autosave").unwrap();
    assert_eq!(checkout.read_from_clone("notes.txt"), "first");
    assert_eq!(checkout.push("main:refs/pull/1/head").unwrap_err().trouble, Trouble::Protected);
    checkout.commit_malformed();
    assert_eq!(checkout.push("main").unwrap_err().trouble, Trouble::ContentRefused);
}

/// Allows for the seconds in which GitHub does not know a new repository or token everywhere.
async fn patiently<T>(mut attempt: impl AsyncFnMut() -> Result<T, ForgeError>) -> T {
    for seconds in [1, 2, 4, 8, 16] {
        match attempt().await {
            Err(error) if matches!(error.trouble, Trouble::Missing | Trouble::Unavailable) => {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
            }
            outcome => return outcome.unwrap(),
        }
    }
    attempt().await.unwrap()
}
