//! How a page comes by its token, which is never in a link, and learns whose it is.

use std::time::Duration;

use anyhow::Context;
use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, request::Parts},
};
use berth_protocol::api::{CreateTicket, Me, RedeemTicket, RedeemedTicket, Ticket};

use super::{
    Shared,
    access::{Caller, Ended, forbidden},
    envelope::Envelope,
    extract::{Body, Nothing, Query},
    guard,
    keys::{Created, Once},
    problem::ApiError,
    records::Auditing,
    secret::{self, Pass},
    tokens::LONGEST_PROJECT_TTL,
    validate,
};
use crate::{clock, store::Grant};

const DEFAULT_TTL: u64 = 600;
const MOST_TICKETS: i64 = 100;
const PURPOSE: &str = "ticket";

/// Say who the caller is
#[utoipa::path(get, path = "/v1/me", tag = "access",
    responses((status = 200, description = "Whom the key or token acts for, and until when.", body = Me)))]
pub async fn get_me(State(api): Shared, caller: Caller, _: Query<Nothing>) -> Json<Me> {
    let (project, role) = match caller.key().map(|key| &key.grant) {
        Some(Grant::ProjectToken { project, role, .. }) => (Some(project.clone()), Some(*role)),
        _ => (None, None),
    };
    Json(Me {
        actor: caller.actor(),
        owner: caller.whose().owner,
        project,
        role,
        expires_at: caller.key().and_then(|key| key.expires_at),
        arbiter_url: api.arbiter.public_url().map(str::to_owned),
    })
}

/// Make a one-time stand-in for the caller's token
///
/// The link `APP_URL/#ticket=TICKET` signs a browser in to the dashboard or the canvas. A key has no tickets.
#[utoipa::path(post, path = "/v1/tickets", tag = "access", params(Once), request_body = Option<CreateTicket>,
    responses((status = 201, description = "The ticket, which is not shown again.", body = Ticket)))]
pub async fn create_ticket(
    State(api): Shared,
    caller: Caller,
    headers: HeaderMap,
    _: Query<Nothing>,
    Body(request): Body<CreateTicket>,
) -> Created<Ticket> {
    let (id, end) = caller.key().and_then(|key| Some((&key.id, key.expires_at?))).ok_or_else(|| {
        forbidden("A ticket stands for a token, and this is a key. Mint a token, and call with that.")
    })?;
    let ttl = request.ttl_seconds.unwrap_or(DEFAULT_TTL);
    let ttl = Duration::from_secs(validate::within("ttl_seconds", ttl, 1..=LONGEST_PROJECT_TTL)?);
    let now = clock::now();
    if api.store.count_tickets(id, now).await? >= MOST_TICKETS {
        let detail = format!(
            "This token has {MOST_TICKETS} unused tickets, which is the limit. Use one, or mint another token."
        );
        return Err(ApiError::new(StatusCode::CONFLICT, "too_many_tickets", detail));
    }
    let (ticket, expires_at) = (api.guard.stamp.issue_pass(Pass::Ticket), clock::after(now, ttl).min(end));
    let envelope = Envelope::new(PURPOSE, &ticket);
    let sealed = envelope.seal(&[], guard::presented(&headers)?.as_bytes()).context("cannot seal a token")?;
    if !api.store.add_ticket(&envelope.id, id, sealed, expires_at).await? {
        return Err(Ended::Revoked.into());
    }
    Ok((StatusCode::CREATED, Json(Ticket { ticket, expires_at })))
}

/// Exchange a ticket for its token, once
///
/// A ticket that no longer counts, or never did, is a 401 `ticket_used_or_expired`.
#[utoipa::path(post, path = "/v1/tickets/redeem", tag = "access", security(()), request_body = RedeemTicket,
    responses((status = 200, description = "The token. The ticket is used up.", body = RedeemedTicket)))]
pub async fn redeem_ticket(
    State(api): Shared,
    mut request: Parts,
    _: Query<Nothing>,
    Body(RedeemTicket { ticket }): Body<RedeemTicket>,
) -> Result<Json<RedeemedTicket>, ApiError> {
    let spent = || {
        let detail = "This link was used already, has expired, or is incomplete. Ask for a new one.";
        ApiError::new(StatusCode::UNAUTHORIZED, "ticket_used_or_expired", detail)
    };
    let envelope = Envelope::new(PURPOSE, &ticket);
    // Anyone may call, so the store hears of no ticket that was never issued, and of a spent one only once.
    if !api.guard.stamp.is_pass(Pass::Ticket, &ticket) || api.guard.has_ended(&envelope.id).is_some() {
        return Err(spent());
    }
    let sealed = api.store.take_ticket(&envelope.id, clock::now()).await?;
    api.guard.note_ended(envelope.id, Ended::Expired);
    let token =
        envelope.open(&[], &sealed.ok_or_else(spent)?).and_then(|plain| String::from_utf8(plain).ok());
    let token = token.context("a ticket's token does not open")?;
    let caller = guard::look_up(&api, &secret::hash(&token)).await?.map_err(|_| spent())?;
    Auditing::begin(&api.store, &caller, &mut request).await?.finish(StatusCode::OK).await;
    Ok(Json(RedeemedTicket { token }))
}
