//! Keeping the warm pool full of blank machines, and choosing one for a project.
//!
//! Every replica does both. Where replicas are set up for different pools, as in a rolling upgrade,
//! only those that agree with the oldest one add and retire machines.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use berth_protocol::{MachineId, tunnel::Phase};
use secrecy::SecretString;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    Reconciler,
    plan::Sighting,
    pool_plan::{Backoff, Outlook, Verdict},
};
use crate::{
    clock, crash,
    gateway::Contact,
    random,
    runtime::{Observed, Shape},
    store::Blank,
};

const ROUND_INTERVAL: Duration = Duration::from_secs(5);
/// A refill waits until no project has opened for this long, so that it does not compete with the opens,
const BREATHER: Duration = Duration::from_millis(300);
/// and for at most so many of those.
const MOST_BREATHERS: usize = 10;
/// Between so many, the keeper looks whether a project has come to need the room.
const CREATES_IN_A_ROUND: usize = 10;

pub struct Pool {
    size: u32,
    embedded: bool,
    wake: Notify,
    is_opening: AtomicBool,
    /// The machines that this replica's projects are about to claim.
    picks: Mutex<HashMap<MachineId, Weak<()>>>,
}

/// While it is held, other projects prefer other machines.
pub(super) struct Pick {
    pub machine: MachineId,
    _held: Arc<()>,
}

impl Pool {
    pub fn new(size: u32, embedded: bool) -> Self {
        Self {
            size,
            embedded,
            wake: Notify::new(),
            is_opening: AtomicBool::new(false),
            picks: Mutex::default(),
        }
    }

    /// From a random place on, so that replicas seldom want the same. One that is being claimed is the
    /// last choice, but still a choice: that claim may fail.
    fn pick(&self, ready: &[&MachineId]) -> Option<Pick> {
        let start = usize::from(u16::from_le_bytes(random::bytes())).checked_rem(ready.len())?;
        let mut picks = self.picks.lock().unwrap_or_else(PoisonError::into_inner);
        picks.retain(|_, held| held.strong_count() > 0);
        let mut in_turn = ready[start..].iter().chain(&ready[..start]);
        let machine = (*in_turn.find(|id| !picks.contains_key(id)).unwrap_or(&ready[start])).clone();
        let held = Arc::new(());
        picks.entry(machine.clone()).or_insert_with(|| Arc::downgrade(&held));
        Some(Pick { machine, _held: held })
    }

    /// A project has claimed a machine, or has begun to run on one.
    pub(super) fn note_opening(&self) {
        self.is_opening.store(true, Ordering::Relaxed);
    }

    /// Something may have changed that the keeper cares about.
    pub(super) fn nudge(&self) {
        self.wake.notify_one();
    }
}

impl Reconciler {
    /// A connected blank machine that is just what a new one of this shape would be.
    pub(super) async fn pick_blank(&self, shape: &Shape) -> anyhow::Result<Option<Pick>> {
        let fingerprint = self.runtime.fingerprint(shape);
        let blanks = self.store.blank_machines().await?;
        // A store that has gone back in time takes for blank a machine whose own report says otherwise.
        let unused =
            |id| matches!(self.links.contact(id), Contact::Connected(status) if status.phase == Phase::Blank);
        let alike = blanks.iter().filter(|blank| blank.fingerprint == fingerprint).map(|blank| &blank.id);
        Ok(self.pool.pick(&alike.filter(|id| unused(id)).collect::<Vec<_>>()))
    }

    /// Never returns.
    pub async fn keep_pool(&self) {
        let mut backoff = Backoff::default();
        loop {
            if let Err(error) = self.pool_round(&mut backoff).await {
                tracing::warn!(error = format!("{error:#}"), "the pool will try again");
            }
            let pause =
                backoff.remaining(clock::now()).map_or(ROUND_INTERVAL, |left| left.min(ROUND_INTERVAL));
            let _ = timeout(pause, self.pool.wake.notified()).await;
            for _ in 0..MOST_BREATHERS {
                sleep(BREATHER).await;
                if !self.pool.is_opening.swap(false, Ordering::Relaxed) {
                    break;
                }
            }
        }
    }

