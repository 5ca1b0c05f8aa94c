//! What every forge promises, tried on each of them.

pub mod checkout;
mod gitea;
mod local;
mod settings;

use std::{fs, sync::Arc};

use berth_harness::{
    gitea::{self as real, Gitea},
    github::git_env,
};
use berth_orchestrator::{
    config::ForgeSettings,
    forge::{self, Forge, Repository, Trouble},
};
use futures::future::join_all;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use self::checkout::Checkout;
use crate::github::{Account, StandIn};

pub const MARKER: &str = "Made by Berth for project 1";

macro_rules! on_every_forge {
    ($($test:ident),* $(,)?) => {
        on_every_forge!(@on on_local, Subject::local(), $($test)*);
        on_every_forge!(@on on_gitea_user, Subject::gitea(None).await, $($test)*);
        on_every_forge!(@on on_gitea_organisation, Subject::gitea(Some(real::ORGANISATION)).await, $($test)*);
        on_every_forge!(@on on_github_user, Subject::github(Account::User), $($test)*);
        on_every_forge!(@on on_github_organisation, Subject::github(Account::Organisation), $($test)*);
        on_every_forge!(@on on_github_app, Subject::github(Account::App), $($test)*);
    };
    (@on $module:ident, $subject:expr, $($test:ident)*) => {
        mod $module {
            use super::*;
            $(
                #[tokio::test]
                async fn $test() {
                    super::$test($subject).await;
                }
            )*
        }
    };
}

on_every_forge!(
    a_new_repository_is_private_and_empty_and_a_clone_gets_what_is_pushed,
    creating_again_gives_the_same_repository_even_after_a_restart,
    twenty_creations_at_once_give_one_repository,
    a_repository_with_another_marker_is_never_adopted,
    a_renamed_repository_is_followed,
    a_repository_is_found_by_its_full_name_and_by_nothing_else,
    a_deleted_or_replaced_repository_is_missing,
    a_name_of_the_greatest_length_is_kept_and_a_malformed_one_is_refused,
    the_check_says_where_repositories_would_go,
);

async fn a_new_repository_is_private_and_empty_and_a_clone_gets_what_is_pushed(subject: Subject) {
    let forge = subject.connect();
    let repository = forge.create(&subject.name, MARKER).await.unwrap();
    assert!(repository.private && !repository.archived);
    assert!(repository.full_name.ends_with(&subject.name));
    assert_eq!(forge.inspect(&repository).await.unwrap(), repository);

    let checkout = checkout_of(&*forge, &repository).await;
    assert_eq!(checkout.remote_refs().unwrap(), "");
    checkout.commit("notes.txt", "first");
    checkout.push("main").unwrap();
    checkout.commit("notes.txt", "second");
    checkout.push("main:berth/autosave").unwrap();
    assert_eq!(checkout.read_from_clone("notes.txt"), "first");
}

async fn creating_again_gives_the_same_repository_even_after_a_restart(subject: Subject) {
    let forge = subject.connect();
    let repository = forge.create(&subject.name, MARKER).await.unwrap();
    let checkout = checkout_of(&*forge, &repository).await;
    checkout.commit("notes.txt", "kept");
    checkout.push("main").unwrap();

    assert_eq!(forge.create(&subject.name, MARKER).await.unwrap(), repository);
    assert_eq!(subject.connect().create(&subject.name, MARKER).await.unwrap(), repository);
    assert_eq!(checkout.read_from_clone("notes.txt"), "kept");
}

async fn twenty_creations_at_once_give_one_repository(subject: Subject) {
    let forge = subject.connect();
    let outcomes = join_all((0..20).map(|_| forge.create(&subject.name, MARKER))).await;
    let first = outcomes[0].as_ref().unwrap();
    assert!(outcomes.iter().all(|outcome| outcome.as_ref() == Ok(first)), "{outcomes:#?}");
}

async fn a_repository_with_another_marker_is_never_adopted(subject: Subject) {
    let forge = subject.connect();
    let theirs = forge.create(&subject.name, &format!("{MARKER}2")).await.unwrap();
    let error = forge.create(&subject.name, MARKER).await.unwrap_err();
    assert_eq!(error.trouble, Trouble::NameTaken);
    assert!(error.detail.contains(&subject.name), "{error}");
    assert_eq!(forge.inspect(&theirs).await.unwrap(), theirs);
}

async fn a_renamed_repository_is_followed(subject: Subject) {
    let forge = subject.connect();
    let repository = forge.create(&subject.name, MARKER).await.unwrap();
    forge.inspect(&repository).await.unwrap();
    subject.rename(&repository).await;

    let renamed = forge.inspect(&repository).await.unwrap();
    assert_eq!(renamed.id, repository.id);
    assert_eq!(renamed.full_name, format!("{}-renamed", repository.full_name));
    assert!(renamed.clone_url.ends_with("-renamed.git"));
    let checkout = checkout_of(&*forge, &renamed).await;
    checkout.commit("notes.txt", "moved");
    checkout.push("main").unwrap();

    // The old name is free again, and whatever takes it is never mistaken for the first.
    let successor = forge.create(&subject.name, "another project").await.unwrap();
    assert_ne!(successor.id, repository.id);
    assert_eq!(forge.inspect(&renamed).await.unwrap(), renamed);
    match forge.inspect(&repository).await {
        Ok(found) => assert_eq!(found, renamed),
        Err(error) => assert_eq!(error.trouble, Trouble::Missing),
    }
}

