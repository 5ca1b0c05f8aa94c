//! The processes that the daemon has started for agents, from which all of an agent's others descend.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use berth_protocol::{AgentId, machine::STATE};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::Serves;
use crate::census::{Stat, stat};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub agent: AgentId,
    pub serves: Serves,
}

/// By process id. The time of its start tells a root from a later process with the same id.
type Roots = HashMap<i32, (u64, Identity)>;

pub struct Lineage {
    roots: Mutex<Roots>,
    /// How many processes have been started for each agent, and for people under `None`.
    starts: Mutex<HashMap<Option<AgentId>, u64>>,
}

impl Lineage {
    /// What a shell left in the background outlives a daemon, and is still its agent's.
    pub fn load() -> Self {
        let roots = fs::read(file()).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { roots: Mutex::new(roots.unwrap_or_default()), starts: Mutex::default() }
    }

    pub fn add(&self, root: Pid, identity: Identity) {
        let Some(Stat { started, .. }) = stat(root) else { return };
        let mut roots = lock(&self.roots);
        roots.retain(|&pid, (started, _)| stat(Pid::from_raw(pid)).is_some_and(|it| it.started == *started));
        roots.insert(root.as_raw(), (started, identity));
        // On a full disk, only a later daemon is the worse for it.
        let _ = serde_json::to_vec(&*roots).map(|json| fs::write(file(), json));
    }

    pub fn root(&self, process: &Stat) -> Option<Identity> {
        let roots = lock(&self.roots);
        let (started, identity) = roots.get(&process.pid.as_raw())?;
        (*started == process.started).then(|| identity.clone())
    }

    /// That of the root which `process` is or descends from.
    pub fn of(&self, process: Pid) -> Option<Identity> {
        /// Of all tries together.
        const MAX_STEPS: usize = 4096;
        let mut at = stat(process)?;
        for _ in 0..MAX_STEPS {
            match self.root(&at) {
                None if at.parent.as_raw() <= 1 => return None,
                // An ancestor that has just ended has left its children to another.
                None => at = stat(at.parent).or_else(|| stat(process))?,
                found => return found,
            }
        }
        None
    }

    pub fn count_start(&self, whose: Option<AgentId>) {
        *lock(&self.starts).entry(whose).or_default() += 1;
    }

    pub fn starts(&self) -> HashMap<Option<AgentId>, u64> {
        lock(&self.starts).clone()
    }

    pub fn forget(&self, agent: &AgentId) {
        lock(&self.starts).remove(&Some(agent.clone()));
    }
}

fn file() -> PathBuf {
    Path::new(STATE).join("lineage.json")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
