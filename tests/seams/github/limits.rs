//! GitHub's two rate limits, and its throttle on creating repositories.

use std::time::{Duration, SystemTime};

use berth_harness::{
    github::{Fault, Operation},
    wait,
};
use berth_orchestrator::forge::{ForgeError, Trouble};
use futures::future::join_all;

use super::{Account, start};
use crate::forge::MARKER;

/// Allows for the time that a busy host takes to get from the reply to the assertion.
#[track_caller]
fn assert_limited(error: &ForgeError, seconds: u64) {
    assert_eq!(error.trouble, Trouble::RateLimited, "{error}");
    let wait = error.retry_after.unwrap().as_secs();
    assert!((seconds - 20..=seconds + 2).contains(&wait), "{wait} s, not {seconds}");
}

#[tokio::test]
async fn the_primary_limit_holds_every_call_until_its_reset() {
    // With one request left, it is the successful reply that tells.
    for left in [0, 1] {
        let (github, forge) = start(Account::User);
        let repository = forge.create("demo", MARKER).await.unwrap();
        github.set(|rules| {
            rules.requests_left = left;
            rules.rate_limit_reset = SystemTime::now() + Duration::from_secs(1800);
        });
        assert_eq!(forge.inspect(&repository).await.is_ok(), left == 1);

        let sent = github.log().len();
        assert_limited(&forge.inspect(&repository).await.unwrap_err(), 1800);
        assert_limited(&forge.create("other", MARKER).await.unwrap_err(), 1800);
        assert_limited(&forge.check().await.unwrap_err(), 1800);
        assert_eq!(github.log().len(), sent);
    }
}

#[tokio::test]
async fn a_secondary_limit_holds_every_call_for_as_long_as_it_says_or_else_a_minute() {
    for account in [Account::User, Account::App] {
        for (status, retry_after) in [(403, Some(300)), (429, Some(300)), (403, None), (429, None)] {
            let (github, forge) = start(account);
            let repository = forge.create("demo", MARKER).await.unwrap();
            let (before, seconds) = (github.count(Operation::GetRepositoryById), retry_after.unwrap_or(60));
            github.fail_once(Operation::GetRepositoryById, Fault::SecondaryLimit { status, retry_after });
            assert_limited(&forge.inspect(&repository).await.unwrap_err(), seconds);
            assert_eq!(github.count(Operation::GetRepositoryById), before + 1);

            let sent = github.log().len();
            assert_limited(&forge.inspect(&repository).await.unwrap_err(), seconds);
            assert_limited(&forge.create("other", MARKER).await.unwrap_err(), seconds);
            assert_eq!(github.log().len(), sent);
        }
    }
}

#[tokio::test]
async fn the_creation_throttle_stops_a_burst_at_its_first_refusal_and_holds_up_nothing_else() {
    for status in [403, 422, 429] {
        let (github, forge) = start(Account::Organisation);
        let repository = forge.create("demo", MARKER).await.unwrap();
        github
            .fail_always(Operation::CreateRepository, Fault::CreationThrottle { status, retry_after: None });
        let names: Vec<_> = (0..10).map(|number| format!("burst-{number}")).collect();
        for outcome in join_all(names.iter().map(|name| forge.create(name, MARKER))).await {
            assert_limited(&outcome.unwrap_err(), 60);
        }
        assert_eq!(github.count(Operation::CreateRepository), 2);

        assert_eq!(forge.inspect(&repository).await.unwrap(), repository);
        assert_eq!(forge.create("demo", MARKER).await.unwrap(), repository);
    }
}

#[tokio::test]
async fn work_goes_on_when_a_limit_has_passed() {
    let (github, forge) = start(Account::User);
    github.fail_once(Operation::GetUser, Fault::SecondaryLimit { status: 429, retry_after: Some(1) });
    github.fail_once(
        Operation::CreateRepository,
        Fault::CreationThrottle { status: 403, retry_after: Some(1) },
    );
    wait::until("the repository", async || forge.create("demo", MARKER).await.ok()).await;
    assert_eq!((github.count(Operation::GetUser), github.count(Operation::CreateRepository)), (2, 2));
}
