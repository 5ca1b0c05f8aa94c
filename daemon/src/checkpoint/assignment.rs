//! Keeping the engine in line with the project's assignment, which may change at any moment.

use berth_protocol::tunnel::Assignment;
use tokio::sync::watch::Receiver;

use super::{
    Engine, Result,
    policy::{Policy, differs},
    tree::Dirty,
};

impl Engine {
    /// From now on, every save obeys the newest of these.
    pub fn follow(&mut self, assignments: Receiver<Option<Assignment>>) {
        self.assignments = Some(assignments);
    }

    /// Takes up the newest assignment, and tells whether it has a secret that the last one lacked.
    pub(super) fn obey(&mut self) -> bool {
        let old = &self.assignment;
        let newest = self.assignments.as_ref().and_then(|assignments| {
            assignments.borrow().as_ref().filter(|newest| differs(newest, old)).cloned()
        });
        let Some(newest) = newest else { return false };
        let new_secrets = newest.secrets.iter().any(|secret| !old.secrets.contains(secret));
        if newest.moves != old.moves {
            self.files_uploader.doubt();
            self.history_uploader.doubt();
        }
        if new_secrets {
            self.history.doubt();
        }
        self.files.obey(Policy::of(&newest), new_secrets);
        (self.assignment, self.asked_for_stand_ins) = (newest, false);
        new_secrets
    }

    /// The store may have dropped what the forge has of a refused file, or never had it.
    pub(super) fn fetch_stand_ins(&mut self) -> Result<()> {
        if !self.files.find_stand_ins(&self.store)? && !self.asked_for_stand_ins {
            let pack = self.store.scratch_file()?;
            if self.gateway.check_connection().and_then(|()| self.gateway.restore(&pack)).is_ok() {
                self.store.add(pack)?;
                self.asked_for_stand_ins = true;
                self.files.find_stand_ins(&self.store)?;
                self.files.dirty = Dirty::All;
            }
        }
        Ok(())
    }
}
