//! The checkpoint engine: restores a workspace, then commits and uploads what happens in it.
//!
//! It blocks, has no clock of its own and knows nothing of machines: [`crate::saver`] says when it
//! runs. It can be killed at any point. All that it keeps on disk can be had again from the
//! workspace and the gateway.

mod assignment;
mod content;
mod disk;
mod endings;
mod failure;
mod files;
mod git;
mod history;
mod import;
mod mask;
mod names;
mod objects;
mod pace;
mod policy;
mod repository;
mod restore;
mod rewind;
mod rewrite;
mod rules;
mod scan;
mod store;
#[cfg(test)]
mod tests;
mod tracked;
mod tree;
mod upload;
mod watch;

use std::{
    fs,
    os::fd::OwnedFd,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_protocol::{
    CommitId,
    api::{Checkpoint, LeftOutReason},
    tunnel::{Assignment, Chain, Omissions, Restore},
};
use tokio::sync::watch::Receiver;

pub use self::{
    failure::{Failure, Result},
    policy::differs,
    upload::Gateway,
};
use self::{
    files::Files, history::History, repository::Repository, store::Store, tree::Dirty, upload::Uploader,
    watch::Watcher,
};
use crate::markers::{Markers, Setup, Tips, Workspace};

/// A failure that a new store does not cure must not become a loop of downloads.
const REBUILD_INTERVAL: Duration = Duration::from_secs(60);

/// How hard a save looks. Each includes the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    /// At the paths that the watcher names.
    Changes,
    /// At every path.
    Full,
    /// Also at large files that are not due, and whether the gateway still has the checkpoint.
    Requested,
    /// At the content of every file, whatever its stamp.
    Final,
}

/// How a save went.
pub struct Report {
    /// The checkpoint that the gateway has accepted.
    pub checkpoint: Result<CommitId>,
    /// The end of the history that the gateway has accepted.
    pub history: Option<CommitId>,
    /// Why the history is behind although trying again may help.
    pub history_failure: Option<Failure>,
    /// Absent until a scan has succeeded.
    pub omissions: Option<Omissions>,
    /// After a rewind, enough of the paths that it left alone to fill an answer and show that there are more.
    pub left_alone: Vec<String>,
}

impl Report {
    pub fn failure(&self) -> Option<&Failure> {
        self.checkpoint.as_ref().err().or(self.history_failure.as_ref())
    }
}

pub struct Engine {
    workspace: PathBuf,
    state: PathBuf,
    markers: Arc<Markers>,
    gateway: Box<dyn Gateway>,
    store: Store,
    watcher: Watcher,
    files: Files,
    history: History,
    files_uploader: Uploader,
    history_uploader: Uploader,
    assignments: Option<Receiver<Option<Assignment>>>,
    /// The one that is being obeyed.
    assignment: Assignment,
    /// The gateway has been asked for the versions that stand in for refused ones.
    asked_for_stand_ins: bool,
    /// A new project's first commit, which the store needs only for the first save.
    downloaded: Option<(Restore, fs::File)>,
    scanned: bool,
    rebuilt_at: Option<Instant>,
}

impl Engine {
    pub fn new(workspace: PathBuf, state: PathBuf, markers: Arc<Markers>, gateway: Box<dyn Gateway>) -> Self {
        let store = Store::at(state.join("git"));
        store.sweep();
        Self {
            watcher: Watcher::new(workspace.clone()),
            workspace,
            state,
            markers,
            gateway,
            store,
            files: Files::default(),
            history: History::new(None),
            files_uploader: Uploader::new(Chain::Files),
            history_uploader: Uploader::new(Chain::History),
            assignments: None,
            assignment: Assignment::default(),
            asked_for_stand_ins: false,
            downloaded: None,
            scanned: false,
            rebuilt_at: None,
        }
    }

    /// Fills the workspace, unless it may hold work.
    pub fn restore(&mut self) -> Result<()> {
        if self.holds_work() {
            return Ok(());
        }
        let (restore, pack) = self.download()?;
        self.markers.record(|marks| (marks.workspace, marks.has_store) = (Workspace::Restoring, false))?;
        restore::clear(&self.workspace)?;
        if let Some(root) = &restore.root {
            restore::begin(&self.workspace, &restore, root)?;
            self.downloaded = Some((restore, pack));
        } else {
            self.fill_store(&restore, pack)?;
            restore::write(&self.workspace, &self.store, &restore)?;
        }
        Ok(self.markers.record(|marks| marks.workspace = Workspace::Restored)?)
    }

