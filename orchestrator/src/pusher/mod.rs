//! The pusher: takes what is in the outbox to the forge, with the credential that only the
//! orchestrator has, and brings a workspace back for a new machine.

mod cache;
mod chains;
mod checkpoints;
mod final_push;
mod git;
mod naming;
mod origin;
mod rebuild;
mod relocate;
mod remote;
mod restore;
mod root;
mod schedule;
mod source;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError},
    time::Duration,
};

use berth_protocol::{
    ProjectId,
    api::{Fault, ProjectState},
};
use chains::{Bench, CHECKPOINT_REFUSED, Pushed};
use jiff::Timestamp;
pub use origin::Visit;
use remote::Remote;
use tokio::sync::{Mutex, Semaphore};

use crate::{
    clock, crash,
    forge::{Forge, ForgeError, Forges, Repository, Trouble},
    metrics::METRICS,
    project::{Project, PushTrouble},
    random,
    replicas::Replicas,
    signals::Signals,
    store::Store,
};

/// How many packs are checked or made at once. Talking to the forge is not limited, so that a
/// project whose pushes hang holds up no other.
const HEAVY_RUNS: usize = 4;
const TURN_PAUSE: Duration = Duration::from_millis(250);
const HOPELESS_PAUSE: Duration = Duration::from_secs(3600);

pub struct Pusher {
    store: Store,
    forges: Arc<Forges>,
    signals: Signals,
    interval: Duration,
    /// This process's own, so that a git which a killed one left running cannot write into it.
    caches: PathBuf,
    desks: std::sync::Mutex<HashMap<ProjectId, Desk>>,
    heavy_runs: Semaphore,
}

/// What the pusher holds for one project.
#[derive(Clone, Default)]
struct Desk {
    bench: Arc<Mutex<Option<Bench>>>,
    gate: Arc<Mutex<()>>,
    turn: Arc<Mutex<()>>,
    origin: Arc<origin::Origin>,
}

/// Why a push or a restore did not happen.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Forge(#[from] ForgeError),
    /// Something that the project's owner has to know of, or mend.
    #[error("{0}")]
    Project(Fault),
    /// The orchestrator's own store, disk or git. The owner is spared the details.
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

impl Pusher {
    /// Clears `directory` of the caches of earlier processes.
    pub async fn new(
        store: Store,
        forges: Arc<Forges>,
        signals: Signals,
        interval: Duration,
        directory: &Path,
    ) -> Self {
        // What cannot be removed now goes at the next start.
        let _ = tokio::fs::remove_dir_all(directory).await;
        let caches = directory.join(random::hex::<4>());
        Self {
            store,
            forges,
            signals,
            interval,
            caches,
            desks: Default::default(),
            heavy_runs: Semaphore::new(HEAVY_RUNS),
        }
    }

    /// Pushes if the project is due, and says when to look again if nothing changes.
    pub async fn attend(&self, id: &ProjectId, replicas: &Replicas) -> anyhow::Result<Option<Duration>> {
        let Some(project) = self.store.project(id).await? else {
            self.clear_bench(id);
            return Ok(None);
        };
        if !replicas.attends(&project) {
            if matches!(project.lifecycle.state, ProjectState::Closed | ProjectState::Failed) {
                self.clear_bench(id);
            }
            return Ok(None);
        }
        self.expire_refusals(&project).await?;
        let hurry = project.saves.unpushed() && self.store.in_a_hurry(id).await?;
        let began_at = clock::now();
        match schedule::due_at(&project, hurry, self.interval) {
            Some(due_at) if due_at > began_at => return Ok(Some(clock::between(began_at, due_at))),
            Some(_) => {}
            None => {
                if matches!(project.lifecycle.state, ProjectState::Closed | ProjectState::Failed) {
                    self.clear_bench(id);
                } else if project
                    .saves
                    .trouble
                    .as_ref()
                    .is_some_and(|trouble| trouble.fault.code == CHECKPOINT_REFUSED)
                {
                    // There is nothing to push only because it was thrown out.
                    return Ok(None);
                }
                return self.report(&project, None).await.map(|()| None);
            }
        }
        let (push, unhurried) = (
            Box::pin(async { self.push(&self.read(id).await?).await }),
            !hurry && project.undelivered().is_none(),
        );
        let pushed = git::UNHURRIED.scope(unhurried, self.in_turn(id, push)).await;
        let trouble = pushed.err().map(|failure| failure.trouble(&project, began_at));
        METRICS.pushed(trouble.is_none());
        self.report(&project, trouble).await?;
        self.signals.changed(id);
        Ok(None)
    }

    async fn push(&self, project: &Project) -> Result<(), Failure> {
        let remote = self.remote(project).await?;
        remote::check_writable(&remote.repository)?;
        let asked_before = project.undelivered();
        self.at_bench(&project.id, async |bench| {
            let Pushed { project, branches, history } = self.push_chains(bench, &project.id, &remote).await?;
            // A history that the forge refuses holds up only a close that is not forced.
            let forced = project.lifecycle.close.as_ref().is_some_and(|close| close.force.is_some());
            let refused =
                matches!(&history, Err(Failure::Forge(error)) if error.trouble == Trouble::ContentRefused);
            // A request that came during the push may be for more than was pushed, and gets its own.
            if let Some(asked) = project.undelivered().filter(|asked| Some(*asked) == asked_before)
                && (history.is_ok() || (forced && refused))
            {
                let delivery = final_push::deliver(&bench.cache, &remote, &project, asked, branches).await?;
                crash::step("recording a final push", self.store.record_delivery(&project.id, &delivery))
                    .await?;
                tracing::info!(project = %project.id, commit = %delivery.commit, "final push confirmed");
            }
            history
        })
        .await
    }

