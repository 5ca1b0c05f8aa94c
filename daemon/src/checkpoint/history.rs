//! The chain that keeps the agents' commits: one commit for each state of their refs.

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

use berth_protocol::{
    CommitId,
    api::{LeftOut, LeftOutReason},
    history::{GitState, MAX_FILE_BYTES, MAX_STATE_BYTES, STATE_FILE},
};

use super::{
    Effort,
    failure::{Failure, Result},
    files::left_out,
    import::Import,
    mask::Secrets,
    repository::Repository,
    rewrite,
    store::{Store, range},
};

pub struct History {
    /// The repository may have changed since it was read.
    pub due: bool,
    /// Why the chain is behind the repository.
    pub left_out: Vec<LeftOut>,
    /// What to begin the chain with if the repository cannot be saved.
    restored: Option<GitState>,
    /// The state in a commit of the chain.
    recorded: Option<(CommitId, GitState)>,
    /// The state that `left_out` is about. Finding that out again would cost as much again.
    refused: Option<GitState>,
    /// The repository's state, if what is recorded is a masked copy of it.
    masked: Option<GitState>,
}

impl History {
    pub fn new(restored: Option<GitState>) -> Self {
        Self { due: true, left_out: Vec::new(), restored, recorded: None, refused: None, masked: None }
    }

    pub fn is_masked(&self) -> bool {
        self.masked.is_some()
    }

    /// For when the secrets have changed.
    pub fn doubt(&mut self) {
        (self.due, self.recorded, self.refused, self.masked) = (true, None, None, None);
    }

    /// Gives the commit that follows `tip`, unless nothing changed or nothing can be saved.
    pub fn commit(
        &mut self,
        repository: &Repository,
        store: &Store,
        tip: Option<&CommitId>,
        secrets: &Secrets,
        effort: Effort,
    ) -> Result<Option<CommitId>> {
        if effort >= Effort::Requested {
            self.refused = None;
        }
        let mut commit = None;
        if repository.exists() {
            // Outside the `match`, since a tip that cannot be read is not the repository's fault.
            self.recall(store, tip)?;
            match self.record(repository, store, tip, secrets) {
                Ok(recorded) => commit = recorded,
                Err(Failure::Damaged(cause)) => {
                    let unsupported = repository.is_unsupported();
                    let reason =
                        if unsupported { LeftOutReason::Unsupported } else { LeftOutReason::Unreadable };
                    let omission = vec![left_out(b".git", reason)];
                    if self.left_out != omission {
                        tracing::warn!(cause, "the workspace's repository cannot be saved");
                    }
                    self.left_out = omission;
                    store.sweep();
                }
                Err(failure) => {
                    self.refused = None;
                    return Err(failure);
                }
            }
        } else {
            (self.refused, self.masked) = (None, None);
            self.left_out.clear();
        }
        if let (None, None, Some(state)) = (&commit, tip, &self.restored) {
            commit = Some(commit_state(store, state, None, None)?);
        }
        self.due = false;
        Ok(commit)
    }

    fn recall(&mut self, store: &Store, tip: Option<&CommitId>) -> Result<()> {
        if self.recorded.as_ref().map(|(commit, _)| commit) != tip {
            self.masked = None;
            self.recorded = match tip {
                Some(tip) => state_in(store, tip)?.map(|state| (tip.clone(), state)),
                None => None,
            };
        }
        Ok(())
    }