    /// Whether the workspace has been handed to the agents, now or by an earlier daemon.
    pub fn holds_work(&self) -> bool {
        match self.markers.get().workspace {
            Workspace::Restored => true,
            Workspace::Restoring => false,
            Workspace::Untouched if restore::is_empty(&self.workspace).unwrap_or(false) => false,
            Workspace::Untouched => {
                tracing::warn!(
                    "the workspace has files but the markers are gone; carrying on with the files"
                );
                self.markers
                    .note(|marks| (marks.workspace, marks.setup) = (Workspace::Restored, Setup::Done));
                true
            }
        }
    }

    /// Commits what changed and uploads what the gateway lacks. The workspace must be restored.
    pub fn save(&mut self, effort: Effort) -> Report {
        let mut report = self.attempt(effort);
        // The first retry starts from the chain's tip again, and the second from the gateway's.
        for rebuild in [false, true] {
            if !matches!(report.failure(), Some(Failure::Damaged(_))) {
                break;
            }
            if rebuild {
                if self.rebuilt_at.is_some_and(|then| then.elapsed() < REBUILD_INTERVAL) {
                    break;
                }
                self.rebuilt_at = Some(Instant::now());
                if self.rebuild_store().is_err() {
                    break;
                }
            }
            report = self.attempt(effort);
        }
        report
    }

    /// Checkpoints, makes the saved files what they were in `commit`, which `pack` holds, and
    /// checkpoints again. If the first checkpoint fails, nothing is changed.
    pub fn rewind(&mut self, commit: &CommitId, pack: fs::File) -> Report {
        let before = self.save(Effort::Requested);
        let Ok(present) = &before.checkpoint else { return before };
        if let Err(failure) = self.store.add(pack) {
            self.store.sweep();
            return Report { checkpoint: Err(failure), ..before };
        }
        let applied = rewind::apply(&self.workspace, &self.store, &mut self.files, present, commit);
        let after = self.save(Effort::Requested);
        let secrets = &self.files.policy.secrets;
        let paths = applied.iter().flatten().take(Checkpoint::MOST_LEFT_ALONE + 1);
        let left_alone = paths.map(|path| secrets.masked_text(&String::from_utf8_lossy(path))).collect();
        Report { checkpoint: applied.and(after.checkpoint), left_alone, ..after }
    }

    /// The paths that saves have found changed or gone since the last call.
    pub fn take_changed(&mut self) -> Vec<String> {
        let (paths, secrets) = (std::mem::take(&mut self.files.changed), &self.files.policy.secrets);
        paths
            .iter()
            .filter(|path| !secrets.are_in(path))
            .map(|path| String::from_utf8_lossy(path).into())
            .collect()
    }

    /// Keeps the store small. Takes long at times, so it is no part of a save.
    pub fn tidy(&mut self) {
        let (files, history) = (self.markers.tips(Chain::Files), self.markers.tips(Chain::History));
        if let (Some(checkpoint), Some(history)) = (&files.local, &history.local)
            && let Err(failure) = self.store.tidy([checkpoint, history], files.uploaded.as_ref())
        {
            tracing::debug!(%failure, "the store could not be tidied");
            self.store.sweep();
        }
    }

    /// Is readable when something has changed since the last save.
    pub fn changes(&self) -> Option<OwnedFd> {
        self.watcher.descriptor()
    }

    /// Whether only a full scan finds every change.
    pub fn is_blind(&self) -> bool {
        self.watcher.is_blind()
    }

    /// Whether a file waits for a later save, though it may not change again.
    pub fn has_postponed(&self) -> bool {
        self.files.has_postponed()
    }

