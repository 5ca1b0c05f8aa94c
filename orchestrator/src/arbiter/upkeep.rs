//! Telling the arbiter which leases are over and which go on. Every replica does, and twice is harmless.

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use berth_protocol::arbiter::{MAX_UPKEEP, Standing, UPKEEP_ROUTE, Upkeep};
use http::Method;
use tokio::time::{Instant, timeout};

use super::Arbiter;
use crate::clock;

/// How soon a lease's end is noticed with no nudge.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(15);
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

impl Arbiter {
    /// A lease may have ended.
    pub fn nudge(&self) {
        self.nudged.notify_one();
    }

    /// Returns once the arbiter knows of every lease that has ended, or soon if it cannot be told yet.
    pub async fn flush(&self) {
        if self.exists() {
            let _ = timeout(FLUSH_LIMIT, self.sweep()).await;
        }
    }

    /// Never returns.
    pub(super) async fn keep_up(self: Arc<Self>) {
        let (mut renewal_due, mut failing) = (Instant::now(), false);
        loop {
            let round = async {
                self.sweep().await?;
                if renewal_due <= Instant::now() {
                    self.renew_leases().await?;
                    renewal_due = Instant::now() + RENEWAL_INTERVAL;
                }
                anyhow::Ok(())
            };
            let outcome = round.await;
            if let (Err(error), false) = (&outcome, failing) {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "reservations will be renewed and released later"
                );
            }
            failing = outcome.is_err();
            let _ = timeout(SWEEP_INTERVAL, self.nudged.notified()).await;
        }
    }

    async fn sweep(&self) -> anyhow::Result<()> {
        loop {
            let upkeep = Upkeep { revoke: self.store.ended_leases(clock::now()).await?, renew: Vec::new() };
            if !upkeep.revoke.is_empty() {
                self.tell(&upkeep).await?;
                self.store.forget_leases(&upkeep.revoke).await?;
            }
            if upkeep.revoke.len() < MAX_UPKEEP {
                return Ok(());
            }
        }
    }

    /// It calls even with none, which keeps `berth_arbiter_reachable` current.
    async fn renew_leases(&self) -> anyhow::Result<()> {
        let mut leases = self.store.running_leases().await?;
        loop {
            let renew = leases.split_off(leases.len().saturating_sub(MAX_UPKEEP));
            self.tell(&Upkeep { revoke: Vec::new(), renew }).await?;
            if leases.is_empty() {
                return Ok(());
            }
        }
    }

    async fn tell(&self, upkeep: &Upkeep) -> anyhow::Result<()> {
        let request =
            self.request(Method::POST, UPKEEP_ROUTE, Duration::ZERO, "upkeep".into(), Standing::Orchestrator);
        self.send(request.json(upkeep)).await.map(drop).map_err(|refusal| anyhow!("{}", refusal.problem))
    }
}
