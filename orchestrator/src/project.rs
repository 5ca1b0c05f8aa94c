//! All that is known about a project between two restarts.

use std::{collections::BTreeMap, time::Duration};

use berth_protocol::{
    CommitId, MachineId, ProjectId,
    api::{Fault, LeftOut, LeftOutReason, ProjectState, Source},
    history::{AUTOSAVE_BRANCH, HISTORY_BRANCH, MAIN_BRANCH},
    tunnel::{Chain, Omissions, RefusedFile},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    catalogue,
    clock::after,
    config::Limits,
    credentials::Credentials,
    forge::{Repository, Trouble},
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
    /// A request is under way on a paired machine.
    pub paired_busy: bool,
    pub saves: Saves,
}

/// What the project's creator chose. Stored as encrypted JSON.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub name: String,
    /// It never has a cloud machine or a repository.
    pub paired_only: bool,
    /// Names in the catalogue. `None` is the default.
    pub image: Option<String>,
    pub size: Option<String>,
    pub env: BTreeMap<String, String>,
    pub setup: Vec<String>,
    pub keep: Vec<String>,
    pub source: Option<Source>,
    pub credentials: Credentials,
    /// `None` is the operator's limit, and 0 is none.
    pub idle_timeout_seconds: Option<u64>,
    pub max_lifetime_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    pub id: MachineId,
    /// The replica that holds, or last held, its tunnel.
    pub replica: Option<String>,
    /// The replica on whose computer it is, if no other can reach it.
    pub place: Option<String>,
    pub image: String,
    pub size: String,
    pub digest: Option<String>,
    /// When the project took it from the warm pool, if it did.
    pub claimed_at: Option<Timestamp>,
    /// When it first took commands. Before that it holds nobody's work, and may simply be removed.
    pub started_at: Option<Timestamp>,
    /// The operator has given up what it has not saved.
    pub revoked: bool,
}

/// How far the project's work has got on its way to the forge.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Saves {
    /// The owner's forge account that has the repository. `None` is the operator's forge.
    pub account: Option<String>,
    pub repository: Option<Repository>,
    pub files: Progress,
    pub history: Progress,
    pub omissions: Omissions,
    pub trouble: Option<PushTrouble>,
    /// The latest final push.
    pub delivery: Option<Delivery>,
    pub refusals: Option<Refusals>,
    /// How often the project has moved to a new repository.
    pub relocations: i64,
}

/// The files that the machine is to leave out because the forge refused them. Stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusals {
    pub files: Vec<RefusedFile>,
    /// Why the forge refused the latest.
    pub detail: String,
    pub at: Timestamp,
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
    /// How often the pusher, not a machine, has set the tip.
    pub moves: i64,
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
            paired_busy: false,
            saves: Saves::default(),
        }
    }

    /// The branch that the project starts on.
    pub fn work_branch(&self) -> String {
        match &self.spec.source {
            None => MAIN_BRANCH.to_owned(),
            Some(source) => source.branch.clone().unwrap_or_else(|| self.own_branch("work")),
        }
    }

    pub fn chain_branch(&self, chain: Chain) -> String {
        match (chain, &self.spec.source) {
            (Chain::Files, None) => AUTOSAVE_BRANCH.to_owned(),
            (Chain::History, None) => HISTORY_BRANCH.to_owned(),
            (Chain::Files, Some(_)) => self.own_branch("autosave"),
            (Chain::History, Some(_)) => self.own_branch("history"),
        }
    }

    /// Whether an agent's push or a final push may move this branch. Berth's own are not theirs.
    pub fn may_move(&self, branch: &str) -> bool {
        branch.split('/').next() != Some("berth") || branch == self.work_branch()
    }

    /// An existing repository may serve several projects.
    fn own_branch(&self, purpose: &str) -> String {
        format!("berth/{}/{purpose}", &self.id.digits()[..10])
    }

    /// The live machine, if it has taken commands and so holds the work.
    pub fn used_machine(&self) -> Option<&MachineId> {
        self.machine.as_ref().filter(|machine| machine.started_at.is_some()).map(|machine| &machine.id)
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

impl Spec {
    pub fn image_name(&self) -> String {
        self.image.as_deref().unwrap_or(catalogue::DEFAULT).to_owned()
    }

    pub fn size_name(&self) -> String {
        self.size.as_deref().unwrap_or(catalogue::DEFAULT).to_owned()
    }

    /// The variables of the project's processes: its owner's credentials, and over them its own.
    pub fn environment(&self) -> BTreeMap<String, String> {
        self.credentials.inherited.clone().into_iter().chain(self.own_environment()).collect()
    }

    pub fn own_environment(&self) -> BTreeMap<String, String> {
        self.env.clone().into_iter().chain(self.credentials.variables()).collect()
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

    /// `reported` by a machine, and what the forge has refused, which the machine may not know of.
    pub fn with_refused(&self, reported: &Omissions) -> Omissions {
        let refusing =
            self.trouble.iter().filter(|trouble| trouble.fault.code == Trouble::ContentRefused.code());
        let mut all = reported.left_out.clone();
        for path in refusing.flat_map(|trouble| &trouble.fault.paths) {
            if !all.iter().any(|entry| entry.path == *path) {
                all.push(LeftOut { path: path.clone(), reason: LeftOutReason::Refused });
            }
        }
        let all = Omissions::new(all);
        Omissions { truncated: all.truncated || reported.truncated, ..all }
    }

    /// Why the machine leaves files out that the forge has refused, for as long as it does.
    pub fn refusal(&self) -> Option<Fault> {
        let refused = self.omissions.left_out.iter().filter(|entry| entry.reason == LeftOutReason::Refused);
        let paths: Vec<_> = refused.map(|entry| entry.path.clone()).collect();
        let refusals = self.refusals.as_ref().filter(|_| !paths.is_empty())?;
        Some(Fault { paths, ..Fault::new(Trouble::ContentRefused.code(), &refusals.detail) })
    }

    /// Whether the repository has gone, with something that it had confirmed.
    pub fn lost_its_base(&self) -> bool {
        let missing = |trouble: &PushTrouble| trouble.fault.code == Trouble::Missing.code();
        self.trouble.as_ref().is_some_and(missing)
            && (self.files.pushed.is_some() || self.history.pushed.is_some())
    }

    /// Whether the outbox holds anything.
    pub fn unpushed(&self) -> bool {
        self.files.tip != self.files.pushed || self.history.tip != self.history.pushed
    }
}

fn in_force(seconds: Option<u64>, default: Option<Duration>) -> Option<Duration> {
    seconds.map(Duration::from_secs).or(default).filter(|limit| !limit.is_zero())
}
