//! Destroying machines, and the round that picks up whatever a signal did not.
//!
//! A machine is destroyed only if the store says that it is retired. One that the store does not
//! know may hold work that a restored database has forgotten, so it is left alone, unless
//! it has no disk.

use std::{collections::HashMap, time::Duration};

use berth_protocol::{MachineId, ProjectId};

use super::Reconciler;
use crate::{
    clock, crash,
    replicas::News,
    runtime::Observed,
    store::{MachineState, Rest},
};

const ROUND_INTERVAL: Duration = Duration::from_secs(30);
/// A round stirs one project in this time, so that their queries do not stand in the API's way,
const STIR_PACE: Duration = Duration::from_millis(10);
/// and faster if it would take longer than this.
const LONGEST_STIR: Duration = Duration::from_secs(20);
/// How long the record of a blank machine outlives it.
const UNUSED_MACHINES_KEPT: Duration = Duration::from_secs(86_400);
/// For each so many machines that the runtime lists, one more round passes before it is asked again.
const LISTED_IN_A_ROUND: usize = 1000;

impl Reconciler {
    pub async fn destroy(&self, machine: &MachineId) -> anyhow::Result<Option<Duration>> {
        let record = self.store.machine(machine).await?;
        let disposable = match &record {
            Some(record) if !self.is_here(&record.place) => {
                if record.state.is_over() {
                    self.links.forget(machine);
                }
                false
            }
            Some(record) => record.state.is_over(),
            None => self.runtime.observe(machine).await == Observed::Gone,
        };
        if !disposable {
            return Ok(None);
        }
        crash::step("destroying a machine", self.runtime.destroy(machine)).await?;
        self.links.forget(machine);
        if let Some(record) = record {
            crash::step("recording a destroyed machine", self.store.record_destroyed(machine, clock::now()))
                .await?;
            if let Some(project) = &record.project {
                self.signals.changed(project);
            }
        }
        tracing::info!(%machine, "machine destroyed");
        Ok(None)
    }

    /// Never returns. The first round is what resumes all work after a restart.
    pub async fn make_rounds(&self) {
        let (mut resting, mut rounds_until_list) = (HashMap::new(), 0_usize);
        loop {
            let round = async {
                let (stirred, tidied) = tokio::join!(self.stir(&mut resting), self.tidy());
                stirred.and(tidied)?;
                rounds_until_list = match rounds_until_list.checked_sub(1) {
                    Some(fewer) => fewer,
                    None => self.sweep().await? / LISTED_IN_A_ROUND,
                };
                anyhow::Ok(())
            };
            if let Err(error) = round.await {
                tracing::warn!(error = format!("{error:#}"), "the janitor will try again");
            }
            tokio::time::sleep(ROUND_INTERVAL).await;
        }
    }

    /// Has every unsettled project looked at, but for those that are at rest as they were in the last
    /// round: an idle project costs no query of its own. Every replica does this for itself.
    async fn stir(&self, resting: &mut HashMap<ProjectId, Rest>) -> anyhow::Result<()> {
        let in_touch = |machine: &MachineId| self.links.contact(machine).ready().is_some();
        let mut due = Vec::new();
        let unsettled = self.store.unsettled_projects().await?;
        if self.replicas.take_missed_look() {
            resting.clear();
        }
        let before = std::mem::take(resting);
        for (project, rest) in unsettled {
            let is_as_before =
                |rest: &Rest| before.get(&project) == Some(rest) && rest.machine.iter().all(in_touch);
            if !rest.as_ref().is_some_and(is_as_before) {
                due.push(project.clone());
            }
            resting.extend(rest.map(|rest| (project, rest)));
        }
        // Those with something under way come first.
        due.sort_by_key(|project| resting.contains_key(project));
        let mut ticks = tokio::time::interval(STIR_PACE.min(LONGEST_STIR / u32::try_from(due.len() + 1)?));
        for project in due {
            ticks.tick().await;
            self.signals.hear(News::Changed { project });
        }
        Ok(())
    }

    async fn tidy(&self) -> anyhow::Result<()> {
        // The gateway ends these on time, but only for a machine that is in touch.
        for project in self.store.projects_with_overdue_requests(clock::now()).await? {
            self.store.end_overdue(&project, clock::now()).await?;
            self.signals.happened(&project);
        }
        for machine in self.store.retired_machines().await? {
            self.signals.retired(&machine);
        }
        for machine in self.store.unprotected_machines().await? {
            self.tend(&machine.id);
        }
        self.store.forget_unused_machines(clock::now() - UNUSED_MACHINES_KEPT).await?;
        self.store.drop_abandoned_uploads().await?;
        self.store.forget_old_keys(clock::now()).await
    }

    /// Holds what the runtime has against the store, and says how many machines that is.
    async fn sweep(&self) -> anyhow::Result<usize> {
        let (listed, standing) = (self.runtime.list().await?, self.store.standing_machines().await?);
        for machine in listed.iter().filter(|machine| !standing.contains(*machine)) {
            match self.store.machine(machine).await? {
                // A slow create can land after the destroy that was meant to undo it.
                Some(record) if record.state == MachineState::Destroyed => self.signals.retired(machine),
                Some(_) => {}
                None if self.runtime.observe(machine).await == Observed::Gone => {
                    self.signals.retired(machine)
                }
                None => tracing::warn!(%machine, "the store does not know this machine, so it is left alone"),
            }
        }
        Ok(listed.len())
    }
}
