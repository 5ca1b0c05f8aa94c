//! What Berth keeps in a repository besides the work itself. Every later release must read it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::CommitId;

/// The branch that a new project starts on.
pub const MAIN_BRANCH: &str = "main";
/// The chain of checkpoints. Each commit's tree is the workspace, and its first parent the one before.
pub const AUTOSAVE_BRANCH: &str = "berth/autosave";
/// The chain that keeps the agents' commits reachable. Each commit's tree holds [`STATE_FILE`]. Its
/// first parent is the one before, if any; its other parents make all that the file names reachable.
pub const HISTORY_BRANCH: &str = "berth/history";
/// A [`GitState`] as JSON.
pub const STATE_FILE: &str = "state.json";
/// The largest [`STATE_FILE`], in bytes.
pub const MAX_STATE_BYTES: usize = 4 << 20;
/// The author and committer of the commits that Berth makes.
pub const AUTHOR: &str = "Berth <berth@berth.invalid>";
/// The largest file that is saved, in bytes: GitHub's limit, applied on every forge.
pub const MAX_FILE_BYTES: u64 = 100 << 20;

/// The refs of the workspace's repository at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitState {
    pub head: Head,
    /// A merge, rebase, cherry-pick or revert is under way.
    #[serde(default)]
    pub unfinished: bool,
    /// By name, without `refs/heads/`.
    #[serde(default)]
    pub branches: BTreeMap<String, CommitId>,
    /// By name, without `refs/tags/`, each peeled to its commit.
    #[serde(default)]
    pub tags: BTreeMap<String, CommitId>,
    /// Newest first.
    #[serde(default)]
    pub stashes: Vec<Stash>,
    /// Commits on no ref that work depends on, by where git keeps them, such as `MERGE_HEAD`.
    #[serde(default)]
    pub loose: BTreeMap<String, CommitId>,
}

/// What is checked out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Head {
    /// A branch, which is unborn if [`GitState::branches`] lacks it.
    Branch(String),
    Detached(CommitId),
}

/// An entry of `git stash list`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stash {
    pub commit: CommitId,
    pub message: String,
}

impl GitState {
    /// A repository with one branch, checked out.
    pub fn on_branch(branch: &str, commit: CommitId) -> Self {
        Self {
            head: Head::Branch(branch.to_owned()),
            unfinished: false,
            branches: BTreeMap::from([(branch.to_owned(), commit)]),
            tags: BTreeMap::new(),
            stashes: Vec::new(),
            loose: BTreeMap::new(),
        }
    }

    /// The commit that is checked out, unless the branch is unborn.
    pub fn head_commit(&self) -> Option<&CommitId> {
        match &self.head {
            Head::Branch(name) => self.branches.get(name),
            Head::Detached(commit) => Some(commit),
        }
    }

    /// Every commit that the state names, possibly more than once.
    pub fn commits(&self) -> impl Iterator<Item = &CommitId> {
        let named = self.branches.values().chain(self.tags.values()).chain(self.loose.values());
        named.chain(self.stashes.iter().map(|stash| &stash.commit)).chain(self.head_commit())
    }
}

/// Whether git allows this below `refs/heads/` or `refs/tags/`.
pub fn is_ref_name(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}
