//! Joining the queue, and leaving it with an answer. A call that will not wait joins too, for no time.

use std::sync::Arc;

use berth_protocol::{ReservationId, api::Reservation};
use berth_service::clock;
use jiff::Timestamp;

use super::{Held, Ledger, PRESENCE, Waiting, Want, line::Line, seconds_after};
use crate::denial::Denial;

/// With these bytes of paths, a page of 500 reservations fits in 4 MiB.
const HELD: Limits = Limits {
    code: "too_many_reservations",
    things: "reservations",
    advice: "Release some, or reserve a directory in place of its files.",
    holder: (2_500, 1 << 20),
    project: (5_000, 2 << 20),
};
const WAITED_FOR: Limits = Limits {
    code: "too_many_waits",
    things: "waits",
    advice: "Try again when one has ended.",
    holder: (32, 512 << 10),
    project: (256, 1 << 20),
};
const KEYS_KEPT: usize = 8;

pub type Outcome = Result<Grant, Denial>;

#[derive(Debug)]
pub struct Grant {
    pub reservation: Reservation,
    /// False if the caller had it already.
    pub is_new: bool,
}

impl Ledger {
    /// Gives the answer if it needs no turn in the queue; otherwise [`Self::settle`] will.
    pub fn join(&mut self, want: &Want, replica: &str, until: Timestamp, now: Timestamp) -> Option<Outcome> {
        let first_try = self.same_key(want).map(|first| (first.want.clone(), first.ticket));
        if let Some((first, _)) = &first_try {
            if first.paths != want.paths {
                return Some(Err(Denial::key_reused()));
            }
            self.queue.remove(first.id.as_str());
        }
        if let Some(outcome) = self.repeat(want, now) {
            return Some(outcome);
        }
        let tickets = self.held.values().map(|held| held.ticket);
        let last = tickets.chain(self.queue.values().map(|waiting| waiting.ticket)).max().unwrap_or(0);
        let ticket = first_try.map_or(last + 1, |(_, ticket)| ticket);
        let waiting = Waiting { want: want.clone(), ticket, replica: replica.to_owned(), until };
        self.queue.insert(want.id.as_str().into(), Arc::new(waiting));
        None
    }

    /// For a call that has joined before. It loses its place to a retry, or if its replica was taken for dead.
    pub fn stay(&mut self, want: &Want, replica: &str, until: Timestamp, now: Timestamp) -> Option<Outcome> {
        if self.queue.contains_key(want.id.as_str()) {
            None
        } else if self.same_key(want).is_some() {
            Some(Err(Denial::superseded()))
        } else {
            self.join(want, replica, until, now)
        }
    }

    /// Answers those of `replica`'s waiters whose turn has come, or never will.
    pub fn settle(&mut self, replica: &str, now: Timestamp) -> Vec<(ReservationId, Outcome)> {
        let mut answers = Vec::new();
        while let Some((id, verdict)) = self.next_verdict(replica, now) {
            let Some(waiting) = self.queue.remove(id.as_str()) else {
                break;
            };
            answers.push((id, verdict.and_then(|()| self.grant(&waiting, now))));
        }
        answers
    }

    pub fn leave(&mut self, id: &ReservationId) {
        self.queue.remove(id.as_str());
    }

    /// Leaves, but keeps the place for a few seconds if a retry could claim it.
    pub fn step_out(&mut self, id: &ReservationId, now: Timestamp) {
        match self.queue.get_mut(id.as_str()).filter(|waiting| waiting.want.key.is_some()) {
            Some(waiting) => {
                // No replica has this name, so none answers it or keeps it alive.
                Arc::make_mut(waiting).replica = id.to_string();
                self.replicas.insert(id.as_str().into(), Arc::new(clock::after(now, PRESENCE)));
            }
            None => self.leave(id),
        }
    }

    /// Undoes a grant whose caller had hung up, unless another call has learnt of it since.
    pub fn take_back(&mut self, id: &ReservationId) {
        if self.held.get(id.as_str()).is_some_and(|held| !held.retold) {
            self.held.remove(id.as_str());
        }
    }

