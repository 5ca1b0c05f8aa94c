//! Stopping the agents' commands before they take the disk or the processes that saving needs.

mod quota;
mod storm;
mod usage;

use std::sync::Arc;

use berth_protocol::{api::Fault, tunnel::Phase};

pub use self::quota::{level, used};
use crate::{checkpoint::Effort, worker::Machine};

/// Never returns.
pub async fn run(machine: &Arc<Machine>) {
    tokio::join!(quota::enforce(machine), storm::watch(machine));
}

/// Stops every command, says why, and starts a checkpoint.
async fn intervene(machine: &Arc<Machine>, why: Fault) {
    tracing::warn!(%why, "stopping the commands");
    {
        let _admission = machine.admission.lock().await;
        machine.notices.send_modify(|notices| {
            notices.stopped = Some(why);
            notices.stops += 1;
            notices.stop_is_news = true;
        });
        machine.namespace.stop_commands().await;
    }
    if machine.status.borrow().phase == Phase::Ready {
        // A save can take long, and the guards must not look away meanwhile.
        let machine = machine.clone();
        tokio::spawn(async move { drop(machine.saver.turn().await.save(Effort::Requested).await) });
    }
}
