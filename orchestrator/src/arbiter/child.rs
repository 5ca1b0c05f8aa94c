//! The arbiter as a child process, which is started again whenever it ends.
//!
//! The orchestrator listens, and hands the socket over as standard input. So the address is known at once
//! and never changes, and a call that comes during a restart waits. Standard output is a socket too, whose
//! end tells the child that its parent has gone, however that went.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use berth_service::token::PublicKey;
use berth_web::Addresses;
use secrecy::ExposeSecret;
use tokio::{process::Command, sync::watch, time::sleep};

use crate::{
    clock,
    config::{AccessSettings, ArbiterChild, Database, LogFormat},
    server::{bind, dialable},
};

const USUAL_PORT: u16 = 7422;
/// One that has run for this long did not end from the same cause as the one before.
const STEADY: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Child {
    settings: ArbiterChild,
    listener: TcpListener,
    key: PublicKey,
    origins: String,
    canvas: Addresses,
    /// True in the pause after a start that did not last.
    broken: watch::Sender<bool>,
}

impl Child {
    pub async fn new(
        settings: ArbiterChild,
        key: PublicKey,
        access: &AccessSettings,
        canvas: Addresses,
    ) -> anyhow::Result<Self> {
        let bind = async |address| bind(address, "BERTH_ARBITER_LISTEN").await;
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let listener = match bind(settings.listen.unwrap_or(loopback(USUAL_PORT))).await {
            Err(_) if settings.listen.is_none() => bind(loopback(0)).await?,
            bound => bound?,
        };
        let origins: Vec<_> = access.cors_origins.iter().filter_map(|origin| origin.to_str().ok()).collect();
        let (listener, origins) = (listener.into_std()?, origins.join(","));
        Ok(Self { settings, listener, key, origins, canvas, broken: watch::Sender::new(false) })
    }

    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!("http://{}", dialable(self.listener.local_addr()?)))
    }

    /// Ready while a call would only wait in the socket.
    pub async fn broken(&self) {
        let _ = self.broken.subscribe().wait_for(|broken| *broken).await;
    }

    /// Never returns. Dropping it ends the child.
    pub async fn keep_running(self: Arc<Self>) {
        let mut failing_since = None;
        loop {
            let began = clock::now();
            let cause = self.run().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            tracing::error!(cause, "the arbiter has ended, and is started again");
            let now = clock::now();
            failing_since = (clock::between(began, now) < STEADY).then(|| failing_since.unwrap_or(began));
            if let Some(since) = failing_since {
                self.broken.send_replace(true);
                sleep(clock::between(now, clock::next_try(since, now)).min(LONGEST_PAUSE)).await;
                self.broken.send_replace(false);
            }
        }
    }

    async fn run(&self) -> std::io::Result<ExitStatus> {
        let (_lifeline, other_end) = UnixStream::pair()?;
        let mut command = Command::new(&self.settings.program);
        command
            .arg("--supervised")
            .stdin(OwnedFd::from(self.listener.try_clone()?))
            .stdout(OwnedFd::from(other_end));
        // It gets none of the orchestrator's keys, and besides only what PostgreSQL's driver and the canvas read.
        let needed = |name: &str| {
            name.starts_with("PG")
                || name.starts_with("SSL_CERT_")
                || ["HOME", berth_web::TEST_DIRECTORY].contains(&name)
        };
        command.env_clear().envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(needed)));
        let database = match &self.settings.database {
            Database::Sqlite(path) => format!("sqlite:{}", path.display()),
            Database::Postgres(url) => url.expose_secret().to_owned(),
        };
        command
            .env("BERTH_ARBITER_DATABASE_URL", database)
            .env("BERTH_ARBITER_PUBLIC_KEY", self.key.to_string());
        command.env("BERTH_LOG", &self.settings.log);
        command.envs(self.canvas.api.as_ref().map(|url| ("BERTH_PUBLIC_URL", url.as_str())));
        command.envs(self.canvas.previews.as_ref().map(|domain| ("BERTH_PREVIEW_URL", domain.to_string())));
        if !self.origins.is_empty() {
            command.env("BERTH_CORS_ORIGINS", &self.origins);
        }
        if let Some(format) = self.settings.log_format {
            command.env("BERTH_LOG_FORMAT", if format == LogFormat::Json { "json" } else { "text" });
        }
        // A terminal's Ctrl-C is for the orchestrator, whose last requests may still need the arbiter.
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        child.wait().await
    }
}