    fn record(
        &mut self,
        repository: &Repository,
        store: &Store,
        tip: Option<&CommitId>,
        secrets: &Secrets,
    ) -> Result<Option<CommitId>> {
        let refused = self.refused.take();
        let state = repository.state()?;
        let recorded = self.recorded.as_ref().map(|(_, recorded)| recorded);
        self.masked.take_if(|masked| *masked != state);
        if recorded == Some(&state) || self.masked.is_some() {
            self.left_out.clear();
            return Ok(None);
        }
        self.refused = Some(state.clone());
        if refused == self.refused {
            return Ok(None);
        }
        let objects = repository.objects();
        let too_large = large_files(store, &objects, &state, tip)?;
        if !too_large.is_empty() {
            // The files may be gone from the workspace, and every ref is held back with them.
            self.left_out = [vec![left_out(b".git", LeftOutReason::TooLarge)], too_large].concat();
            return Ok(None);
        }
        let rewritten = (!secrets.is_empty())
            .then(|| rewrite::masked(store, &objects, &state, tip, secrets))
            .transpose()?;
        let (saved, objects) =
            rewritten.as_ref().map_or((&state, &objects), |copy| (&copy.state, &copy.objects));
        let mut made = None;
        if recorded != Some(saved) {
            let commit = commit_state(store, saved, tip, Some(objects))?;
            // The copy is checked as the orchestrator will check it, and outlives any `git gc`.
            store.add_strictly(store.pack(&commit, tip, Some(objects))?)?;
            self.recorded = Some((commit.clone(), saved.clone()));
            made = Some(commit);
        }
        self.masked = (*saved != state).then(|| state.clone());
        self.refused = None;
        self.left_out.clear();
        Ok(made)
    }
}

/// A commit with the state of `commit` that follows `onto`, or `onto` itself if it has that state.
pub fn squash(store: &Store, commit: &CommitId, onto: Option<&CommitId>) -> Result<CommitId> {
    let state =
        state_in(store, commit)?.ok_or_else(|| Failure::Damaged(format!("{commit} holds no state")))?;
    match onto {
        Some(onto) if state_in(store, onto)?.as_ref() == Some(&state) => Ok(onto.clone()),
        _ => commit_state(store, &state, onto, None),
    }
}

fn commit_state(
    store: &Store,
    state: &GitState,
    tip: Option<&CommitId>,
    borrowed: Option<&Path>,
) -> Result<CommitId> {
    let mut json = serde_json::to_vec_pretty(state).map_err(|error| Failure::Damaged(error.to_string()))?;
    json.push(b'\n');
    if json.len() > MAX_STATE_BYTES {
        return Err(Failure::Damaged(format!(
            "the list of refs is over the limit of {MAX_STATE_BYTES} bytes"
        )));
    }
    let named: BTreeSet<_> = state.commits().filter(|&commit| Some(commit) != tip).collect();
    let mut import = Import::borrowing(store, borrowed);
    import.put_bytes(STATE_FILE.as_bytes(), &json)?;
    import.commit("History", tip, &Vec::from_iter(named))
}

/// Gives nothing for a state that this release cannot read, which then counts as a different one.
fn state_in(store: &Store, commit: &CommitId) -> Result<Option<GitState>> {
    // Someone else may have pushed to the chain's branch.
    if store.git("ls-tree").args([commit.as_str(), STATE_FILE]).run()?.is_empty() {
        return Ok(None);
    }
    let json = store.git("cat-file").args(["blob", &format!("{commit}:{STATE_FILE}")]).run()?;
    Ok(serde_json::from_slice(&json).ok())
}

/// The files over the limit in the commits that `state` adds to the chain.
fn large_files(
    store: &Store,
    objects: &Path,
    state: &GitState,
    tip: Option<&CommitId>,
) -> Result<Vec<LeftOut>> {
    if state.commits().next().is_none() {
        return Ok(Vec::new());
    }
    let list = |options: &[&str]| {
        let git = store.git("rev-list").args(["--objects", "--stdin"]).args(options);
        git.borrowing(Some(objects)).input(range(state.commits(), tip))?.text()
    };
    let filter = format!("--filter=blob:limit={}", MAX_FILE_BYTES + 1);
    let omitted = list(&["--quiet", &filter, "--filter-print-omitted"])?;
    let large: HashSet<_> = omitted.lines().filter_map(|line| line.strip_prefix('~')).collect();
    if large.is_empty() {
        return Ok(Vec::new());
    }
    let all = list(&[])?;
    let named = all.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| large.contains(id));
    Ok(named.map(|(_, path)| left_out(path.as_bytes(), LeftOutReason::TooLarge)).collect())
}
