//! What is particular to bare repositories in a directory.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use berth_orchestrator::{
    config::ForgeSettings,
    forge::{self, Forge, Trouble},
};
use futures::future::join_all;

use super::{MARKER, checkout_of};

fn connect(root: &Path) -> Arc<dyn Forge> {
    forge::connect(&ForgeSettings::Local(root.to_owned())).unwrap()
}

fn entries(directory: &Path) -> Vec<String> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_directory_with_any_characters_in_its_name_gives_a_url_that_git_understands() {
    let parent = tempfile::tempdir().unwrap();
    let root = parent.path().join("two words/100%41 #?/倉庫");
    let forge = connect(&root);
    let repository = forge.create("demo", MARKER).await.unwrap();
    assert!(repository.clone_url.starts_with("file:///") && !repository.clone_url.contains([' ', '#', '?']));
    assert_eq!(fs::metadata(root.join("demo.git")).unwrap().permissions().mode() & 0o777, 0o700);

    let checkout = checkout_of(&*forge, &repository).await;
    checkout.commit("notes.txt", "here");
    checkout.push("main").unwrap();
    assert_eq!(checkout.read_from_clone("notes.txt"), "here");
}

#[tokio::test]
async fn of_projects_that_race_for_a_name_one_gets_it_and_nothing_else_is_left() {
    let root = tempfile::tempdir().unwrap();
    let race = |project: u8| {
        let forge = connect(root.path());
        async move { forge.create("demo", &format!("project {project}")).await }
    };
    let outcomes = join_all((0..20).map(race)).await;
    let troubles: Vec<_> = outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.trouble)).collect();
    assert_eq!(troubles, [Trouble::NameTaken; 19]);
    assert_eq!(entries(root.path()), ["demo.git"]);
}

#[tokio::test]
async fn whatever_else_has_the_name_is_left_alone() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("file.git"), "mine").unwrap();
    fs::create_dir(root.path().join("directory.git")).unwrap();
    for name in ["file", "directory"] {
        assert_eq!(connect(root.path()).create(name, MARKER).await.unwrap_err().trouble, Trouble::NameTaken);
    }
    assert_eq!(fs::read_to_string(root.path().join("file.git")).unwrap(), "mine");
    assert!(entries(&root.path().join("directory.git")).is_empty());
}

#[tokio::test]
async fn rewinds_deletions_and_malformed_objects_are_refused() {
    let root = tempfile::tempdir().unwrap();
    let forge = connect(root.path());
    let checkout = checkout_of(&*forge, &forge.create("demo", MARKER).await.unwrap()).await;
    checkout.commit("notes.txt", "first");
    checkout.commit("notes.txt", "second");
    checkout.push("main").unwrap();
    checkout.push("main:side").unwrap();
    let before = checkout.remote_refs().unwrap();

    for refspec in ["main~:main", "+main~:main", ":side", ":main", "main:side/below", "main:refs/stash"] {
        let error = checkout.push(refspec).unwrap_err();
        assert_eq!(error.trouble, Trouble::Protected, "{refspec}: {error}");
    }
    checkout.commit_malformed();
    let error = checkout.push("main").unwrap_err();
    assert_eq!((error.trouble, error.paths), (Trouble::ContentRefused, vec![".gitmodules".to_owned()]));
    assert_eq!(checkout.remote_refs().unwrap(), before);
}

#[tokio::test]
async fn a_data_directory_that_has_moved_keeps_its_repositories() {
    let parent = tempfile::tempdir().unwrap();
    let (old, new) = (parent.path().join("old"), parent.path().join("new"));
    let repository = connect(&old).create("demo", MARKER).await.unwrap();
    fs::rename(old, &new).unwrap();
    assert!(connect(&new).inspect(&repository).await.unwrap().clone_url.ends_with("/new/demo.git"));
}

#[tokio::test]
async fn the_check_leaves_nothing_and_names_a_directory_that_cannot_be_used() {
    let parent = tempfile::tempdir().unwrap();
    let root = parent.path().join("repositories");
    connect(&root).check().await.unwrap();
    assert!(entries(parent.path()).is_empty());

    fs::write(&root, "a file").unwrap();
    let error = connect(&root).check().await.unwrap_err();
    assert!(error.detail.contains(root.to_str().unwrap()), "{error}");
}