async fn a_repository_is_found_by_its_full_name_and_by_nothing_else(subject: Subject) {
    let forge = subject.connect();
    let repository = forge.create(&subject.name, MARKER).await.unwrap();
    let name = &repository.full_name;
    assert_eq!(forge.find(name).await.unwrap(), repository);
    for other in
        [format!("{name}x"), format!("{name}/"), format!("../{name}"), format!("{name}?"), String::new()]
    {
        assert_eq!(forge.find(&other).await.unwrap_err().trouble, Trouble::Missing, "{other}");
    }
}

async fn a_deleted_or_replaced_repository_is_missing(subject: Subject) {
    let forge = subject.connect();
    let repository = forge.create(&subject.name, MARKER).await.unwrap();
    forge.inspect(&repository).await.unwrap();
    let checkout = checkout_of(&*forge, &repository).await;
    checkout.commit("notes.txt", "nowhere to go");

    subject.delete(&repository).await;
    assert_eq!(forge.inspect(&repository).await.unwrap_err().trouble, Trouble::Missing);
    assert_eq!(checkout.push("main").unwrap_err().trouble, Trouble::Missing);
    assert_eq!(checkout.remote_refs().unwrap_err().trouble, Trouble::Missing);

    assert_ne!(forge.create(&subject.name, MARKER).await.unwrap().id, repository.id);
    assert_eq!(forge.inspect(&repository).await.unwrap_err().trouble, Trouble::Missing);
    assert_eq!(subject.connect().inspect(&repository).await.unwrap_err().trouble, Trouble::Missing);
}

async fn a_name_of_the_greatest_length_is_kept_and_a_malformed_one_is_refused(subject: Subject) {
    let forge = subject.connect();
    let (longest, marker) =
        (format!("{:x<100}", subject.name), format!("{:x<200}", r#"<a href="&">  'b' \"#));
    let repository = forge.create(&longest, &marker).await.unwrap();
    assert!(repository.full_name.ends_with(&longest));
    assert_eq!(forge.create(&longest, &marker).await.unwrap(), repository);

    for name in ["", "..", "../up", "two words", "Upper", "名前", "a.git", &format!("{longest}x")] {
        assert!(forge.create(name, MARKER).await.unwrap_err().detail.contains("needs a name"), "{name}");
    }
    for marker in ["", " ", "two\nlines"] {
        assert!(forge.create(&subject.name, marker).await.unwrap_err().detail.contains("marker"), "{marker}");
    }
}

async fn the_check_says_where_repositories_would_go(subject: Subject) {
    let forge = subject.connect();
    let place = forge.check().await.unwrap();
    let repository = forge.create(&subject.name, MARKER).await.unwrap();
    let expected = match &subject.host {
        Host::Local(root) => root.path().to_str().unwrap(),
        _ => repository.full_name.split_once('/').unwrap().0,
    };
    assert!(place.contains(expected), "{place}");
}

/// A work tree that reaches the repository with the forge's credential, as the pusher does.
pub async fn checkout_of(forge: &dyn Forge, repository: &Repository) -> Checkout {
    let credential = forge.credential(repository).await.unwrap();
    let env = credential.map(|credential| git_env(&credential.user, credential.password.expose_secret()));
    Checkout::new(&repository.clone_url, env.unwrap_or_default())
}

/// A forge, and its owner's hand on it.
struct Subject {
    settings: ForgeSettings,
    host: Host,
    /// A repository name that no other test uses.
    name: String,
}

enum Host {
    Local(TempDir),
    Gitea(&'static Gitea),
    GitHub(StandIn),
}

impl Subject {
    fn local() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self::new(ForgeSettings::Local(root.path().to_owned()), Host::Local(root))
    }

    async fn gitea(organisation: Option<&str>) -> Self {
        let gitea = shared_gitea().await;
        Self::new(ForgeSettings::Gitea(gitea::settings(gitea, organisation)), Host::Gitea(gitea))
    }

    fn github(account: Account) -> Self {
        let github = StandIn::start();
        Self::new(ForgeSettings::GitHub(github.settings(account)), Host::GitHub(github))
    }

    fn new(settings: ForgeSettings, host: Host) -> Self {
        Self { settings, host, name: unique_name() }
    }

    fn connect(&self) -> Arc<dyn Forge> {
        forge::connect(&self.settings).unwrap()
    }

    async fn rename(&self, repository: &Repository) {
        let old = &repository.full_name;
        match &self.host {
            Host::Local(root) => {
                fs::rename(
                    root.path().join(format!("{old}.git")),
                    root.path().join(format!("{old}-renamed.git")),
                )
                .unwrap();
            }
            Host::Gitea(gitea) => {
                let change = json!({ "name": format!("{}-renamed", self.name) });
                gitea.api(Method::PATCH, &format!("/repos/{old}"), change).await;
            }
            Host::GitHub(github) => github.rename(old, &format!("{old}-renamed")),
        }
    }

    async fn delete(&self, repository: &Repository) {
        let name = &repository.full_name;
        match &self.host {
            Host::Local(root) => fs::remove_dir_all(root.path().join(format!("{name}.git"))).unwrap(),
            Host::Gitea(gitea) => {
                drop(gitea.api(Method::DELETE, &format!("/repos/{name}"), Value::Null).await)
            }
            Host::GitHub(github) => github.delete(name),
        }
    }
}

/// One server for all the tests that do not stop it, since it takes seconds to start.
async fn shared_gitea() -> &'static Gitea {
    static GITEA: OnceCell<Gitea> = OnceCell::const_new();
    GITEA.get_or_init(Gitea::start).await
}

fn unique_name() -> String {
    format!("project-{:x}", fastrand::u64(..))
}
