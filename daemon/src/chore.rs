//! Work that blocks and recurs, and what it costs, so that its caller can pace it.

use std::{future, time::Duration};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

/// Also gives the processor time that it took, which a busy host does not inflate.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> (T, Duration) {
    let timed = || {
        let before = processor_time();
        (work(), processor_time().saturating_sub(before))
    };
    match tokio::task::spawn_blocking(timed).await {
        Ok(result) => result,
        // A panic ends the process before it gets here, so the runtime is shutting down.
        Err(_) => future::pending().await,
    }
}

fn processor_time() -> Duration {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(Duration::ZERO, |usage| {
        Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs())
    })
}
