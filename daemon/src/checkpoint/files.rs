//! The chain of checkpoints: scanning the workspace and committing what changed.

use std::{mem, os::fd::BorrowedFd, path::Path, sync::Arc};

use berth_protocol::{
    CommitId,
    api::{LeftOut, LeftOutReason},
    tunnel::MAX_LEFT_OUT,
};
use nix::sys::stat::FileStat;

use super::{
    Effort,
    content::{Content, Memory, Reader},
    failure::Result,
    import::Import,
    policy::Policy,
    repository::Repository,
    rules::Patterns,
    scan::{LeftOutPaths, Scan, Submodules},
    store::Store,
    tracked::Tracked,
    tree::{Directory, Dirty, File},
    watch::Watcher,
};

const SUBJECT: &str = "Checkpoint";

#[derive(Default)]
pub struct Files {
    /// What the next scan looks at.
    pub dirty: Dirty,
    pub policy: Policy,
    /// What scans have found changed, until it is taken.
    pub changed: Vec<Vec<u8>>,
    /// Absent until the first scan.
    tree: Option<Directory>,
    /// The tree is that of the chain's tip. After a failure it may be ahead.
    in_step: bool,
    tracked: Tracked,
    exclude: Option<Arc<Patterns>>,
    left_out: LeftOutPaths,
    again: Vec<Vec<u8>>,
    memory: Memory,
    submodules: Submodules,
}

impl Files {
    /// Has the next scan judge every path anew, and read those that the change may bear on.
    pub fn obey(&mut self, policy: Policy, new_secrets: bool) {
        if let Some(tree) = &mut self.tree {
            self.policy.refusals.iter().chain(&policy.refusals).for_each(|refusal| tree.doubt(&refusal.path));
            if new_secrets {
                tree.doubt_all();
            }
        }
        (self.policy, self.dirty) = (policy, Dirty::All);
    }

    /// Finds out which of the versions that stand in for refused ones the store has, and tells
    /// whether that is all of them.
    pub fn find_stand_ins(&mut self, store: &Store) -> Result<bool> {
        let blobs: Vec<_> = self.policy.refusals.iter().filter_map(|refusal| refusal.instead).collect();
        let found = if blobs.is_empty() { Vec::new() } else { store.has_blobs(&blobs)? };
        let refusals = self.policy.refusals.iter_mut().filter(|refusal| refusal.instead.is_some());
        refusals.zip(&found).for_each(|(refusal, &found)| refusal.at_hand = found);
        Ok(!found.contains(&false))
    }

    /// Whether the last checkpoint has the file at `path`, which is in `parent`, as it is now.
    pub fn is_saved(
        &mut self,
        store: &Store,
        parent: BorrowedFd,
        path: &[u8],
        stat: &FileStat,
    ) -> Result<bool> {
        let in_submodule = self.submodules.iter_mut().find_map(|(top, (_, files))| {
            files.file(path.strip_prefix(&top[..])?.strip_prefix(b"/")?).copied()
        });
        let known = self.tree.as_mut().and_then(|tree| tree.file(path).copied());
        known.or(in_submodule).map_or(Ok(false), |known| self.has_content(store, parent, path, stat, known))
    }

    /// Whether the file at `path`, which is in `parent`, would be saved with the blob of `known`.
    pub fn has_content(
        &mut self,
        store: &Store,
        parent: BorrowedFd,
        path: &[u8],
        stat: &FileStat,
        known: File,
    ) -> Result<bool> {
        let mut reader = Reader::new(store, &self.policy, &mut self.memory, Effort::Requested);
        reader.import = Import::trial(store);
        Ok(match reader.read(parent, path, stat, Some(known), self.tracked.text(path))? {
            Content::Read(file) => file.blob == known.blob && file.altered != Some(LeftOutReason::Refused),
            _ => false,
        })
    }

    /// The paths of which the last checkpoint has an older version, as the present one cannot be saved.
    pub fn outdated(&mut self) -> Vec<Vec<u8>> {
        let Some(tree) = &mut self.tree else { return Vec::new() };
        let blocking = self.left_out.iter().filter(|(_, reason)| reason.blocks()).map(|(path, _)| path);
        blocking.filter(|path| tree.file(path).is_some()).cloned().collect()
    }

