//! The limit on how often one machine may make the orchestrator work.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

const INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 50;

/// Ten calls or reports a second, after a burst of fifty. An honest daemon stays well under that.
#[derive(Default)]
pub struct Pace {
    /// When everything allowed so far will have been paid for.
    paid_until: Mutex<Option<Instant>>,
}

impl Pace {
    /// Waits for the machine's next turn.
    pub async fn wait(&self) {
        let mut paid_until = self.paid_until.lock().await;
        let now = Instant::now();
        let next = paid_until.map_or(now, |until| until.max(now)) + INTERVAL;
        let debt = (next - now).saturating_sub(INTERVAL * BURST);
        if !debt.is_zero() {
            tokio::time::sleep(debt).await;
        }
        *paid_until = Some(next);
    }
}
