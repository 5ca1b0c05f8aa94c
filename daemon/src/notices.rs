//! What the machine has to report besides its phase and its checkpoints.

use berth_protocol::{
    api::{Fault, LeftOut},
    tunnel::{Omissions, Phase, Status},
};

use crate::keep;

#[derive(Clone, Default)]
pub struct Notices {
    /// Why the commands were last stopped.
    pub stopped: Option<Fault>,
    /// How often they were.
    pub stops: u64,
    /// No command has started since.
    pub stop_is_news: bool,
    /// Present while the machine is over its disk quota.
    pub over_quota: Option<Fault>,
    pub not_kept: Vec<LeftOut>,
}

impl Notices {
    pub fn stopped_after(&self, stops: u64) -> Option<Fault> {
        self.stopped.clone().filter(|_| self.stops > stops)
    }

    pub fn add_to(&self, mut status: Status) -> Status {
        if status.phase == Phase::Ready {
            let urgent =
                self.stopped.clone().filter(|_| self.stop_is_news).or_else(|| self.over_quota.clone());
            status.trouble = urgent.or_else(|| keep::fault(&self.not_kept)).or(status.trouble);
        }
        status.omissions = status.omissions.map(|omissions| with_not_kept(omissions, &self.not_kept));
        status
    }
}

/// A `keep` path that is not kept blocks a close, like any other work that would be missed.
pub fn with_not_kept(omissions: Omissions, not_kept: &[LeftOut]) -> Omissions {
    let Omissions { mut left_out, truncated } = omissions;
    left_out.retain(|entry| not_kept.iter().all(|other| other.path != entry.path));
    left_out.extend_from_slice(not_kept);
    let all = Omissions::new(left_out);
    Omissions { truncated: truncated || all.truncated, ..all }
}
