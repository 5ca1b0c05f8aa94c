//! Opens and pushes by the minute. Each replica gathers its own for a moment, off the path of an open,
//! and adds them to the store's. With nothing to add it writes nothing.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_protocol::api::HistoryBucket;
use jiff::Timestamp;
use tokio::{sync::Notify, time::sleep};

use crate::{
    clock,
    forge::Forge,
    store::{Store, Tally},
};

pub const KEPT_MINUTES: u64 = 7 * 24 * 60;
const MOST_BUCKETS: u64 = 120;
const GATHERING: Duration = Duration::from_secs(1);
const TROUBLE_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct History {
    /// What the store lacks, by the minute.
    pending: Mutex<BTreeMap<i64, Tally>>,
    added: Notify,
}

impl History {
    pub(super) fn opened(&self, time: Duration) {
        let time = i64::from(u32::try_from(time.as_millis()).unwrap_or(u32::MAX));
        self.add(
            minute(clock::now()),
            Tally { opens: 1, open_ms_sum: time, open_ms_max: time, ..Tally::default() },
        );
    }

    pub(super) fn pushed(&self, succeeded: bool) {
        let (pushes, failed_pushes) = (succeeded.into(), (!succeeded).into());
        self.add(minute(clock::now()), Tally { pushes, failed_pushes, ..Tally::default() });
    }

    /// Never returns. Pushes are what spends the budget of the operator's `forge`, so that goes with them.
    pub async fn keep(&self, store: Store, forge: Arc<dyn Forge>) {
        let (mut recorded, mut pruned_in) = (None, None);
        loop {
            self.added.notified().await;
            sleep(GATHERING).await;
            let round = async {
                if let Some(budget) = forge.budget().filter(|budget| Some(*budget) != recorded) {
                    store.record_budget(budget).await?;
                    recorded = Some(budget);
                }
                let now = minute(clock::now());
                if pruned_in.replace(now) != Some(now) {
                    store.forget_tallies_before(now - KEPT_MINUTES as i64).await?;
                }
                self.flush(&store).await
            };
            if let Err(error) = round.await {
                tracing::warn!(error = format!("{error:#}"), "the overview's history will be written later");
                sleep(TROUBLE_PAUSE).await;
                self.added.notify_one();
            }
        }
    }

    pub async fn flush(&self, store: &Store) -> anyhow::Result<()> {
        let minutes: Vec<_> = self.pending().keys().copied().collect();
        for minute in minutes {
            let Some(tally) = self.pending().remove(&minute) else { continue };
            store.add_tally(minute, &tally).await.inspect_err(|_| self.add(minute, tally))?;
        }
        Ok(())
    }

    fn add(&self, minute: i64, more: Tally) {
        let mut pending = self.pending();
        let tally = pending.entry(minute).or_default();
        tally.opens += more.opens;
        tally.open_ms_sum += more.open_ms_sum;
        tally.open_ms_max = tally.open_ms_max.max(more.open_ms_max);
        tally.pushes += more.pushes;
        tally.failed_pushes += more.failed_pushes;
        self.added.notify_one();
    }

    fn pending(&self) -> MutexGuard<'_, BTreeMap<i64, Tally>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Buckets begin at multiples of their width, so that a plot does not change shape as time passes.
pub(super) async fn buckets(
    store: &Store,
    minutes: u64,
    now: Timestamp,
) -> anyhow::Result<Vec<HistoryBucket>> {
    let width = minutes.div_ceil(MOST_BUCKETS);
    let (count, width) = (minutes.div_ceil(width) as i64, width as i64);
    let first = minute(now) / width + 1 - count;
    let tallies = store.tallies(first * width, width).await?;
    let bucket = |index| {
        let tally = tallies.get(&index).copied().unwrap_or_default();
        let seconds = |milliseconds: i64| (tally.opens > 0).then_some(milliseconds as f64 / 1000.0);
        Ok(HistoryBucket {
            at: Timestamp::from_second(index * width * 60)?,
            opens: tally.opens.try_into()?,
            open_seconds_mean: seconds(tally.open_ms_sum / tally.opens.max(1)),
            open_seconds_max: seconds(tally.open_ms_max),
            pushes: tally.pushes.try_into()?,
            failed_pushes: tally.failed_pushes.try_into()?,
        })
    };
    (first..first + count).map(bucket).collect()
}

fn minute(time: Timestamp) -> i64 {
    time.as_second() / 60
}
