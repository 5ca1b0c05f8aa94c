//! The ledger's rules, under random calls through two replicas.

use berth_protocol::arbiter::{covers, overlap};
use fastrand::Rng;

use super::*;

const PATHS: &[&str] =
    &["./", "a", "a/", "a/x", "a/y", "a/b/", "a/b/z", "a-", "a2/x", "b", "c", "d/", "d/x", "e", "f"];
const REPLICAS: [&str; 2] = ["one", "other"];

struct World {
    ledger: Ledger,
    now: Timestamp,
    calls: u16,
    last_fence: u64,
    answers: BTreeMap<String, usize>,
}

impl World {
    fn new() -> Self {
        let ledger = Ledger::new(ProjectId::from_bytes([0; 10]));
        Self { ledger, now: Timestamp::UNIX_EPOCH, calls: 0, last_fence: 0, answers: BTreeMap::new() }
    }

    fn want(&mut self, holder: &str, paths: &[&str], ttl_seconds: u64) -> Want {
        self.calls += 1;
        let caller = Caller {
            project: self.ledger.project.clone(),
            holder: Actor { kind: ActorKind::Agent, id: holder.into(), name: holder.into() },
            role: Role::Member,
            lease: holder.into(),
            request: None,
            expires_at: Timestamp::MAX,
        };
        let id = format!("rsv_{:020x}", self.calls).parse().unwrap();
        Want::new(id, &caller, paths.iter().map(|&path| path.to_owned()).collect(), ttl_seconds, None)
    }

    /// `granted`, `waits`, or the code of the refusal.
    fn ask(&mut self, holder: &str, paths: &[&str], wait: u64) -> String {
        let want = self.want(holder, paths, 300);
        let outcome = self.ledger.join(&want, "one", seconds_after(self.now, wait), self.now);
        let outcome = outcome.or_else(|| Some(self.ledger.settle("one", self.now).pop()?.1));
        outcome.as_ref().map_or("waits", name).to_owned()
    }

    /// Lets both replicas take turns until nothing more happens, and checks each grant.
    fn settle(&mut self) {
        let mut quiet_turns = 0;
        for replica in REPLICAS.into_iter().cycle() {
            self.ledger.begin(replica, |_| true, self.now);
            let before = self.ledger.clone();
            let answers = self.ledger.settle(replica, self.now);
            self.ledger.end(replica, self.now);
            for (id, outcome) in &answers {
                *self.answers.entry(name(outcome).to_owned()).or_default() += 1;
                if let Ok(Grant { reservation, is_new: true }) = outcome {
                    assert!(reservation.fence > self.last_fence);
                    self.last_fence = reservation.fence;
                    self.check_fairness(&before.queue[id.as_str()]);
                }
            }
            quiet_turns = if answers.is_empty() { quiet_turns + 1 } else { 0 };
            if quiet_turns == REPLICAS.len() {
                break;
            }
        }
        let (held, queue) = (self.ledger.by_fence(), self.ledger.by_ticket());
        for one in &held {
            assert!(!held.iter().any(|other| clash(&one.want, &other.want)), "two holders: {held:?}");
        }
        for (place, waiting) in queue.iter().enumerate() {
            let mut others =
                held.iter().map(|held| &held.want).chain(queue[..place].iter().map(|ahead| &ahead.want));
            assert!(others.any(|other| clash(other, &waiting.want)), "waits for nothing: {waiting:?}");
            assert!(waiting.until > self.now);
        }
    }

    /// Whoever passes a waiter held something before that one came, or had those paths already.
    fn check_fairness(&mut self, granted: &Waiting) {
        let own = self.ledger.by_fence().into_iter();
        let own: Vec<_> = own
            .filter(|held| held.want.who() == granted.want.who() && held.want.id != granted.want.id)
            .collect();
        let mut new = granted.want.clone();
        new.paths.retain(|path| !own.iter().flat_map(|held| &held.want.paths).any(|had| covers(had, path)));
        for passed in self
            .ledger
            .queue
            .values()
            .filter(|other| other.ticket < granted.ticket && clash(&other.want, &new))
        {
            assert!(own.iter().any(|held| held.ticket < passed.ticket), "{granted:?} passed {passed:?}");
            *self.answers.entry("passed".to_owned()).or_default() += 1;
        }
    }
}