    /// Whether the index stands in for `path` while it is not on disk.
    pub fn is_skipped(&self, path: &[u8]) -> bool {
        self.tracked.skipped(path).is_some()
    }

    /// Takes note of what the agents' repository says about which files belong. Without a
    /// repository, what it said last still holds.
    pub fn consult(&mut self, repository: &Repository, effort: Effort) -> Result<()> {
        if effort == Effort::Final {
            self.tracked.doubt();
        }
        self.tracked.refresh(repository, |path, converted| {
            self.dirty.mark(path);
            if let Some(tree) = self.tree.as_mut().filter(|_| converted) {
                tree.doubt(path);
            }
        })?;
        let source = repository.exclude();
        if source.as_ref() != self.exclude.as_ref().map(|patterns| &patterns.source) {
            self.exclude = source.map(|source| Arc::new(Patterns::parse(source)));
            self.dirty = Dirty::All;
        }
        Ok(())
    }

    /// Gives the checkpoint that follows `tip`, unless nothing changed.
    pub fn commit(
        &mut self,
        workspace: &Path,
        store: &Store,
        watcher: &mut Watcher,
        tip: Option<&CommitId>,
        effort: Effort,
    ) -> Result<Option<CommitId>> {
        if !mem::take(&mut self.in_step) {
            self.reload(store, tip)?;
        }
        let mut dirty = mem::take(&mut self.dirty);
        self.again.drain(..).for_each(|path| dirty.mark(&path));
        let full = matches!(dirty, Dirty::All);
        if full {
            watcher.begin_full_scan();
        }
        let mut scan = Scan {
            workspace,
            submodules: &mut self.submodules,
            reader: Reader::new(store, &self.policy, &mut self.memory, effort),
            tracked: &self.tracked,
            watcher,
            left_out: &mut self.left_out,
            again: &mut self.again,
            patterns: self.exclude.iter().map(|patterns| (0, patterns.clone())).collect(),
            expects_crlf: false,
            objects: None,
            path: Vec::new(),
        };
        scan.run(self.tree.get_or_insert_default(), &dirty)?;
        if full {
            scan.watcher.end_full_scan();
        }
        let mut import = scan.reader.import;
        self.changed.append(&mut import.paths);
        let commit = if import.has_changes() || tip.is_none() {
            Some(import.commit(SUBJECT, tip, &[])?)
        } else {
            import.abandon();
            None
        };
        self.in_step = true;
        Ok(commit)
    }

    /// For when the chain's tip is no longer the checkpoint that was made last.
    pub fn lose_step(&mut self) {
        self.in_step = false;
    }

    /// Whether a file waits for a later scan.
    pub fn has_postponed(&self) -> bool {
        !self.again.is_empty()
    }

    /// Enough of what is left out to fill the omissions, and to show that there is more.
    pub fn left_out(&self) -> impl Iterator<Item = LeftOut> {
        let those = |blocking: bool| {
            let matching = self.left_out.iter().filter(move |(_, reason)| reason.blocks() == blocking);
            matching.take(MAX_LEFT_OUT + 1).map(|(path, &reason)| left_out(path, reason))
        };
        those(true).chain(those(false))
    }

    fn reload(&mut self, store: &Store, tip: Option<&CommitId>) -> Result<()> {
        let mut tree = tip.map(|tip| Directory::load(store, tip)).transpose()?.unwrap_or_default();
        if let Some(earlier) = &self.tree {
            tree.recall(Some(earlier));
        }
        self.tree = Some(tree);
        self.dirty = Dirty::All;
        Ok(())
    }
}

/// A checkpoint with the files of `commit` that follows `onto`, or `onto` itself if it has them.
pub fn squash(store: &Store, commit: &CommitId, onto: Option<&CommitId>) -> Result<CommitId> {
    let tree = store.tree_of(commit)?;
    if let Some(onto) = onto
        && store.tree_of(onto)? == tree
    {
        return Ok(onto.clone());
    }
    let mut import = Import::new(store);
    import.put_root(&tree);
    import.commit(SUBJECT, onto, &[])
}

pub fn left_out(path: &[u8], reason: LeftOutReason) -> LeftOut {
    LeftOut { path: String::from_utf8_lossy(path).into_owned(), reason }
}
