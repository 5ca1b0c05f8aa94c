//! Saving a large file less and less often while it keeps changing, since every version of it
//! stays in the repository for good.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// Files above this size are paced, and streamed rather than read whole.
pub const LARGE_BYTES: u64 = 1 << 20;
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// A file that has not changed for this long has come to rest.
const REST_PER_MIB: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Pace(HashMap<Vec<u8>, Streak>);

struct Streak {
    saved_at: Instant,
    /// When a change was last noticed.
    seen_at: Instant,
    wait: Duration,
    rest: Duration,
}

impl Pace {
    /// For a file that has changed since it was saved, last of all `quiet` ago.
    pub fn is_due(&mut self, path: &[u8], quiet: Duration, now: Instant) -> bool {
        let Some(streak) = self.0.get_mut(path) else { return true };
        if quiet >= streak.rest || now >= streak.seen_at + 2 * streak.rest {
            self.0.remove(path);
            return true;
        }
        streak.seen_at = now;
        now >= streak.saved_at + streak.wait
    }

    pub fn note_saved(&mut self, path: &[u8], size: u64, now: Instant) {
        self.0.retain(|_, streak| now < streak.seen_at + 2 * streak.rest);
        let rest = REST_PER_MIB.mul_f64(size as f64 / f64::from(1 << 20));
        // The wait never stops growing, so the versions number only the logarithm of the time.
        let longer = |wait: Duration| (2 * wait).min(rest).max(wait.mul_f64(1.25));
        let wait = self.0.get(path).map_or(FIRST_WAIT, |streak| longer(streak.wait));
        self.0.insert(path.to_vec(), Streak { saved_at: now, seen_at: now, wait, rest });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds up to `end` at which a file is saved that is written in those that `writes` picks.
    fn saves(size: u64, end: u64, writes: impl Fn(u64) -> bool) -> Vec<u64> {
        let (start, mut pace, mut unsaved) = (Instant::now(), Pace::default(), None);
        let saves = (0..end).filter(|&second| {
            unsaved = Some(second).filter(|&second| writes(second)).or(unsaved);
            let now = start + Duration::from_secs(second);
            let due = unsaved.take_if(|then| pace.is_due(b"db", Duration::from_secs(second - *then), now));
            due.inspect(|_| pace.note_saved(b"db", size, now)).is_some()
        });
        saves.collect()
    }

    #[test]
    fn the_wait_grows_until_the_file_rests_and_then_starts_over() {
        let saved = saves(2 << 20, 204, |second| !(63..200).contains(&second));
        assert_eq!(saved, [0, 1, 3, 7, 15, 27, 42, 61, 74, 200, 201, 203]);
    }

    #[test]
    fn a_file_that_is_rewritten_for_a_week_is_saved_only_a_few_dozen_times() {
        let count = |size, days: u64| saves(size, days * 86_400, |_| true).len();
        assert_eq!([count(100 << 20, 1), count(100 << 20, 7)], [26, 35]);
    }
}
