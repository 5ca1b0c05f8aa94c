//! A build on a computer that lacks something, and the page that it leaves.

use std::{env, fs, path::Path};

use tempfile::TempDir;

use crate::{
    apps::{Failure, Project, is_new_enough},
    notice::Notice,
};

#[test]
fn without_node_the_page_says_what_is_missing_and_how_to_get_it() {
    let empty = TempDir::new().unwrap();
    let project = Project { directory: empty.path(), path: empty.path().into() };
    let Err(Failure::Lacking { what, .. }) = project.build(empty.path()) else { panic!("it lacked nothing") };
    let page = Notice::NotBuilt(what.leak()).page("canvas");
    for words in ["has no canvas", "because Node.js was not found.", "BERTH_BUILD_WEB=true"] {
        assert!(page.contains(words), "{page}");
    }
}

#[test]
fn only_a_node_that_vite_runs_on_will_do() {
    assert!(["v20.19.0\n", "v22.12.0", "v24.0.1"].into_iter().all(is_new_enough));
    assert!(!["v18.20.8", "v20.18.3", "v21.7.3", "v22.11.0", ""].into_iter().any(is_new_enough));
}

#[test]
fn packages_that_cannot_be_fetched_are_excused_and_errors_of_our_own_are_not() {
    let scratch = TempDir::new().unwrap();
    let build = |manifest: &str, packages: &str| {
        let write = |name: &str, text: &str| fs::write(scratch.path().join(name), text).unwrap();
        write(".npmrc", "offline=true\ncache=cache\n");
        write("package.json", manifest);
        write("package-lock.json", &format!(r#"{{"lockfileVersion": 3, "packages": {{{packages}}}}}"#));
        let project = Project { directory: scratch.path(), path: env::var_os("PATH").unwrap() };
        project.build(Path::new("out")).unwrap_err()
    };
    let locked = r#""node_modules/vite": {"version": "1.0.0", "resolved": "http://127.0.0.1:9/vite.tgz"}"#;
    let failure = build(r#"{"dependencies": {"vite": "1.0.0"}}"#, locked);
    let unfetched =
        |what: &str, output: &str| what.contains("could not fetch") && output.contains("ENOTCACHED");
    assert!(matches!(&failure, Failure::Lacking { what, output } if unfetched(what, output)), "{failure:?}");

    let failure = build(r#"{"scripts": {"generate": "echo a mistake && false"}}"#, "");
    assert!(matches!(&failure, Failure::Broken(output) if output.contains("a mistake")), "{failure:?}");
}
