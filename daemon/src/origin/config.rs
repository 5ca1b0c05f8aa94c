//! The settings of the agents' git: the way to `origin`, defaults, and the `keep` paths to ignore.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use berth_protocol::{
    CommitId,
    history::{GitState, is_ref_name},
    machine::{STATE, WORKSPACE},
};

/// Git takes `berth::` to mean the helper `git remote-berth`.
const URL: &str = "berth::origin";
/// In [`directory`]. Git skips an included file that is missing, as this is without `keep` paths.
const KEEP_CONFIG: &str = "keep.gitconfig";

/// The one part of the daemon's state that commands may read.
pub fn directory() -> PathBuf {
    [STATE, "shared"].iter().collect()
}

/// What commands get as `GIT_CONFIG_SYSTEM`, so that every repository in the machine can use `origin`.
pub fn system_file() -> PathBuf {
    directory().join("gitconfig")
}

/// Writes [`system_file`].
pub fn install() -> io::Result<()> {
    // A workspace that an earlier release set up includes this, and git fails on what it may not read.
    let _ = fs::remove_file(Path::new(STATE).join(KEEP_CONFIG));
    fs::create_dir_all(directory())?;
    let identity = "[user]\n\tname = Berth agent\n\temail = agent@berth.invalid\n";
    let mut text =
        format!("{identity}[pull]\n\trebase = false\n{}[include]\n\tpath = /etc/gitconfig\n", helper());
    // Kubernetes gives the workspace to root, and an image need not know that.
    text += &format!("[safe]\n\tdirectory = {WORKSPACE}\n");
    // For a repository that the agents start over.
    text += &format!("[includeIf \"gitdir:{WORKSPACE}/.git\"]\n\tpath = {}\n", keep_config().display());
    write(&system_file(), &text)
}

/// Has the workspace's repository ignore these paths, and no longer those that were given before.
pub fn ignore(keep: &[String]) -> io::Result<()> {
    let (config, patterns) = (keep_config(), directory().join("keep.gitignore"));
    if keep.is_empty() {
        return if config.exists() { fs::remove_file(config) } else { Ok(()) };
    }
    let mut text = String::new();
    for path in keep {
        text.push('/');
        for c in path.chars() {
            text.extend("\\*?[ ".contains(c).then_some('\\'));
            text.push(c);
        }
        text.push('\n');
    }
    write(&patterns, &text)?;
    write(&config, &format!("[core]\n\texcludesFile = {}\n", patterns.display()))
}

fn keep_config() -> PathBuf {
    directory().join(KEEP_CONFIG)
}

/// Replaces a file in one step, unless it is right already: the disk may be full by now.
fn write(file: &Path, text: &str) -> io::Result<()> {
    if fs::read(file).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(());
    }
    let draft = file.with_extension("new");
    fs::write(&draft, text)?;
    fs::rename(draft, file)
}

/// What a clone would have in its config. It names the helper too, for a git with no environment.
pub fn of_workspace(state: &GitState, tracking: &BTreeMap<String, CommitId>) -> String {
    let mut text = helper();
    text += &format!("[remote \"origin\"]\n\turl = {URL}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n");
    // Here it outranks a global `core.excludesFile`.
    text += &format!("[include]\n\tpath = {}\n", keep_config().display());
    text += "[push]\n\tautoSetupRemote = true\n";
    for branch in state.branches.keys().filter(|name| tracking.contains_key(*name) && is_ref_name(name)) {
        let (name, upstream) = (quoted(branch), quoted(&format!("refs/heads/{branch}")));
        text += &format!("[branch {name}]\n\tremote = origin\n\tmerge = {upstream}\n");
    }
    text
}

/// An alias, because an image need hold nothing of Berth's but `berthd`, and a project may set `PATH`.
fn helper() -> String {
    let path = crate::domain::own_program().to_string_lossy().replace('\'', r"'\''");
    format!("[alias]\n\tremote-berth = {}\n", quoted(&format!("!'{path}' git-remote")))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}
