//! One reading of the whole installation, from which both the metrics and the overview are made.

use std::{sync::Arc, time::Duration};

use berth_protocol::{MachineId, ProjectId};
use jiff::Timestamp;
use tokio::{sync::Mutex, time::timeout};

use crate::{
    gateway::{Contact, Links},
    store::{Census, LiveMachine, Store},
};

/// Half of the time that Prometheus gives a scrape by default.
pub(super) const STORE_LIMIT: Duration = Duration::from_secs(5);

pub struct Scraper {
    pub(super) store: Store,
    pub(super) links: Arc<Links>,
    pool_size: u32,
    /// However many read at once, they use one of the store's connections.
    turn: Mutex<()>,
}

/// The store's census, with what the tunnels add to it.
pub(super) struct Reading {
    pub census: Census,
    pub connected: usize,
    pub pool_ready: usize,
    pub pool_target: i64,
    /// With the time since which each one's machine has been unable to save.
    pub unsaved: Vec<(Timestamp, ProjectId)>,
}

impl Scraper {
    pub fn new(store: Store, links: Arc<Links>, pool_size: u32) -> Self {
        Self { store, links, pool_size, turn: Mutex::default() }
    }

    pub(super) async fn read(&self) -> anyhow::Result<Reading> {
        let counting = async {
            let _turn = self.turn.lock().await;
            self.store.census().await
        };
        let census = timeout(STORE_LIMIT, counting).await??;
        let connected = |id: &&MachineId| matches!(self.links.contact(id), Contact::Connected(_));
        let pool_ready = census.blank.iter().filter(connected).count();
        let unsaved = |machine: &LiveMachine| Some((self.unsaved_since(machine)?, machine.project.clone()));
        Ok(Reading {
            connected: pool_ready + census.live.iter().map(|machine| &machine.id).filter(connected).count(),
            pool_ready,
            pool_target: census.pool_target.unwrap_or(self.pool_size.into()),
            unsaved: census.live.iter().filter_map(unsaved).collect(),
            census,
        })
    }

    fn unsaved_since(&self, machine: &LiveMachine) -> Option<Timestamp> {
        let silent_since = match self.links.contact(&machine.id) {
            Contact::Silent { since } => Some(since),
            Contact::Connected(_) => None,
        };
        Some(silent_since.into_iter().chain(machine.failing_since).min()?.max(machine.working_since?))
    }
}
