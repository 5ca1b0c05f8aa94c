//! What is particular to Gitea, on a real one.

use std::sync::Arc;

use berth_harness::{
    gitea::{Gitea, ORGANISATION, USER},
    github::git_env,
};
use berth_orchestrator::{
    config::{ForgeSettings, GiteaForge},
    forge::{self, Forge, Trouble},
};
use reqwest::Method;
use serde_json::json;

use super::{MARKER, checkout::Checkout, checkout_of, shared_gitea, unique_name};

pub fn settings(gitea: &Gitea, organisation: Option<&str>) -> GiteaForge {
    GiteaForge {
        url: format!("{}/api/v1", gitea.url()).parse().unwrap(),
        token: gitea.token().into(),
        organisation: organisation.map(str::to_owned),
        actions: false,
    }
}

fn connect(settings: GiteaForge) -> Arc<dyn Forge> {
    forge::connect(&ForgeSettings::Gitea(settings)).unwrap()
}

#[tokio::test]
async fn a_repository_is_hidden_from_strangers_and_has_actions_only_if_they_are_wanted() {
    let gitea = shared_gitea().await;
    for actions in [false, true] {
        let forge = connect(GiteaForge { actions, ..settings(gitea, Some(ORGANISATION)) });
        let repository = forge.create(&unique_name(), MARKER).await.unwrap();
        assert_eq!(gitea.repository(&repository.full_name).await["has_actions"], actions);
        assert!(gitea.repositories().await.contains(&repository.full_name));
        assert!(gitea.bare(&repository.full_name).join("HEAD").exists());
        Checkout::new(&repository.clone_url, gitea.git_env()).remote_refs().unwrap();
        let stranger = Checkout::new(&repository.clone_url, Vec::new());
        assert_eq!(stranger.remote_refs().unwrap_err().trouble, Trouble::Unauthorized);
    }
}

#[tokio::test]
async fn adopting_after_a_crash_turns_actions_off_and_refuses_a_public_repository() {
    let gitea = shared_gitea().await;
    let (forge, name) = (connect(settings(gitea, None)), unique_name());
    let made = gitea.api(Method::POST, "/user/repos", json!({ "name": name, "description": MARKER })).await;
    assert_eq!(made["has_actions"], true);
    assert_eq!(forge.create(&name, MARKER).await.unwrap_err().trouble, Trouble::Public);

    gitea.api(Method::PATCH, &format!("/repos/{USER}/{name}"), json!({ "private": true })).await;
    let repository = forge.create(&name, MARKER).await.unwrap();
    assert_eq!(repository.id, made["id"].to_string());
    assert_eq!(gitea.repository(&repository.full_name).await["has_actions"], false);
}

#[tokio::test]
async fn the_owners_changes_show_in_inspection_and_in_refused_pushes() {
    let gitea = shared_gitea().await;
    let forge = connect(settings(gitea, None));
    let repository = forge.create(&unique_name(), MARKER).await.unwrap();
    let route = format!("/repos/{}", repository.full_name);
    let checkout = checkout_of(&*forge, &repository).await;
    checkout.commit("notes.txt", "first");
    checkout.push("main").unwrap();
    checkout.push("main:guarded").unwrap();
    checkout.commit("notes.txt", "second");
    assert_eq!(checkout.push(":main").unwrap_err().trouble, Trouble::Protected);

    let protections = format!("{route}/branch_protections");
    gitea.api(Method::POST, &protections, json!({ "rule_name": "main" })).await;
    let files = json!({ "rule_name": "guarded", "enable_push": true, "protected_file_patterns": "*.txt" });
    gitea.api(Method::POST, &protections, files).await;
    for refspec in ["main", "main:guarded", ":guarded"] {
        let error = checkout.push(refspec).unwrap_err();
        assert_eq!(error.trouble, Trouble::Protected, "{refspec}: {error}");
    }
    checkout.push("main:berth/autosave").unwrap();

    gitea.api(Method::PATCH, &route, json!({ "private": false, "archived": true })).await;
    let now = forge.inspect(&repository).await.unwrap();
    assert!(now.archived && !now.private);
    assert_eq!(checkout.push("main:other").unwrap_err().trouble, Trouble::Archived);
}

