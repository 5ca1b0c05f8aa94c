//! The routes of reservations.

use std::{ops::RangeInclusive, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use berth_protocol::{
    ReservationId,
    api::{ConflictProblem, CreateReservation, Page, RenewReservation, Reservation, Reservations, Role},
    arbiter::{DEFAULT_TTL_SECONDS, InvalidPath, MAX_PATHS, MAX_TTL_SECONDS, MAX_WAIT_SECONDS, normalize},
};
use berth_service::{
    extract::{Body, Nothing, Part, Query},
    problem::Refusal,
    random, stream,
};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Api, Shared};
use crate::{
    denial::{Denial, quote},
    ledger::{Caller, Ledger, Want},
};

const LONGEST_KEY: usize = 255;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// Reserve paths
///
/// All of them or none, for a member or an admin. Hanging up leaves the queue. Asking again with the same
/// token for the same paths extends the reservation that it has.
#[utoipa::path(post, path = "/v1/projects/{id}/reservations", tag = "reservations",
    params(("id" = String, Path, description = "The project's id."),
        ("Idempotency-Key" = Option<String>, Header, description = "Up to 255 characters. A retry with it takes \
            over the first call's place in the queue, or gets its reservation for as long as that lasts.")),
    request_body = CreateReservation,
    responses((status = 201, description = "They are the caller's.", body = Reservation),
        (status = 409, description = "`reservation_conflict`: someone is in the way. `reservation_deadlock`: \
            the wait could never end.", body = ConflictProblem, content_type = "application/problem+json")))]
pub async fn create_reservation(
    State(api): Shared,
    caller: Caller,
    headers: HeaderMap,
    _: Query<Nothing>,
    Body(wanted): Body<CreateReservation>,
) -> Result<(StatusCode, Json<Reservation>), Denial> {
    let ttl = within("ttl_seconds", wanted.ttl_seconds.unwrap_or(DEFAULT_TTL_SECONDS), 1..=MAX_TTL_SECONDS)?;
    let wait = within("wait_seconds", wanted.wait_seconds.unwrap_or(0), 0..=MAX_WAIT_SECONDS)?;
    let id = ReservationId::from_bytes(random::bytes());
    let want = Want::new(id, &caller, paths(&wanted.paths)?, ttl, idempotency_key(&headers)?);
    Ok((StatusCode::CREATED, Json(api.desks.reserve(caller, want, Duration::from_secs(wait)).await?)))
}

/// List or follow reservations
///
/// The list is in the order of fences. With `Accept: text/event-stream`, an event named `reservations` comes
/// at once and after each change, and one named `error`, with a `Problem`, ends the stream.
#[utoipa::path(get, path = "/v1/projects/{id}/reservations", tag = "reservations",
    params(("id" = String, Path, description = "The project's id."), Paging),
    responses((status = 200, description = "What is held.",
        content((Page<Reservation> = "application/json"), (Reservations = "text/event-stream")))))]
pub async fn list_reservations(
    State(api): Shared,
    caller: Caller,
    headers: HeaderMap,
    Query(Paging { cursor, limit }): Query<Paging>,
) -> Result<Response, Denial> {
    if stream::is_wanted(&headers) {
        if cursor.is_some() || limit.is_some() {
            return Err(Refusal::invalid("A stream takes no `cursor` or `limit`: each event has all.").into());
        }
        return Ok(stream::respond(api.desks.follow(caller).await?));
    }
    let wrong = |_| Refusal::invalid("`cursor` must be the `next_cursor` of an earlier page.");
    let after: u64 = cursor.map_or(Ok(0), |cursor| cursor.parse()).map_err(wrong)?;
    let limit = within("limit", limit.unwrap_or(100), 1..=500)? as usize;
    let page = act(&api, caller, Role::Viewer, move |ledger, _, _| Ok(ledger.page(after, limit))).await?;
    Ok(Json(page).into_response())
}

/// Get a reservation
#[utoipa::path(get, path = "/v1/projects/{id}/reservations/{reservation}", tag = "reservations",
    params(("id" = String, Path, description = "The project's id."),
        ("reservation" = String, Path, description = "The reservation's id.")),
    responses((status = 200, description = "It is still held.", body = Reservation)))]
