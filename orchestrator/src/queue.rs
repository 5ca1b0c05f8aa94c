//! A queue of idempotent work: one run at a time for each key, and keys side by side.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    fmt::Display,
    hash::Hash,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
    time::Instant,
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// So many runs begin at once, so that a restart with thousands of projects does not swamp the store.
const PLACES: usize = 8;
/// A run that takes longer waits for something else, and gives up its place.
const PLACE_LIMIT: Duration = Duration::from_millis(100);

/// Runs `work` for each key that arrives. A key that arrives during its run gets one more. `work`
/// says how soon it wants another run by itself; after a failure, which is logged, it gets one soon.
pub async fn run<K, W, F>(
    name: &'static str,
    mut nudges: mpsc::UnboundedReceiver<K>,
    worker: W,
    work: fn(W, K) -> F,
) where
    W: Clone,
    K: Clone + Display + Hash + Ord + Send + 'static,
    F: Future<Output = anyhow::Result<Option<Duration>>> + Send + 'static,
{
    let (mut runs, places) = (JoinSet::new(), Arc::new(Semaphore::new(PLACES)));
    let (mut stages, mut waiting) = (HashMap::<K, Stage>::new(), VecDeque::<K>::new());
    let mut alarms = Alarms::default();
    loop {
        let key = tokio::select! {
            nudge = nudges.recv() => match nudge {
                Some(key) => key,
                None => return,
            },
            key = alarms.ring() => key,
            Some(Ok((key, pause))) = runs.join_next() => {
                if stages.remove(&key) != Some(Stage::NudgedWhileRunning) {
                    alarms.set(key, pause);
                    continue;
                }
                key
            }
            Ok(place) = places.clone().acquire_owned(), if !waiting.is_empty() => {
                if let Some(key) = waiting.pop_front() {
                    stages.insert(key.clone(), Stage::Running);
                    runs.spawn(attempt(name, key.clone(), Box::pin(work(worker.clone(), key)), place));
                }
                continue;
            }
        };
        match stages.get_mut(&key) {
            Some(Stage::Waiting) => {}
            Some(running) => *running = Stage::NudgedWhileRunning,
            None => {
                stages.insert(key.clone(), Stage::Waiting);
                alarms.set(key.clone(), None);
                waiting.push_back(key);
            }
        }
    }
}

#[derive(PartialEq)]
enum Stage {
    Waiting,
    Running,
    NudgedWhileRunning,
}

async fn attempt<K: Display>(
    name: &str,
    key: K,
    work: impl Future<Output = anyhow::Result<Option<Duration>>> + Unpin,
    place: OwnedSemaphorePermit,
) -> (K, Option<Duration>) {
    let mut run = AssertUnwindSafe(work).catch_unwind();
    let early = tokio::time::timeout(PLACE_LIMIT, &mut run).await;
    drop(place);
    let outcome = match early {
        Ok(outcome) => outcome,
        Err(_) => run.await,
    };
    let pause = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked"))).unwrap_or_else(|error| {
        tracing::warn!(id = %key, error = format!("{error:#}"), "the {name} will try again");
        Some(PAUSE_AFTER_FAILURE)
    });
    (key, pause)
}

/// At most one alarm for each key.
struct Alarms<K> {
    in_order: BTreeSet<(Instant, K)>,
    by_key: HashMap<K, Instant>,
}

impl<K> Default for Alarms<K> {
    fn default() -> Self {
        Self { in_order: BTreeSet::new(), by_key: HashMap::new() }
    }
}

impl<K: Clone + Hash + Ord> Alarms<K> {
    fn set(&mut self, key: K, pause: Option<Duration>) {
        if let Some(at) = self.by_key.remove(&key) {
            self.in_order.remove(&(at, key.clone()));
        }
        if let Some(pause) = pause {
            let at = Instant::now() + pause.min(LONGEST_PAUSE);
            self.in_order.insert((at, key.clone()));
            self.by_key.insert(key, at);
        }
    }

    /// Waits for the earliest alarm, which stays set.
    async fn ring(&self) -> K {
        let Some((at, key)) = self.in_order.first() else { return std::future::pending().await };
        tokio::time::sleep_until(*at).await;
        key.clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    type Run = (u8, oneshot::Sender<Option<Duration>>);

    /// A queue whose runs report that they began, and end when the test says so.
    fn queue() -> (mpsc::UnboundedSender<u8>, mpsc::UnboundedReceiver<Run>) {
        let (nudge, nudges) = mpsc::unbounded_channel();
        let (began, runs) = mpsc::unbounded_channel::<Run>();
        tokio::spawn(run("test", nudges, began, |began, key| {
            let (end, ended) = oneshot::channel();
            began.send((key, end)).unwrap();
            async { Ok(ended.await?) }
        }));
        (nudge, runs)
    }

    #[tokio::test]
    async fn nudges_during_a_run_make_one_more_run_and_hold_up_no_other_key() {
        let (nudge, mut runs) = queue();
        nudge.send(1).unwrap();
        let first = runs.recv().await.unwrap();
        for key in [1, 1, 2] {
            nudge.send(key).unwrap();
        }
        let other = runs.recv().await.unwrap();
        assert_eq!((first.0, other.0), (1, 2));
        first.1.send(None).unwrap();
        let again = runs.recv().await.unwrap();
        assert_eq!(again.0, 1);
        again.1.send(None).unwrap();
        other.1.send(Some(Duration::from_millis(1))).unwrap();
        assert_eq!(runs.recv().await.unwrap().0, 2);
    }

    #[tokio::test]
    async fn runs_that_never_end_hold_up_no_other() {
        let ((nudge, nudges), (done, mut finished)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let work = |done: mpsc::UnboundedSender<usize>, key| async move {
            match key < 2 * PLACES {
                true => std::future::pending().await,
                false => Ok(done.send(key).map(|()| None)?),
            }
        };
        (0..=2 * PLACES).for_each(|key| nudge.send(key).unwrap());
        tokio::select! {
            () = run("test", nudges, done, work) => unreachable!(),
            key = finished.recv() => assert_eq!(key, Some(2 * PLACES)),
        }
    }
}
