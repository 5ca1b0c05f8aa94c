//! One project's calls on this replica. They go to the database together, a turn at a time, so a project
//! uses one connection however many wait. No answer leaves before its turn is stored.

use std::{
    mem,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::response::sse::Event;
use berth_protocol::{
    ProjectId, ReservationId,
    api::{Reservations, Role},
};
use berth_service::{clock, stream};
use jiff::Timestamp;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::sleep,
};

use crate::{
    denial::Denial,
    desks::Desks,
    ledger::{Caller, HEARTBEAT, Ledger, Outcome, Want, who},
    metrics::METRICS,
    store::{Stored, in_time},
};

const CALLS_AT_ONCE: usize = 32;
/// How long a desk with nothing to do keeps its copy of the ledger.
const LINGER: Duration = Duration::from_secs(60);
const STREAMS_OF_A_HOLDER: usize = 32;
const STREAMS_OF_A_PROJECT: usize = 256;

/// If the turn fails, a call is dropped with no answer.
pub enum Call {
    Reserve(Box<Asker>),
    Follow(Follower),
    Other(Errand),
}

/// Changes or reads the ledger, and gives what is to be done once that is stored.
pub type Errand = Box<dyn FnOnce(&mut Ledger, Timestamp) -> Reply + Send>;
pub type Reply = Box<dyn FnOnce() + Send>;

pub struct Asker {
    pub caller: Caller,
    pub want: Want,
    pub wait: Duration,
    /// When it gives up. It is absent until it has joined the queue.
    pub until: Option<Timestamp>,
    pub reply: oneshot::Sender<Outcome>,
}

pub struct Follower {
    pub caller: Caller,
    pub news: watch::Sender<News>,
}

/// Nothing yet, the latest snapshot, or why there will be no more.
pub type News = Option<Result<Arc<Event>, Denial>>;

/// The part of a desk that others see.
#[derive(Default)]
pub struct Bell {
    /// Asks for a turn.
    pub rung: Notify,
    watched: Mutex<Option<i64>>,
}

