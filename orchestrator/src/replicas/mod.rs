//! Several orchestrators on one store: who is alive, and who attends to which project.
//!
//! Nothing here is needed for safety, which the store's generations give. Two replicas that both
//! attend to a project for a moment only repeat each other's work.

mod door;
mod peer;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use berth_protocol::{MachineId, ProjectId, tunnel::Status};
pub use peer::Peer;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    gateway::Links,
    project::Project,
    random,
    signals::Signals,
    store::{Member, Store},
    tls::Tls,
};

const BEAT: Duration = Duration::from_secs(2);
const BEAT_LIMIT: Duration = Duration::from_secs(15);
/// Beats are counted rather than timed, so that neither a wrong clock nor an outage of the store,
/// in which nobody counts, can make a replica pass for dead.
const MISSED_BEATS: u32 = 5;

/// What a replica tells the others. A replica may be of another release, as in the tunnel.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum News {
    /// No status means that it no longer holds the machine's tunnel.
    Contact {
        machine: MachineId,
        status: Option<Box<Status>>,
    },
    Changed {
        project: ProjectId,
    },
    Happened {
        project: ProjectId,
    },
    Retired {
        machine: MachineId,
    },
    Claimed {
        machine: MachineId,
    },
    /// The contacts before this were those that it had already.
    CaughtUp,
    #[serde(other)]
    Unknown,
}

pub struct Replicas {
    store: Store,
    links: Arc<Links>,
    signals: Signals,
    tls: Option<Tls>,
    /// Absent for an orchestrator that has its store to itself.
    me: Option<Member>,
    /// The ids of those that are alive, this one included.
    alive: watch::Sender<Vec<String>>,
    /// The list of replicas has probably changed.
    stirred: Notify,
    has_missed_look: AtomicBool,
}

/// What a replica keeps about another.
struct Acquaintance {
    member: Member,
    beats: i64,
    missed: u32,
    _following: AbortOnDropHandle<()>,
}

impl Replicas {
    /// Once it returns, the others can know of this one.
    pub async fn join(
        store: Store,
        links: Arc<Links>,
        signals: Signals,
        address: Option<SocketAddr>,
        tls: Option<Tls>,
    ) -> anyhow::Result<Arc<Self>> {
        let me = store.seat().replica.clone().map(|id| Member { id, address, key: random::hex::<32>() });
        let mut alive = Vec::new();
        if let Some(me) = &me {
            store.end_turn(None).await?;
            alive = store.beat(me).await?.into_iter().map(|(member, _)| member.id).collect();
        }
        Ok(Arc::new(Self {
            store,
            links,
            signals,
            tls,
            me,
            alive: watch::Sender::new(alive),
            stirred: Notify::new(),
            has_missed_look: AtomicBool::new(false),
        }))
    }

    /// Whether this replica is the one to reconcile and push the project.
    pub fn attends(&self, project: &Project) -> bool {
        let Some(me) = &self.me else { return true };
        let holders = project.machine.iter().flat_map(|machine| [&machine.place, &machine.replica]);
        attendant(&self.alive.borrow(), holders.flatten(), &project.id) == Some(&me.id)
    }

