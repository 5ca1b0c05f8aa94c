//! Answering a scrape, with the gauges of the whole installation as they are now.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use berth_protocol::{MachineId, api::ProjectState};
use jiff::Timestamp;
use prometheus::{Gauge, IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tokio::{net::TcpListener, sync::Mutex, time::timeout};

use super::{METRICS, register};
use crate::{
    clock,
    gateway::{Contact, Links},
    store::{Census, LiveMachine, Store},
};

/// Half of the time that Prometheus gives a scrape by default.
const STORE_LIMIT: Duration = Duration::from_secs(5);

pub struct Scraper {
    store: Store,
    links: Arc<Links>,
    pool_size: u32,
    /// However many scrape at once, they use one of the store's connections.
    turn: Mutex<()>,
}

/// Serves `/metrics` and nothing else, to anyone. Never returns.
pub async fn serve(listener: TcpListener, scraper: Arc<Scraper>) {
    let router = Router::new().route("/metrics", get(move || async move { scraper.scrape().await }));
    // It retries a failed accept by itself, and so never fails.
    let _ = axum::serve(listener, router).await;
}

impl Scraper {
    pub fn new(store: Store, links: Arc<Links>, pool_size: u32) -> Self {
        Self { store, links, pool_size, turn: Mutex::default() }
    }

    pub async fn scrape(&self) -> Response {
        let counting = timeout(STORE_LIMIT, async {
            let _turn = self.turn.lock().await;
            self.store.census().await
        });
        let census = counting.await.unwrap_or_else(|late| Err(late.into())).inspect_err(|error| {
            tracing::warn!(error = format!("{error:#}"), "a scrape cannot read the store");
        });
        match self.render(census.ok()) {
            Ok(text) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    /// Without a census its gauges are left out: a zero would say that all is well.
    fn render(&self, census: Option<Census>) -> prometheus::Result<String> {
        let gauges = Gauges(Registry::new());
        gauges.one("berth_store_up", "Whether this replica can read the store.", census.is_some())?;
        if let Some(census) = census {
            self.describe(&census, &gauges)?;
        }
        TextEncoder::new().encode_to_string(&[gauges.0.gather(), METRICS.registry.gather()].concat())
    }

    fn describe(&self, census: &Census, gauges: &Gauges) -> prometheus::Result<()> {
        let connected = |id: &&MachineId| matches!(self.links.contact(id), Contact::Connected(_));
        let ready = census.blank.iter().filter(connected).count();
        let working = census.live.iter().map(|machine| &machine.id).filter(connected).count();
        let target = census.pool_target.unwrap_or(self.pool_size.into());
        let states = ProjectState::ALL.iter().map(|state| state.as_str());
        let projects = states.map(|state| (state, census.projects.get(state).copied().unwrap_or(0)));
        let machines = [
            ("blank", census.blank.len() as i64),
            ("claimed", census.live.len() as i64),
            ("retired", census.retired),
        ];
        let failing = census.push_failing.iter().map(|(code, count)| (code.as_str(), *count));
        let unsaved_since = census.live.iter().filter_map(|machine| self.unsaved_since(machine)).min();

        gauges.labelled("berth_projects", "Projects.", "state", projects)?;
        gauges.labelled("berth_machines", "Machines that are not destroyed.", "state", machines)?;
        gauges.labelled("berth_projects_push_failing", "Projects that cannot push.", "code", failing)?;
        gauges.one("berth_machines_connected", "Machines whose tunnel is up.", (ready + working) as f64)?;
        gauges.one("berth_pool_ready", "Blank machines that are connected.", ready as f64)?;
        gauges.one("berth_pool_target", "How many blank machines are wanted.", target as f64)?;
        gauges.one("berth_outbox_bytes", "What waits to be pushed.", census.outbox_bytes as f64)?;
        gauges.one("berth_replicas", "Replicas that are alive.", census.replicas as f64)?;
        let now = clock::now();
        for (name, help, since) in [
            (
                "berth_oldest_unsaved_work_seconds",
                "How long a machine has been unable to save.",
                unsaved_since,
            ),
            (
                "berth_oldest_unpushed_work_seconds",
                "The age of the outbox's oldest entry.",
                census.unpushed_since,
            ),
            (
                "berth_oldest_blocked_close_seconds",
                "How long a close has been blocked.",
                census.blocked_since,
            ),
        ] {
            gauges.one(name, help, since.map_or(0.0, |since| clock::between(since, now).as_secs_f64()))?;
        }
        Ok(())
    }

    fn unsaved_since(&self, machine: &LiveMachine) -> Option<Timestamp> {
        let silent_since = match self.links.contact(&machine.id) {
            Contact::Silent { since } => Some(since),
            Contact::Connected(_) => None,
        };
        Some(silent_since.into_iter().chain(machine.failing_since).min()?.max(machine.working_since?))
    }
}

struct Gauges(Registry);

impl Gauges {
    fn one(&self, name: &str, help: &str, value: impl Into<f64>) -> prometheus::Result<()> {
        register(&self.0, Gauge::new(name, help)).map(|gauge| gauge.set(value.into()))
    }

    fn labelled<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'a str, i64)>,
    ) -> prometheus::Result<()> {
        let gauges = register(&self.0, IntGaugeVec::new(Opts::new(name, help), &[label]))?;
        for (word, value) in values {
            gauges.with_label_values(&[word]).set(value);
        }
        Ok(())
    }
}
