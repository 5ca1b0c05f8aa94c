//! Sends requests to GitHub through octocrab, within the account's rate limits.

use std::time::Duration;

use anyhow::{Context, ensure};
use berth_protocol::api::ForgeRate;
use http::{Method, Request, StatusCode, header};
use octocrab::{Octocrab, service::middleware::retry::RetryConfig};
use reqwest::redirect::Policy;
use secrecy::SecretString;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use url::Url;

use crate::{
    clock,
    forge::{
        Budget, ForgeError,
        hold::Hold,
        rest::{self, Reply},
    },
};

/// GitHub allows an account 100 requests at once, and there may be several orchestrators.
const AT_ONCE: usize = 20;
/// What GitHub asks for when a reply names no wait.
const MINUTE: Duration = Duration::from_secs(60);

pub struct Api {
    pub base: String,
    /// Has no credential of its own: octocrab's handling of an App's tokens retries, and cannot
    /// narrow their permissions.
    octocrab: Octocrab,
    in_flight: Semaphore,
    requests: Hold,
    creations: Hold,
    budget: watch::Sender<Option<Budget>>,
}

/// One request.
pub struct Call<'a> {
    method: Method,
    route: String,
    body: Option<Value>,
    etag: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn get(route: impl Into<String>) -> Self {
        Self { method: Method::GET, route: route.into(), body: None, etag: None }
    }

    pub fn post(route: impl Into<String>, body: Value) -> Self {
        Self { method: Method::POST, body: Some(body), ..Self::get(route) }
    }

    pub fn put(route: impl Into<String>, body: Value) -> Self {
        Self { method: Method::PUT, body: Some(body), ..Self::get(route) }
    }

    /// Asks for a 304, which is free of the primary rate limit, if nothing has changed.
    pub fn unless_still(self, etag: Option<&'a str>) -> Self {
        Self { etag, ..self }
    }
}

impl Api {
    pub fn new(url: &Url) -> anyhow::Result<Self> {
        let base = rest::base(url)?;
        ensure!(
            !matches!(url.host_str(), Some("github.com" | "www.github.com")),
            "BERTH_FORGE_URL must be the API's address, which for github.com is https://api.github.com"
        );
        tokio::runtime::Handle::try_current().context("the GitHub forge needs a Tokio runtime")?;
        // octocrab follows any redirect that reaches it, so one that leaves the origin must not.
        let origin = url.origin();
        let within_origin = Policy::custom(move |attempt| match attempt.url().origin() == origin {
            true => attempt.stop(),
            false => attempt.error("it redirects to another address, which Berth does not follow"),
        });
        let octocrab = Octocrab::builder()
            // The default repeats a failed request at once, even a POST and even after a 429.
            .add_retry_config(RetryConfig::None)
            .add_header(header::USER_AGENT, rest::USER_AGENT.into())
            .add_header(header::ACCEPT, "application/vnd.github+json".into())
            .base_uri(&base)
            .map_err(|_| anyhow::anyhow!("BERTH_FORGE_URL is not a valid address"))?
            .build_with_reqwest(rest::client(within_origin)?)
            .context("cannot set up the GitHub client")?;
        Ok(Self {
            base,
            octocrab,
            in_flight: Semaphore::new(AT_ONCE),
            requests: Hold::new("The account has reached a GitHub rate limit", MINUTE),
            creations: Hold::new("GitHub is throttling the account's creation of repositories", MINUTE),
            budget: watch::Sender::default(),
        })
    }

    /// Sends `call` once. A rate limit is an error; any other reply is the caller's to judge.
    pub async fn send(&self, token: &SecretString, call: Call<'_>) -> Result<Reply, ForgeError> {
        // What an App asks in its own name does not draw on its installation's budget.
        let draws = !call.route.starts_with("/app") && !call.route.ends_with("/installation");
        let reply = tokio::time::timeout(rest::TIMEOUT, self.exchange(token, call))
            .await
            .map_err(|elapsed| rest::unanswered(&self.base, &elapsed))??;
        if let Some(budget) = budget_in(&reply).filter(|_| draws) {
            self.budget.send_replace(Some(budget));
        }
        self.obey_limits(&reply)?;
        Ok(reply)
    }

    pub fn budget(&self) -> Option<Budget> {
        *self.budget.borrow()
    }

    /// The throttle on creating repositories, which leaves every other request alone.
    pub fn creations(&self) -> &Hold {
        &self.creations
    }

    async fn exchange(&self, token: &SecretString, call: Call<'_>) -> Result<Reply, ForgeError> {
        let _permit = self.in_flight.acquire().await;
        self.requests.check()?;
        let mut request = Request::builder()
            .method(call.method)
            .uri(format!("{}{}", self.base, call.route))
            .header(header::AUTHORIZATION, rest::authorization("Bearer", token)?);
        if let Some(etag) = call.etag {
            request = request.header(header::IF_NONE_MATCH, etag);
        }
        let unanswered = |error| rest::unanswered(&self.base, &error);
        let request = self.octocrab.build_request(request, call.body.as_ref()).map_err(unanswered)?;
        let response = self.octocrab.execute(request).await.map_err(unanswered)?;
        Reply::read(&self.base, response.map(reqwest::Body::wrap).into(), token).await
    }

    fn obey_limits(&self, reply: &Reply) -> Result<(), ForgeError> {
        let spent = reply.header("x-ratelimit-remaining") == Some("0");
        let wait = reply.retry_after().or_else(|| until_reset(reply).filter(|_| spent));
        // The last request of the hour succeeds, and says that the next would not.
        let exhausted = spent.then(|| self.requests.impose(wait));

        // Which status this throttle has is not documented, so its text decides.
        if reply.status.is_client_error() && reply.says("too many repositories, too quickly") {
            return Err(self.creations.impose(reply.retry_after()));
        }
        let limited = match reply.status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => {
                wait.is_some() || reply.says("rate limit") || reply.says("abuse detection")
            }
            _ => false,
        };
        if limited {
            return Err(exhausted.unwrap_or_else(|| self.requests.impose(wait)));
        }
        self.requests.forgive();
        Ok(())
    }
}

/// The reply to a bad credential tells of the limit for strangers, which is not the account's.
fn budget_in(reply: &Reply) -> Option<Budget> {
    let (number, heard_at) = (|name| reply.header(name)?.parse().ok(), clock::now());
    let rate = ForgeRate {
        limit: number("x-ratelimit-limit")?,
        remaining: number("x-ratelimit-remaining")?,
        resets_at: clock::after(heard_at, until_reset(reply)?),
    };
    (reply.status != StatusCode::UNAUTHORIZED).then_some(Budget { rate, heard_at })
}

fn until_reset(reply: &Reply) -> Option<Duration> {
    let reset = jiff::Timestamp::from_second(reply.header("x-ratelimit-reset")?.parse().ok()?).ok()?;
    Some(reply.until(reset))
}
