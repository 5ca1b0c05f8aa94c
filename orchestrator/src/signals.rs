//! How one part of the orchestrator wakes the others. A signal carries no facts, which are all in
//! the store, so one that is missed costs only time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_protocol::{MachineId, ProjectId};
use tokio::sync::{broadcast, mpsc, watch};

use crate::replicas::News;

/// How often a waiter looks for what another process wrote to the store.
const LOOK_ANYWAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Signals {
    reconciler: mpsc::UnboundedSender<ProjectId>,
    pusher: mpsc::UnboundedSender<ProjectId>,
    janitor: mpsc::UnboundedSender<MachineId>,
    waiters: Waiters,
    claims: broadcast::Sender<MachineId>,
    /// For the other replicas.
    news: broadcast::Sender<News>,
}

/// The receiving ends, one for each queue.
pub struct Nudges {
    pub reconciler: mpsc::UnboundedReceiver<ProjectId>,
    pub pusher: mpsc::UnboundedReceiver<ProjectId>,
    pub janitor: mpsc::UnboundedReceiver<MachineId>,
}

impl Signals {
    pub fn new() -> (Self, Nudges) {
        let (reconciler, for_reconciler) = mpsc::unbounded_channel();
        let (pusher, for_pusher) = mpsc::unbounded_channel();
        let (janitor, for_janitor) = mpsc::unbounded_channel();
        let signals = Self {
            reconciler,
            pusher,
            janitor,
            waiters: Waiters::default(),
            claims: broadcast::Sender::new(1024),
            news: broadcast::Sender::new(8192),
        };
        (signals, Nudges { reconciler: for_reconciler, pusher: for_pusher, janitor: for_janitor })
    }

    /// Something about the project may have changed.
    pub fn changed(&self, project: &ProjectId) {
        self.announce(News::Changed { project: project.clone() });
    }

    /// The project's timeline or its agents' work has changed, which is nothing to reconcile or push.
    pub fn happened(&self, project: &ProjectId) {
        self.announce(News::Happened { project: project.clone() });
    }

    /// The machine is to be destroyed.
    pub fn retired(&self, machine: &MachineId) {
        self.announce(News::Retired { machine: machine.clone() });
    }

    /// A project has taken the blank machine, or the paired machine's record has changed.
    pub fn claimed(&self, machine: &MachineId) {
        self.announce(News::Claimed { machine: machine.clone() });
    }

    pub fn claims(&self) -> broadcast::Receiver<MachineId> {
        self.claims.subscribe()
    }

    fn announce(&self, news: News) {
        let _ = self.news.send(news.clone());
        self.hear(news);
    }

    /// Wakes the parts of this replica alone.
    pub fn hear(&self, news: News) {
        // Nobody listens during a shutdown, and often nobody waits.
        match news {
            News::Changed { project } => {
                let _ = self.reconciler.send(project.clone());
                let _ = self.pusher.send(project.clone());
                self.waiters.wake(&project);
            }
            News::Happened { project } => self.waiters.wake(&project),
            News::Claimed { machine } => drop(self.claims.send(machine)),
            News::Retired { machine } => drop(self.janitor.send(machine)),
            _ => {}
        }
    }

    pub fn news(&self) -> &broadcast::Sender<News> {
        &self.news
    }

    /// Call this before the first look at the project, so that no change falls in between.
    pub fn watch(&self, project: &ProjectId) -> Watch {
        let changes = self.waiters.lock().entry(project.clone()).or_default().subscribe();
        Watch { project: project.clone(), changes: Some(changes), waiters: self.waiters.clone() }
    }
}

/// By project, so that a signal costs nothing to those who wait for another.
#[derive(Clone, Default)]
struct Waiters(Arc<Mutex<HashMap<ProjectId, watch::Sender<()>>>>);

impl Waiters {
    fn wake(&self, project: &ProjectId) {
        self.lock().get(project).inspect(|waiters| waiters.send_replace(()));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ProjectId, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Watch {
    project: ProjectId,
    /// Absent only while it is dropped.
    changes: Option<watch::Receiver<()>>,
    waiters: Waiters,
}

impl Watch {
    /// Waits until another look at the project is worth it.
    pub async fn next(&mut self) {
        let _ = tokio::time::timeout(LOOK_ANYWAY, self.signalled()).await;
    }

    /// Waits for a signal. The janitor gives one to an open project that has changed, or has work under way.
    pub async fn signalled(&mut self) {
        if let Some(changes) = &mut self.changes {
            let _ = changes.changed().await;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut waiters = self.waiters.lock();
        self.changes = None;
        if waiters.get(&self.project).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.project);
        }
    }
}
