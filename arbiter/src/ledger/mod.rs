//! All that is known about one project, and every change to it. Nothing here reads a clock or does I/O.

mod granting;
mod line;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_protocol::{
    ProjectId, RequestId, ReservationId,
    api::{Actor, ActorKind, Page, Reservation, Reservations, Role, Waiter},
    arbiter::LEASE_SECONDS,
};
use berth_service::clock;
pub use granting::{Grant, Outcome};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::denial::Denial;

/// How often a replica with waiters says that it lives.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long its waiters keep their places after that.
const PRESENCE: Duration = Duration::from_secs(5);
/// What a path counts for besides its text, which bounds the number of short ones.
const PATH_OVERHEAD: usize = 64;

/// By id. A copy shares its entries, so the store tells what has changed by their addresses.
pub type Table<T> = BTreeMap<Arc<str>, Arc<T>>;

#[derive(Debug, Clone)]
pub struct Ledger {
    pub project: ProjectId,
    /// The last that was given.
    pub fence: u64,
    pub held: Table<Held>,
    pub queue: Table<Waiting>,
    /// Leases, with the time until which their tokens could count.
    pub revoked: Table<Timestamp>,
    /// The replicas that have waiters, with the time until which they are taken to live.
    pub replicas: Table<Timestamp>,
}

/// What a checked token says.
#[derive(Debug, Clone)]
pub struct Caller {
    pub project: ProjectId,
    pub holder: Actor,
    pub role: Role,
    pub lease: String,
    pub request: Option<RequestId>,
    pub expires_at: Timestamp,
}

/// One call for paths. This, [`Waiting`] and [`Held`] are stored as JSON, so a new field needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Want {
    /// The reservation's, if it becomes one.
    pub id: ReservationId,
    holder: Actor,
    lease: String,
    request: Option<RequestId>,
    /// Normalized and sorted.
    paths: Vec<String>,
    /// What the paths count for against the limits.
    bytes: usize,
    ttl_seconds: u64,
    /// Its `Idempotency-Key`.
    key: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waiting {
    want: Want,
    /// The order of arrival, among all that is held and waited for.
    ticket: u64,
    /// Only the replica that has the caller's connection answers it.
    replica: String,
    pub until: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Held {
    want: Want,
    ticket: u64,
    fence: u64,
    created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The latest `Idempotency-Key`s that were answered with it.
    keys: Vec<String>,
    /// Whether more than one call has been told of it.
    retold: bool,
}

impl Want {
    /// `paths` are normalized.
    pub fn new(
        id: ReservationId,
        caller: &Caller,
        mut paths: Vec<String>,
        ttl_seconds: u64,
        key: Option<String>,
    ) -> Self {
        paths.sort();
        paths.dedup();
        let ttl_seconds = if caller.request.is_some() { ttl_seconds.max(LEASE_SECONDS) } else { ttl_seconds };
        let bytes = serde_json::json!(paths).to_string().len() + paths.len() * PATH_OVERHEAD;
        let Caller { holder, lease, request, .. } = caller.clone();
        Self { id, holder, lease, request, paths, bytes, ttl_seconds, key }
    }

    fn who(&self) -> Who<'_> {
        who(&self.holder)
    }
}

/// What makes two actors one holder.
pub type Who<'a> = (u8, &'a str);

pub fn who(actor: &Actor) -> Who<'_> {
    (actor.kind as u8, &actor.id)
}

fn seconds_after(now: Timestamp, seconds: u64) -> Timestamp {
    clock::after(now, Duration::from_secs(seconds))
}

impl Ledger {
    pub fn new(project: ProjectId) -> Self {
        Self {
            project,
            fence: 0,
            held: Table::new(),
            queue: Table::new(),
            revoked: Table::new(),
            replicas: Table::new(),
        }
    }

    /// Begins a replica's turn: drops what is past its time, and the waiters that nobody would answer.
    /// `is_there` says whether one of this replica's own still has its caller.
    pub fn begin(&mut self, replica: &str, is_there: impl Fn(&ReservationId) -> bool, now: Timestamp) {
        self.held.retain(|_, held| held.expires_at > now);
        self.revoked.retain(|_, until| **until > now);
        self.replicas.retain(|_, until| **until > now);
        self.queue.retain(|_, waiting| match waiting.replica == replica {
            true => is_there(&waiting.want.id),
            false => self.replicas.contains_key(waiting.replica.as_str()),
        });
    }

    /// Ends a replica's turn, and keeps its waiters' places for a while longer.
    pub fn end(&mut self, replica: &str, now: Timestamp) {
        let is_recent = |until: &Arc<Timestamp>| clock::between(now, **until) > PRESENCE - HEARTBEAT / 2;
        if !self.queue.values().any(|waiting| waiting.replica == replica) {
            self.replicas.remove(replica);
        } else if !self.replicas.get(replica).is_some_and(is_recent) {
            self.replicas.insert(replica.into(), Arc::new(clock::after(now, PRESENCE)));
        }
    }

