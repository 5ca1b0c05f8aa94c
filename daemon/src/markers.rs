//! What a daemon leaves for the one that follows it in the same machine.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use berth_protocol::{CommitId, api::Fault, tunnel::Chain};
use serde::{Deserialize, Serialize};

const FILE: &str = "markers.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    pub workspace: Workspace,
    /// The `keep` paths have yet to be put back, without which a restore is not finished.
    pub keep_pending: bool,
    pub setup: Setup,
    /// Commands of this generation or an earlier one are refused.
    pub sealed: Option<i64>,
    /// The latest of any assignment.
    pub generation: i64,
    /// The store holds the tips below.
    pub has_store: bool,
    pub files: Tips,
    pub history: Tips,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workspace {
    #[default]
    Untouched,
    /// All that is in it comes from a restore, which did not finish.
    Restoring,
    Restored,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setup {
    #[default]
    Pending,
    Started,
    Done,
    Failed(Fault),
}

/// Where a chain ends.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tips {
    /// In the store. It is or descends from `uploaded`.
    pub local: Option<CommitId>,
    /// At the gateway, as far as the daemon knows.
    pub uploaded: Option<CommitId>,
}

impl Tips {
    pub fn at(commit: Option<CommitId>) -> Self {
        Self { local: commit.clone(), uploaded: commit }
    }
}

/// The marks, in memory and on disk. Each write is of them all, which mends a file that was removed.
pub struct Markers {
    dir: PathBuf,
    marks: Mutex<Marks>,
}

impl Markers {
    /// Markers that are missing or damaged read as those of a new machine.
    pub fn load(dir: PathBuf) -> Self {
        let marks = fs::read(dir.join(FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let mut marks: Marks = marks.unwrap_or_default();
        if marks.keep_pending {
            marks.workspace = Workspace::Restoring;
        }
        Self { dir, marks: Mutex::new(marks) }
    }

    pub fn get(&self) -> Marks {
        self.lock().clone()
    }

    /// Makes a change that must survive a power cut, or fails and changes nothing.
    pub fn record(&self, change: impl FnOnce(&mut Marks)) -> io::Result<()> {
        let mut marks = self.lock();
        let mut changed = marks.clone();
        change(&mut changed);
        self.write(&changed, true)?;
        *marks = changed;
        Ok(())
    }

    /// Makes a change that holds for this daemon even if the disk has no room for it.
    pub fn note(&self, change: impl FnOnce(&mut Marks)) {
        let mut marks = self.lock();
        change(&mut marks);
        if let Err(error) = self.write(&marks, false) {
            tracing::debug!(%error, "the markers could not be written");
        }
    }

    pub fn tips(&self, chain: Chain) -> Tips {
        match chain {
            Chain::Files => self.lock().files.clone(),
            Chain::History => self.lock().history.clone(),
        }
    }

    /// Tips that are out of date on disk do no harm: the gateway corrects them.
    pub fn set_tips(&self, chain: Chain, tips: Tips) {
        self.note(|marks| match chain {
            Chain::Files => marks.files = tips,
            Chain::History => marks.history = tips,
        });
    }

    fn write(&self, marks: &Marks, durably: bool) -> io::Result<()> {
        fs::create_dir_all(&self.dir)?;
        let draft = self.dir.join(FILE).with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(marks)?)?;
        if durably {
            file.sync_data()?;
        }
        fs::rename(draft, self.dir.join(FILE))?;
        if durably { File::open(&self.dir)?.sync_all() } else { Ok(()) }
    }

    fn lock(&self) -> MutexGuard<'_, Marks> {
        self.marks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
