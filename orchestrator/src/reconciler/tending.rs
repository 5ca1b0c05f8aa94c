//! What is done for a machine off its project's path: recording what it really runs, marking it as
//! claimed, and reading its log.

use std::time::Duration;

use berth_protocol::{MachineId, api::Fault};

use super::Reconciler;
use crate::{
    clock,
    runtime::{Description, RuntimeError},
    store::{MachineRecord, MachineState},
};

/// A changed Pod makes work for its node, which the open should not wait behind.
const MARK_DELAY: Duration = Duration::from_secs(2);

impl Reconciler {
    /// Something about the machine may have changed. After a failure the queue calls it again.
    pub async fn notice(&self, machine: &MachineId) -> anyhow::Result<Option<Duration>> {
        let Some(record) = self.store.machine(machine).await? else { return Ok(None) };
        match &record.project {
            Some(project) => self.signals.changed(project),
            None => self.pool.nudge(),
        }
        if record.state.is_over() || !self.is_here(&record.place) {
            return Ok(None);
        }
        let description = self.runtime.describe(machine).await?;
        // Before its Pod exists there is nothing to mark, and the Pod's arrival brings another notice.
        let unprotected =
            record.state == MachineState::Live && !record.protected && description.pod.is_some();
        if adds_to(&description, &record.description) {
            self.store.record_description(machine, description).await?;
        }
        if unprotected {
            let due = record.claimed_at.map(|at| clock::between(clock::now(), clock::after(at, MARK_DELAY)));
            if let Some(wait) = due.filter(|wait| !wait.is_zero() && *wait <= MARK_DELAY) {
                return Ok(Some(wait));
            }
            self.runtime.claim(machine).await?;
            self.store.record_protected(machine).await?;
        }
        Ok(None)
    }

    /// Has [`Reconciler::notice`] called soon.
    pub(super) fn tend(&self, machine: &MachineId) {
        // Nobody listens during a shutdown.
        let _ = self.notices.send(machine.clone());
    }

    pub async fn logs(&self, machine: &MachineRecord) -> Result<String, RuntimeError> {
        let refused = |code, detail| Err(RuntimeError::Refused(Fault::new(code, detail)));
        if machine.state == MachineState::Destroyed {
            return refused("machine_gone", "The machine is destroyed, and its log with it.");
        }
        if !self.is_here(&machine.place) {
            let detail = "The log is in another replica's data directory. Ask that replica.";
            return refused("machine_elsewhere", detail);
        }
        self.runtime.logs(&machine.id).await
    }
}

fn adds_to(new: &Description, old: &Description) -> bool {
    let pairs = [
        (&new.pod, &old.pod),
        (&new.node, &old.node),
        (&new.digest, &old.digest),
        (&new.last_termination, &old.last_termination),
    ];
    pairs.into_iter().any(|(new, old)| new.is_some() && new != old)
}
