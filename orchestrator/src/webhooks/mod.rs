//! Delivering events to webhooks, at least once. A replica takes a webhook's lease and sends what is
//! due to it one message at a time, in a task of its own, so a slow endpoint holds up only itself.

mod guard;
mod send;
mod signature;

use std::{sync::Arc, time::Duration};

use berth_protocol::api::Fault;
pub use guard::Guard;
use jiff::Timestamp;
use send::{ATTEMPT_LIMIT, Sender};
pub use signature::new_secret;
use tokio::{
    sync::OnceCell,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    clock,
    metrics::METRICS,
    random,
    store::{Fate, Message, Store},
};

/// In seconds, after each failed attempt: nearly a day in all.
const PAUSES: [u64; 11] = [1, 5, 30, 120, 600, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 8 * 3600];
/// An endpoint that hangs may never work through its backlog, which this bounds.
const STALE_AFTER: Duration = Duration::from_secs(2 * 24 * 3600);
/// It is renewed for each attempt.
const LEASE: Duration = ATTEMPT_LIMIT.saturating_add(Duration::from_secs(5));
/// After this a webhook makes way for any that wait for a task.
const TURN: Duration = Duration::from_secs(10);
const WEBHOOKS_AT_ONCE: usize = 256;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const TROUBLE_PAUSE: Duration = Duration::from_secs(2);

struct Courier {
    store: Store,
    guard: Guard,
    /// Made at the first message, since it reads all of the host's CA certificates.
    sender: OnceCell<Sender>,
}

/// Never returns.
pub async fn deliver(store: Store, guard: Guard) {
    let courier = Arc::new(Courier { store, guard, sender: OnceCell::new() });
    let mut turns = JoinSet::new();
    loop {
        while turns.try_join_next().is_some() {}
        if let Err(error) = courier.begin_turns(&mut turns).await {
            tracing::warn!(error = format!("{error:#}"), "cannot look for webhooks to deliver to");
            sleep(TROUBLE_PAUSE).await;
        }
        sleep(LOOK_INTERVAL).await;
    }
}

impl Courier {
    async fn begin_turns(self: &Arc<Self>, turns: &mut JoinSet<()>) -> anyhow::Result<()> {
        for webhook in self.store.due_webhooks(clock::now(), WEBHOOKS_AT_ONCE - turns.len()).await? {
            let (courier, lease) = (self.clone(), random::hex::<8>());
            if self.store.lease_webhook(&webhook, &lease, LEASE).await? {
                turns.spawn(async move {
                    // The lease then runs out, which is the pause before the next try.
                    if let Err(error) = courier.take_turn(&webhook, &lease).await {
                        tracing::warn!(webhook, error = format!("{error:#}"), "cannot work on a webhook");
                    }
                });
            }
        }
        Ok(())
    }

    async fn take_turn(&self, webhook: &str, lease: &str) -> anyhow::Result<()> {
        let (store, began) = (&self.store, Instant::now());
        let sender = self.sender.get_or_try_init(|| async { Sender::new(self.guard.clone()) }).await?;
        while began.elapsed() < TURN
            && store.lease_webhook(webhook, lease, LEASE).await?
            && let Some(message) = store.next_message(webhook, clock::now()).await?
        {
            let fate = attempt(sender, &message).await?;
            METRICS.webhook_attempted(&fate);
            store.record_fate(&message, &fate, clock::now()).await?;
        }
        store.lease_webhook(webhook, lease, Duration::ZERO).await.map(drop)
    }
}

async fn attempt(sender: &Sender, message: &Message) -> anyhow::Result<Fate> {
    if message.failing && clock::between(message.event.at, clock::now()) > STALE_AFTER {
        return Ok(Fate::Stale);
    }
    let Some(fault) = sender.send(message).await? else { return Ok(Fate::Delivered) };
    let retry_at = retry_at(message.attempts, clock::now());
    if !message.failing || retry_at.is_none() {
        let (webhook, abandoned) = (&message.webhook, retry_at.is_none());
        tracing::warn!(webhook, code = fault.code, abandoned, "a webhook did not take an event");
    }
    Ok(Fate::Failed(Fault { retry_at, ..fault }))
}

/// Up to a tenth later than planned, so that what failed together does not all come back together.
fn retry_at(earlier_failures: usize, now: Timestamp) -> Option<Timestamp> {
    let pause = Duration::from_secs(*PAUSES.get(earlier_failures)?);
    Some(clock::after(now, pause.mul_f64(1.0 + fastrand::f64() / 10.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_tried_twelve_times_over_about_a_day() {
        let (mut at, mut attempts) = (Timestamp::UNIX_EPOCH, 1);
        while let Some(next) = retry_at(attempts - 1, at) {
            (at, attempts) = (next, attempts + 1);
        }
        assert_eq!(attempts, 12);
        assert!((23 * 3600..27 * 3600).contains(&at.as_second()), "{at}");
    }
}
