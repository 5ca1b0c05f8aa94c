//! Saving a large file less and less often while it keeps changing, since every version of it
//! stays in the repository for good.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// Files above this size are paced, and streamed rather than read whole.
pub const LARGE_BYTES: u64 = 1 << 20;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT_PER_MIB: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Pace(HashMap<Vec<u8>, Streak>);

struct Streak {
    saved_at: Instant,
    wait: Duration,
    longest_wait: Duration,
}

impl Pace {
    pub fn is_due(&self, path: &[u8], now: Instant) -> bool {
        self.0.get(path).is_none_or(|streak| now >= streak.saved_at + streak.wait)
    }

    pub fn note_saved(&mut self, path: &[u8], size: u64, now: Instant) {
        self.0.retain(|_, streak| now < streak.saved_at + 2 * streak.longest_wait);
        let longest_wait = LONGEST_WAIT_PER_MIB.mul_f64(size as f64 / f64::from(1 << 20));
        let wait = self.0.get(path).map_or(FIRST_WAIT, |streak| (2 * streak.wait).min(longest_wait));
        self.0.insert(path.to_vec(), Streak { saved_at: now, wait, longest_wait });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_starts_over_after_a_rest() {
        let start = Instant::now();
        let mut pace = Pace::default();
        let mut saved = Vec::new();
        for second in (0..60).chain(200..204) {
            let now = start + Duration::from_secs(second);
            if pace.is_due(b"db", now) {
                pace.note_saved(b"db", 2 << 20, now);
                saved.push(second);
            }
        }
        assert_eq!(saved, [0, 1, 3, 7, 15, 27, 39, 51, 200, 201, 203]);
    }
}
