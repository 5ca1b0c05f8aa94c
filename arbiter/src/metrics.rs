//! Prometheus metrics. No label's value comes from a caller.

use std::{sync::LazyLock, time::Duration};

use axum::http::Method;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

use crate::ledger::{Grant, Outcome};

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::new().expect("the metrics' names are valid and distinct"));

const BUCKETS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 1., 2.5, 10., 60., 600.];
const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const RESULTS: &[&str] =
    &["granted", "repeated", "conflict", "deadlock", "over_limit", "refused", "abandoned"];

pub struct Metrics {
    registry: Registry,
    decisions: IntCounterVec,
    requests: IntCounterVec,
    request_times: HistogramVec,
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let decisions = Opts::new("berth_arbiter_decisions_total", "Calls to reserve, by how they ended.");
        let requests = Opts::new("berth_arbiter_http_requests_total", "API requests.");
        let times =
            HistogramOpts::new("berth_arbiter_http_request_duration_seconds", "Until an answer begins.");
        let metrics = Self {
            registry: Registry::new(),
            decisions: IntCounterVec::new(decisions, &["result"])?,
            requests: IntCounterVec::new(requests, &["method", "route", "status"])?,
            request_times: HistogramVec::new(times.buckets(BUCKETS.into()), &["route"])?,
        };
        metrics.registry.register(Box::new(metrics.decisions.clone()))?;
        metrics.registry.register(Box::new(metrics.requests.clone()))?;
        metrics.registry.register(Box::new(metrics.request_times.clone()))?;
        // `rate` misses the first step of a series that did not exist before.
        for &result in RESULTS {
            metrics.decisions.with_label_values(&[result]);
        }
        Ok(metrics)
    }

    pub fn decided(&self, outcome: &Outcome) {
        let result = match outcome {
            Ok(Grant { is_new: true, .. }) => "granted",
            Ok(_) => "repeated",
            Err(denial) => match denial.problem.code.as_str() {
                "reservation_conflict" => "conflict",
                "reservation_deadlock" => "deadlock",
                "too_many_reservations" | "too_many_waits" => "over_limit",
                _ => "refused",
            },
        };
        self.decisions.with_label_values(&[result]).inc();
    }

    pub fn abandoned(&self) {
        self.decisions.with_label_values(&["abandoned"]).inc();
    }

    /// `route` is the router's pattern, never the URL.
    pub fn answered(&self, method: &Method, route: Option<&str>, status: u16, time: Duration) {
        let method = METHODS.iter().find(|&&known| known == method.as_str()).unwrap_or(&"other");
        let route = route.unwrap_or("unmatched");
        self.requests.with_label_values(&[*method, route, &status.to_string()]).inc();
        self.request_times.with_label_values(&[route]).observe(time.as_secs_f64());
    }

    /// Without a census its gauges are left out: a zero would say that all is well.
    pub fn render(&self, census: Option<(i64, i64)>, streams: usize) -> prometheus::Result<String> {
        let gauges = Registry::new();
        let gauge = |options: Opts, value: i64| {
            let gauge = IntGauge::with_opts(options)?;
            gauge.set(value);
            gauges.register(Box::new(gauge))
        };
        let build = Opts::new("berth_arbiter_build_info", "Always 1.");
        gauge(build.const_label("version", env!("CARGO_PKG_VERSION")), 1)?;
        gauge(Opts::new("berth_arbiter_store_up", "1 if the database answered."), census.is_some().into())?;
        gauge(Opts::new("berth_arbiter_streams", "Streams on this replica."), streams as i64)?;
        if let Some((reservations, waiters)) = census {
            gauge(Opts::new("berth_arbiter_reservations", "Reservations, over all replicas."), reservations)?;
            gauge(Opts::new("berth_arbiter_waiters", "Calls in a queue, over all replicas."), waiters)?;
        }
        TextEncoder::new().encode_to_string(&[gauges.gather(), self.registry.gather()].concat())
    }
}
