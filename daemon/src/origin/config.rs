//! The settings that lead the agents' git to `origin`.

use std::{collections::BTreeMap, env, fs, io, path::PathBuf};

use berth_protocol::{
    CommitId,
    history::{GitState, is_ref_name},
    machine::STATE,
};

/// Git takes `berth::` to mean the helper `git remote-berth`.
const URL: &str = "berth::origin";

/// What commands get as `GIT_CONFIG_SYSTEM`, so that every repository in the machine can use `origin`.
pub fn system_file() -> PathBuf {
    [STATE, "gitconfig"].iter().collect()
}

/// Writes [`system_file`], unless it is right already: the disk may be full by now.
pub fn install() -> io::Result<()> {
    let identity = "[user]\n\tname = Berth agent\n\temail = agent@berth.invalid\n";
    let text = format!("{identity}{}[include]\n\tpath = /etc/gitconfig\n", helper());
    match fs::read(system_file()) {
        Ok(present) if present == text.as_bytes() => Ok(()),
        _ => fs::write(system_file(), text),
    }
}

/// What a clone would have in its config. It names the helper too, for a git with no environment.
pub fn of_workspace(state: &GitState, tracking: &BTreeMap<String, CommitId>) -> String {
    let mut text = helper();
    text += &format!("[remote \"origin\"]\n\turl = {URL}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n");
    text += "[push]\n\tautoSetupRemote = true\n";
    for branch in state.branches.keys().filter(|name| tracking.contains_key(*name) && is_ref_name(name)) {
        let (name, upstream) = (quoted(branch), quoted(&format!("refs/heads/{branch}")));
        text += &format!("[branch {name}]\n\tremote = origin\n\tmerge = {upstream}\n");
    }
    text
}

/// An alias, because an image need hold nothing of Berth's but `berthd`, and a project may set `PATH`.
fn helper() -> String {
    let path = env::current_exe().map_or("berthd".into(), |path| path.to_string_lossy().into_owned());
    // The kernel adds this once an upgrade has replaced the file.
    let path = path.trim_end_matches(" (deleted)").replace('\'', r"'\''");
    format!("[alias]\n\tremote-berth = {}\n", quoted(&format!("!'{path}' git-remote")))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}
