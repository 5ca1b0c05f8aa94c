//! Prometheus metrics. Here are this process's counters; the installation's gauges are read from the
//! store at each scrape. No label's value comes from a caller or a machine.

mod history;
mod overview;
mod reading;
mod scrape;

use std::{sync::LazyLock, time::Duration};

use berth_protocol::api::ProjectState;
pub use history::KEPT_MINUTES;
use http::Method;
pub use overview::Overviews;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector,
};
pub use reading::Scraper;
pub use scrape::serve;
use tokio::sync::watch;

use crate::{clock, lifecycle::Lifecycle, project::Project, store::Fate};

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::new().expect("the metrics' names are valid and distinct"));

const LIFECYCLE_BUCKETS: &[f64] =
    &[0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 600., 3600.];
const REQUEST_BUCKETS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 1., 2.5, 10., 60.];
const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub struct Metrics {
    registry: Registry,
    opens: HistogramVec,
    closes: Histogram,
    pushes: IntCounterVec,
    checkpoints: IntCounter,
    requests: IntCounterVec,
    request_times: HistogramVec,
    webhook_attempts: IntCounterVec,
    /// A list, so that it has no value in an installation without an arbiter.
    arbiter_reachable: IntGaugeVec,
    arbiter_answered: watch::Sender<Option<bool>>,
    pub history: history::History,
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counters = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let times =
            |name: &str, help: &str, buckets: &[f64]| HistogramOpts::new(name, help).buckets(buckets.into());

        let build =
            Opts::new("berth_build_info", "Always 1.").const_label("version", env!("CARGO_PKG_VERSION"));
        register(&registry, IntGauge::with_opts(build))?.set(1);
        let opens = times("berth_open_duration_seconds", "From starting to running.", LIFECYCLE_BUCKETS);
        let closes = times("berth_close_duration_seconds", "From closing to closed.", LIFECYCLE_BUCKETS);
        let requests =
            times("berth_http_request_duration_seconds", "Until an answer begins.", REQUEST_BUCKETS);
        let checkpoints = IntCounter::new("berth_checkpoints_total", "Checkpoints taken into the outbox.");
        let reachable = Opts::new("berth_arbiter_reachable", "1 if the arbiter answered the last call.");
        let metrics = Self {
            arbiter_reachable: register(&registry, IntGaugeVec::new(reachable, &[]))?,
            opens: register(&registry, HistogramVec::new(opens, &["start"]))?,
            closes: register(&registry, Histogram::with_opts(closes))?,
            pushes: counters("berth_pushes_total", "Attempts to push a project.", &["result"])?,
            checkpoints: register(&registry, checkpoints)?,
            requests: counters("berth_http_requests_total", "API requests.", &["method", "route", "status"])?,
            request_times: register(&registry, HistogramVec::new(requests, &["route"]))?,
            webhook_attempts: counters("berth_webhook_deliveries_total", "Webhook attempts.", &["result"])?,
            arbiter_answered: watch::Sender::default(),
            history: history::History::default(),
            registry,
        };
        // `rate` misses the first step of a series that did not exist before.
        for start in ["warm", "cold"] {
            metrics.opens.with_label_values(&[start]);
        }
        for result in ["ok", "failed"] {
            metrics.pushes.with_label_values(&[result]);
        }
        for result in ["ok", "failed", "abandoned"] {
            metrics.webhook_attempts.with_label_values(&[result]);
        }
        Ok(metrics)
    }

    /// The reconciler has moved `project` on to `next`.
    pub fn moved(&self, project: &Project, next: &Lifecycle) {
        let before = &project.lifecycle;
        let since = |time| clock::between(time, next.since).as_secs_f64();
        match (before.state, next.state, &project.machine) {
            // An open that only cancels a close has waited for no machine.
            (ProjectState::Starting, ProjectState::Running, Some(machine))
                if machine.started_at.is_none() =>
            {
                self.history.opened(clock::between(before.since, next.since));
                let warm = machine.claimed_at.is_some();
                self.opens
                    .with_label_values(&[if warm { "warm" } else { "cold" }])
                    .observe(since(before.since));
            }
            (ProjectState::Closing, ProjectState::Closed, _) => {
                let blocked = before.close.as_ref().and_then(|close| close.blocked.as_ref());
                self.closes.observe(since(blocked.map_or(before.since, |blocked| blocked.first_at)));
            }
            _ => {}
        }
    }

    pub fn pushed(&self, succeeded: bool) {
        self.history.pushed(succeeded);
        self.pushes.with_label_values(&[if succeeded { "ok" } else { "failed" }]).inc();
    }

    pub fn arbiter_called(&self, answered: bool) {
        self.arbiter_answered.send_replace(Some(answered));
        self.arbiter_reachable.with_label_values::<&str>(&[]).set(answered.into());
    }

    pub fn checkpointed(&self, accepted: bool) {
        self.checkpoints.inc_by(accepted.into());
    }

    /// `route` is the router's pattern, never the URL.
    pub fn answered(&self, method: &Method, route: Option<&str>, status: u16, time: Duration) {
        let method = METHODS.iter().find(|&&known| known == method.as_str()).unwrap_or(&"other");
        let route = route.unwrap_or("unmatched");
        self.requests.with_label_values(&[*method, route, &status.to_string()]).inc();
        self.request_times.with_label_values(&[route]).observe(time.as_secs_f64());
    }

    pub fn webhook_attempted(&self, fate: &Fate) {
        let result = match fate {
            Fate::Delivered => "ok",
            Fate::Failed(fault) if fault.retry_at.is_some() => "failed",
            Fate::Failed(_) | Fate::Stale => "abandoned",
        };
        self.webhook_attempts.with_label_values(&[result]).inc();
    }
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    made: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = made?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