    fn attempt(&mut self, effort: Effort) -> Report {
        self.obey();
        self.history.due |= self.watcher.drain(&mut self.files.dirty);
        if effort >= Effort::Full {
            self.files.dirty = Dirty::All;
            self.history.due = true;
        }
        let repository = Repository::locate(&self.workspace);
        let committed = self.commit_files(&repository, effort);
        let checkpoint = committed.clone().and_then(|()| {
            self.files_uploader.flush(&self.store, &self.markers, &*self.gateway, effort)?;
            let uploaded = self.markers.tips(Chain::Files).uploaded;
            uploaded.ok_or_else(|| Failure::Damaged("no checkpoint was made".into()))
        });
        // The history comes second so that it cannot delay the files, and goes on while they wait
        // for the gateway so that its commits are copied before the agents can prune them.
        let history_failure = committed.and_then(|()| self.save_history(&repository, effort)).err();
        if history_failure.as_ref().is_some_and(|failure| !matches!(failure, Failure::Gateway(_))) {
            self.store.sweep();
        }
        let omissions = self.scanned.then(|| {
            let mut left_out = self.history.left_out.clone();
            if left_out.is_empty() && checkpoint.is_ok() && history_failure.is_some() {
                left_out.push(files::left_out(b".git", LeftOutReason::Unreadable));
            }
            left_out
                .extend(self.history.is_masked().then(|| files::left_out(b".git", LeftOutReason::Masked)));
            let in_files: Vec<_> = self.files.left_out().collect();
            left_out.retain(|entry| !in_files.contains(entry));
            left_out.dedup();
            left_out.extend(in_files);
            left_out
                .iter_mut()
                .for_each(|entry| entry.path = self.files.policy.secrets.masked_text(&entry.path));
            Omissions::new(left_out)
        });
        let history = self.markers.tips(Chain::History).uploaded;
        Report { checkpoint, history, history_failure, omissions, left_alone: Vec::new() }
    }

    fn commit_files(&mut self, repository: &Repository, effort: Effort) -> Result<()> {
        if !self.store.exists() || !self.markers.get().has_store {
            self.rebuild_store()?;
        }
        loop {
            if self.history.due {
                self.watcher.watch_repository(&repository.git_dir);
                self.files.consult(repository, effort)?;
            }
            self.fetch_stand_ins()?;
            let Tips { local, uploaded } = self.markers.tips(Chain::Files);
            let commit =
                self.files.commit(&self.workspace, &self.store, &mut self.watcher, local.as_ref(), effort)?;
            // A command may have been given a new credential, and written it down, during the scan.
            if self.obey() {
                self.files.lose_step();
                continue;
            }
            self.scanned = true;
            if commit.is_some() {
                self.markers.set_tips(Chain::Files, Tips { local: commit, uploaded });
            }
            return Ok(());
        }
    }

    fn save_history(&mut self, repository: &Repository, effort: Effort) -> Result<()> {
        while self.history.due {
            let Tips { local, uploaded } = self.markers.tips(Chain::History);
            let secrets = &self.files.policy.secrets;
            let commit = self.history.commit(repository, &self.store, local.as_ref(), secrets, effort)?;
            if !self.obey() && commit.is_some() {
                self.markers.set_tips(Chain::History, Tips { local: commit, uploaded });
            }
        }
        self.history_uploader.flush(&self.store, &self.markers, &*self.gateway, effort)
    }

    /// Replaces the store with what the gateway has. The old one goes only once that has arrived.
    fn rebuild_store(&mut self) -> Result<()> {
        let (restore, pack) = self.download()?;
        self.fill_store(&restore, pack)
    }

    fn download(&mut self) -> Result<(Restore, fs::File)> {
        if let Some(downloaded) = self.downloaded.take() {
            return Ok(downloaded);
        }
        self.gateway.check_connection()?;
        fs::create_dir_all(&self.state)?;
        let pack = tempfile::tempfile_in(&self.state)?;
        Ok((self.gateway.restore(&pack)?, pack))
    }

    fn fill_store(&mut self, restore: &Restore, pack: fs::File) -> Result<()> {
        self.markers.note(|marks| marks.has_store = false);
        self.store.create()?;
        self.store.add(pack)?;
        self.markers.note(|marks| {
            marks.has_store = true;
            marks.files = Tips::at(restore.checkpoint.clone());
            marks.history = Tips::at(restore.history.clone());
        });
        self.files.lose_step();
        self.history = History::new(Some(restore.state.clone()));
        Ok(())
    }
}
