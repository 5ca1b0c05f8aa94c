//! The chain of checkpoints: scanning the workspace and committing what changed.

use std::{mem, path::Path, sync::Arc};

use berth_protocol::{
    CommitId,
    api::{LeftOut, LeftOutReason},
    tunnel::MAX_LEFT_OUT,
};

use super::{
    Effort,
    content::{Memory, Reader},
    failure::Result,
    import::Import,
    repository::{Repository, Tracked},
    rules::Patterns,
    scan::{LeftOutPaths, Scan},
    store::Store,
    tree::{Directory, Dirty},
    watch::Watcher,
};

const SUBJECT: &str = "Checkpoint";

#[derive(Default)]
pub struct Files {
    /// What the next scan looks at.
    pub dirty: Dirty,
    /// Absent until the first scan.
    tree: Option<Directory>,
    /// The tree is that of the chain's tip. After a failure it may be ahead.
    in_step: bool,
    tracked: Tracked,
    exclude: Option<Arc<Patterns>>,
    left_out: LeftOutPaths,
    again: Vec<Vec<u8>>,
    memory: Memory,
}

impl Files {
    /// Takes note of what the agents' repository says about which files belong. Without a
    /// repository, what it said last still holds.
    pub fn consult(&mut self, repository: &Repository) -> Result<()> {
        self.tracked.refresh(repository, &mut self.dirty)?;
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
            reader: Reader::new(store, &mut self.memory, effort),
            tracked: &self.tracked,
            watcher,
            left_out: &mut self.left_out,
            again: &mut self.again,
            patterns: self.exclude.iter().map(|patterns| (0, patterns.clone())).collect(),
            path: Vec::new(),
        };
        scan.run(workspace, self.tree.get_or_insert_default(), &dirty)?;
        if full {
            scan.watcher.end_full_scan();
        }
        let import = scan.reader.import;
        let changed = import.has_changes() || tip.is_none();
        let commit = changed.then(|| import.commit(SUBJECT, tip, &[])).transpose()?;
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
