//! All that is known about a project between two restarts.

use std::{collections::BTreeMap, time::Duration};

use berth_protocol::{
    CommitId, MachineId, ProjectId,
    api::{Fault, ProjectState},
    tunnel::{Chain, Omissions},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    clock::after,
    config::Limits,
    forge::Repository,
    lifecycle::{FinalPush, Lifecycle, Target},
};

/// The owner of the operator's own projects.
pub const DEFAULT_OWNER: &str = "default";

/// A project as one read of the store saw it.
#[derive(Clone)]
pub struct Project {
    pub id: ProjectId,
    pub owner: String,
    pub canvas_id: String,
    pub created_at: Timestamp,
    pub active_at: Timestamp,
    /// A write to `spec` or `lifecycle` succeeds only if this is still the store's.
    pub generation: i64,
    pub spec: Spec,
    pub lifecycle: Lifecycle,
    /// The one machine whose key the project accepts.
    pub machine: Option<Machine>,
    /// Some earlier machine is not destroyed yet.
    pub retiring: bool,
    pub saves: Saves,
}

/// What the project's creator chose. Stored as encrypted JSON.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    pub env: BTreeMap<String, String>,
    pub setup: Vec<String>,
    /// `None` is the operator's limit, and 0 is none.
    pub idle_timeout_seconds: Option<u64>,
    pub max_lifetime_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    pub id: MachineId,
    pub image: String,
    /// When it first took commands. Before that it holds nobody's work, and may simply be removed.
    pub started_at: Option<Timestamp>,
}

/// How far the project's work has got on its way to the forge.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Saves {
    pub repository: Option<Repository>,
    pub files: Progress,
    pub history: Progress,
    pub omissions: Omissions,
    pub trouble: Option<PushTrouble>,
    /// The latest final push.
    pub delivery: Option<Delivery>,
}

/// One chain's two ends. What lies between them is in the outbox.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    pub tip: Option<CommitId>,
    pub tip_at: Option<Timestamp>,
    /// Uploads are numbered from 1 as they are accepted, and no number is used again.
    pub tip_upload: i64,
    pub pushed: Option<CommitId>,
    pub pushed_at: Option<Timestamp>,
    pub pushed_upload: i64,
}

/// Why pushing fails. Stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushTrouble {
    pub fault: Fault,
    /// When the run of failures began.
    pub since: Timestamp,
    /// When the last attempt began.
    pub tried_at: Timestamp,
}

/// The ends of the two chains: a whole workspace at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tips {
    pub checkpoint: CommitId,
    pub history: Option<CommitId>,
}

/// A final push that the forge has confirmed. Stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// The [`FinalPush::id`] that asked for it.
    pub id: i64,
    pub target: Target,
    pub tips: Tips,
    pub commit: CommitId,
    pub branch: String,
    pub refs: BTreeMap<String, CommitId>,
    pub pushed_at: Timestamp,
}

impl Project {
    /// A project that is yet to be stored, on its way to its first machine.
    pub fn new(id: ProjectId, owner: String, canvas_id: String, spec: Spec, now: Timestamp) -> Self {
        Self {
            id,
            owner,
            canvas_id,
            created_at: now,
            active_at: now,
            generation: 1,
            spec,
            lifecycle: Lifecycle::opened(now),
            machine: None,
            retiring: false,
            saves: Saves::default(),
        }
    }

    pub fn idle_timeout(&self, limits: &Limits) -> Option<Duration> {
        in_force(self.spec.idle_timeout_seconds, limits.idle_timeout)
    }

    pub fn max_lifetime(&self, limits: &Limits) -> Option<Duration> {
        in_force(self.spec.max_lifetime_seconds, limits.max_lifetime)
    }

    /// `busy_at` is the present, if a command runs. A project that is starting idles only while it is held up.
    pub fn idle_at(&self, limits: &Limits, busy_at: Option<Timestamp>) -> Option<Timestamp> {
        let Lifecycle { state, reason, .. } = &self.lifecycle;
        let can_idle =
            *state == ProjectState::Running || (*state == ProjectState::Starting && reason.is_some());
        Some(after(busy_at.unwrap_or(self.active_at), self.idle_timeout(limits).filter(|_| can_idle)?))
    }

    pub fn expires_at(&self, limits: &Limits) -> Option<Timestamp> {
        let lifetime = self.max_lifetime(limits).filter(|_| self.lifecycle.close.is_none())?;
        (self.lifecycle.state != ProjectState::Failed).then(|| after(self.lifecycle.opened_at, lifetime))
    }

    /// When a close that has been blocked is forced.
    pub fn overdue_at(&self, limits: &Limits) -> Option<Timestamp> {
        let close = self.lifecycle.close.as_ref().filter(|close| close.release.is_none())?;
        Some(after(close.blocked.as_ref()?.first_at, limits.blocked_limit?))
    }

    /// The final push that this close asked for, once the forge has confirmed it.
    pub fn delivery(&self) -> Option<&Delivery> {
        let asked = self.lifecycle.final_push()?;
        self.saves.delivery.as_ref().filter(|delivery| delivery.id == asked.id)
    }

    /// The final push that this close asked for, until the forge has confirmed it.
    pub fn undelivered(&self) -> Option<&FinalPush> {
        self.lifecycle.final_push().filter(|_| self.delivery().is_none())
    }
}

impl Saves {
    pub fn chain(&self, chain: Chain) -> &Progress {
        match chain {
            Chain::Files => &self.files,
            Chain::History => &self.history,
        }
    }

    /// `None` before the first checkpoint.
    pub fn tips(&self) -> Option<Tips> {
        Some(Tips { checkpoint: self.files.tip.clone()?, history: self.history.tip.clone() })
    }

    /// Whether the outbox holds anything.
    pub fn unpushed(&self) -> bool {
        self.files.tip != self.files.pushed || self.history.tip != self.history.pushed
    }
}

fn in_force(seconds: Option<u64>, default: Option<Duration>) -> Option<Duration> {
    seconds.map(Duration::from_secs).or(default).filter(|limit| !limit.is_zero())
}
