//! `Idempotency-Key`, for the requests that create applications, owners, keys, tokens, tickets, pairings and webhooks.
//!
//! Their answers hold secrets. So each is kept encrypted with the caller's own key, and only whoever
//! made the request can have it repeated.

use anyhow::Context;
use axum::{
    body::{self, Body},
    extract::{MatchedPath, Request},
    http::{Method, StatusCode, header::CONTENT_TYPE},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{create::idempotency_key, envelope::Envelope, extract, problem::ApiError};
use crate::{
    clock,
    store::{Store, Turn},
};

const LARGEST_REPLY: usize = 1 << 20;

/// Handles the request, unless it repeats one of the last day. `key` is the one that it came with.
pub async fn run(store: &Store, key: &str, request: Request, next: Next) -> Result<Response, ApiError> {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let covered = request.method() == Method::POST
        && matches!(
            route.rsplit('/').next(),
            Some(
                "agents"
                    | "applications"
                    | "owners"
                    | "keys"
                    | "tokens"
                    | "tickets"
                    | "pairings"
                    | "previews"
                    | "terminals"
                    | "webhooks"
            )
        );
    let name = if covered { idempotency_key(request.headers())? } else { None };
    let Some(name) = name else { return Ok(next.run(request).await) };

    let (parts, body) = request.into_parts();
    let bytes = extract::bytes(Request::new(body)).await?;
    let asked = [parts.uri.to_string().as_bytes(), b"\n", &bytes].concat();
    let envelope = Envelope::new("reply", &format!("{key}\n{name}"));
    match store.take_turn(&envelope.id, clock::now()).await? {
        Turn::First => {}
        Turn::UnderWay => {
            let detail = "A request with this Idempotency-Key is still under way. Try again in a moment.";
            return Err(ApiError::new(StatusCode::CONFLICT, "request_in_progress", detail));
        }
        Turn::Answered(sealed) => {
            return unseal(&envelope, &asked, &sealed).ok_or_else(|| {
                let detail = "This Idempotency-Key was used for a different request. Use a new key.";
                ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", detail)
            });
        }
    }

    let (head, body) = next.run(Request::from_parts(parts, bytes.into())).await.into_parts();
    let reply = body::to_bytes(body, LARGEST_REPLY).await.context("cannot read an answer")?;
    let plain = [head.status.as_str().as_bytes(), &reply].concat();
    let sealed = head.status.is_success().then(|| envelope.seal(&asked, &plain)).flatten();
    // The work is done, so the caller is better served by its answer than by this failure.
    if let Err(error) = store.record_reply(&envelope.id, sealed).await {
        tracing::warn!(error = format!("{error:#}"), "an answer was not kept for its Idempotency-Key");
    }
    Ok(Response::from_parts(head, Body::from(reply)))
}

fn unseal(envelope: &Envelope, asked: &[u8], sealed: &[u8]) -> Option<Response> {
    let plain = envelope.open(asked, sealed)?;
    let (status, reply) = plain.split_first_chunk::<3>()?;
    let status = StatusCode::from_bytes(status).ok()?;
    Some((status, [(CONTENT_TYPE, "application/json")], reply.to_vec()).into_response())
}