    /// Never returns.
    pub async fn keep_company(self: Arc<Self>) {
        let Some(me) = &self.me else { return std::future::pending().await };
        let (mut known, mut on_time, mut failing) = (HashMap::new(), true, false);
        let mut beats = tokio::time::interval_at(tokio::time::Instant::now() + BEAT, BEAT);
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            // A connection to the store can die without a word.
            let looking = tokio::time::timeout(BEAT_LIMIT, self.look_around(me, &mut known, on_time));
            let outcome = looking.await.unwrap_or_else(|late| Err(late.into()));
            match (&outcome, failing) {
                (Err(error), false) => tracing::warn!(error = format!("{error:#}"), "cannot reach the store"),
                (Ok(()), true) => tracing::info!("the store is back"),
                _ => {}
            }
            failing = outcome.is_err();
            on_time = tokio::select! {
                _ = beats.tick() => true,
                () = self.stirred.notified() => false,
            };
        }
    }

    /// Hands this replica's projects to the others at once.
    pub async fn leave(&self) {
        if let Some(me) = &self.me
            && let Err(error) = self.store.remove_replica(&me.id, None).await
        {
            tracing::warn!(
                error = format!("{error:#}"),
                "the other replicas will have to find this one gone"
            );
        }
    }

    async fn look_around(
        self: &Arc<Self>,
        me: &Member,
        known: &mut HashMap<String, Acquaintance>,
        counts: bool,
    ) -> anyhow::Result<()> {
        let listed = self.store.beat(me).await?.into_iter();
        let mut listed: BTreeMap<_, _> =
            listed.map(|(member, beats)| (member.id.clone(), (member, beats))).collect();
        known.retain(|id, other| listed.get(id).is_some_and(|(member, _)| *member == other.member));
        let mut dead = Vec::new();
        for (id, (member, beats)) in listed.iter().filter(|(id, _)| **id != me.id) {
            let other = known.entry(id.clone()).or_insert_with(|| self.meet(member));
            other.missed = if other.beats == *beats { other.missed + u32::from(counts) } else { 0 };
            other.beats = *beats;
            if other.missed >= MISSED_BEATS {
                self.store.remove_replica(id, Some(*beats)).await?;
                tracing::warn!(replica = id, "a replica has stopped answering, and its projects move");
                dead.push(id.clone());
            }
        }
        listed.retain(|id, _| !dead.contains(id));
        let alive: Vec<_> = listed.into_keys().collect();
        if *self.alive.borrow() != alive {
            tracing::info!(replicas = alive.len(), "the replicas have changed");
            self.alive.send_replace(alive);
            self.look_at_everything().await?;
        }
        Ok(())
    }

    fn meet(self: &Arc<Self>, member: &Member) -> Acquaintance {
        let following = AbortOnDropHandle::new(tokio::spawn(self.clone().follow(member.clone())));
        Acquaintance { member: member.clone(), beats: -1, missed: 0, _following: following }
    }

    /// Whether [`Self::look_at_everything`] has failed since this was last asked.
    pub fn take_missed_look(&self) -> bool {
        self.has_missed_look.swap(false, Ordering::Relaxed)
    }

    /// Makes up for the signals that went to another replica, or got lost.
    async fn look_at_everything(&self) -> anyhow::Result<()> {
        let unsettled = self.store.unsettled_projects().await;
        self.has_missed_look.fetch_or(unsettled.is_err(), Ordering::Relaxed);
        for (project, _) in unsettled? {
            self.signals.hear(News::Changed { project });
        }
        for machine in self.store.retired_machines().await? {
            self.signals.hear(News::Retired { machine });
        }
        Ok(())
    }
}

/// The first of the `holders` that is alive. Failing that, the replica with the highest hash, so that
/// one which comes or goes moves no projects but its own.
fn attendant<'a, 'h>(
    alive: &'a [String],
    mut holders: impl Iterator<Item = &'h String>,
    project: &ProjectId,
) -> Option<&'a String> {
    let weight = |id: &&String| Sha256::new().chain_update(id).chain_update(project.as_str()).finalize();
    let holder = holders.find_map(|holder| alive.iter().find(|id| *id == holder));
    holder.or_else(|| alive.iter().max_by_key(weight))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_goes_with_its_tunnel_and_otherwise_moves_only_when_its_replica_goes() {
        let all = ["a", "b", "c"].map(String::from);
        let mut shares = HashMap::<_, u32>::new();
        for number in 0..=255 {
            let project = ProjectId::from_bytes([number; 10]);
            assert_eq!(attendant(&all, all[1..].iter(), &project), Some(&all[1]));
            let before = attendant(&all, [].iter(), &project).unwrap();
            let after = attendant(&all[..2], all[2..].iter(), &project).unwrap();
            assert!(before == after || *before == all[2]);
            *shares.entry(before).or_default() += 1;
        }
        assert!(all.iter().all(|id| shares[id] > 50), "{shares:?}");
    }
}
