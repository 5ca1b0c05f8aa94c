//! Letting new work into the machine: a command, a request, a terminal or a write.

use std::mem;

use berth_protocol::{api::Fault, tunnel::Phase};
use tokio::sync::{MutexGuard, OwnedSemaphorePermit};

use crate::worker::Machine;

/// How many commands run at once. What they leave running in the background does not count.
pub const MAX_COMMANDS: usize = 64;

impl Machine {
    /// No seal begins until the guard is dropped, so one that follows finds what was started under it.
    pub async fn admit(&self, generation: i64) -> Result<MutexGuard<'_, i64>, Fault> {
        let not_running = |why: &str| Fault::new("project_not_running", format!("The machine {why}."));
        let check_seal = || match self.markers.get().sealed {
            _ if self.ending.is_cancelled() => Err(not_running("is shutting down")),
            Some(sealed) if generation <= sealed => Err(not_running("is closing; open the project again")),
            _ => Ok(()),
        };
        check_seal()?;
        if self.settled_phase().await != Phase::Ready {
            return Err(not_running("is not ready; wait until the project is running"));
        }
        if !self.learns_of(generation).await {
            return Err(not_running("has not been told the project's latest settings; try again"));
        }
        let mut newest = self.admission.lock().await;
        check_seal()?;
        *newest = generation.max(*newest);
        Ok(newest)
    }

    /// The machine is busy, and so not idle, for as long as the permit is held.
    pub fn occupy(&self) -> Result<OwnedSemaphorePermit, Fault> {
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| {
            let detail = format!("The machine runs {MAX_COMMANDS} commands, its limit. Wait for one to end.");
            Fault::new("too_many_commands", detail)
        })?;
        self.report_busy(true);
        self.notices.send_if_modified(|notices| mem::take(&mut notices.stop_is_news));
        Ok(slot)
    }
}
