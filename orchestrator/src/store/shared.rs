//! One read for all who ask for the same thing at once. A signal wakes four parts of the orchestrator,
//! and each wants the project.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, anyhow};
use tokio::sync::oneshot;

type Askers<V> = Vec<oneshot::Sender<anyhow::Result<V>>>;

/// Only a read that has not begun is shared, so nobody is given what is older than their asking.
#[derive(Clone)]
pub struct SharedReads<K, V>(Arc<Mutex<HashMap<K, Askers<V>>>>);

impl<K, V> Default for SharedReads<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + 'static> SharedReads<K, V> {
    /// `prepare` waits for what the read needs, such as a connection, and gives the read.
    pub async fn read<P, R>(&self, key: &K, prepare: impl FnOnce() -> P) -> anyhow::Result<V>
    where
        P: Future<Output = R> + Send + 'static,
        R: Future<Output = anyhow::Result<V>> + Send,
    {
        let (asker, answer) = oneshot::channel();
        if self.join(key, asker) {
            let (reads, key, preparing) = (self.clone(), key.clone(), prepare());
            // In a task of its own, so that an asker who pauses or leaves holds up no other.
            tokio::spawn(async move {
                // Lets the others that the same signal has woken join.
                tokio::task::yield_now().await;
                let read = preparing.await;
                let askers = reads.lock().remove(&key).unwrap_or_default();
                let outcome = read.await;
                for asker in askers {
                    let _ = asker.send(outcome.as_ref().cloned().map_err(|error| anyhow!("{error:#}")));
                }
            });
        }
        answer.await.context("a read of the store was cut short")?
    }

    /// Says whether it is the first.
    fn join(&self, key: &K, asker: oneshot::Sender<anyhow::Result<V>>) -> bool {
        let mut waiting = self.lock();
        let askers = waiting.entry(key.clone()).or_default();
        askers.push(asker);
        askers.len() == 1
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<K, Askers<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, pin::pin};

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn a_read_is_shared_only_until_it_begins_and_outlives_its_first_asker() {
        let reads = SharedReads::<u8, &str>::default();
        let ((began, beginning), (finish, finishing)) = (oneshot::channel(), oneshot::channel::<()>());
        let slow = async move {
            began.send(()).unwrap();
            Ok(finishing.await.map(|()| "early")?)
        };
        let mut first = Box::pin(reads.read(&1, || ready(slow)));
        let mut second = pin!(reads.read(&1, || ready(ready(Ok("second")))));
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
        drop(first);

        beginning.await.unwrap();
        assert_eq!(reads.read(&1, || ready(ready(Ok("late")))).await.unwrap(), "late");
        finish.send(()).unwrap();
        assert_eq!(second.await.unwrap(), "early");
        assert!(reads.lock().is_empty());
    }
}
