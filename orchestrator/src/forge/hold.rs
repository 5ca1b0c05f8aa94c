//! A time during which a forge has asked not to be called.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use super::{ForgeError, Trouble};

const LONGEST_GUESS: Duration = Duration::from_secs(60 * 60);

/// Shared by all of an account's calls: a forge may ban a client that persists.
pub struct Hold {
    reason: &'static str,
    first_guess: Duration,
    state: Mutex<State>,
}

struct State {
    until: Instant,
    /// How many holds have followed one another with no success in between.
    strikes: u32,
}

impl Hold {
    /// `first_guess` is the wait when the forge names none. It doubles with each strike.
    pub fn new(reason: &'static str, first_guess: Duration) -> Self {
        Self { reason, first_guess, state: Mutex::new(State { until: Instant::now(), strikes: 0 }) }
    }

    /// Fails while the hold lasts.
    pub fn check(&self) -> Result<(), ForgeError> {
        let left = self.state().until.saturating_duration_since(Instant::now());
        if left.is_zero() { Ok(()) } else { Err(self.error(left)) }
    }

    /// Starts or lengthens the hold, and gives the error for the call that met the limit.
    pub fn impose(&self, wait: Option<Duration>) -> ForgeError {
        self.error(self.impose_at(Instant::now(), wait))
    }

    /// Notes a success, so that the next guess is short again.
    pub fn forgive(&self) {
        let mut state = self.state();
        if state.until <= Instant::now() {
            state.strikes = 0;
        }
    }

    fn impose_at(&self, now: Instant, wait: Option<Duration>) -> Duration {
        let mut state = self.state();
        // Calls that were in flight together are refused together, and count once.
        if state.until <= now {
            state.strikes = state.strikes.saturating_add(1);
        }
        let factor = 2u32.saturating_pow(state.strikes.saturating_sub(1));
        let guess = self.first_guess.saturating_mul(factor).min(LONGEST_GUESS);
        state.until = state.until.max(now + wait.unwrap_or(guess).max(Duration::from_secs(1)));
        state.until - now
    }

    fn error(&self, left: Duration) -> ForgeError {
        ForgeError::new(Trouble::RateLimited, format!("{}. Berth waits and tries again.", self.reason))
            .after(left)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_guessed_wait_doubles_up_to_an_hour() {
        let hold = Hold::new("Busy", MINUTE);
        let mut now = Instant::now();
        for minutes in [1, 2, 4, 8, 16, 32, 60, 60] {
            assert_eq!(hold.impose_at(now, None), MINUTE * minutes);
            now += MINUTE * minutes;
        }
    }

    #[test]
    fn simultaneous_refusals_neither_double_nor_shorten_the_wait() {
        let hold = Hold::new("Busy", MINUTE);
        let now = Instant::now();
        for wait in [None, None, Some(Duration::from_secs(5))] {
            assert_eq!(hold.impose_at(now, wait), MINUTE);
        }
    }
}
