//! The reconciler: looks at a project, asks the planner for the next step, and takes it. It decides
//! nothing itself, and it alone touches the runtime.

mod closing;
mod janitor;
mod plan;
mod pool;
mod pool_plan;
mod tending;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc, time::Duration};

use anyhow::Context;
use berth_protocol::{
    MachineId, ProjectId,
    api::Fault,
    api::ProjectState,
    tunnel::{Chain, CheckpointReply},
};
use plan::{Sighting, Situation, Step};
pub use pool::Pool;
use secrecy::SecretString;
use tokio::sync::mpsc;

use crate::{
    catalogue::Catalogue,
    clock,
    config::Limits,
    crash,
    gateway::{Contact, Links},
    lifecycle::Lifecycle,
    metrics::METRICS,
    project::{Machine, Project, Spec},
    random,
    replicas::Replicas,
    runtime::{Observed, Runtime, RuntimeError},
    signals::Signals,
    store::{Adoption, Change, MachineChange, Store},
};

/// Enough to hash and upload the largest workspace; a daemon that never answers gets no more.
const SEAL_LIMIT: Duration = Duration::from_secs(30 * 60);
const ELSEWHERE: &str = "It is in the data directory of a replica that is not running. Start that replica.";
const RESTART_PAUSE: Duration = Duration::from_secs(2);

pub struct Reconciler {
    pub store: Store,
    pub runtime: Arc<dyn Runtime>,
    pub links: Arc<Links>,
    pub replicas: Arc<Replicas>,
    pub signals: Signals,
    pub limits: Limits,
    pub catalogue: Catalogue,
    pub pool: Pool,
    /// Leads to [`Reconciler::notice`].
    pub notices: mpsc::UnboundedSender<MachineId>,
}

impl Reconciler {
    /// Takes the project's next step, and says when to look again if nothing changes. A step that
    /// changes something signals it, which brings the next.
    pub async fn reconcile(&self, id: &ProjectId) -> anyhow::Result<Option<Duration>> {
        let Some(project) = self.store.project(id).await? else { return Ok(None) };
        if !self.replicas.attends(&project) {
            return Ok(None);
        }
        let sighting = match &project.machine {
            Some(machine) => Some(self.sight(machine).await),
            None => None,
        };
        let step = self.plan(&project, sighting.as_ref());
        self.take(project, step).await
    }

    /// One that the operator has revoked is lost to its project, whatever it and the runtime may say.
    async fn sight(&self, machine: &Machine) -> Sighting {
        if machine.revoked {
            return Sighting { observed: Observed::Gone, contact: Contact::Silent { since: clock::now() } };
        }
        let observed = match self.is_here(&machine.place) {
            true => self.runtime.observe(&machine.id).await,
            false => Observed::Unknown(Fault::new("runtime_unavailable", ELSEWHERE)),
        };
        Sighting { observed, contact: self.links.contact(&machine.id) }
    }

    /// Whether this replica's runtime can see a machine that is in `place`.
    pub fn is_here(&self, place: &Option<String>) -> bool {
        self.store.seat().reaches(place)
    }

    fn plan(&self, project: &Project, machine: Option<&Sighting>) -> Step {
        let (limits, began_at) = (&self.limits, self.links.began_at());
        plan::plan(Situation { project, machine, limits, began_at, now: clock::now() })
    }

    async fn take(&self, mut project: Project, mut step: Step) -> anyhow::Result<Option<Duration>> {
        loop {
            let change = match step {
                Step::Wait(until) => return Ok(until.map(|until| clock::between(clock::now(), until))),
                Step::Record(lifecycle) => lifecycle.into(),
                Step::Finish(lifecycle) => {
                    let spec =
                        Spec { credentials: project.spec.credentials.persisting(), ..project.spec.clone() };
                    Change { spec: Some(spec), ..lifecycle.into() }
                }
                Step::RecordIfIdle(lifecycle) => Change { unless_active: true, ..lifecycle.into() },
                Step::Admit(lifecycle) => Change { machine: MachineChange::Start, ..lifecycle.into() },
                Step::Retire(lifecycle) => Change { machine: MachineChange::Retire, ..lifecycle.into() },
                Step::Launch(lifecycle) => {
                    step = self.launch(&mut project, lifecycle).await?;
                    continue;
                }
                Step::Seal => {
                    step = Box::pin(self.seal(&project)).await?;
                    continue;
                }
                Step::Resend => return self.resend(&project).await.map(|()| None),
                Step::Restart => {
                    step = self.restart(&project).await?;
                    continue;
                }
            };
            self.record(&project, &change).await?;
            return Ok(None);
        }
    }

    /// Says whether the project was still as it had been seen.
    async fn record(&self, project: &Project, change: &Change) -> anyhow::Result<bool> {
        let recorded =
            crash::step(Recording(change), self.store.change(project, change, clock::now())).await?;
        self.signals.changed(&project.id);
        if !recorded {
            return Ok(false);
        }
        if let (MachineChange::Retire, Some(machine)) = (&change.machine, &project.machine) {
            self.links.forget(&machine.id);
            self.signals.retired(&machine.id);
        }
        METRICS.moved(project, &change.lifecycle);
        if matches!(change.machine, MachineChange::Claim { .. } | MachineChange::Start) {
            self.pool.note_opening();
        }
        if let MachineChange::Claim { id, .. } = &change.machine {
            self.signals.claimed(id);
            self.tend(id);
            self.pool.nudge();
        }
        if change.lifecycle.awaits_room() {
            self.pool.nudge();
        }
        let Lifecycle { state, reason, .. } = &change.lifecycle;
        if *state != project.lifecycle.state {
            let reason = reason.as_ref().map(|reason| reason.code.as_str());
            match state {
                ProjectState::Blocked | ProjectState::Failed => {
                    tracing::warn!(project = %project.id, reason, "project {state}");
                }
                _ => tracing::info!(project = %project.id, reason, "project {state}"),
            }
        }
        Ok(true)
    }

