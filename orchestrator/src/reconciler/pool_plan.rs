//! The pool's planner: whether a blank machine stays, and when to try again after a failure.

use std::time::Duration;

use berth_protocol::tunnel::Phase;
use jiff::Timestamp;

use super::plan::Sighting;
use crate::{
    clock::{after, between, next_try},
    config::Limits,
    gateway::Contact,
    runtime::Observed,
    store::Blank,
};

/// How long another replica may take between recording a machine and creating it.
const CREATE_LIMIT: Duration = Duration::from_secs(75);
/// A failure this long after the last try begins a new run of failures.
const RECOVERY: Duration = Duration::from_secs(120);

/// All that the pool's planner knows besides the machine.
pub struct Outlook<'a> {
    /// 0 while a project waits for room.
    pub size: u32,
    pub fingerprint: String,
    /// Other replicas may be adding machines.
    pub shared: bool,
    pub limits: &'a Limits,
    pub began_at: Timestamp,
    pub now: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    /// Start it again in place, to hear from it.
    Restart,
    /// A project has had it, whatever the store says.
    Used,
    /// It is outdated, or one too many.
    Unwanted,
    /// Its successor may fail for the same cause, so that one is held back.
    Broken(String),
}

impl Outlook<'_> {
    pub fn judge(&self, blank: &Blank, sighting: &Sighting) -> Verdict {
        let Sighting { observed, contact } = sighting;
        if matches!(contact, Contact::Connected(status) if status.phase != Phase::Blank) {
            return Verdict::Used;
        }
        let never_ran =
            blank.connected_at.is_none() && matches!(observed, Observed::Pending(_) | Observed::Stuck(_));
        if !self.vouches_for(blank, contact) && *observed != Observed::Gone && !never_ran {
            return if *observed == Observed::Stopped { Verdict::Restart } else { Verdict::Keep };
        }
        if blank.slot >= self.size || blank.fingerprint != self.fingerprint {
            return Verdict::Unwanted;
        }
        let Contact::Silent { since } = contact else { return Verdict::Keep };
        let being_made =
            self.shared && blank.connected_at.is_none() && self.now < after(blank.created_at, CREATE_LIMIT);
        let silence = between(blank.connected_at.unwrap_or(blank.created_at).max(*since), self.now);
        Verdict::Broken(match (observed, blank.connected_at) {
            (Observed::Gone, _) if being_made => return Verdict::Keep,
            (Observed::Gone | Observed::Stopped, _) => "It has ended.".to_owned(),
            (Observed::Stuck(fault), _) => fault.detail.clone(),
            (_, Some(_)) if silence >= self.limits.silence_limit() => "It is out of touch.".to_owned(),
            (_, None) if silence >= self.limits.start_timeout => match observed {
                Observed::Pending(Some(fault)) | Observed::Unknown(fault) => fault.detail.clone(),
                _ => "It never connected. Check that machines can reach the gateway.".to_owned(),
            },
            _ => return Verdict::Keep,
        })
    }

    /// Whether the store's word that the machine is blank is good enough to destroy it. The store may
    /// have been restored from a backup, so one that is older than this orchestrator has to report first.
    pub fn vouches_for(&self, blank: &Blank, contact: &Contact) -> bool {
        match contact {
            Contact::Connected(status) => status.phase == Phase::Blank,
            Contact::Silent { since } => *since > self.began_at || blank.created_at >= self.began_at,
        }
    }
}

/// Holds new machines back while they keep failing.
#[derive(Default)]
pub struct Backoff(Option<Failures>);

struct Failures {
    since: Timestamp,
    retry_at: Timestamp,
}

impl Backoff {
    pub fn fail(&mut self, now: Timestamp) {
        let run = self.0.take().filter(|run| now < after(run.retry_at, RECOVERY));
        let since = run.map_or(now, |run| run.since);
        self.0 = Some(Failures { since, retry_at: next_try(since, now) });
    }

    /// `None` if a machine may be made now.
    pub fn remaining(&self, now: Timestamp) -> Option<Duration> {
        self.0.as_ref().map(|run| between(now, run.retry_at)).filter(|left| !left.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::{MachineId, api::Fault};

    use super::*;
    use crate::reconciler::tests::LIMITS;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    #[test]
    fn a_blank_machine_stays_only_while_it_is_wanted_and_may_yet_be_of_use() {
        use Observed::{Gone, Pending, Stopped, Stuck, Up};
        let new = Blank {
            id: MachineId::from_bytes([1; 10]),
            slot: 1,
            fingerprint: "now".into(),
            place: None,
            created_at: at(1010),
            connected_at: None,
        };
        let known = Blank { connected_at: Some(at(1011)), ..new.clone() };
        let outdated = Blank { fingerprint: "earlier".into(), ..known.clone() };
        let inherited = Blank { created_at: at(0), connected_at: Some(at(1)), ..outdated.clone() };
        // The orchestrator began at 1000.
        for (blank, observed, silent_since, now, expected) in [
            (&known, Up, None, 9999, "Keep"),
            (&Blank { slot: 2, ..known.clone() }, Up, None, 1012, "Unwanted"),
            (&outdated, Up, None, 1012, "Unwanted"),
            (&known, Up, Some(2000), 2029, "Keep"),
            (&known, Up, Some(2000), 2030, "Broken"),
            (&known, Stopped, Some(2000), 2000, "Broken"),
            (&known, Gone, Some(1012), 1012, "Broken"),
            (&new, Gone, Some(1000), 1012, "Keep"),
            (&new, Gone, Some(1000), 1085, "Broken"),
            (&new, Stuck(Fault::new("image_unavailable", "")), Some(1000), 1012, "Broken"),
            (&new, Pending(None), Some(1000), 1609, "Keep"),
            (&new, Pending(None), Some(1000), 1610, "Broken"),
            (&inherited, Up, Some(1000), 1029, "Keep"),
            (&inherited, Stopped, Some(1000), 1001, "Restart"),
            (&inherited, Up, None, 1001, "Unwanted"),
            (&inherited, Up, Some(1000), 9999, "Keep"),
            (&inherited, Gone, Some(1000), 1001, "Unwanted"),
        ] {
            let contact = silent_since
                .map_or(Contact::Connected(Default::default()), |since| Contact::Silent { since: at(since) });
            let (fingerprint, began_at) = ("now".to_owned(), at(1000));
            let outlook =
                Outlook { size: 2, fingerprint, shared: true, limits: &LIMITS, began_at, now: at(now) };
            let sighting = Sighting { observed, contact };
            let verdict = format!("{:?}", outlook.judge(blank, &sighting));
            assert!(verdict.starts_with(expected), "{verdict} for {blank:?}, {sighting:?} at {now}");
        }
    }

    #[test]
    fn the_pause_grows_to_a_minute_while_machines_fail_and_is_forgotten_when_they_do_not() {
        let (mut backoff, mut now) = (Backoff::default(), at(0));
        let mut fail = |wait: u64| {
            now = after(now, Duration::from_secs(wait));
            backoff.fail(now);
            let pause = backoff.remaining(now).unwrap();
            now = after(now, pause);
            pause
        };
        let pauses: Vec<_> = (0..20).map(|_| fail(1)).collect();
        assert!(pauses.is_sorted() && pauses[19] == Duration::from_secs(60), "{pauses:?}");
        assert_eq!(fail(600), pauses[0]);
    }
}