    async fn pool_round(&self, backoff: &mut Backoff) -> anyhow::Result<()> {
        let fingerprint = self.runtime.fingerprint(&self.runtime.default_shape());
        if !self.store.wish_for_pool(self.pool.size, &fingerprint, self.links.began_at()).await? {
            return Ok(());
        }
        let blanks = self.store.blank_machines().await?;
        let size = if self.store.room_is_awaited().await? { 0 } else { self.pool.size };
        let mut taken = Vec::new();
        for blank in blanks {
            let sighting = self.sight_blank(&blank).await;
            match self.outlook(size).judge(&blank, &sighting) {
                Verdict::Keep => taken.push(blank.slot),
                Verdict::Restart => {
                    taken.push(blank.slot);
                    if let Err(error) = self.runtime.restart(&blank.id).await {
                        tracing::warn!(machine = %blank.id, %error, "cannot restart a blank machine");
                    }
                }
                // Unless it was claimed since the list was read.
                Verdict::Used => {
                    if self.store.disown_blank(&blank.id).await? {
                        tracing::warn!(machine = %blank.id, "a machine of the pool has had a project, so it is left alone");
                        self.links.forget(&blank.id);
                    }
                }
                Verdict::Unwanted => drop(self.retire_blank(&blank.id).await?),
                // It may instead have been claimed, used and destroyed since the list was read.
                Verdict::Broken(cause) => {
                    if self.retire_blank(&blank.id).await? {
                        tracing::warn!(machine = %blank.id, cause, "a blank machine is replaced");
                        backoff.fail(clock::now());
                    }
                }
            }
        }
        for (made, slot) in (0..size).filter(|slot| !taken.contains(slot)).enumerate() {
            if backoff.remaining(clock::now()).is_some() {
                break;
            }
            if made == CREATES_IN_A_ROUND {
                self.pool.nudge();
                break;
            }
            self.fill(slot, backoff).await?;
        }
        Ok(())
    }

    /// As for a project, the machine is in the store before it exists.
    async fn fill(&self, slot: u32, backoff: &mut Backoff) -> anyhow::Result<()> {
        let (shape, key) = (self.runtime.default_shape(), SecretString::from(random::hex::<32>()));
        let blank = Blank {
            id: MachineId::from_bytes(random::bytes()),
            slot,
            fingerprint: self.runtime.fingerprint(&shape),
            place: self.store.seat().place.clone(),
            created_at: clock::now(),
            connected_at: None,
        };
        if crash::step("recording a blank machine", self.store.add_blank(&blank, &key, &shape.image)).await?
            && let Err(error) =
                crash::step("creating a blank machine", self.runtime.create(&blank.id, &key, &shape)).await
        {
            tracing::warn!(machine = %blank.id, %error, "cannot create a blank machine");
            backoff.fail(clock::now());
            self.retire_blank(&blank.id).await?;
        }
        Ok(())
    }

    /// For a shutdown, once the keeper and the janitor have stopped. Pods stay for the other replicas
    /// or the next server. Embedded machines are of use only to a server here, and cheap to make again.
    pub async fn leave_pool(&self) -> anyhow::Result<()> {
        if !self.pool.embedded {
            return Ok(());
        }
        for blank in self.store.blank_machines().await? {
            if self.is_here(&blank.place)
                && self.outlook(0).vouches_for(&blank, &self.links.contact(&blank.id))
            {
                self.store.retire_blank(&blank.id).await?;
            }
        }
        for machine in self.store.retired_machines().await? {
            if self.store.machine(&machine).await?.is_some_and(|record| record.project.is_none()) {
                self.destroy(&machine).await?;
            }
        }
        Ok(())
    }

    /// Says whether it was still blank.
    async fn retire_blank(&self, machine: &MachineId) -> anyhow::Result<bool> {
        let retired = self.store.retire_blank(machine).await?;
        if retired {
            self.links.forget(machine);
            self.signals.retired(machine);
        }
        Ok(retired)
    }

    /// A machine that is in touch, or at another place, is judged by its contact alone.
    async fn sight_blank(&self, blank: &Blank) -> Sighting {
        let observed = match self.is_here(&blank.place) && !self.is_connected(&blank.id) {
            true => self.runtime.observe(&blank.id).await,
            false => Observed::Up,
        };
        Sighting { observed, contact: self.links.contact(&blank.id) }
    }

    fn outlook(&self, size: u32) -> Outlook<'_> {
        Outlook {
            size,
            fingerprint: self.runtime.fingerprint(&self.runtime.default_shape()),
            shared: self.store.seat().replica.is_some(),
            limits: &self.limits,
            began_at: self.links.began_at(),
            now: clock::now(),
        }
    }

    fn is_connected(&self, machine: &MachineId) -> bool {
        matches!(self.links.contact(machine), Contact::Connected(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn projects_that_open_at_once_pick_different_machines_while_there_are_any() {
        let (pool, machines) =
            (Pool::new(0, false), [1, 2, 3, 4].map(|byte| MachineId::from_bytes([byte; 10])));
        let ready = machines.each_ref();
        let mut picks: Vec<_> = ready.iter().map(|_| pool.pick(&ready).unwrap()).collect();
        picks.sort_by_key(|pick| pick.machine.clone());
        assert_eq!(picks.iter().map(|pick| &pick.machine).collect::<Vec<_>>(), ready);
        assert!(pool.pick(&ready).is_some() && pool.pick(&[]).is_none());

        picks.remove(2);
        assert_eq!(pool.pick(&ready).unwrap().machine, machines[2]);
    }
}
