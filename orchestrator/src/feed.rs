//! Following the log of events. One task on each replica reads what is new, once for all of its
//! streams. Each stream goes at its own pace, and reads the store itself when it has fallen behind.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_protocol::api::Event;
use tokio::{sync::watch, time::sleep};

use crate::{
    clock,
    store::{EventFilter, EventRecord, Store},
};

/// On one replica.
pub const MOST_STREAMS: usize = 1000;
/// On one replica, of the operator, one application, one owner or one project.
pub const MOST_STREAMS_OF_A_CALLER: usize = 64;
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const TROUBLE_PAUSE: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const BATCH: usize = 200;

pub struct Feed {
    store: Store,
    latest: watch::Sender<Arc<Batch>>,
    streams: Mutex<HashMap<EventFilter, usize>>,
}

/// Every event above `after`, up to and with `head`.
#[derive(Default)]
struct Batch {
    after: u64,
    head: u64,
    records: Vec<EventRecord>,
}

/// Counts as one of the streams that a replica serves.
pub struct Place {
    feed: Arc<Feed>,
    scope: EventFilter,
}

/// One stream's way through the log.
pub struct Follower {
    place: Place,
    filter: EventFilter,
    position: u64,
    latest: watch::Receiver<Arc<Batch>>,
}

impl Feed {
    pub fn new(store: Store) -> Self {
        Self { store, latest: watch::Sender::default(), streams: Mutex::default() }
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        loop {
            if let Err(error) = self.look().await {
                tracing::warn!(error = format!("{error:#}"), "cannot read new events");
                sleep(TROUBLE_PAUSE).await;
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// Never returns.
    pub async fn prune(self: Arc<Self>, retention: Option<Duration>) {
        loop {
            let pruning = async {
                self.store.prune_webhooks().await?;
                let Some(retention) = retention else { return Ok(()) };
                self.store.prune_events(clock::now().checked_sub(retention)?).await
            };
            if let Err(error) = pruning.await {
                tracing::warn!(error = format!("{error:#}"), "cannot prune old events");
            }
            sleep(retention.unwrap_or(PRUNE_INTERVAL).clamp(TROUBLE_PAUSE, PRUNE_INTERVAL)).await;
        }
    }

    /// Never returns.
    pub async fn prune_timelines(self: Arc<Self>, retention: Option<Duration>) {
        let Some(retention) = retention else { return std::future::pending().await };
        loop {
            let pruning = async {
                let cutoff = clock::now().checked_sub(retention)?;
                self.store.prune_timelines(cutoff).await?;
                self.store.prune_requests(cutoff).await
            };
            if let Err(error) = pruning.await {
                tracing::warn!(error = format!("{error:#}"), "cannot prune timelines");
            }
            sleep(retention.clamp(TROUBLE_PAUSE, PRUNE_INTERVAL)).await;
        }
    }

    /// Follows what `filter` matches above `position`. `None` if it is not admitted.
    pub fn follow(
        self: &Arc<Self>,
        scope: EventFilter,
        filter: EventFilter,
        position: u64,
    ) -> Option<Follower> {
        Some(Follower { place: self.admit(scope)?, filter, position, latest: self.latest.subscribe() })
    }

    /// `None` if there are too many streams in all, or of those who may see `scope`.
    pub fn admit(self: &Arc<Self>, scope: EventFilter) -> Option<Place> {
        let mut streams = self.streams();
        let own = streams.get(&scope).copied().unwrap_or(0);
        if own >= MOST_STREAMS_OF_A_CALLER || streams.values().sum::<usize>() >= MOST_STREAMS {
            return None;
        }
        streams.insert(scope.clone(), own + 1);
        Some(Place { feed: self.clone(), scope })
    }

    async fn look(&self) -> anyhow::Result<()> {
        let head = self.store.number_events().await?.head;
        let after = self.latest.borrow().head;
        if head == after {
            return Ok(());
        }
        let records = match head.checked_sub(after) {
            Some(new) if new <= BATCH as u64 => {
                self.store.events(&EventFilter::default(), after, head, BATCH).await?
            }
            _ => None,
        };
        let after = if records.is_some() { after } else { head };
        self.latest.send_replace(Arc::new(Batch { after, head, records: records.unwrap_or_default() }));
        Ok(())
    }

    fn streams(&self) -> MutexGuard<'_, HashMap<EventFilter, usize>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Follower {
    /// Waits for at least one event, through any outage of the store. `None` if the next ones have
    /// been pruned.
    pub async fn next(&mut self) -> Option<Vec<Event>> {
        loop {
            let position = self.position;
            let batch = self.latest.wait_for(|batch| batch.head > position).await.ok()?.clone();
            let (records, reached) = if position >= batch.after {
                let wanted =
                    |record: &&EventRecord| record.event.id > position && self.filter.matches(record);
                (batch.records.iter().filter(wanted).cloned().collect(), batch.head)
            } else {
                let Ok(records) =
                    self.place.feed.store.events(&self.filter, position, batch.head, BATCH).await
                else {
                    sleep(TROUBLE_PAUSE).await;
                    continue;
                };
                let records = records?;
                let reached = records.get(BATCH - 1).map_or(batch.head, |last| last.event.id);
                (records, reached)
            };
            self.position = reached;
            if !records.is_empty() {
                return Some(records.into_iter().map(|record| record.event).collect());
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut streams = self.feed.streams();
        if let Some(others) = streams.remove(&self.scope).map(|count| count - 1).filter(|others| *others > 0)
        {
            streams.insert(self.scope.clone(), others);
        }
    }
}
