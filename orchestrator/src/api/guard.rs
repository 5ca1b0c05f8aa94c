//! What every request to a guarded route goes through: authentication, the rate limit and the audit log.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    extract::{MatchedPath, Request, State},
    http::{
        HeaderMap, Method, StatusCode,
        header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, UPGRADE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use tower_http::cors::CorsLayer;

use super::{
    Api, Shared,
    access::{Caller, Ended},
    once,
    problem::ApiError,
    records::Auditing,
    secret::{self, Bucket, Stamp},
};
use crate::{
    clock,
    config::AccessSettings,
    store::{Grant, Store},
};

/// How many seconds' worth of requests may come at once.
const BURST: NonZeroU32 = NonZeroU32::new(5).unwrap();
/// An application speaks for many owners, so it has the rate of this many.
const APPLICATION_SHARES: NonZeroU32 = NonZeroU32::new(10).unwrap();
const MOST_ENDED_KEYS: usize = 100_000;
const SETTLE_LIMIT: Duration = Duration::from_secs(2);
const TIDY_INTERVAL: Duration = Duration::from_secs(600);
const A_DAY: Duration = Duration::from_secs(24 * 3600);

pub struct Guard {
    pub(super) stamp: Stamp,
    /// Stands for the operator key. Only the operator tokens that have it count.
    pub(super) mark: String,
    pub(super) settings: AccessSettings,
    rates: Option<Rates>,
    /// By hash. A key or a ticket that has ended never counts again, so the store is asked about it only once.
    ended: Mutex<HashMap<[u8; 32], Ended>>,
    /// Shared by those that the audit log gets after their answers.
    late_statuses: Arc<tokio::sync::RwLock<()>>,
}

struct Rates {
    owners: DefaultKeyedRateLimiter<u64>,
    applications: DefaultKeyedRateLimiter<u64>,
}

impl Guard {
    /// It revokes the operator tokens of any other operator key.
    pub async fn new(
        store: &Store,
        settings: AccessSettings,
        operator_key: &SecretString,
    ) -> anyhow::Result<Self> {
        let limiter = |rate: NonZeroU32| {
            RateLimiter::keyed(Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST)))
        };
        let rates = settings.rate_limit.map(|rate| Rates {
            owners: limiter(rate),
            applications: limiter(rate.saturating_mul(APPLICATION_SHARES)),
        });
        let stamp = Stamp::new(&store.key_stamp().await?)?;
        // The seed is encrypted, so a copy of the store is no way to test guesses at the operator key.
        let mark = Stamp::new(&store.signing_seed().await?)?.mark(operator_key.expose_secret());
        store.revoke_operator_tokens_except(&mark).await?;
        Ok(Self { stamp, mark, settings, rates, ended: Mutex::default(), late_statuses: Arc::default() })
    }

    pub(super) fn cors(&self) -> Option<CorsLayer> {
        berth_service::cors::layer(&self.settings.cors_origins)
    }

    fn pace(&self, bucket: Bucket) -> Result<(), ApiError> {
        let Some(rates) = &self.rates else { return Ok(()) };
        let (limiter, key, who) = match bucket {
            Bucket::Operator => return Ok(()),
            Bucket::Owner(key) => (&rates.owners, key, "The owner's keys and tokens are"),
            Bucket::Application(key) => (&rates.applications, key, "The application is"),
        };
        limiter.check_key(&key).map_err(|refusal| {
            let detail =
                format!("{who} calling faster than the operator allows. Wait as `Retry-After` says.");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail)
                .retry_after(refusal.wait_time_from(limiter.clock().now()))
        })
    }

    pub(super) fn has_ended(&self, hash: &[u8; 32]) -> Option<Ended> {
        self.ended().get(hash).copied()
    }

    /// Waits for the audit log to have the status of each call that has been answered. The next
    /// commands' answers wait meanwhile, so not for long.
    pub async fn settle(&self) {
        drop(tokio::time::timeout(SETTLE_LIMIT, self.late_statuses.write()).await);
    }

    pub(super) fn note_ended(&self, hash: [u8; 32], why: Ended) {
        let mut ended = self.ended();
        if ended.len() >= MOST_ENDED_KEYS {
            ended.clear();
        }
        ended.insert(hash, why);
    }

    fn ended(&self) -> std::sync::MutexGuard<'_, HashMap<[u8; 32], Ended>> {
        self.ended.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn guard(State(api): Shared, mut request: Request, next: Next) -> Result<Response, ApiError> {
    let key = presented(request.headers())?.to_owned();
    let caller = authenticate(&api, &key).await?;
    request.extensions_mut().insert(caller.clone());
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    // In a task of its own, so that a caller who hangs up cannot part a change from its record.
    let handling = tokio::spawn(async move {
        let (mut parts, body) = request.into_parts();
        let auditing = Auditing::begin(&api.store, &caller, &mut parts).await?;
        let deletes = parts.method == Method::DELETE;
        let runs_command =
            parts.extensions.get::<MatchedPath>().is_some_and(|route| route.as_str().ends_with("}/exec"));
        let response =
            once::run(&api.store, &key, Request::from_parts(parts, body), next).await.into_response();
        let finishing = auditing.finish(response.status());
        if runs_command {
            // A short command takes little longer than this write, so its answer goes first.
            let late = api.guard.late_statuses.clone().read_owned().await;
            tokio::spawn(async move { (finishing.await, late) });
        } else {
            finishing.await;
        }
        if deletes && response.status().is_success() {
            // Deleting a key, a token, an owner, a project or an agent may have ended a lease.
            api.arbiter.flush().await;
        }
        Ok(response)
    });
    handling.await.map_err(anyhow::Error::from)?
}

