//! One attempt to hand a message to its endpoint.

use std::{error::Error, iter, time::Duration};

use berth_protocol::api::Fault;
use reqwest::{Client, Response, header::CONTENT_TYPE, redirect::Policy};
use tokio::time::timeout;
use url::Url;

use super::{
    guard::{Guard, NotPublic},
    signature,
};
use crate::{clock, store::Message};

pub const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
/// A reply's body is read only so that the connection can be used again.
const REPLY_BYTES: usize = 16 << 10;
const REPLY_LIMIT: Duration = Duration::from_secs(1);

pub struct Sender {
    guard: Guard,
    http: Client,
}

impl Sender {
    pub fn new(guard: Guard) -> anyhow::Result<Self> {
        // A proxy would resolve the name itself, out of the guard's sight.
        let builder = || {
            Client::builder()
                .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
                .no_proxy()
                .dns_resolver(guard.clone())
                .redirect(Policy::none())
                .pool_max_idle_per_host(2)
                .timeout(ATTEMPT_LIMIT)
        };
        // On a host without CA certificates, `http://` still works and `https://` says why it does not.
        let http = builder().build().or_else(|_| builder().tls_certs_only([]).build())?;
        Ok(Self { guard, http })
    }

    /// Why the endpoint did not take it, if it did not.
    pub async fn send(&self, message: &Message) -> anyhow::Result<Option<Fault>> {
        let url: Url = message.endpoint.url.parse()?;
        if let Err(refusal) = self.guard.check_literal(&url) {
            return Ok(Some(fault(&refusal)));
        }
        let (body, timestamp) = (serde_json::to_string(&message.event)?, clock::now().as_second());
        let request = (self.http.post(url))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &message.name)
            .header("webhook-timestamp", timestamp)
            .header(
                "webhook-signature",
                signature::sign(&message.endpoint.secret, &message.name, timestamp, &body)?,
            );
        let response = match request.body(body).send().await {
            Ok(response) => response,
            Err(error) if error.is_timeout() => {
                let detail =
                    "The endpoint did not answer within 10 s. Have it answer first and work afterwards.";
                return Ok(Some(Fault::new("timed_out", detail)));
            }
            Err(error) => return Ok(Some(fault(&error.without_url()))),
        };
        let status = response.status();
        let _ = timeout(REPLY_LIMIT, drain(response)).await;
        let advice = match status.is_redirection() {
            true => "Redirects are not followed, so register the final URL.",
            false => "Only a 2xx status counts as delivered.",
        };
        let refusal =
            || Fault::new("rejected", format!("The endpoint answered {}. {advice}", status.as_u16()));
        Ok((!status.is_success()).then(refusal))
    }
}

async fn drain(mut response: Response) {
    let mut read = 0;
    while read <= REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
    }
}

fn fault(error: &(dyn Error + 'static)) -> Fault {
    let cause = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    if cause.is::<NotPublic>() {
        return Fault::new("address_not_allowed", cause.to_string());
    }
    let cause: String = cause.to_string().chars().take(300).collect();
    Fault::new("unreachable", format!("The endpoint could not be reached: {cause}."))
}
