//! Bringing a call to its project's desk, and telling the desks what other replicas have changed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::response::sse::Event;
use berth_protocol::{ProjectId, api::Reservation};
use berth_service::{random, stream};
use futures::Stream;
use jiff::Timestamp;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    denial::Denial,
    desk::{Asker, Bell, Call, Desk, Follower, Reply},
    ledger::{Caller, Ledger, Want},
    store::{Store, in_time},
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Of waits, and again of streams.
const MOST_CONNECTIONS: usize = 4096;

/// This replica's desks. There is one for each project that has been asked about lately.
pub struct Desks {
    pub store: Store,
    /// New at each start.
    pub replica: String,
    pub stopping: CancellationToken,
    /// Notified when a desk has waiters or streams.
    pub watching: Notify,
    open: Mutex<HashMap<ProjectId, Door>>,
    waits: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

struct Door {
    inbox: mpsc::UnboundedSender<Call>,
    bell: Arc<Bell>,
}

/// Rings when it is dropped, so that a desk notices at once that a caller has hung up.
struct Visit(Option<Arc<Bell>>);

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(bell) = &self.0 {
            bell.rung.notify_one();
        }
    }
}

impl Desks {
    pub fn start(store: Store, stopping: CancellationToken) -> Arc<Self> {
        let desks = Arc::new(Self {
            store,
            replica: random::hex::<10>(),
            stopping,
            watching: Notify::new(),
            open: Mutex::default(),
            waits: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
            streams: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
        });
        if desks.store.is_shared {
            tokio::spawn(desks.clone().watch_other_replicas());
        }
        desks
    }

    /// Runs `errand` under the project's lock.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        project: &ProjectId,
        errand: impl FnOnce(&mut Ledger, Timestamp) -> Result<T, Denial> + Send + 'static,
    ) -> Result<T, Denial> {
        let (reply, answer) = oneshot::channel();
        let errand = move |ledger: &mut Ledger, now: Timestamp| -> Reply {
            let outcome = errand(ledger, now);
            Box::new(move || drop(reply.send(outcome)))
        };
        self.send(project, Call::Other(Box::new(errand)));
        answer.await.map_err(|_| Denial::store_unavailable())?
    }

    /// Dropping it leaves the queue.
    pub async fn reserve(
        self: &Arc<Self>,
        caller: Caller,
        want: Want,
        wait: Duration,
    ) -> Result<Reservation, Denial> {
        let _room = (!wait.is_zero()).then(|| room(&self.waits, "waits")).transpose()?;
        // Declared first and so dropped last: the desk must find the answer's channel closed.
        let mut visit = Visit(None);
        let (project, (reply, answer)) = (caller.project.clone(), oneshot::channel());
        let asker = Asker { caller, want, wait, until: None, reply };
        visit.0 = Some(self.send(&project, Call::Reserve(Box::new(asker))));
        let outcome = answer.await;
        visit.0 = None;
        Ok(outcome.map_err(|_| Denial::store_unavailable())??.reservation)
    }

    /// Snapshots, of which a slow reader gets only the latest, and at last an error.
    pub async fn follow(
        self: &Arc<Self>,
        caller: Caller,
    ) -> Result<impl Stream<Item = Event> + use<>, Denial> {
        let room = room(&self.streams, "streams")?;
        let (project, (sender, mut news)) = (caller.project.clone(), watch::channel(None));
        let visit = Visit(Some(self.send(&project, Call::Follow(Follower { caller, news: sender }))));
        let _ = news.changed().await;
        news.borrow().clone().unwrap_or_else(|| Err(Denial::store_unavailable()))?;
        news.mark_changed();
        Ok(futures::stream::unfold(Some((news, visit, room)), |state| async move {
            let (mut news, visit, room) = state?;
            let latest = news.changed().await.ok().and_then(|()| news.borrow_and_update().clone());
            Some(match latest.unwrap_or_else(|| Err(Denial::store_unavailable())) {
                Ok(event) => (Event::clone(&event), Some((news, visit, room))),
                Err(denial) => (stream::frame("error", &denial.problem), None),
            })
        }))
    }

    pub fn open_streams(&self) -> usize {
        MOST_CONNECTIONS - self.streams.available_permits()
    }

    /// False if a call has come meanwhile.
    pub fn close(&self, project: &ProjectId, inbox: &mpsc::UnboundedReceiver<Call>) -> bool {
        let mut open = self.open();
        inbox.is_empty() && open.remove(project).is_some()
    }

    fn send(self: &Arc<Self>, project: &ProjectId, call: Call) -> Arc<Bell> {
        let mut open = self.open();
        // Only a panic leaves a door with no desk behind it.
        if open.get(project).is_some_and(|door| door.inbox.is_closed()) {
            open.remove(project);
        }
        let door = open.entry(project.clone()).or_insert_with(|| {
            let ((inbox, calls), bell) = (mpsc::unbounded_channel(), Arc::<Bell>::default());
            tokio::spawn(Desk::new(self.clone(), project.clone(), bell.clone()).run(calls));
            Door { inbox, bell }
        });
        let _ = door.inbox.send(call);
        door.bell.clone()
    }

    fn open(&self) -> MutexGuard<'_, HashMap<ProjectId, Door>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watched(&self) -> Vec<(ProjectId, Arc<Bell>)> {
        let open = self.open();
        let watched = open.iter().filter(|(_, door)| door.bell.watched().is_some());
        watched.map(|(project, door)| (project.clone(), door.bell.clone())).collect()
    }

    /// Never returns. One query covers all desks, and there is none while nobody waits or follows.
    async fn watch_other_replicas(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let watched = self.watched();
            if watched.is_empty() {
                self.watching.notified().await;
                continue;
            }
            let projects: Vec<_> = watched.iter().map(|(project, _)| project.as_str()).collect();
            // After a failure every desk tries for itself, and tells its callers if it fails too.
            let versions = in_time(self.store.versions(&projects)).await.ok();
            for (project, bell) in &watched {
                let version = versions.as_ref().map(|all| all.get(project.as_str()).copied().unwrap_or(0));
                if version != bell.watched() {
                    bell.rung.notify_one();
                }
            }
        }
    }
}

fn room(places: &Arc<Semaphore>, things: &str) -> Result<OwnedSemaphorePermit, Denial> {
    places.clone().try_acquire_owned().map_err(|_| {
        let detail = format!("This replica has its limit of {MOST_CONNECTIONS} {things}. Try again.");
        Denial::over_limit(&format!("too_many_{things}"), detail)
    })
}
