//! Reading the agents' repository. Nothing here writes to it, takes one of its locks or runs a
//! program that its config names.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use berth_protocol::{
    CommitId,
    history::{GitState, Head, MAIN_BRANCH, Stash},
};
use nix::fcntl::AT_FDCWD;

use super::{
    disk,
    failure::{Failure, Result},
    git::{Git, commit_id},
    rules::MAX_PATTERNS_BYTES,
};

/// A FIFO in place of one of its files would make git wait for ever.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// After this long, a lock counts as left behind.
const LONGEST_CHECKOUT: Duration = Duration::from_secs(60);
/// The files in which an unfinished operation names commits that may be on no ref.
const LOOSE: [&str; 8] = [
    "MERGE_HEAD",
    "MERGE_AUTOSTASH",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge/autostash",
    "rebase-merge/orig-head",
    "rebase-apply/autostash",
    "rebase-apply/orig-head",
];
const UNFINISHED: [&str; 6] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "sequencer"];

pub struct Repository {
    workspace: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` when the workspace is a linked worktree.
    common_dir: PathBuf,
}

impl Repository {
    /// Where the workspace's repository is, or would be.
    pub fn locate(workspace: &Path) -> Self {
        let follow = |file: &Path, prefix: &[u8]| {
            let content = read(file)?;
            Some(file.parent()?.join(OsStr::from_bytes(content.strip_prefix(prefix)?.trim_ascii())))
        };
        let dot_git = workspace.join(".git");
        let git_dir = follow(&dot_git, b"gitdir:").unwrap_or(dot_git);
        let common_dir = follow(&git_dir.join("commondir"), b"").unwrap_or_else(|| git_dir.clone());
        Self { workspace: workspace.to_owned(), git_dir, common_dir }
    }

    /// A repository that is damaged or cannot be looked into exists.
    pub fn exists(&self) -> bool {
        let parts = [self.git_dir.join("HEAD"), self.objects()];
        parts.iter().any(|part| match part.symlink_metadata() {
            Ok(_) => true,
            Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
        })
    }

    pub fn objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }

    /// Whether it is of a kind that the forge cannot take: shallow, partial or not SHA-1.
    pub fn is_unsupported(&self) -> bool {
        let pattern = r"^extensions\.(partialclone|objectformat)$|^remote\..*\.promisor$";
        let settings = || self.git("config").args(["--get-regexp", pattern]).text().unwrap_or_default();
        self.common_dir.join("shallow").exists()
            || settings().lines().any(|setting| !setting.ends_with(" sha1") && !setting.ends_with(" false"))
    }

    pub fn exclude(&self) -> Option<Vec<u8>> {
        disk::read_start(AT_FDCWD, &self.common_dir.join("info/exclude"), MAX_PATTERNS_BYTES)
    }

    pub fn state(&self) -> Result<GitState> {
        let format = "--format=%(HEAD)%(objectname) %(refname)";
        let refs = self.git("for-each-ref").args([format, "refs/heads", "refs/tags", "refs/stash"]).text()?;
        let (mut branches, mut tags, mut stashes, mut head) = (BTreeMap::new(), Vec::new(), Vec::new(), None);
        for line in refs.lines() {
            let Some((id, name)) = line.get(1..).and_then(|rest| rest.split_once(' ')) else { continue };
            if let Some(branch) = name.strip_prefix("refs/heads/") {
                branches.insert(branch.to_owned(), commit_id(id)?);
                if line.starts_with('*') {
                    head = Some(Head::Branch(branch.to_owned()));
                }
            } else if let Some(tag) = name.strip_prefix("refs/tags/") {
                tags.push((tag.to_owned(), id.to_owned()));
            } else if name == "refs/stash" {
                stashes = self.stashes(commit_id(id)?)?;
            }
        }
        let head = head.map_or_else(|| self.head_without_branch(), Ok)?;
        let mut loose = self.peel(self.loose())?;
        loose
            .retain(|place, commit| !place.ends_with("/HEAD") || !branches.values().any(|tip| tip == commit));
        let unfinished = UNFINISHED.iter().any(|name| self.git_dir.join(name).exists());
        Ok(GitState { head, unfinished, branches, tags: self.peel(tags)?, stashes, loose })
    }

    /// The id of the commit that is checked out, if git can tell.
    pub fn head(&self) -> Result<Option<String>> {
        match self.git("rev-parse").args(["--verify", "--quiet", "HEAD"]).text() {
            Err(Failure::Damaged(_)) => Ok(None),
            outcome => Ok(Some(outcome?.trim().to_owned())),
        }
    }

    /// Whether git is writing its files, or has only just cloned it.
    pub fn is_checking_out(&self) -> bool {
        let changed = self.git_dir.metadata().and_then(|metadata| metadata.modified());
        changed.is_ok_and(|then| then.elapsed().is_ok_and(|age| age < LONGEST_CHECKOUT))
            && (self.git_dir.join("index.lock").exists() || !self.git_dir.join("index").exists())
    }

    /// Whether a remote is known to have this commit.
    pub fn is_published(&self, commit: &str) -> Result<bool> {
        // A commit that was fetched by its id is on no remote branch.
        let fetched = read(&self.git_dir.join("FETCH_HEAD")).unwrap_or_default();
        if String::from_utf8_lossy(&fetched).contains(commit) {
            return Ok(true);
        }
        match self.git("rev-list").args(["-1", commit, "--not", "--remotes", "--"]).run() {
            Err(Failure::Damaged(_)) => Ok(false),
            outcome => Ok(outcome?.is_empty()),
        }
    }

    /// HEAD when it is detached or unborn.
    fn head_without_branch(&self) -> Result<Head> {
        if let Some(commit) = self.peel(vec![(String::new(), "HEAD".into())])?.into_values().next() {
            return Ok(Head::Detached(commit));
        }
        let name = self.git("symbolic-ref").args(["HEAD"]).text()?;
        Ok(Head::Branch(name.trim_end().strip_prefix("refs/heads/").unwrap_or(MAIN_BRANCH).to_owned()))
    }

    /// Only the newest stash is on the ref. The others are in its reflog.
    fn stashes(&self, newest: CommitId) -> Result<Vec<Stash>> {
        let options =
            ["-g", "-z", "--no-show-signature", "--no-notes", "--encoding=UTF-8", "--format=%H %gs"];
        let log = self.git("log").args(options).args(["refs/stash", "--"]).text()?;
        let entries = log.split('\0').filter_map(|entry| entry.split_once(' '));
        let stashes =
            entries.map(|(id, message)| Ok(Stash { commit: commit_id(id)?, message: message.into() }));
        let mut stashes = stashes.collect::<Result<Vec<_>>>()?;
        if stashes.first().is_none_or(|stash| stash.commit != newest) {
            stashes.insert(0, Stash { commit: newest, message: "stash".into() });
        }
        Ok(stashes)
    }

    /// By place, the revisions that worktrees and unfinished operations hold on to.
    fn loose(&self) -> Vec<(String, String)> {
        let mut found = Vec::new();
        let mut worktrees = vec![(String::new(), self.git_dir.clone())];
        for entry in fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten().flatten() {
            let prefix = format!("worktrees/{}/", entry.file_name().to_string_lossy().replace('\n', " "));
            found.push((format!("{prefix}HEAD"), format!("{prefix}HEAD")));
            worktrees.push((prefix, entry.path()));
        }
        for (prefix, dir) in &worktrees {
            for file in LOOSE {
                let content = read(&dir.join(file)).unwrap_or_default();
                let text = String::from_utf8_lossy(&content);
                // An octopus merge has a line for each head.
                for (index, id) in text.lines().filter(|id| id.parse::<CommitId>().is_ok()).enumerate() {
                    let suffix = if index == 0 { String::new() } else { format!("-{}", index + 1) };
                    found.push((format!("{prefix}{file}{suffix}"), id.to_owned()));
                }
            }
        }
        found
    }

    /// Resolves named revisions to commits. One that leads to none, such as a tag of a blob, is dropped.
    fn peel(&self, revisions: Vec<(String, String)>) -> Result<BTreeMap<String, CommitId>> {
        if revisions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let questions: String =
            revisions.iter().map(|(_, revision)| format!("{revision}^{{commit}}\n")).collect();
        let answers = self.git("cat-file").args(["--batch-check=%(objectname)"]).input(questions)?.text()?;
        let pairs = revisions.into_iter().zip(answers.lines());
        Ok(pairs.filter_map(|((name, _), answer)| Some((name, answer.parse().ok()?))).collect())
    }

    pub fn git(&self, name: &'static str) -> Git {
        Git::new(&self.git_dir, name).env("GIT_WORK_TREE", &self.workspace).time_limit(TIME_LIMIT)
    }
}

fn read(file: &Path) -> Option<Vec<u8>> {
    disk::read_start(AT_FDCWD, file, 64 << 10)
}