/// Never returns. It drops what is past its time, which is safe on any number of replicas.
pub async fn tidy(api: Arc<Api>) {
    let retention = api.guard.settings.audit_retention;
    let ago = |age: Duration| clock::now().checked_sub(age).unwrap_or(Timestamp::MIN);
    loop {
        for limiter in api.guard.rates.iter().flat_map(|rates| [&rates.owners, &rates.applications]) {
            limiter.retain_recent();
        }
        let round = async {
            api.store.forget_tokens_expired_before(ago(A_DAY)).await?;
            api.store.forget_tickets_expired_before(clock::now()).await?;
            api.store.forget_pairings_expired_before(clock::now()).await?;
            api.store.forget_replies_before(ago(A_DAY)).await?;
            api.store.forget_audit_before(retention.map_or(Timestamp::MIN, ago)).await
        };
        if let Err(error) = round.await {
            tracing::warn!(
                error = format!("{error:#}"),
                "old tokens and audit entries will be dropped later"
            );
        }
        tokio::time::sleep(retention.unwrap_or(A_DAY).clamp(Duration::from_secs(1), TIDY_INTERVAL)).await;
    }
}

pub(super) fn presented(headers: &HeaderMap) -> Result<&str, ApiError> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let websocket = headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    match header.and_then(|header| header.split_once(' ')) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => Ok(key.trim()),
        _ if websocket => offered(headers).ok_or_else(|| {
            unauthorized(
                "Send a key, as `Authorization: Bearer KEY` or as the subprotocol `berth.bearer.KEY`.",
            )
        }),
        _ => Err(unauthorized("Send a key, as `Authorization: Bearer KEY`.")),
    }
}

/// The subprotocols are the only header that a page can set on a WebSocket.
fn offered(headers: &HeaderMap) -> Option<&str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).find_map(|protocol| protocol.trim().strip_prefix("berth.bearer."))
}

pub(super) async fn authenticate(api: &Arc<Api>, key: &str) -> Result<Caller, ApiError> {
    let (guard, hash) = (&api.guard, secret::hash(key));
    // How long it takes to compare two hashes says nothing about the key.
    if hash == secret::hash(api.operator_key.expose_secret()) {
        return Ok(Caller::new(None, api.store.clone()));
    }
    let bucket =
        guard.stamp.check(key).ok_or_else(|| unauthorized("The key is not one that this server knows."))?;
    // Before the rate, so that someone who was shown the door cannot use up the owner's.
    if let Some(why) = guard.has_ended(&hash) {
        return Err(why.into());
    }
    guard.pace(bucket)?;
    look_up(api, &hash).await?.map_err(|why| {
        guard.note_ended(hash, why);
        why.into()
    })
}

/// Whose key or token has that hash.
pub(super) async fn look_up(api: &Api, hash: &[u8; 32]) -> anyhow::Result<Result<Caller, Ended>> {
    let Some(bearer) = api.store.bearer(hash).await? else { return Ok(Err(Ended::Revoked)) };
    Ok(match &bearer.key.grant {
        // A replica that still has the old operator key may have minted it since this one started.
        Grant::OperatorToken { mark } if *mark != api.guard.mark => Err(Ended::Revoked),
        _ if bearer.key.expires_at.is_some_and(|time| time <= clock::now()) => Err(Ended::Expired),
        _ => Ok(Caller::new(Some(bearer), api.store.clone())),
    })
}

fn unauthorized(detail: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}
