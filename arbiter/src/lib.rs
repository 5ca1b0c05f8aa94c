//! `berth-arbiter`, which decides who holds a file.
//!
//! `ledger` decides and does no I/O. `store` keeps a ledger under its project's lock, and a `desk` takes
//! one project's calls to it. `api` is HTTP.

#![forbid(unsafe_code)]

mod api;
mod denial;
mod desk;
mod desks;
mod keys;
mod ledger;
mod metrics;
mod server;
mod settings;
mod store;

use std::{
    io::{self, Write},
    process::ExitCode,
};

/// Its work is waiting for a database, and every embedded server starts one.
const THREADS: usize = 2;

pub fn main() -> ExitCode {
    // It fails only if there is a provider already, and this is the only one that is linked.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "berth-arbiter: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let settings = settings::Settings::read()?;
    berth_service::log::start(&settings.log, settings.log_format);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    let outcome = runtime.block_on(server::serve(settings));
    runtime.shutdown_background();
    outcome
}
