//! The signals that ask the process to end, for the commands that have something to finish first.

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// From its making on, these signals no longer end the process by themselves.
pub struct Interrupts(Vec<(SignalKind, Signal)>);

impl Interrupts {
    pub fn catch() -> anyhow::Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        kinds.extend(Some(SignalKind::hangup()).filter(|&hangup| !is_ignored(hangup)));
        let signals = kinds.into_iter().map(|kind| signal(kind).map(|signal| (kind, signal)));
        signals.collect::<Result<_, _>>().map(Self).context("cannot handle signals")
    }

    /// Waits for the next one, and gives the status of a process that it had ended.
    pub async fn next(&mut self) -> u8 {
        let arrivals = self.0.iter_mut().map(|(kind, signal)| {
            Box::pin(async move {
                signal.recv().await;
                128 + kind.as_raw_value() as u8
            })
        });
        futures::future::select_all(arrivals).await.0
    }

    /// The result of `work`, unless a signal comes first.
    pub async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Result<T, u8> {
        tokio::select! {
            biased;
            status = self.next() => Err(status),
            done = work => Ok(done),
        }
    }
}

/// Catching a signal that `nohup` has shut out would let it in again.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}
