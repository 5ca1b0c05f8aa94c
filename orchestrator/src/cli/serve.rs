//! `berth serve`, and the same server inside a command that found none.

use std::{
    io::{self, IsTerminal},
    net::Ipv4Addr,
    process::{self, ExitCode},
    time::Duration,
};

use anyhow::{bail, ensure};
use tokio::time::{Instant, sleep};

use super::{
    interrupt::Interrupts,
    terminal::{self, Output},
};
use crate::{
    config::{
        ArbiterPlace, ArbiterSettings, Config, Database, ForgeSettings, LogFormat, RuntimeSettings, Sources,
        table,
    },
    data_dir::{Announcement, DataDir, Tenure},
    server::{Server, dialable},
};

/// Long enough for a `berth list` to finish with the directory, or a killed server to let go of it.
const TAKE_TIMEOUT: Duration = Duration::from_secs(3);

/// A server that holds its data directory.
pub struct Serving {
    pub announcement: Announcement,
    server: Server,
    _tenure: Tenure,
}

pub async fn serve(sources: &Sources, output: Output) -> anyhow::Result<ExitCode> {
    start_logging(sources, output)?;
    let mut config = sources.config()?;
    if let Some(ArbiterSettings { place: ArbiterPlace::Child(child), .. }) = &mut config.arbiter {
        child.log_format = log_format(sources, output)?;
    }
    let data_dir = DataDir::new(config.data_dir.clone());
    let tenure = take(&data_dir).await?;
    let mut interrupts = Interrupts::catch()?;
    let Ok(started) = interrupts.unless(Serving::start(config, tenure)).await else {
        return Ok(ExitCode::SUCCESS);
    };
    let serving = started?;

    output.show(&serving.announcement, || {
        let mut lines = vec![format!("Berth is serving {}", serving.announcement.url)];
        if sources.given(table::OPERATOR_KEY).is_none() {
            lines.push(format!("The operator key is in {}", data_dir.operator_key_file().display()));
        }
        // A log collector that takes both streams should get nothing but the log.
        if io::stdout().is_terminal() { lines } else { Vec::new() }
    })?;

    interrupts.next().await;
    tracing::info!("shutting down; machines go on, and the next server adopts them");
    Ok(interrupts.unless(serving.stop()).await.map_or_else(ExitCode::from, |()| ExitCode::SUCCESS))
}

impl Serving {
    /// Serves on a free port for as long as one command needs it.
    pub async fn for_a_command(sources: &Sources, tenure: Tenure) -> anyhow::Result<Self> {
        let mut config = sources.config()?;
        config.listen = (Ipv4Addr::LOCALHOST, 0).into();
        config.pool.size = 0;
        if let Some(ArbiterSettings { place: ArbiterPlace::Child(child), .. }) = &mut config.arbiter {
            child.listen = Some(config.listen);
            if sources.given(table::LOG).is_none() {
                (child.log, child.log_format) = ("error".into(), Some(LogFormat::Text));
            }
        }
        // A server acts on all of its projects, and on the wrong runtime would find their machines gone.
        if let Some(earlier) = DataDir::new(config.data_dir.clone()).backends()? {
            ensure!(
                earlier == backends(&config),
                "no server is running, and {} was last served with other settings ({earlier}); \
                 give this command the same ones, or start `berth serve` with those that you want",
                config.data_dir.display()
            );
        }
        if sources.given(table::LOG).is_some() {
            start_logging(sources, Output { json: false })?;
        } else {
            let log = tracing_subscriber::fmt().with_env_filter("error,berth_orchestrator::runtime=warn");
            log.without_time().with_target(false).with_ansi(false).with_writer(|| terminal::Notes).init();
        }
        Self::start(config, tenure).await
    }

    async fn start(config: Config, tenure: Tenure) -> anyhow::Result<Self> {
        let (backends, data_dir) = (backends(&config), config.data_dir.clone());
        let server = Server::start(config).await?;
        let announcement = Announcement {
            pid: process::id(),
            url: format!("http://{}", dialable(server.address())),
            gateway_address: server.gateway_address(),
            arbiter_url: server.arbiter_url().map(str::to_owned),
        };
        tenure.announce(&announcement, &backends)?;
        tracing::info!(url = announcement.url, data_dir = %data_dir.display(), backends, "serving");
        Ok(Self { announcement, server, _tenure: tenure })
    }

    pub async fn stop(self) {
        self.server.shutdown().await;
    }
}

async fn take(data_dir: &DataDir) -> anyhow::Result<Tenure> {
    let deadline = Instant::now() + TAKE_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(tenure) = data_dir.try_take()? {
            return Ok(tenure);
        }
        sleep(Duration::from_millis(20)).await;
    }
    let holder = data_dir.announcement().map(|other| format!(" (process {}, at {})", other.pid, other.url));
    bail!(
        "another Berth{} is serving {}; use that one, stop it, or set another BERTH_DATA_DIR",
        holder.unwrap_or_default(),
        data_dir.path().display()
    )
}

fn start_logging(sources: &Sources, output: Output) -> anyhow::Result<()> {
    berth_service::log::start(&sources.log_filter()?, log_format(sources, output)?);
    Ok(())
}

fn log_format(sources: &Sources, output: Output) -> anyhow::Result<Option<LogFormat>> {
    Ok(sources.log_format()?.or(output.json.then_some(LogFormat::Json)))
}

/// Where the projects and their machines and repositories are, without any secret.
fn backends(config: &Config) -> String {
    let store = match config.database {
        Database::Sqlite(_) => "sqlite",
        Database::Postgres(_) => "postgres",
    };
    let runtime = match &config.runtime {
        RuntimeSettings::Local(_) => "local".to_owned(),
        RuntimeSettings::Kubernetes(cluster) => format!("kubernetes in {}", cluster.namespace),
    };
    let forge = match &config.forge {
        ForgeSettings::Local(_) => "local".to_owned(),
        ForgeSettings::GitHub(github) => format!("github at {}", github.url),
        ForgeSettings::Gitea(gitea) => format!("gitea at {}", gitea.url),
    };
    format!("database {store}, runtime {runtime}, forge {forge}")
}