    /// The next time at which the passing of time alone changes something for `replica`.
    pub fn next_change(&self, replica: &str) -> Option<Timestamp> {
        let waits = self.queue.values().filter(|waiting| waiting.replica == replica);
        let ends = self.held.values().map(|held| held.expires_at).chain(waits.map(|waiting| waiting.until));
        ends.chain(self.replicas.values().map(|until| **until)).min()
    }

    /// Comes before anything that is done for a caller.
    pub fn admit(&self, caller: &Caller, role: Role, now: Timestamp) -> Result<(), Denial> {
        if caller.expires_at <= now {
            Err(Denial::expired())
        } else if self.revoked.contains_key(caller.lease.as_str()) {
            Err(Denial::revoked())
        } else if caller.role.includes(role) {
            Ok(())
        } else {
            let (own, needed) = (caller.role.as_str(), role.as_str());
            Err(Denial::forbidden(format!("This needs a token of the role `{needed}`, not `{own}`.")))
        }
    }

    pub fn get(&self, id: &str) -> Result<Reservation, Denial> {
        self.held.get(id).map(|held| self.show(held)).ok_or_else(Denial::no_such_reservation)
    }

    /// Up to `limit` reservations whose fences are over `after`.
    pub fn page(&self, after: u64, limit: usize) -> Page<Reservation> {
        let mut rest = self.by_fence().into_iter().filter(|held| held.fence > after);
        let items: Vec<_> = rest.by_ref().take(limit).map(|held| self.show(held)).collect();
        let next_cursor = rest.next().and(items.last()).map(|last| last.fence.to_string());
        Page { items, next_cursor }
    }

    pub fn snapshot(&self) -> Reservations {
        let waiter = |waiting: &Waiting| Waiter {
            holder: waiting.want.holder.clone(),
            paths: waiting.want.paths.clone(),
            expires_at: waiting.until,
        };
        Reservations {
            items: self.page(0, usize::MAX).items,
            waiting: self.by_ticket().into_iter().map(waiter).collect(),
        }
    }

    pub fn renew(
        &mut self,
        caller: &Caller,
        id: &str,
        ttl_seconds: Option<u64>,
        now: Timestamp,
    ) -> Result<Reservation, Denial> {
        let held = Arc::make_mut(self.at_disposal_of(caller, id)?);
        held.want.ttl_seconds = ttl_seconds.unwrap_or(held.want.ttl_seconds);
        held.expires_at = seconds_after(now, held.want.ttl_seconds);
        held.retold = true;
        // A person's tokens follow one another, and the end of the old one must not end the reservation.
        if caller.holder.kind == ActorKind::Person && held.want.who() == who(&caller.holder) {
            held.want.lease.clone_from(&caller.lease);
        }
        self.get(id)
    }

    pub fn release(&mut self, caller: &Caller, id: &str) -> Result<(), Denial> {
        self.at_disposal_of(caller, id)?;
        self.held.remove(id);
        Ok(())
    }

    pub fn revoke(&mut self, lease: &str, until: Timestamp) {
        self.held.retain(|_, held| held.want.lease != lease);
        self.queue.retain(|_, waiting| waiting.want.lease != lease);
        if self.revoked.get(lease).is_none_or(|known| **known < until) {
            self.revoked.insert(lease.into(), Arc::new(until));
        }
    }

    pub fn renew_lease(&mut self, lease: &str, now: Timestamp) {
        for held in self.held.values_mut().filter(|held| held.want.lease == lease) {
            let expires_at = seconds_after(now, held.want.ttl_seconds.max(LEASE_SECONDS));
            if held.expires_at < expires_at {
                Arc::make_mut(held).expires_at = expires_at;
            }
        }
    }

    fn at_disposal_of(&mut self, caller: &Caller, id: &str) -> Result<&mut Arc<Held>, Denial> {
        let held = self.held.get_mut(id).ok_or_else(Denial::no_such_reservation)?;
        if held.want.who() != who(&caller.holder) && !caller.role.includes(Role::Admin) {
            let name = &held.want.holder.name;
            return Err(Denial::forbidden(format!("Only {name}, who holds it, or an admin may do that.")));
        }
        Ok(held)
    }

    fn by_fence(&self) -> Vec<&Held> {
        let mut held: Vec<&Held> = self.held.values().map(Arc::as_ref).collect();
        held.sort_unstable_by_key(|held| held.fence);
        held
    }

    fn by_ticket(&self) -> Vec<&Waiting> {
        let mut queue: Vec<&Waiting> = self.queue.values().map(Arc::as_ref).collect();
        queue.sort_unstable_by_key(|waiting| waiting.ticket);
        queue
    }

    fn show(&self, held: &Held) -> Reservation {
        Reservation {
            id: held.want.id.clone(),
            project_id: self.project.clone(),
            holder: held.want.holder.clone(),
            request_id: held.want.request.clone(),
            paths: held.want.paths.clone(),
            fence: held.fence,
            created_at: held.created_at,
            expires_at: held.expires_at,
        }
    }
}