pub async fn get_reservation(
    State(api): Shared,
    caller: Caller,
    Part(id): Part,
    _: Query<Nothing>,
) -> Result<Json<Reservation>, Denial> {
    act(&api, caller, Role::Viewer, move |ledger, _, _| ledger.get(&id)).await.map(Json)
}

/// Renew a reservation
///
/// For its holder or an admin. A person's reservation is tied from then on to the token with which they renewed it.
#[utoipa::path(post, path = "/v1/projects/{id}/reservations/{reservation}/renew", tag = "reservations",
    params(("id" = String, Path, description = "The project's id."),
        ("reservation" = String, Path, description = "The reservation's id.")),
    request_body = RenewReservation,
    responses((status = 200, description = "It has a new `expires_at`, and the same fence.", body = Reservation)))]
pub async fn renew_reservation(
    State(api): Shared,
    caller: Caller,
    Part(id): Part,
    _: Query<Nothing>,
    Body(how): Body<RenewReservation>,
) -> Result<Json<Reservation>, Denial> {
    let ttl = how.ttl_seconds.map(|ttl| within("ttl_seconds", ttl, 1..=MAX_TTL_SECONDS)).transpose()?;
    act(&api, caller, Role::Member, move |ledger, caller, now| ledger.renew(caller, &id, ttl, now))
        .await
        .map(Json)
}

/// Release a reservation
///
/// For its holder or an admin.
#[utoipa::path(delete, path = "/v1/projects/{id}/reservations/{reservation}", tag = "reservations",
    params(("id" = String, Path, description = "The project's id."),
        ("reservation" = String, Path, description = "The reservation's id.")),
    responses((status = 204, description = "It is released.")))]
pub async fn release_reservation(
    State(api): Shared,
    caller: Caller,
    Part(id): Part,
    _: Query<Nothing>,
    _: Body<Nothing>,
) -> Result<StatusCode, Denial> {
    act(&api, caller, Role::Member, move |ledger, caller, _| ledger.release(caller, &id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn act<T: Send + 'static>(
    api: &Api,
    caller: Caller,
    role: Role,
    action: impl FnOnce(&mut Ledger, &Caller, Timestamp) -> Result<T, Denial> + Send + 'static,
) -> Result<T, Denial> {
    let project = caller.project.clone();
    let turn = api.desks.run(&project, move |ledger, now| {
        ledger.admit(&caller, role, now)?;
        action(ledger, &caller, now)
    });
    turn.await
}

fn paths(given: &[String]) -> Result<Vec<String>, Refusal> {
    if given.is_empty() {
        return Err(Refusal::invalid("`paths` is empty. Give at least one; the whole workspace is `./`."));
    }
    if given.len() > MAX_PATHS {
        let detail = format!("`paths` is over the limit of {MAX_PATHS}. Reserve a directory in their place.");
        return Err(Refusal::too_large(detail));
    }
    let refuse = |path: &str, why: InvalidPath| {
        let detail = format!("The path {} {why}.", quote(path));
        match why {
            InvalidPath::TooLong => Refusal::too_large(detail),
            InvalidPath::Outside => Refusal::new(StatusCode::BAD_REQUEST, "outside_workspace", detail),
            InvalidPath::Empty | InvalidPath::Nul => {
                Refusal::new(StatusCode::BAD_REQUEST, "invalid_path", detail)
            }
        }
    };
    given.iter().map(|path| normalize(path).map_err(|why| refuse(path, why))).collect()
}

fn within(name: &str, value: u64, range: RangeInclusive<u64>) -> Result<u64, Refusal> {
    let refusal = || Refusal::invalid(format!("`{name}` must be from {} to {}.", range.start(), range.end()));
    range.contains(&value).then_some(value).ok_or_else(refusal)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let Some(value) = headers.get("idempotency-key") else {
        return Ok(None);
    };
    match value.to_str() {
        Ok(key) if (1..=LONGEST_KEY).contains(&key.len()) => Ok(Some(key.to_owned())),
        _ => Err(Refusal::invalid(format!("`Idempotency-Key` must be 1 to {LONGEST_KEY} ASCII characters."))),
    }
}
