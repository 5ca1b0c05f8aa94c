//! The limit on how often one project's agents may call on the forge.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

/// A burst, and then one in each interval.
pub struct Allowance {
    burst: u32,
    interval: Duration,
    /// When everything allowed so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl Allowance {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { burst, interval, paid_until: Mutex::new(Instant::now()) }
    }

    /// Waits for the next turn.
    pub async fn take(&self) {
        let wait = self.book(Instant::now()).await;
        sleep(wait).await;
    }

    async fn book(&self, now: Instant) -> Duration {
        let mut paid_until = self.paid_until.lock().await;
        *paid_until = now.max(*paid_until) + self.interval;
        (*paid_until - now).saturating_sub(self.interval * self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn after_a_burst_each_turn_waits_and_rest_earns_only_one_burst() {
        let allowance = Allowance::new(2, Duration::from_secs(15));
        let start = Instant::now();
        for (at, wait) in [(0, 0), (0, 0), (0, 15), (15, 15), (3600, 0), (3600, 0), (3600, 15)] {
            assert_eq!(allowance.book(start + Duration::from_secs(at)).await.as_secs(), wait, "at {at}");
        }
    }
}
