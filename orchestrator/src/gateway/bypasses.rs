//! Putting on the timeline what a machine says of changes to reserved files. Who holds them is the
//! arbiter's word, and who the agents are is the store's.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use berth_protocol::{
    ProjectId,
    api::{Actor, ActorKind, Bypass, Reservation},
    arbiter::{Change, MAX_CHANGES, normalize},
    work::MAX_LINE_BYTES,
};
use tokio::time::Instant;

use super::Caller;
use crate::clock;

/// Of one event.
const MAX_PATHS: usize = 20;
/// A project gets one event in this time, after a burst.
const INTERVAL: Duration = Duration::from_secs(30);
const BURST: u32 = 20;

/// When each project's events so far will have been paid for. A new connection or machine does not reset it.
static PAID_UNTIL: Mutex<BTreeMap<ProjectId, Instant>> = Mutex::new(BTreeMap::new());

impl Caller {
    pub(super) async fn record_bypasses(
        &self,
        mut changes: Vec<Change>,
        held: &[Reservation],
    ) -> anyhow::Result<()> {
        // Comparing is work too, so a report pays for its first event whether or not it has one.
        if !afford(&self.project, Instant::now()) {
            return Ok(());
        }
        changes.truncate(MAX_CHANGES);
        changes.retain(|change| normalize(&change.path).is_ok_and(|normal| normal == change.path));
        let agents = self.gateway.store.agents(&self.project).await?;
        let mut found: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for change in &changes {
            let writer = match &change.agents[..] {
                [only] if !change.people => agents.iter().position(|agent| agent.id == *only),
                _ => None,
            };
            let bypassed = |it: &Reservation| change.is_after(it.created_at) && change.is_a_strangers(it);
            if let Some(reservation) = held.iter().position(bypassed) {
                let path = &change.path[..change.path.floor_char_boundary(MAX_LINE_BYTES)];
                found.entry((reservation, writer)).or_default().insert(path);
            }
        }
        for (earlier, ((reservation, writer), paths)) in found.into_iter().enumerate() {
            if earlier > 0 && !afford(&self.project, Instant::now()) {
                break;
            }
            let (reservation, writer) = (&held[reservation], writer.map(|index| &agents[index]));
            let bypass = Bypass {
                reservation_id: reservation.id.clone(),
                holder: reservation.holder.clone(),
                truncated: paths.len() > MAX_PATHS,
                paths: paths.into_iter().take(MAX_PATHS).map(str::to_owned).collect(),
                writer: writer.map(|agent| Actor {
                    kind: ActorKind::Agent,
                    id: agent.id.to_string(),
                    name: agent.name.clone(),
                }),
            };
            let agent = writer.map(|agent| agent.id.clone());
            self.gateway.store.record_bypass(&self.project, agent, &bypass, clock::now()).await?;
            self.gateway.signals.happened(&self.project);
        }
        Ok(())
    }
}

fn afford(project: &ProjectId, now: Instant) -> bool {
    let mut all = PAID_UNTIL.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|_, until| *until > now);
    let until = all.entry(project.clone()).or_insert(now);
    let affordable = *until + INTERVAL <= now + INTERVAL * BURST;
    if affordable {
        *until += INTERVAL;
    }
    affordable
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_gets_a_burst_of_bypasses_and_then_a_trickle() {
        let ([one, other], now) = ([1, 2].map(|byte| ProjectId::from_bytes([byte; 10])), Instant::now());
        let afforded = |project, at| (0..1000).filter(|_| afford(project, at)).count();
        assert_eq!((afforded(&one, now), afforded(&other, now)), (20, 20));
        assert_eq!(afforded(&one, now + 2 * INTERVAL), 2);
    }
}
