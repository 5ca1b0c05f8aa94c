//! Writing a workspace, and an ordinary repository inside it, from objects in the store.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    thread,
};

use berth_protocol::{
    history::{AUTHOR, Head, is_ref_name},
    objects::{self, EMPTY_TREE, Kind},
    tunnel::Restore,
};
use jiff::Timestamp;
use nix::unistd::syncfs;
use sha1::{Digest, Sha1};

use super::{
    failure::{Failure, Result},
    store::Store,
};
use crate::origin;

/// A fresh volume may come with this directory.
const LOST_AND_FOUND: &str = "lost+found";
/// Where the commits of an operation that was unfinished on the last machine can be found.
const RECOVERED: &str = "refs/recovered";
/// The signature, version 2, and no entries.
const EMPTY_INDEX: &[u8] = b"DIRC\0\0\0\x02\0\0\0\0";
const CONFIG: &str = "\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tbare = false
\tlogallrefupdates = true
";

pub fn is_empty(workspace: &Path) -> io::Result<bool> {
    Ok(entries(workspace)?.is_empty())
}

/// Removes what an interrupted restore wrote.
pub fn clear(workspace: &Path) -> io::Result<()> {
    for entry in entries(workspace)? {
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        }?;
    }
    Ok(())
}

/// Fills an empty workspace for a new project, without running git. `root` is [`Restore::root`].
pub fn begin(workspace: &Path, restore: &Restore, root: &str) -> Result<()> {
    let git_dir = lay_out(workspace, restore)?;
    for object in [objects::with_header(Kind::Commit, root.as_bytes()), objects::with_header(Kind::Tree, &[])]
    {
        let id = hex::encode(Sha1::digest(&object));
        let loose = objects::zlib(&object).filter(|_| [restore.files.as_str(), EMPTY_TREE].contains(&&*id));
        let loose =
            loose.ok_or_else(|| Failure::Damaged("the first commit is not what its id says".into()))?;
        let directory = git_dir.join("objects").join(&id[..2]);
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(&id[2..]), loose)?;
    }
    Ok(fs::write(git_dir.join("index"), [EMPTY_INDEX, &Sha1::digest(EMPTY_INDEX)].concat())?)
}

/// Fills an empty workspace.
pub fn write(workspace: &Path, store: &Store, restore: &Restore) -> Result<()> {
    let (git_dir, state) = (lay_out(workspace, restore)?, &restore.state);
    if state.commits().next().is_some() {
        store.copy_to(&git_dir.join("objects"), state.commits())?;
    }

    // The store's own attributes turn every conversion off. Going through the agents' index leaves
    // it with the times of the files, so their first `git status` need not read them all.
    let index = git_dir.join("index");
    let read_tree = || store.git("read-tree").env("GIT_WORK_TREE", workspace).env("GIT_INDEX_FILE", &index);
    read_tree().args(["--reset", "-u", restore.files.as_str()]).run()?;
    match state.head_commit() {
        Some(head) if *head == restore.files => {}
        Some(head) => drop(read_tree().args(["--reset", head.as_str()]).run()?),
        None => fs::remove_file(&index)?,
    }
    if state.head_commit() != Some(&restore.files) {
        // Only the index can say where a submodule stands that is not checked out.
        let listing = store.git("ls-tree").args(["-r", "-z", restore.files.as_str()]).run()?;
        let records = listing.split_inclusive(|&byte| byte == 0);
        let gitlinks: Vec<_> =
            records.filter(|record| record.starts_with(b"160000")).flatten().copied().collect();
        if !gitlinks.is_empty() {
            let git = store.git("update-index").env("GIT_WORK_TREE", workspace).env("GIT_INDEX_FILE", &index);
            git.args(["-z", "--index-info"]).input(gitlinks)?.run()?;
        }
    }
    // Files that a power cut left short would be checkpointed as edits. Waiting for the disk would
    // hold up every reopening on a busy host, so this only keeps that window brief.
    if restore.checkpoint.is_some() {
        let disk = fs::File::open(workspace)?;
        thread::Builder::new().spawn(move || syncfs(disk))?;
    }
    Ok(())
}

/// The repository, less its objects and its index.
fn lay_out(workspace: &Path, restore: &Restore) -> io::Result<PathBuf> {
    let git_dir = workspace.join(".git");
    for dir in ["objects/pack", "objects/info", "refs/heads", "refs/tags", "logs/refs", "hooks", "info"] {
        fs::create_dir_all(git_dir.join(dir))?;
    }
    write_refs(&git_dir, restore)?;
    let remote = origin::config::of_workspace(&restore.state, &restore.tracking);
    fs::write(git_dir.join("config"), CONFIG.to_owned() + &remote)?;
    Ok(git_dir)
}

fn write_refs(git_dir: &Path, Restore { state, tracking, .. }: &Restore) -> io::Result<()> {
    let mut refs = BTreeMap::new();
    for (prefix, named) in [
        ("refs/heads", &state.branches),
        ("refs/tags", &state.tags),
        (RECOVERED, &state.loose),
        ("refs/remotes/origin", tracking),
    ] {
        // One bad line in `packed-refs` would make git refuse the whole repository.
        let valid = named.iter().filter(|(name, _)| is_ref_name(name));
        refs.extend(valid.map(|(name, commit)| (format!("{prefix}/{name}"), commit)));
    }
    let packed: String = refs.iter().map(|(name, commit)| format!("{commit} {name}\n")).collect();
    fs::write(git_dir.join("packed-refs"), packed)?;

    if let Some(newest) = state.stashes.first() {
        let now = Timestamp::now().as_second();
        let mut previous = "0".repeat(40);
        let mut log = String::new();
        for stash in state.stashes.iter().rev() {
            let message = stash.message.replace(['\n', '\0'], " ");
            log += &format!("{previous} {} {AUTHOR} {now} +0000\t{message}\n", stash.commit);
            previous = stash.commit.to_string();
        }
        fs::write(git_dir.join("logs/refs/stash"), log)?;
        fs::write(git_dir.join("refs/stash"), format!("{}\n", newest.commit))?;
    }

    let head = match &state.head {
        Head::Branch(name) => format!("ref: refs/heads/{name}\n"),
        Head::Detached(commit) => format!("{commit}\n"),
    };
    fs::write(git_dir.join("HEAD"), head)
}

fn entries(workspace: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let entries = fs::read_dir(workspace)?;
    entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_name() == LOST_AND_FOUND)).collect()
}
