//! Recording in the store whether a machine's checkpoints fail.

use std::{convert::Infallible, time::Duration};

use super::Caller;

/// Reports are sampled, which bounds the events that a machine can cause by changing its mind.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

impl Caller {
    pub(super) async fn watch_saving(&self) -> Infallible {
        let (mut recorded, mut watch) = (None, self.gateway.signals.watch(&self.project));
        loop {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            let contact = self.gateway.links.contact(&self.machine);
            if let Some(status) = contact.ready() {
                let failure = status.save_error.as_ref().map(|fault| fault.code.as_str());
                if recorded != Some(failure.is_some()) {
                    // If the store is down, the next sample tries again.
                    if Box::pin(self.gateway.store.record_checkpointing(&self.project, failure))
                        .await
                        .is_err()
                    {
                        continue;
                    }
                    recorded = Some(failure.is_some());
                }
            }
            watch.signalled().await;
        }
    }
}
