//! The agents' `origin`: their fetches and pushes, made with the credential that they never see.
//!
//! It has a mirror of its own and leaves the bench alone, so no agent holds up a checkpoint or a close.

mod allowance;
mod content;
mod mirror;
mod push;
mod tracking;

use std::{sync::Arc, time::Duration};

use allowance::Allowance;
use berth_protocol::{CommitId, MachineId, ProjectId, api::Fault, origin::GitReply};
use mirror::Mirror;
use tokio::{
    fs::File,
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
pub(super) use tracking::tracking;

use super::{
    Failure, Pusher, chains,
    remote::{self, Remote},
};
use crate::project::Project;

/// An honest daemon makes two at once. The rest is for those that it has given up on.
const VISITS_AT_ONCE: usize = 4;
/// How long a visit waits for a repository that is being created.
const CREATION_WAIT: Duration = Duration::from_secs(30);

/// How many packs are checked or made for agents at once, apart from those of checkpoints.
static HEAVY_RUNS: Semaphore = Semaphore::const_new(2);

/// What the pusher holds for one project's agents.
pub(super) struct Origin {
    mirror: Mutex<Option<Mirror>>,
    visits: Arc<Semaphore>,
    reads: Allowance,
    pushes: Allowance,
}

impl Default for Origin {
    fn default() -> Self {
        Self {
            mirror: Mutex::default(),
            visits: Arc::new(Semaphore::new(VISITS_AT_ONCE)),
            // Each is a request to the forge's API, of which GitHub grants 5,000 an hour.
            reads: Allowance::new(60, Duration::from_secs(5)),
            // GitHub advises 6 pushes a minute, and checkpoints need some of them.
            pushes: Allowance::new(10, Duration::from_secs(15)),
        }
    }
}

/// The right to make one request of a project's origin.
pub struct Visit {
    pusher: Arc<Pusher>,
    origin: Arc<Origin>,
    project: ProjectId,
    machine: MachineId,
    _room: OwnedSemaphorePermit,
}

impl Pusher {
    /// Never waits for the forge, or for another visit.
    pub async fn visit(self: &Arc<Self>, project: &ProjectId, machine: &MachineId) -> Result<Visit, Fault> {
        self.read_for(project, machine).await.map_err(|failure| failure.fault(project))?;
        let origin = self.desks().entry(project.clone()).or_default().origin.clone();
        let room = origin.visits.clone().try_acquire_owned().map_err(|_| {
            let detail = format!("{VISITS_AT_ONCE} fetches or pushes are still under way. Try again later.");
            Fault::new("origin_busy", detail)
        })?;
        Ok(Visit {
            pusher: self.clone(),
            origin,
            project: project.clone(),
            machine: machine.clone(),
            _room: room,
        })
    }

    async fn read_for(&self, id: &ProjectId, machine: &MachineId) -> Result<Project, Failure> {
        let project = self.read(id).await?;
        match &project.machine {
            Some(live) if live.id == *machine => Ok(project),
            _ => Err(Failure::Project(Fault::new(
                "machine_replaced",
                "This is no longer the project's machine.",
            ))),
        }
    }
}

impl Visit {
    /// The forge's branches and tags as they are now.
    pub async fn list(&self) -> Result<GitReply, Fault> {
        self.at_mirror(async |mirror| {
            self.refresh(mirror).await?;
            Ok(GitReply::Refs { head: mirror.head.clone(), refs: mirror.refs().await? })
        })
        .await
    }

    /// A thin pack that leads from `haves` to `wants`.
    pub async fn fetch(&self, wants: &[CommitId], haves: &[CommitId]) -> Result<File, Fault> {
        self.at_mirror(async |mirror| {
            if mirror.is_new() {
                self.refresh(mirror).await?;
            }
            let _turn = HEAVY_RUNS.acquire().await.map_err(anyhow::Error::from)?;
            mirror.pack(wants, haves).await
        })
        .await
    }

    /// A file for a pack to wait in, which goes when it is dropped.
    pub async fn spool(&self) -> anyhow::Result<File> {
        tokio::fs::create_dir_all(&self.pusher.caches).await?;
        Ok(File::from_std(tempfile::tempfile_in(&self.pusher.caches)?))
    }

    async fn project(&self) -> Result<Project, Failure> {
        self.pusher.read_for(&self.project, &self.machine).await
    }

    async fn refresh(&self, mirror: &mut Mirror) -> Result<Remote, Failure> {
        self.origin.reads.take().await;
        let project = self.with_repository().await?;
        let remote = self.pusher.remote(&project).await?;
        mirror.refresh(&remote).await?;
        // The first branch that a repository gets becomes its default, so it must not be an agent's.
        if mirror.is_empty().await? {
            remote::check_writable(&remote.repository)?;
            let begin =
                async |bench: &mut chains::Bench| chains::fetch_begun(&bench.cache, &project, &remote).await;
            self.pusher.at_bench(&self.project, begin).await?;
            mirror.refresh(&remote).await?;
        }
        Ok(remote)
    }

    /// Creating the repository is left to the pusher, which keeps to the forge's throttle.
    async fn with_repository(&self) -> Result<Project, Failure> {
        let mut watch = self.pusher.signals.watch(&self.project);
        let settled = async {
            loop {
                let project = self.project().await?;
                if project.saves.repository.is_some() || project.saves.trouble.is_some() {
                    return Ok::<_, Failure>(project);
                }
                watch.next().await;
            }
        };
        let cause = match timeout(CREATION_WAIT, settled).await.ok().transpose()? {
            Some(project) if project.saves.repository.is_some() => return Ok(project),
            Some(project) => project.saves.trouble.map(|trouble| trouble.fault.detail),
            None => None,
        };
        let cause = cause.unwrap_or_else(|| "The forge is slow to create it.".into());
        let detail = format!("The project has no repository yet. Commits are saved meanwhile. {cause}");
        Err(Failure::Project(Fault::new("no_repository", detail)))
    }

    async fn at_mirror<T>(
        &self,
        work: impl AsyncFnOnce(&mut Mirror) -> Result<T, Failure>,
    ) -> Result<T, Fault> {
        let mut slot = self.origin.mirror.lock().await;
        let mut mirror = match slot.take() {
            Some(mirror) => mirror,
            None => Mirror::new(&self.pusher.caches).await.map_err(|error| self.fault(error.into()))?,
        };
        let outcome = work(&mut mirror).await;
        if matches!(outcome, Err(Failure::Internal(_))) || mirror.is_worn() {
            tokio::task::spawn_blocking(move || drop(mirror));
        } else {
            *slot = Some(mirror);
        }
        outcome.map_err(|failure| self.fault(failure))
    }

    fn fault(&self, failure: Failure) -> Fault {
        match failure {
            Failure::Forge(error) => Fault::new(error.trouble.code(), for_agents(&error.detail)),
            other => other.fault(&self.project),
        }
    }
}

/// The forge's troubles are worded for checkpoints, which Berth retries. An agent has to do so itself.
fn for_agents(detail: &str) -> String {
    detail
        .replace("Berth tries again", "Try again later")
        .replace("Berth waits and tries again", "Try again later")
}