    fn next_verdict(&self, replica: &str, now: Timestamp) -> Option<(ReservationId, Result<(), Denial>)> {
        if !self.queue.values().any(|waiting| waiting.replica == replica) {
            return None;
        }
        let queue = self.by_ticket();
        let mut line = Line::new(self.by_fence());
        queue.iter().enumerate().find_map(|(place, &waiting)| {
            line.push(waiting);
            let verdict = if waiting.replica != replica {
                return None;
            } else if line.last_is_free() {
                Ok(())
            } else if waiting.until <= now {
                Err(Denial::conflict(line.conflicts_of_last()))
            } else if line.last_closes_a_cycle() {
                Err(Denial::deadlock(line.conflicts_of_last()))
            } else {
                Err(WAITED_FOR.check(&waiting.want, queue[..place].iter().map(|ahead| &ahead.want)).err()?)
            };
            Some((waiting.want.id.clone(), verdict))
        })
    }

    fn grant(&mut self, waiting: &Waiting, now: Timestamp) -> Outcome {
        let want = &waiting.want;
        if let Some(outcome) = self.repeat(want, now) {
            return outcome;
        }
        HELD.check(want, self.held.values().map(|held| &held.want))?;
        self.fence += 1;
        let held = Held {
            want: want.clone(),
            ticket: waiting.ticket,
            fence: self.fence,
            created_at: now,
            expires_at: seconds_after(now, want.ttl_seconds),
            keys: want.key.iter().cloned().collect(),
            retold: false,
        };
        let reservation = self.show(&held);
        self.held.insert(want.id.as_str().into(), Arc::new(held));
        Ok(Grant { reservation, is_new: true })
    }

    /// The answer to a retry, or to a call for the very paths that its lease has.
    fn repeat(&mut self, want: &Want, now: Timestamp) -> Option<Outcome> {
        let own = || self.held.iter().filter(|(_, held)| held.want.who() == want.who());
        let retried = want.key.as_ref().and_then(|key| own().find(|(_, held)| held.keys.contains(key)));
        let same = || own().find(|(_, held)| held.want.lease == want.lease && held.want.paths == want.paths);
        let (is_retry, id) = (retried.is_some(), retried.or_else(same)?.0.clone());
        let held = self.held.get_mut(&id)?;
        if held.want.paths != want.paths {
            return Some(Err(Denial::key_reused()));
        }
        let held = Arc::make_mut(held);
        held.retold = true;
        if !is_retry {
            held.expires_at = held.expires_at.max(seconds_after(now, want.ttl_seconds));
            held.want.ttl_seconds = want.ttl_seconds;
            held.keys.extend(want.key.clone());
            held.keys.drain(..held.keys.len().saturating_sub(KEYS_KEPT));
        }
        Some(self.get(&id).map(|reservation| Grant { reservation, is_new: false }))
    }

    fn same_key(&self, want: &Want) -> Option<&Waiting> {
        want.key.as_ref()?;
        let mut queue = self.queue.values().map(Arc::as_ref);
        queue.find(|other| other.want.key == want.key && other.want.who() == want.who())
    }
}

struct Limits {
    code: &'static str,
    things: &'static str,
    advice: &'static str,
    /// How many, and how many bytes of paths.
    holder: (usize, usize),
    project: (usize, usize),
}

impl Limits {
    fn check<'a>(&self, want: &Want, others: impl Iterator<Item = &'a Want> + Clone) -> Result<(), Denial> {
        let Self { code, things, advice, .. } = self;
        for (whose, (most, most_bytes), all) in
            [("holder", self.holder, false), ("project", self.project, true)]
        {
            let counted = others.clone().filter(|other| all || other.who() == want.who());
            let (count, bytes) = counted.fold((1, want.bytes), |sum, other| (sum.0 + 1, sum.1 + other.bytes));
            if count > most || bytes > most_bytes {
                let size = most_bytes >> 10;
                let detail =
                    format!("A {whose} may have {most} {things}, with {size} KiB of paths in all. {advice}");
                return Err(Denial::over_limit(code, detail));
            }
        }
        Ok(())
    }
}
