//! Finding the server: the one that was named, the data directory's, or else one in this process.
//!
//! Each command holds a shared lock on the data directory's `clients.lock`. One that hosts the
//! server takes it exclusively before it stops, so it outlasts the others that came to rely on it,
//! and a newcomer waits until it can become the next host.

use std::{fs::File, time::Duration};

use anyhow::{Context, bail};
use berth_client::Client;
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};

use super::{serve::Serving, terminal::Progress};
use crate::{config::Sources, data_dir::DataDir};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// What to do when no server runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    Host,
    /// For a command that leaves a machine open, whose work nobody would then save.
    Refuse,
}

pub struct Connection {
    pub client: Client,
    presence: Option<File>,
    hosted: Option<Serving>,
}

impl Connection {
    /// Does `work` with a server, and then stops the server if it was started for that.
    pub async fn with<T>(
        sources: &Sources,
        fallback: Fallback,
        work: impl AsyncFnOnce(&Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let connection = Self::open(sources, fallback).await?;
        let outcome = work(&connection.client).await;
        connection.finish().await;
        outcome
    }

    pub async fn open(sources: &Sources, fallback: Fallback) -> anyhow::Result<Self> {
        let Some(url) = sources.url()? else {
            return Progress::during("waiting for the server", Self::embedded(sources, fallback)).await;
        };
        // Never the data directory's key, which is not for whatever server BERTH_URL may name.
        let key =
            sources.key()?.context("BERTH_URL is set but no key is; set BERTH_KEY or BERTH_KEY_FILE")?;
        Ok(Self { client: Client::new(url.as_str(), key.expose_secret())?, presence: None, hosted: None })
    }

    async fn embedded(sources: &Sources, fallback: Fallback) -> anyhow::Result<Self> {
        let data_dir = sources.data_dir()?;
        let absent = || {
            format!(
                "no server is running on {}; start one with `berth serve`, name one with BERTH_URL, \
                 or do the whole job with `berth run`",
                data_dir.path().display()
            )
        };
        if fallback == Fallback::Refuse && !data_dir.path().exists() {
            bail!(absent());
        }
        data_dir.create()?;
        let presence = data_dir.clients_lock()?;
        while presence.try_lock_shared().is_err_and(is_held) {
            sleep(LOOK_AGAIN).await;
        }

        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(tenure) = data_dir.try_take()? {
                if fallback == Fallback::Refuse {
                    bail!(absent());
                }
                let hosted = Serving::for_a_command(sources, tenure).await?;
                let client = client(sources, &data_dir, &hosted.announcement.url)?;
                return Ok(Self { client, presence: Some(presence), hosted: Some(hosted) });
            }
            if let Some(announcement) = data_dir.announcement() {
                let client = client(sources, &data_dir, &announcement.url)?;
                if client.ready().await.is_ok() {
                    return Ok(Self { client, presence: Some(presence), hosted: None });
                }
            }
            sleep(LOOK_AGAIN).await;
        }
        bail!("the server that holds {} does not get ready; see its log", data_dir.path().display())
    }

    pub async fn finish(self) {
        let (Some(presence), Some(hosted)) = (self.presence, self.hosted) else { return };
        let _ = presence.unlock();
        Progress::during("serving other berth commands until they finish", async {
            while presence.try_lock().is_err_and(is_held) {
                sleep(LOOK_AGAIN).await;
            }
        })
        .await;
        hosted.stop().await;
    }
}

fn client(sources: &Sources, data_dir: &DataDir, url: &str) -> anyhow::Result<Client> {
    let key = match sources.key()?.or(sources.operator_key()?) {
        Some(key) => key,
        None => data_dir.operator_key()?.with_context(|| {
            format!("the server at {url} was given its operator key; set BERTH_KEY or BERTH_KEY_FILE to that")
        })?,
    };
    Ok(Client::new(url, key.expose_secret())?)
}

fn is_held(error: std::fs::TryLockError) -> bool {
    matches!(error, std::fs::TryLockError::WouldBlock)
}
