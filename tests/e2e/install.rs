//! Berth as a user gets it: built by `cargo install` from a git URL, and run away from the checkout.

use std::{
    env, fs,
    path::Path,
    process::{Command, Output},
};

use berth_harness::{process, server};
use serde_json::Value;
use tempfile::TempDir;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

#[test]
fn installed_from_git_it_does_the_main_job() {
    let home = TempDir::with_prefix("berth-install-").unwrap();
    install_afresh(&snapshot(), home.path());
    for program in ["berth", "berthd", "berth-arbiter"] {
        let version = succeed(Command::new(home.path().join("bin").join(program)).arg("--version"));
        assert_eq!(version, format!("{program} {}\n", env!("CARGO_PKG_VERSION")));
    }

    let data_dir = home.path().join(".local/share/berth");
    let mut berth = server::berth(home.path().join("bin/berth"), &data_dir);
    berth.env_remove("BERTH_DATA_DIR").env_remove("XDG_DATA_HOME").env("HOME", home.path());
    let ran = berth.current_dir(&home).args(["run", "demo", "--", "sh", "-c", "echo hi > hi.txt"]).output();
    let left = process::machines_in(&data_dir);
    process::end_machines_in(&data_dir);

    let ran = ran.unwrap();
    let receipt = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.success(), "{receipt}");
    assert_eq!(left, []);
    let clone = receipt.lines().find_map(|line| line.trim().strip_prefix("clone")).expect(&receipt);
    assert!(clone.contains(".local/share/berth/repositories"), "{clone}");
    succeed(Command::new("sh").args(["-c", &format!("{clone} work")]).current_dir(&home));
    assert_eq!(fs::read_to_string(home.path().join("work/hi.txt")).unwrap(), "hi\n");
}

/// The URL of a repository that holds the checkout as it is now. The checkout's own may lack the
/// latest edits, or be too shallow to fetch from. Unchanged files give the same commit, and so
/// no new checkout in Cargo's cache.
fn snapshot() -> String {
    let repository = Path::new(CACHE).join("install-source.git");
    let _ = fs::remove_dir_all(&repository);
    for arguments in
        [&["init", "--quiet"][..], &["add", "--all"], &["commit", "--quiet", "--message=Snapshot"]]
    {
        let mut git = Command::new("git");
        git.current_dir(CHECKOUT).env_clear().env("PATH", env::var_os("PATH").unwrap());
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", CHECKOUT).env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@localhost");
            git.env(format!("GIT_{role}_DATE"), "2020-01-01T00:00:00Z");
        }
        succeed(git.args(arguments));
    }
    format!("file://{}", repository.display())
}

/// Cargo takes what it built from one git checkout to be current for any other. Without the
/// protocol crate's files, it compiles that again, and with it each of Berth's own crates.
/// Until then, a mix of old crates and new may not even build.
fn install_afresh(url: &str, root: &Path) {
    let is_compiled = |artifact: &Value| artifact["fresh"] == false;
    let (mut own, mut output) = install(url, root);
    let protocol = own.iter().find(|artifact| artifact["target"]["name"] == "berth_protocol");
    if let Some(protocol) = protocol.filter(|_| !own.iter().all(is_compiled)) {
        for file in protocol["filenames"].as_array().unwrap() {
            fs::remove_file(file.as_str().unwrap()).unwrap();
        }
        (own, output) = install(url, root);
    }
    assert!(output.status.success(), "cargo install: {}", String::from_utf8_lossy(&output.stderr));
    assert!(!own.is_empty() && own.iter().all(is_compiled), "not built from the snapshot: {own:#?}");
}

/// Gives Cargo's report on each of Berth's own crates, and how it ended.
fn install(url: &str, root: &Path) -> (Vec<Value>, Output) {
    // The other tests go on meanwhile, and some of them time things.
    let mut cargo = Command::new("nice");
    cargo.args([env!("CARGO"), "install", "--debug", "--locked", "--git", url, "--root"]).arg(root);
    cargo.args(["--force", "--message-format=json-render-diagnostics"]);
    // The dependencies come from the tests' own build, whose binaries must stay as they are. So
    // these go elsewhere, and a profile that differs gives Berth's own crates other file names.
    cargo.args(["--config", "profile.dev.package.berth-protocol.codegen-units=7"]);
    cargo.env("CARGO_BUILD_BUILD_DIR", Path::new(CACHE).parent().unwrap());
    cargo.arg("--target-dir").arg(root.join("target"));
    // Cargo set these for this test, and a build script that watches one would run again.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo.current_dir(root).output().unwrap();
    let reports =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map_while(Result::ok);
    let own = reports
        .filter(|report| report["target"]["name"].as_str().is_some_and(|name| name.starts_with("berth")));
    (own.collect(), output)
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