    /// The machine is in the store before it exists, so no crash can leave one that nobody knows.
    async fn launch(&self, project: &mut Project, lifecycle: Lifecycle) -> anyhow::Result<Step> {
        let shape = match self.catalogue.shape(project.spec.image.as_deref(), project.spec.size.as_deref()) {
            Ok(shape) => shape,
            Err(fault) => {
                return Ok(Step::Record(lifecycle.entering(ProjectState::Failed, Some(fault), clock::now())));
            }
        };
        let size = project.spec.size_name();
        if lifecycle.reason.as_ref().is_none_or(|reason| reason.code != plan::WARM_MACHINE_DEAD)
            && let Some(picked) = self.pick_blank(&shape).await?
        {
            // A claim that loses its race writes nothing, and its signal brings another try.
            let machine = MachineChange::Claim { id: picked.machine.clone(), size };
            self.record(project, &Change { machine, ..lifecycle.into() }).await?;
            return Ok(Step::Wait(None));
        }
        let (id, key) = (MachineId::from_bytes(random::bytes()), SecretString::from(random::hex::<32>()));
        let machine =
            MachineChange::Add { id: id.clone(), key: key.clone(), image: shape.image.clone(), size };
        if !self.record(project, &Change { machine, ..lifecycle.into() }).await? {
            return Ok(Step::Wait(None));
        }
        let Err(error) = crash::step("creating a machine", self.runtime.create(&id, &key, &shape)).await
        else {
            return Ok(Step::Wait(None));
        };
        tracing::warn!(project = %project.id, machine = %id, %error, "cannot create a machine");
        *project = self.store.project(&project.id).await?.context("the project is gone")?;
        // The error may have hidden a success, but until it is admitted the machine holds no work.
        Ok(match project.lifecycle.state {
            ProjectState::Starting => plan::after_failed_launch(&project.lifecycle, error, clock::now()),
            _ => Step::Wait(None),
        })
    }

    /// A machine that will not restart is planned for as one that is stuck, and tried again.
    async fn restart(&self, project: &Project) -> anyhow::Result<Step> {
        let machine = machine_of(project)?;
        let step = match self.runtime.restart(machine).await {
            Ok(()) => {
                tracing::info!(project = %project.id, %machine, "machine restarted in place");
                Step::Wait(None)
            }
            Err(RuntimeError::Refused(fault) | RuntimeError::Unavailable(fault)) => {
                let contact = self.links.contact(machine);
                self.plan(project, Some(&Sighting { observed: Observed::Stuck(fault), contact }))
            }
        };
        Ok(step.waking_by(Some(clock::after(clock::now(), RESTART_PAUSE))))
    }

    async fn resend(&self, project: &Project) -> anyhow::Result<()> {
        for chain in [Chain::History, Chain::Files] {
            let (from, holder) = (project.saves.chain(chain).tip.as_ref(), project.used_machine());
            self.store.adopt(&project.id, Adoption { chain, from, to: None, holder }, clock::now()).await?;
        }
        self.signals.changed(&project.id);
        Ok(())
    }

    /// Gives up as soon as someone asks for something else, such as an open or a force.
    async fn seal(&self, project: &Project) -> anyhow::Result<Step> {
        let machine = machine_of(project)?;
        let sealing =
            tokio::time::timeout(SEAL_LIMIT, self.links.checkpoint(machine, Some(project.generation)));
        let failed =
            |detail: String| CheckpointReply::Failed { fault: Fault::new("checkpoint_failed", detail) };
        let reply = tokio::select! {
            reply = crash::step("sealing", sealing) => match reply {
                Ok(Ok(reply)) => reply,
                Ok(Err(error)) => failed(format!("The machine broke off its last checkpoint: {error}.")),
                Err(_) => failed("The machine did not finish its last checkpoint in 30 minutes.".into()),
            },
            superseded = self.superseded(project) => return superseded.map(|()| Step::Wait(Some(clock::now()))),
        };
        if let CheckpointReply::Saved { omissions, .. } = &reply {
            self.store.record_omissions(&project.id, machine, omissions).await?;
        }
        Ok(closing::after_seal(project, reply, clock::now()))
    }

    async fn superseded(&self, seen: &Project) -> anyhow::Result<()> {
        let mut watch = self.signals.watch(&seen.id);
        while self.store.project(&seen.id).await?.is_some_and(|project| project.generation == seen.generation)
        {
            watch.next().await;
        }
        Ok(())
    }
}

/// Names a write by the furthest step of the project's life that it holds.
struct Recording<'a>(&'a Change);

impl fmt::Display for Recording<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Change { lifecycle, machine, .. } = self.0;
        let what = match (machine, &lifecycle.close) {
            (MachineChange::Add { .. }, _) => "a new machine",
            (MachineChange::Claim { .. }, _) => "a claim",
            (_, Some(close)) if close.release.is_some() => "a receipt",
            (MachineChange::Retire, _) => "a retired machine",
            (_, Some(close)) if close.final_push.is_some() => "a wanted final push",
            (_, Some(close)) if close.sealed.is_some() => "a seal",
            _ => "the state",
        };
        write!(f, "recording {what} in {}", lifecycle.state)
    }
}

fn machine_of(project: &Project) -> anyhow::Result<&MachineId> {
    Ok(&project.machine.as_ref().context("the step needs a machine")?.id)
}