fn name(outcome: &Outcome) -> &str {
    outcome.as_ref().map_or_else(|denial| denial.problem.code.as_str(), |_| "granted")
}

fn clash(one: &Want, other: &Want) -> bool {
    one.who() != other.who()
        && one.paths.iter().any(|path| other.paths.iter().any(|other| overlap(path, other)))
}

#[test]
fn no_path_has_two_holders_nobody_is_passed_unfairly_and_every_wait_can_end() {
    let mut answers = BTreeMap::<String, usize>::new();
    for seed in 0..100 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new());
        for _ in 0..100 {
            let (holder, now) = (rng.u8(..7).to_string(), world.now);
            match rng.u8(..20) {
                0..10 => {
                    let paths: Vec<_> = (0..rng.u8(1..=2)).map(|_| PATHS[rng.usize(..PATHS.len())]).collect();
                    let want = world.want(&holder, &paths, rng.u64(1..40));
                    let (replica, until) =
                        (REPLICAS[rng.usize(..2)], seconds_after(now, [0, 3, 600][rng.usize(..3)]));
                    world.ledger.join(&want, replica, until, now);
                    world.ledger.end(replica, now);
                }
                10..15 => world.ledger.held.retain(|_, _| rng.u8(..4) > 0),
                15 => world.ledger.queue.retain(|_, _| rng.u8(..4) > 0),
                16 => world.ledger.revoke(&holder, now),
                17 => world.ledger.renew_lease(&holder, now),
                _ => world.now = seconds_after(now, 1),
            }
            world.settle();
        }
        // With no time passing, and only those who wait for nothing letting go, the queue must empty.
        while !world.ledger.queue.is_empty() {
            let Ledger { held, queue, .. } = &mut world.ledger;
            let count = held.len();
            held.retain(|_, held| queue.values().any(|waiting| waiting.want.who() == held.want.who()));
            assert!(held.len() < count, "seed {seed} is deadlocked: {held:?} {queue:?}");
            world.settle();
        }
        for (answer, count) in world.answers {
            *answers.entry(answer).or_default() += count;
        }
    }
    for answer in ["granted", "passed", "reservation_conflict", "reservation_deadlock"] {
        assert!(answers[answer] > 20, "too little was tried: {answers:?}");
    }
}

#[test]
fn a_holder_passes_those_who_wait_for_it_through_others_too() {
    let mut world = World::new();
    assert_eq!(world.ask("ada", &["a"], 0), "granted");
    assert_eq!(world.ask("bob", &["a", "b"], 60), "waits");
    assert_eq!(world.ask("cy", &["b", "c"], 60), "waits");
    assert_eq!(world.ask("di", &["c"], 0), "reservation_conflict");
    assert_eq!(world.ask("ada", &["c"], 0), "granted");
}

#[test]
fn the_wait_that_closes_a_cycle_of_three_is_refused() {
    let mut world = World::new();
    for (holder, path) in [("ada", "a"), ("bob", "b"), ("cy", "c")] {
        assert_eq!(world.ask(holder, &[path], 0), "granted");
    }
    assert_eq!([world.ask("ada", &["b"], 60), world.ask("bob", &["c"], 60)], ["waits"; 2]);
    assert_eq!(world.ask("cy", &["a"], 60), "reservation_deadlock");
    assert_eq!(world.ledger.queue.len(), 2);
}

#[test]
fn a_grant_is_taken_back_only_while_no_other_call_knows_of_it() {
    for (calls, left) in [(1, 0), (2, 1)] {
        let mut world = World::new();
        for _ in 0..calls {
            assert_eq!(world.ask("ada", &["a"], 0), "granted");
        }
        let id = world.ledger.snapshot().items[0].id.clone();
        world.ledger.take_back(&id);
        assert_eq!(world.ledger.held.len(), left);
    }
}

#[test]
fn an_agent_may_hold_a_thousand_files_one_by_one() {
    let mut world = World::new();
    for number in 0..1000 {
        assert_eq!(world.ask("ada", &[&format!("{number:0200}")], 0), "granted");
    }
}