    /// The project's repository as it is now, which is created or found if it has none.
    async fn remote(&self, project: &Project) -> Result<Remote, Failure> {
        let forge = self.forges.of(project.saves.account.as_deref()).await??;
        let known = match project.saves.repository.clone() {
            Some(known) => known,
            None => {
                let first = match &project.spec.source {
                    Some(source) => forge.find(&source.full_name).await?,
                    None => self.create_repository(&*forge, project, 0).await?,
                };
                self.record_repository(project, &first).await?;
                first
            }
        };
        let repository = forge.inspect(&known).await?;
        if repository != known {
            self.record_repository(project, &repository).await?;
        }
        Ok(Remote { credential: forge.credential(&repository).await?, repository })
    }

    /// The one that the project has after this many moves.
    async fn create_repository(
        &self,
        forge: &dyn Forge,
        project: &Project,
        relocations: i64,
    ) -> Result<Repository, ForgeError> {
        let (name, marker) = (
            naming::repository(project, relocations),
            naming::marker(self.store.installation(), &project.id),
        );
        crash::step("creating a repository", forge.create(&name, &marker)).await
    }

    async fn record_repository(&self, project: &Project, repository: &Repository) -> anyhow::Result<()> {
        crash::step("recording a repository", self.store.record_repository(project, repository)).await?;
        self.signals.changed(&project.id);
        Ok(())
    }

    /// Records that pushing fails, or no longer does, and logs the change.
    async fn report(&self, project: &Project, trouble: Option<PushTrouble>) -> anyhow::Result<()> {
        let code = |trouble: &Option<PushTrouble>| trouble.as_ref().map(|trouble| trouble.fault.code.clone());
        match &trouble {
            None if project.saves.trouble.is_none() => return Ok(()),
            None => tracing::info!(project = %project.id, "pushing no longer fails"),
            Some(_) if code(&trouble) == code(&project.saves.trouble) => {}
            Some(PushTrouble { fault, .. }) => tracing::warn!(project = %project.id, %fault, "cannot push"),
        }
        self.store.record_trouble(project, trouble.as_ref()).await
    }

    /// Held to append to the project's outbox. The pusher takes it while it rebuilds a chain, which a
    /// writer that never pauses would otherwise always outrun.
    pub fn gate(&self, project: &ProjectId) -> Arc<Mutex<()>> {
        self.desks().entry(project.clone()).or_default().gate.clone()
    }

    /// Runs `work` while no other replica pushes the project, as one may that attended to it before.
    async fn in_turn<T>(
        &self,
        id: &ProjectId,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let turn = self.desks().entry(id.clone()).or_default().turn.clone();
        let _turn = turn.lock().await;
        while !self.store.begin_turn(id).await? {
            tokio::time::sleep(TURN_PAUSE).await;
        }
        let outcome = work.await;
        while self.store.end_turn(Some(id)).await.is_err() {
            tokio::time::sleep(TURN_PAUSE).await;
        }
        outcome
    }

    /// Runs `work` alone with the project's cache, which is made if there is none.
    async fn at_bench<T>(
        &self,
        project: &ProjectId,
        work: impl AsyncFnOnce(&mut Bench) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let slot = self.desks().entry(project.clone()).or_default().bench.clone();
        let mut slot = slot.lock().await;
        // It is out of its slot meanwhile, so that work which is cancelled leaves no stale lock.
        let mut bench = match slot.take() {
            Some(bench) => bench,
            None => Bench::new(&self.caches).await?,
        };
        let outcome = work(&mut bench).await;
        if !matches!(outcome, Err(Failure::Internal(_))) && !bench.is_worn() {
            *slot = Some(bench);
        }
        outcome
    }

    fn clear_bench(&self, project: &ProjectId) {
        if let Some(desk) = self.desks().remove(project) {
            tokio::task::spawn_blocking(move || drop(desk));
        }
    }

    fn desks(&self) -> std::sync::MutexGuard<'_, HashMap<ProjectId, Desk>> {
        self.desks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Failure {
    fn trouble(self, project: &Project, tried_at: Timestamp) -> PushTrouble {
        let now = clock::now();
        let since = project.saves.trouble.as_ref().map_or(tried_at, |earlier| earlier.since);
        let fault = self.fault(&project.id);
        // Only a new machine can change what a closed project has to push, unless the attempt was cut short.
        let hopeless = fault.code == Trouble::ContentRefused.code()
            && fault.retry_at.is_none()
            && project.lifecycle.state == ProjectState::Closed;
        let next_try = if hopeless { clock::after(now, HOPELESS_PAUSE) } else { clock::next_try(since, now) };
        let retry_at = fault.retry_at.max(Some(next_try));
        PushTrouble { fault: Fault { retry_at, ..fault }, since, tried_at }
    }

    fn fault(self, project: &ProjectId) -> Fault {
        match self {
            Self::Forge(ForgeError { trouble, detail, retry_after, paths }) => {
                let retry_at = retry_after.map(|pause| clock::after(clock::now(), pause));
                Fault { paths, retry_at, ..Fault::new(trouble.code(), detail) }
            }
            Self::Project(fault) => fault,
            Self::Internal(error) => {
                tracing::error!(%project, error = format!("{error:#}"), "the pusher failed");
                let detail = "The orchestrator could not work on the repository. Its log has the cause.";
                Fault::new("internal_error", detail)
            }
        }
    }
}
