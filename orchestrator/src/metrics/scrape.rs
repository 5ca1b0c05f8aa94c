//! Answering a scrape, with the gauges of the whole installation as they are now.

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use berth_protocol::api::ProjectState;
use prometheus::{Gauge, IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;

use super::{METRICS, Scraper, reading::Reading, register};
use crate::clock;

/// Serves `/metrics` and nothing else, to anyone. Never returns.
pub async fn serve(listener: TcpListener, scraper: Arc<Scraper>) {
    let router = Router::new().route("/metrics", get(move || async move { scraper.scrape().await }));
    // It retries a failed accept by itself, and so never fails.
    let _ = axum::serve(listener, router).await;
}

impl Scraper {
    pub async fn scrape(&self) -> Response {
        let reading = self.read().await.inspect_err(|error| {
            tracing::warn!(error = format!("{error:#}"), "a scrape cannot read the store");
        });
        match render(reading.ok()) {
            Ok(text) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }
}

/// Without a reading its gauges are left out: a zero would say that all is well.
fn render(reading: Option<Reading>) -> prometheus::Result<String> {
    let gauges = Gauges(Registry::new());
    gauges.one("berth_store_up", "Whether this replica can read the store.", reading.is_some())?;
    if let Some(reading) = reading {
        describe(&reading, &gauges)?;
    }
    TextEncoder::new().encode_to_string(&[gauges.0.gather(), METRICS.registry.gather()].concat())
}

fn describe(reading: &Reading, gauges: &Gauges) -> prometheus::Result<()> {
    let Reading { census, connected, pool_ready, pool_target, unsaved } = reading;
    let states = ProjectState::ALL.iter().map(|state| state.as_str());
    let projects = states.map(|state| (state, census.projects.get(state).copied().unwrap_or(0)));
    let machines = [
        ("blank", census.blank.len() as i64),
        ("claimed", census.live.len() as i64),
        ("retired", census.retired),
    ];
    let failing = census.push_failing.iter().map(|(code, count)| (code.as_str(), *count));

    gauges.labelled("berth_projects", "Projects.", "state", projects)?;
    gauges.labelled("berth_machines", "Machines that are not destroyed.", "state", machines)?;
    gauges.labelled("berth_projects_push_failing", "Projects that cannot push.", "code", failing)?;
    gauges.one("berth_machines_connected", "Machines whose tunnel is up.", *connected as f64)?;
    gauges.one("berth_pool_ready", "Blank machines that are connected.", *pool_ready as f64)?;
    gauges.one("berth_pool_target", "How many blank machines are wanted.", *pool_target as f64)?;
    gauges.one("berth_outbox_bytes", "What waits to be pushed.", census.outbox_bytes as f64)?;
    gauges.one("berth_replicas", "Replicas that are alive.", census.replicas as f64)?;
    let now = clock::now();
    for (name, help, projects) in [
        ("berth_oldest_unsaved_work_seconds", "How long a machine has been unable to save.", unsaved),
        ("berth_oldest_unpushed_work_seconds", "The age of the outbox's oldest entry.", &census.unpushed),
        ("berth_oldest_blocked_close_seconds", "How long a close has been blocked.", &census.blocked),
    ] {
        let since = projects.iter().map(|(since, _)| *since).min();
        gauges.one(name, help, since.map_or(0.0, |since| clock::between(since, now).as_secs_f64()))?;
    }
    Ok(())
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
