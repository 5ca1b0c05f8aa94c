//! The public keys that tokens are checked with.

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use berth_protocol::arbiter::Claims;
use berth_service::{
    problem::Refusal,
    token::{KeySet, PublicKey},
};
use tokio::sync::Mutex;
use url::Url;

/// Anyone can send a bad signature, so they must not set the pace of fetching.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
const FETCH_LIMIT: Duration = Duration::from_secs(5);
const LARGEST_SET: usize = 64 << 10;
const MOST_KEYS: usize = 8;

pub enum Source {
    Given(PublicKey),
    Url(Url),
}

pub struct Keys {
    known: RwLock<Vec<PublicKey>>,
    remote: Option<(reqwest::Client, Url)>,
    /// When the last fetch ended. It is locked during one.
    fetched: Mutex<Option<Instant>>,
}

impl Keys {
    pub fn new(source: Source) -> anyhow::Result<Arc<Self>> {
        let (known, remote) = match source {
            Source::Given(key) => (vec![key], None),
            Source::Url(url) => {
                let mut http = reqwest::Client::builder().no_proxy().timeout(FETCH_LIMIT);
                if url.scheme() != "https" {
                    // The host may have no CA certificates.
                    http = http.tls_certs_only([]);
                }
                (Vec::new(), Some((http.redirect(reqwest::redirect::Policy::none()).build()?, url)))
            }
        };
        Ok(Arc::new(Self { known: RwLock::new(known), remote, fetched: Mutex::default() }))
    }

    /// The claims of a token that the orchestrator signed. They may have expired.
    pub async fn verify(self: &Arc<Self>, token: &str) -> Result<Claims, Refusal> {
        let check = |keys: &[PublicKey]| keys.iter().find_map(|key| key.verify(token));
        let tried = self.known();
        if let Some(claims) = check(&tried) {
            return Ok(claims);
        }
        // In a task of its own, so that a caller who hangs up does not end the fetch.
        let _ = tokio::spawn(self.clone().refresh()).await;
        let known = self.known();
        if known.is_empty() {
            let detail = "The arbiter has not been able to fetch the orchestrator's public key. \
                          Try again; its log has the cause.";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "keys_unavailable", detail));
        }
        (known != tried).then(|| check(&known)).flatten().ok_or_else(|| {
            let detail = "The token is not one that the orchestrator signed. Send a project token.";
            Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
        })
    }

    fn known(&self) -> Vec<PublicKey> {
        self.known.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn refresh(self: Arc<Self>) {
        let Some((http, url)) = &self.remote else {
            return;
        };
        let mut fetched = self.fetched.lock().await;
        if fetched.is_some_and(|time| time.elapsed() < FETCH_PAUSE) {
            return;
        }
        match fetch(http, url).await {
            Ok(keys) => *self.known.write().unwrap_or_else(PoisonError::into_inner) = keys,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot fetch BERTH_ARBITER_KEYS_URL"),
        }
        *fetched = Some(Instant::now());
    }
}

async fn fetch(http: &reqwest::Client, url: &Url) -> anyhow::Result<Vec<PublicKey>> {
    let mut response = http.get(url.clone()).send().await?;
    ensure!(response.status() == StatusCode::OK, "it answers {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= LARGEST_SET, "it is over the limit of {} KiB", LARGEST_SET >> 10);
    }
    let keys = serde_json::from_slice::<KeySet>(&body).context("it is not a JSON Web Key Set")?.keys();
    ensure!((1..=MOST_KEYS).contains(&keys.len()), "it must hold 1 to {MOST_KEYS} Ed25519 keys");
    Ok(keys)
}