impl Bell {
    /// The version that the desk knows, while anyone there would want to hear of another.
    pub fn watched(&self) -> Option<i64> {
        *self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Desk {
    desks: Arc<Desks>,
    project: ProjectId,
    bell: Arc<Bell>,
    known: Option<Stored>,
    askers: Vec<Asker>,
    followers: Vec<Follower>,
    /// What the followers were last sent, and the version that it is true of.
    shown: Option<(i64, Reservations, Arc<Event>)>,
    /// Granted to callers that hung up during the turn.
    unclaimed: Vec<ReservationId>,
}

impl Desk {
    pub fn new(desks: Arc<Desks>, project: ProjectId, bell: Arc<Bell>) -> Self {
        let (askers, followers, unclaimed) = Default::default();
        Self { desks, project, bell, known: None, askers, followers, shown: None, unclaimed }
    }

    /// Returns when it has had nothing to do for a while.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Call>) {
        let (desks, bell) = (self.desks.clone(), self.bell.clone());
        let mut pause = LINGER;
        loop {
            let (mut calls, is_busy) = (Vec::new(), self.is_busy());
            tokio::select! {
                _ = inbox.recv_many(&mut calls, CALLS_AT_ONCE) => {}
                () = bell.rung.notified(), if is_busy => {}
                () = desks.stopping.cancelled(), if is_busy => {}
                () = sleep(if is_busy { pause } else { LINGER }) => {
                    if !is_busy && desks.close(&self.project, &inbox) {
                        return;
                    }
                }
            }
            match in_time(self.take_turn(calls)).await {
                Ok(until_next) => pause = until_next,
                Err(error) => {
                    tracing::error!(project = %self.project, error = format!("{error:#}"), "cannot decide");
                    self = Self::new(desks.clone(), self.project.clone(), bell.clone());
                }
            }
            let watched = self.known.as_ref().map(|known| known.version).filter(|_| self.is_busy());
            *bell.watched.lock().unwrap_or_else(PoisonError::into_inner) = watched;
            if watched.is_some() {
                desks.watching.notify_one();
            }
        }
    }

    fn is_busy(&self) -> bool {
        !(self.askers.is_empty() && self.followers.is_empty() && self.unclaimed.is_empty())
    }

    /// Says how soon the next one is due.
    async fn take_turn(&mut self, calls: Vec<Call>) -> anyhow::Result<Duration> {
        let desks = self.desks.clone();
        let mut turn = desks.store.take_turn(&self.project, self.known.take()).await?;
        let (ledger, now) = (&mut turn.ledger, turn.now);

        for _ in self.askers.extract_if(.., |asker| asker.reply.is_closed()) {
            METRICS.abandoned();
        }
        self.followers.retain(|follower| !follower.news.is_closed());
        ledger.begin(&desks.replica, |id| self.askers.iter().any(|asker| asker.want.id == *id), now);
        for id in self.unclaimed.drain(..) {
            ledger.take_back(&id);
        }
        let mut replies = Vec::new();
        for call in calls {
            match call {
                Call::Reserve(asker) if asker.reply.is_closed() => METRICS.abandoned(),
                Call::Reserve(asker) => self.askers.push(*asker),
                Call::Follow(follower) => self.seat(follower),
                Call::Other(errand) => replies.push(errand(ledger, now)),
            }
        }
        let answered = self.decide(ledger, now);
        ledger.end(&desks.replica, now);
        let stored = turn.finish().await?;

        replies.into_iter().for_each(|reply| reply());
        for (asker, outcome) in answered {
            METRICS.decided(&outcome);
            if let Err(Ok(grant)) = asker.reply.send(outcome) {
                self.unclaimed.extend(grant.is_new.then_some(grant.reservation.id));
            }
        }
        self.tell_followers(&stored, now);
        let pause = self.pause(&stored.ledger, now);
        self.known = Some(stored);
        Ok(pause)
    }

    /// Takes out the askers that have their answers.
    fn decide(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<(Asker, Outcome)> {
        let replica = &self.desks.replica;
        let mut outcomes = Vec::new();
        for Asker { caller, want, wait, until, .. } in &mut self.askers {
            let outcome = match (ledger.admit(caller, Role::Member, now), *until) {
                (Err(denial), _) => {
                    ledger.leave(&want.id);
                    Some(Err(denial))
                }
                (Ok(()), Some(until)) => ledger.stay(want, replica, until, now),
                (Ok(()), None) => ledger.join(want, replica, *until.insert(clock::after(now, *wait)), now),
            };
            outcomes.extend(outcome.map(|outcome| (want.id.clone(), outcome)));
        }
        outcomes.extend(ledger.settle(replica, now));

        let mut answered = Vec::new();
        for asker in mem::take(&mut self.askers) {
            if let Some(place) = outcomes.iter().position(|(id, _)| *id == asker.want.id) {
                answered.push((asker, outcomes.swap_remove(place).1));
            } else if !ledger.queue.contains_key(asker.want.id.as_str()) {
                answered.push((asker, Err(Denial::superseded())));
            } else if self.desks.stopping.is_cancelled() {
                ledger.step_out(&asker.want.id, now);
                answered.push((asker, Err(Denial::shutting_down())));
            } else {
                self.askers.push(asker);
            }
        }
        answered
    }

    fn seat(&mut self, follower: Follower) {
        let own =
            self.followers.iter().filter(|other| who(&other.caller.holder) == who(&follower.caller.holder));
        if own.count() < STREAMS_OF_A_HOLDER && self.followers.len() < STREAMS_OF_A_PROJECT {
            return self.followers.push(follower);
        }
        let detail = format!(
            "A holder may have {STREAMS_OF_A_HOLDER} streams, and a project {STREAMS_OF_A_PROJECT}. Close one."
        );
        follower.news.send_replace(Some(Err(Denial::over_limit("too_many_streams", detail))));
    }

    fn tell_followers(&mut self, Stored { version, ledger }: &Stored, now: Timestamp) {
        let is_stopping = self.desks.stopping.is_cancelled();
        self.followers.retain(|Follower { caller, news }| {
            let end = ledger.admit(caller, Role::Viewer, now).err();
            let Some(end) = end.or_else(|| is_stopping.then(Denial::shutting_down)) else {
                return true;
            };
            news.send_replace(Some(Err(end)));
            false
        });
        let shown = self.shown.take();
        if self.followers.is_empty() {
            return;
        }
        let (snapshot, event) = match shown {
            Some((known, snapshot, event)) if known == *version => (snapshot, event),
            shown => {
                let snapshot = ledger.snapshot();
                let same = shown.filter(|(_, before, _)| *before == snapshot).map(|(_, _, event)| event);
                let event = same.unwrap_or_else(|| Arc::new(stream::frame("reservations", &snapshot)));
                (snapshot, event)
            }
        };
        for Follower { news, .. } in &self.followers {
            if !matches!(&*news.borrow(), Some(Ok(sent)) if Arc::ptr_eq(sent, &event)) {
                news.send_replace(Some(Ok(event.clone())));
            }
        }
        self.shown = Some((*version, snapshot, event));
    }

    fn pause(&self, ledger: &Ledger, now: Timestamp) -> Duration {
        if !self.unclaimed.is_empty() {
            return Duration::ZERO;
        }
        let askers = self.askers.iter().map(|asker| &asker.caller);
        let callers = askers.chain(self.followers.iter().map(|follower| &follower.caller));
        let times = callers.map(|caller| caller.expires_at).chain(ledger.next_change(&self.desks.replica));
        let longest = if self.askers.is_empty() { LINGER } else { HEARTBEAT };
        times.map(|time| clock::between(now, time)).fold(longest, Duration::min)
    }
}
