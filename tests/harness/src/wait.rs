//! Waiting for a condition, so that no test depends on how fast the host is.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

/// Far longer than anything takes on a busy host: only a test that fails waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Asks `probe` again and again, and gives its first answer. Panics, naming `what`, at [`DEADLINE`].
pub async fn until<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(DEADLINE, what, probe).await
}

/// [`until`] with a deadline of the caller's.
pub async fn within<T>(limit: Duration, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(5);
    while Instant::now() < deadline {
        if let Ok(Some(answer)) = timeout_at(deadline, probe()).await {
            return answer;
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
    panic!("waited {limit:?} in vain for: {what}");
}
