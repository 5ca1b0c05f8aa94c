//! Time, at the precision that the store keeps.

use std::time::Duration;

use jiff::Timestamp;

/// The present, in whole milliseconds.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

/// `duration` after `time`, or the end of time.
pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// How long it is from `earlier` to `later`; zero if they are the other way round.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// When to try again something that has failed ever since `since`. The pause is half the trouble's
/// age, which backs off exponentially with no count to keep.
pub fn next_try(since: Timestamp, now: Timestamp) -> Timestamp {
    after(now, (between(since, now) / 2).clamp(Duration::from_millis(500), Duration::from_secs(60)))
}
