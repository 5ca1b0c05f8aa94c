//! Berth beside its peers, in turn. `./dev bench` runs it, and docs/performance.md has the method.

mod agents;
mod checkpoint;
mod durable;
mod exec;
mod fleet;
mod host;
mod idle;
mod kubernetes;
#[allow(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/namespace.rs"]
mod namespace;
mod opening;
mod plain;
mod pods;
mod report;
mod rig;
mod sandbox_agent;
mod transfer;

use std::{fs, path::PathBuf};

use clap::{Parser, ValueEnum};
use serde_json::json;

use self::report::Row;

#[derive(Parser)]
struct Arguments {
    #[arg(required_unless_present = "serve")]
    benchmark: Option<Benchmark>,
    /// Write the figures there, with every sample
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// A fifth of the samples and the time, for trying a change
    #[arg(long)]
    quick: bool,
    /// Be the plain HTTP server, for the files in this directory
    #[arg(long, hide = true)]
    serve: Option<PathBuf>,
    /// Cargo adds it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Embedded,
    Agent,
    Exec,
    Idle,
    Checkpoint,
    Durable,
    Transfer,
    Fleet,
    Kubernetes,
}

/// How much is measured.
#[derive(Clone, Copy)]
struct Effort {
    quick: bool,
}

impl Effort {
    fn of(self, full: usize) -> usize {
        if self.quick { full.div_ceil(5) } else { full }
    }
}

impl Benchmark {
    async fn run(self, effort: Effort) -> Vec<Row> {
        match self {
            Self::Embedded => vec![opening::run(effort).await],
            Self::Agent => vec![agents::run(effort).await],
            Self::Exec => vec![exec::run(effort).await],
            Self::Idle => vec![idle::run(effort).await],
            Self::Checkpoint => vec![checkpoint::run(effort)],
            Self::Durable => vec![durable::run(effort).await],
            Self::Transfer => vec![transfer::run(effort).await],
            Self::Fleet => vec![fleet::run(effort).await],
            Self::Kubernetes => kubernetes::run(effort).await,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { benchmark, json, quick, serve, .. } = Arguments::parse();
    let Some(benchmark) = benchmark else { return plain::serve(&serve.unwrap()) };
    let rows = benchmark.run(Effort { quick }).await;
    rows.iter().for_each(|row| println!("{row}\n"));
    if let Some(file) = json {
        let all = json!({"hardware": host::describe(), "quick": quick, "rows": rows});
        fs::write(&file, all.to_string()).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
}
