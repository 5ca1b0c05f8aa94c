//! Samples, of which none is dropped, and how they stand against a target.

use std::{fmt, time::Instant};

use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    work: &'static str,
    measures: Vec<Measure>,
    targets: Vec<Target>,
}

#[derive(Serialize)]
struct Measure {
    what: String,
    unit: &'static str,
    #[serde(flatten)]
    summary: Summary,
    /// In the order in which they were taken.
    samples: Vec<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Summary {
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Serialize)]
struct Target {
    what: String,
    value: f64,
    #[serde(flatten)]
    bound: Bound,
    met: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Row {
    pub fn new(work: &'static str) -> Self {
        Self { work, measures: Vec::new(), targets: Vec::new() }
    }

    /// Percentiles are by nearest rank, so among fewer than 100 samples p99 is the largest.
    pub fn measure(&mut self, what: impl Into<String>, unit: &'static str, samples: Vec<f64>) -> Summary {
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        let [min, p50, p90, p99, max] =
            [0, 50, 90, 99, 100].map(|percent| sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]);
        let summary = Summary { min, p50, p90, p99, max };
        self.measures.push(Measure { what: what.into(), unit, summary, samples });
        summary
    }

    pub fn figure(&mut self, what: impl Into<String>, unit: &'static str, value: f64) -> f64 {
        self.measure(what, unit, vec![value]).max
    }

    pub fn target(&mut self, what: impl Into<String>, value: f64, bound: Bound) {
        let met = match bound {
            Bound::AtLeast(least) => value >= least,
            Bound::AtMost(most) => value <= most,
        };
        self.targets.push(Target { what: what.into(), value, bound, met });
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.work)?;
        for Measure { what, unit, summary: Summary { p50, p90, p99, max, .. }, samples } in &self.measures {
            let label = if samples.len() > 1 { "p50" } else { "" };
            write!(f, "\n  {what:<44} {label:<3} {p50:>9.2} {unit:<5}")?;
            if samples.len() > 1 {
                write!(f, " p90 {p90:>8.2}  p99 {p99:>8.2}  max {max:>8.2}  of {}", samples.len())?;
            }
        }
        for Target { what, value, bound, met } in &self.targets {
            let (verdict, (side, limit)) = (
                if *met { "met   " } else { "MISSED" },
                match bound {
                    Bound::AtLeast(least) => ("least", least),
                    Bound::AtMost(most) => ("most", most),
                },
            );
            write!(f, "\n  {verdict} {what}: {value:.2} (target: at {side} {limit:.2})")?;
        }
        Ok(())
    }
}

pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

/// Adds the milliseconds that `work` takes.
pub async fn timed<T>(samples: &mut Vec<f64>, work: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let outcome = work.await;
    samples.push(milliseconds_since(start));
    outcome
}
