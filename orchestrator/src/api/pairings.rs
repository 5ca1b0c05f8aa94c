//! Pairings: one-time codes with which an owner's own computer becomes a machine.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use berth_protocol::api::{CreatePairing, Page, Pairing};

use super::{
    Api, Shared,
    access::{Caller, is_id, parameter},
    extract::{Body, Nothing, Query},
    keys::{Created, Once},
    paging::{self, Listed, Paging},
    problem::ApiError,
    secret::Pass,
    validate,
};
use crate::{
    clock, random,
    store::{MOST_PAIRINGS, PairingRecord},
};

const DEFAULT_TTL: u64 = 600;
const LONGEST_TTL: u64 = 3600;

/// Make a code for `berthd pair URL CODE`
///
/// It works once. The machine that it makes is given nothing until its owner approves it.
#[utoipa::path(post, path = "/v1/pairings", tag = "machines", params(Once), request_body = Option<CreatePairing>,
    responses((status = 201, description = "The pairing, whose code is not shown again.", body = Pairing)))]
pub async fn create_pairing(
    State(api): Shared,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreatePairing>,
) -> Created<Pairing> {
    let owner = caller.owner_for(request.owner).await?;
    let ttl = validate::within("ttl_seconds", request.ttl_seconds.unwrap_or(DEFAULT_TTL), 1..=LONGEST_TTL)?;
    let (id, created_at) = (format!("pair_{}", random::hex::<10>()), clock::now());
    let record = PairingRecord {
        id,
        owner,
        created_at,
        expires_at: clock::after(created_at, Duration::from_secs(ttl)),
    };
    let code = api.guard.stamp.issue_pass(Pass::PairingCode);
    if !api.store.add_pairing(&record, &code).await? {
        let detail = format!("The owner has {MOST_PAIRINGS} unused pairings, the limit. Use or delete one.");
        return Err(ApiError::new(StatusCode::CONFLICT, "too_many_pairings", detail));
    }
    caller.made(&record.id);
    Ok((StatusCode::CREATED, Json(Pairing { code: Some(code), ..api.show_pairing(record) })))
}

/// List the pairings that can still be used, oldest first
#[utoipa::path(get, path = "/v1/pairings", tag = "machines", params(Paging),
    responses((status = 200, description = "A page of pairings.", body = Page<Pairing>)))]
pub async fn list_pairings(
    State(api): Shared,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Listed<Pairing> {
    caller.beyond_project()?;
    let slice = paging::slice(paging.cursor, paging.limit)?;
    let records = api.store.pairings(&caller.whose(), None, &slice, clock::now()).await?;
    let pairings = records.into_iter().map(|record| api.show_pairing(record)).collect();
    Ok(paging::page(pairings, &slice, |pairing| (pairing.created_at, &pairing.id)))
}

/// Read a pairing that can still be used
#[utoipa::path(get, path = "/v1/pairings/{pairing}", tag = "machines", params(("pairing" = String, Path)),
    responses((status = 200, description = "The pairing, without its code.", body = Pairing)))]
pub async fn get_pairing(
    State(api): Shared,
    Named(pairing): Named,
    _: Query<Nothing>,
) -> Result<Json<Pairing>, ApiError> {
    Ok(Json(api.show_pairing(pairing)))
}

/// Withdraw a pairing
#[utoipa::path(delete, path = "/v1/pairings/{pairing}", tag = "machines", params(("pairing" = String, Path)),
    responses((status = 204, description = "Its code no longer works.")))]
pub async fn delete_pairing(
    State(api): Shared,
    caller: Caller,
    Named(pairing): Named,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    caller.act_for(&pairing.owner).await?;
    api.store.delete_pairing(&pairing.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The path's pairing, of an owner that the caller acts for.
pub struct Named(PairingRecord);

impl FromRequestParts<Arc<Api>> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, api).await?;
        caller.beyond_project()?;
        let id = parameter(parts, "pairing").await.filter(|id| is_id(id)).unwrap_or_default();
        let mut found =
            api.store.pairings(&caller.whose(), Some(&id), &paging::slice(None, None)?, clock::now()).await?;
        found.pop().map(Self).ok_or_else(|| {
            let detail =
                "There is no such pairing, or it is used or has expired. POST /v1/pairings makes one.";
            ApiError::new(StatusCode::NOT_FOUND, "pairing_not_found", detail)
        })
    }
}

impl Api {
    fn show_pairing(&self, PairingRecord { id, owner, created_at, expires_at }: PairingRecord) -> Pairing {
        Pairing { id, owner, url: self.public_url.clone(), code: None, created_at, expires_at }
    }
}
