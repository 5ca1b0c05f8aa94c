//! Where a project is in its life, and what a request to open or close it changes.
//!
//! These types are stored as JSON, so a new field needs a default.

use berth_protocol::{
    api::{DesiredState, Fault, Force, ProjectState},
    tunnel::Omissions,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::project::Tips;

/// The reason's code while a machine that held work is being replaced.
pub const MACHINE_LOST: &str = "machine_lost";
/// How often one attempt to close takes a new last checkpoint because the one before no longer counts.
const MOST_RESEALS: u32 = 5;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifecycle {
    pub state: ProjectState,
    pub desired: DesiredState,
    /// When it entered this state.
    pub since: Timestamp,
    /// Where its maximum lifetime is counted from.
    pub opened_at: Timestamp,
    pub reason: Option<Fault>,
    /// No machine is launched before then.
    pub launch_at: Option<Timestamp>,
    /// When it last stopped waiting for room in the cluster. The start timeout counts from there.
    pub room_at: Option<Timestamp>,
    /// A machine that held work was lost, and no other has started since, whatever `reason` says now.
    #[serde(default)]
    pub bereft: bool,
    /// Present in `closing`, `blocked` and `closed`.
    pub close: Option<Close>,
}

/// The steps of a close, each recorded before the next is taken.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Close {
    /// The limit that began it, if nobody asked.
    pub cause: Option<Fault>,
    pub force: Option<Force>,
    /// The force is not the owner's, and is dropped if it would give up a file.
    #[serde(default)]
    pub sparing: bool,
    pub sealed: Option<Sealed>,
    /// How often this attempt has had to seal again.
    pub reseals: u32,
    pub final_push: Option<FinalPush>,
    /// The machine went without a last scan.
    pub lost: bool,
    pub blocked: Option<Blocked>,
    /// The point of no return: the receipt is recorded, and the machine may be destroyed.
    pub release: Option<Release>,
}

/// The workspace as it was with nothing left running in the machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    pub tips: Tips,
    pub omissions: Omissions,
}

/// The reconciler's request to the pusher, which answers with a delivery.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinalPush {
    /// The generation in which it was asked for.
    pub id: i64,
    pub target: Target,
    pub asked_at: Timestamp,
}

/// Where a final push leaves the work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// On the branch that is checked out, or failing that on a new one.
    Branch,
    /// On the autosave branch alone.
    Autosave,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// What blocked it last.
    pub by: Obstacle,
    pub first_at: Timestamp,
    pub times: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// It is out of touch, or cannot checkpoint.
    Machine,
    /// The checkpoint lacks files that the owner would miss.
    Omissions,
    Forge,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub omissions: Omissions,
    pub destroyed_at: Option<Timestamp>,
}

impl Close {
    /// The same, in need of a new seal. `None` if it has had too many.
    pub fn unsealed(&self) -> Option<Self> {
        let again = Self { sealed: None, final_push: None, reseals: self.reseals + 1, ..self.clone() };
        (self.reseals < MOST_RESEALS).then_some(again)
    }
}

impl Lifecycle {
    /// Just opened.
    pub fn opened(now: Timestamp) -> Self {
        Self {
            state: ProjectState::Starting,
            desired: DesiredState::Running,
            since: now,
            opened_at: now,
            reason: None,
            launch_at: None,
            room_at: None,
            bereft: false,
            close: None,
        }
    }

    /// After a request to open. It cancels a close that is not released yet, and follows one that is.
    pub fn open(&self, now: Timestamp) -> Self {
        match self.state {
            ProjectState::Starting | ProjectState::Running => self.clone(),
            ProjectState::Closing if self.released() => {
                Self { desired: DesiredState::Running, ..self.clone() }
            }
            _ => Self::opened(now),
        }
    }

    /// After a request to close. Force only ever grows, and a blocked close tries again at once.
    pub fn close(&self, force: Option<Force>, now: Timestamp) -> Self {
        if self.released() {
            return Self { desired: DesiredState::Closed, ..self.clone() };
        }
        let mut close = self.close.clone().unwrap_or_default();
        close.force = close.force.max(force);
        close.sparing &= force.is_none();
        close.lost |= self.bereft;
        if self.state == ProjectState::Blocked {
            close.final_push = None;
        }
        let closing = self.entering(ProjectState::Closing, close.cause.clone(), now);
        Self { desired: DesiredState::Closed, close: Some(close), ..closing }
    }

    /// After the operator's request to free the machines of all blocked projects.
    pub fn free(&self, now: Timestamp) -> Self {
        let unforced = self.close.as_ref().is_none_or(|close| close.force.is_none());
        let mut closing = self.close(unforced.then_some(Force::KeepSaved), now);
        closing.close.get_or_insert_default().sparing |= unforced;
        closing
    }

    /// Whether it is starting, and held up by a cluster that is full.
    pub fn awaits_room(&self) -> bool {
        self.state == ProjectState::Starting && self.reason.as_ref().is_some_and(means_full)
    }

    /// The same, in `state` and for `reason`.
    pub fn entering(&self, state: ProjectState, reason: Option<Fault>, now: Timestamp) -> Self {
        let since = if state == self.state { self.since } else { now };
        Self { state, since, reason, ..self.clone() }
    }

    pub fn released(&self) -> bool {
        self.close.as_ref().is_some_and(|close| close.release.is_some())
    }

    pub fn final_push(&self) -> Option<&FinalPush> {
        self.close.as_ref()?.final_push.as_ref()
    }

    /// Whether commands may run in the machine.
    pub fn usable(&self) -> bool {
        matches!(self.state, ProjectState::Running | ProjectState::Blocked)
    }
}

/// Whether the runtime says that a ResourceQuota is used up, or that no node has room.
pub fn means_full(fault: &Fault) -> bool {
    matches!(fault.code.as_str(), "quota_exceeded" | "unschedulable")
}
