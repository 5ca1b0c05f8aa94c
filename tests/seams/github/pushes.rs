//! Real pushes that the stand-in refuses, and what Berth makes of git's output.

use std::time::Duration;

use berth_harness::github::{Fault, Operation};
use berth_orchestrator::forge::Trouble;

use super::{Account, StandIn, start};
use crate::forge::{MARKER, checkout::Checkout, checkout_of};

/// `acme/demo`, and a work tree with one commit that is not pushed yet.
async fn ready() -> (StandIn, Checkout) {
    let (github, forge) = start(Account::Organisation);
    let checkout = checkout_of(&*forge, &forge.create("demo", MARKER).await.unwrap()).await;
    checkout.commit("notes.txt", "first");
    (github, checkout)
}

#[track_caller]
fn assert_refused(checkout: &Checkout, refspec: &str, trouble: Trouble, paths: &[&str]) {
    let error = checkout.push(refspec).unwrap_err();
    assert!(error.trouble == trouble && error.paths == paths, "{error:?}");
}

fn noise(length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect()
}

#[tokio::test]
async fn the_first_branch_that_is_pushed_becomes_the_default() {
    let (github, checkout) = ready().await;
    checkout.push("main:berth/autosave").unwrap();
    checkout.push("main").unwrap();
    assert_eq!(github.repository("acme/demo").default_branch(), "berth/autosave");
}

#[tokio::test]
async fn a_large_file_draws_a_warning_and_a_huge_one_anywhere_in_the_history_is_named() {
    let (github, checkout) = ready().await;
    github.set(|rules| rules.file_size_limit = 2 << 20);
    checkout.commit("large.bin", noise(3 << 19));
    checkout.push("main").unwrap();

    checkout.commit("data/this is huge.bin", vec![0; 3 << 20]);
    checkout.commit("data/this is huge.bin", "small now");
    assert_refused(&checkout, "main", Trouble::ContentRefused, &["data/this is huge.bin"]);
}

#[tokio::test]
async fn a_secret_is_refused_and_its_file_is_named() {
    let (github, checkout) = ready().await;
    github.set(|rules| rules.secret = Some("hunter2".into()));
    checkout.push("main").unwrap();
    checkout.commit("設定/a:b.env", "A=1\nPASSWORD=hunter2\n");
    assert_refused(&checkout, "main:berth/autosave", Trouble::ContentRefused, &["設定/a:b.env"]);
}

#[tokio::test]
async fn without_the_workflow_permission_only_workflow_files_are_refused() {
    for account in [Account::User, Account::App] {
        let (github, forge) = start(account);
        github.set(|rules| {
            rules.scopes = vec!["repo"];
            rules.app_permissions = vec!["administration", "contents"];
        });
        assert!(forge.check().await.unwrap().contains("workflow files will be refused"));
        let checkout = checkout_of(&*forge, &forge.create("demo", MARKER).await.unwrap()).await;
        checkout.commit("notes.txt", "first");
        checkout.push("main").unwrap();
        checkout.commit(".github/workflows/ci.yml", "on: push");
        assert_refused(&checkout, "main:side", Trouble::ContentRefused, &[".github/workflows/ci.yml"]);
    }
}

#[tokio::test]
async fn a_huge_pack_and_a_malformed_object_are_refused() {
    let (github, checkout) = ready().await;
    checkout.commit_malformed();
    assert_refused(&checkout, "main", Trouble::ContentRefused, &[".gitmodules"]);

    github.set(|rules| rules.pack_size_limit = 10_000);
    checkout.git(&["reset", "--hard", "main~"]).unwrap();
    checkout.commit("large.bin", noise(20_000));
    assert_refused(&checkout, "main", Trouble::ContentRefused, &[]);
}

#[tokio::test]
async fn a_protected_or_reserved_ref_is_refused_and_others_are_not() {
    let (github, checkout) = ready().await;
    github.set(|rules| rules.protected_branches = vec!["main".into()]);
    for refspec in ["main", "main:refs/pull/1/head", &format!("main:refs/heads/{}", "a".repeat(40))] {
        assert_refused(&checkout, refspec, Trouble::Protected, &[]);
    }
    checkout.push("main:berth/autosave").unwrap();

    let owner = Checkout::new(&github.url().replace("api/v3", "acme/demo.git"), github.git_env());
    owner.commit("notes.txt", "the owner may");
    owner.push("main").unwrap();
}

#[tokio::test]
async fn the_state_of_the_forge_the_token_and_the_repository_are_told_apart() {
    let (github, checkout) = ready().await;
    github.set_archived("acme/demo", true);
    assert_refused(&checkout, "main", Trouble::Archived, &[]);
    github.set(|rules| rules.hide_new_for = Duration::MAX);
    assert_refused(&checkout, "main", Trouble::Missing, &[]);
    github.set(|rules| rules.token_revoked = true);
    assert_refused(&checkout, "main", Trouble::Unauthorized, &[]);
    github.fail_once(Operation::Advertise, Fault::SecondaryLimit { status: 429, retry_after: None });
    assert_refused(&checkout, "main", Trouble::RateLimited, &[]);
    github.set(|rules| rules.down = true);
    assert_refused(&checkout, "main", Trouble::Unavailable, &[]);
}

#[tokio::test]
async fn a_push_whose_reply_is_lost_looks_unavailable_although_it_landed() {
    for fault in [Fault::LoseReply, Fault::TimeOut] {
        let (github, checkout) = ready().await;
        github.fail_once(Operation::Push, fault);
        assert_refused(&checkout, "main", Trouble::Unavailable, &[]);
        assert_eq!(checkout.read_from_clone("notes.txt"), "first");
    }
}
