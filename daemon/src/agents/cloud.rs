//! A cloud machine as the site of agents' work.

use std::{
    io, mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use berth_protocol::{
    AgentId,
    api::{AgentRuntime, CreateReservation, DetectedRuntime, Fault, Permission},
    machine::WORKSPACE,
    tunnel::Phase,
    work::{Ending, Entry, Job},
};
use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{
    Agents, Request, Secrets, Site, Terms, Turn,
    acp::detect,
    request::{blocking, cancelled, unprepared},
    site::Reserver,
};
use crate::worker::Machine;

#[async_trait]
impl Site for Machine {
    fn agents(&self) -> &Agents {
        &self.agents
    }

    async fn admit(&self, request: &Request, job: &mut Job) -> Result<Terms, Ending> {
        let failed = |fault| Ending::Failed { fault, exit_code: None };
        let admission = request.stopped.run_until_cancelled(self.admit(job.generation)).await;
        let sealed = self.markers.get().sealed.is_some_and(|sealed| job.generation <= sealed);
        let admission =
            admission.ok_or_else(cancelled)?.map_err(|it| if sealed { closed() } else { failed(it) })?;
        let slot = Some(self.occupy().map_err(failed)?);
        request.admit();
        drop(admission);
        let domain = self.domains.of(Some(&job.agent)).map_err(unprepared)?;
        let (env, assignment) = (job.env.clone(), self.assignment.subscribe());
        let secrets = blocking(move || Ok(Secrets::find(Path::new(WORKSPACE), &env, assignment))).await?;
        Ok(Terms { domain, secrets, shows_output: true, fresh: None, briefing: None, slot })
    }

    async fn attend(&self, _: &Turn, work: BoxFuture<'_, Ending>) -> Ending {
        let stops = self.notices.borrow().stops;
        let mut ending = work.await;
        if let (Ending::Failed { fault, .. }, Some(why)) =
            (&mut ending, self.notices.borrow().stopped_after(stops))
        {
            *fault = why;
        }
        ending
    }

    async fn permit(&self, turn: &Turn, permission: Permission, _: Option<&str>) -> bool {
        let Some(index) = turn.request().append(turn.fitted(Entry::Permission(permission))) else {
            return false;
        };
        turn.request().answer(index).await
    }

    fn reserver(&self) -> Option<&dyn Reserver> {
        Some(self)
    }

    fn home(&self, agent: &AgentId) -> PathBuf {
        crate::domain::cloud::home(agent)
    }

    async fn remove(&self, agent: &AgentId) -> io::Result<()> {
        self.terminals.hang_up(|whose| whose == Some(agent));
        self.domains.remove(agent).await
    }
}

#[async_trait]
impl Reserver for Machine {
    async fn reserve(
        &self,
        job: &Job,
        wanted: CreateReservation,
        waiting: &mut (dyn for<'a> FnMut(&'a Fault) + Send),
    ) -> Result<(), Fault> {
        match self.arbiter.reserve(&job.agent, Some(&job.request), wanted, |why| waiting(&why.fault)).await {
            Err(refusal) if !refusal.is_for_lack_of_an_arbiter() => Err(refusal.fault),
            _ => Ok(()),
        }
    }

    fn edited(&self, agent: &AgentId, paths: Vec<String>, since: Timestamp) {
        self.witness.admitted(agent, paths, since);
    }
}

pub fn closed() -> Ending {
    let detail = "The project was closed. Open it, and make the request again.";
    Ending::Cancelled { fault: Fault::new("project_closed", detail) }
}

/// Looks as the daemon starts, and again once the project has had its say. Nothing waits for it.
pub async fn report_runtimes(machine: Arc<Machine>) {
    look(&machine, None).await;
    let _ = machine.status.subscribe().wait_for(|status| status.phase == Phase::Ready).await;
    let path =
        machine.assignment.borrow().as_ref().and_then(|assignment| assignment.env.get("PATH").cloned());
    look(&machine, path).await;
}

async fn look(machine: &Machine, path: Option<String>) {
    let mut found = built_in();
    if let Ok(domain) = machine.domains.of(None) {
        found.extend(detect::runtimes(&domain, path).await);
    }
    machine.status.send_if_modified(|status| {
        let listed = status.abilities.as_mut().map(|abilities| &mut abilities.runtimes);
        listed.is_some_and(|listed| mem::replace(listed, found) != *listed)
    });
}

/// Those that need no program.
pub fn built_in() -> Vec<DetectedRuntime> {
    [AgentRuntime::Shell, AgentRuntime::Acp].map(|runtime| DetectedRuntime { runtime, version: None }).into()
}