#[tokio::test]
async fn the_documented_scopes_are_enough_and_a_missing_one_is_named() {
    let gitea = shared_gitea().await;
    for (organisation, scopes, missing) in [
        (None, "write:repository,write:user", None),
        (None, "write:repository,read:user", Some("write:user")),
        (None, "read:repository,write:user", Some("write:repository")),
        (Some(ORGANISATION), "write:repository,write:organization,read:user", None),
        (Some(ORGANISATION), "write:repository,read:organization,read:user", Some("write:organization")),
        (Some(ORGANISATION), "read:repository,write:organization,read:user", Some("write:repository")),
    ] {
        let forge =
            connect(GiteaForge { token: gitea.token_with(scopes).into(), ..settings(gitea, organisation) });
        let outcomes = [forge.check().await.err(), forge.create(&unique_name(), MARKER).await.err()];
        for outcome in outcomes {
            match (outcome, missing) {
                (None, None) => {}
                (Some(error), Some(scope))
                    if error.trouble == Trouble::Forbidden && error.detail.contains(scope) => {}
                (outcome, _) => panic!("{scopes}: {outcome:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_token_that_is_wrong_or_read_only_is_told_apart_and_never_shown() {
    let gitea = shared_gitea().await;
    let repository = connect(settings(gitea, None)).create(&unique_name(), MARKER).await.unwrap();
    let wrong = "0123456789".repeat(4);
    let error = connect(GiteaForge { token: wrong.clone().into(), ..settings(gitea, None) })
        .check()
        .await
        .unwrap_err();
    assert_eq!(error.trouble, Trouble::Unauthorized);
    assert!(!error.detail.contains(&wrong), "{error}");

    for (token, trouble) in
        [(wrong, Trouble::Unauthorized), (gitea.token_with("read:repository"), Trouble::Forbidden)]
    {
        let checkout = Checkout::new(&repository.clone_url, git_env("x-access-token", &token));
        checkout.commit("notes.txt", "refused");
        assert_eq!(checkout.push("main").unwrap_err().trouble, trouble);
    }
}

#[tokio::test]
async fn the_servers_own_address_will_do_and_a_wrong_address_or_organisation_is_named() {
    let gitea = shared_gitea().await;
    let at = |path: &str| {
        connect(GiteaForge { url: (gitea.url() + path).parse().unwrap(), ..settings(gitea, None) })
    };
    for path in ["", "/", "/api/v1/"] {
        at(path).check().await.unwrap();
    }
    assert!(at("/api/v3").check().await.unwrap_err().detail.contains("BERTH_FORGE_URL"));

    let forge = connect(settings(gitea, Some("nobody")));
    for error in [forge.check().await.unwrap_err(), forge.create("demo", MARKER).await.unwrap_err()] {
        assert!(error.detail.contains("BERTH_FORGE_ORG"), "{error}");
    }
}

#[tokio::test]
async fn an_outage_is_unavailable_and_passes() {
    let gitea = Gitea::start().await;
    let forge = connect(settings(&gitea, None));
    let repository = forge.create("demo", MARKER).await.unwrap();
    let checkout = checkout_of(&*forge, &repository).await;
    checkout.commit("notes.txt", "patient");

    gitea.stop();
    assert_eq!(forge.inspect(&repository).await.unwrap_err().trouble, Trouble::Unavailable);
    assert_eq!(forge.create("other", MARKER).await.unwrap_err().trouble, Trouble::Unavailable);
    assert_eq!(checkout.push("main").unwrap_err().trouble, Trouble::Unavailable);

    gitea.restart().await;
    assert_eq!(forge.inspect(&repository).await.unwrap(), repository);
    checkout.push("main").unwrap();

    let bare = gitea.bare(&repository.full_name);
    drop(gitea);
    assert!(!bare.exists());
    assert_eq!(forge.check().await.unwrap_err().trouble, Trouble::Unavailable);
}
