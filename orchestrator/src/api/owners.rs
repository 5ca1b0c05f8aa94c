//! Owners: the people and teams whose projects these are.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::api::{CreateOwner, Owner, Page, UpdateOwner};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Shared,
    access::{Caller, ForOwner, Scope, forbidden, no_such_owner},
    extract::{Body, Nothing, Query},
    keys::{Created, LONGEST_NAME, Once},
    paging::{self, Listed},
    problem::ApiError,
    projects::read_search,
    validate,
};
use crate::{clock, project::DEFAULT_OWNER, random, store::Whose};

const LARGEST_QUOTA: u64 = 1_000_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    external_id: Option<String>,
    /// Part of the name, external id or id, in any case. Up to 500 characters.
    search: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// Create an owner, or find it again
///
/// An application has one owner for each `external_id`. If it exists, a field that is given must not
/// differ from it, or the answer is 409.
#[utoipa::path(post, path = "/v1/owners", tag = "access", params(Once), request_body = CreateOwner,
    responses(
        (status = 201, description = "A new owner.", body = Owner),
        (status = 200, description = "The owner that has this `external_id`.", body = Owner)))]
pub async fn create_owner(
    State(api): Shared,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateOwner>,
) -> Created<Owner> {
    above_owners(&caller)?;
    check(Some(&request.name), request.external_id.as_deref(), request.max_machines)?;
    let fresh = Owner {
        id: format!("own_{}", random::hex::<10>()),
        name: request.name,
        application: caller.whose().application,
        external_id: request.external_id,
        max_machines: request.max_machines,
        machines: 0,
        created_at: clock::now(),
    };
    let (status, owner) = loop {
        if let Some(external_id) = &fresh.external_id
            && let Some(existing) =
                api.store.owner_known_as(fresh.application.as_deref(), external_id).await?
        {
            agree(&fresh, &existing)?;
            break (StatusCode::OK, existing);
        }
        if api.store.add_owner(&fresh).await? {
            break (StatusCode::CREATED, fresh);
        }
    };
    caller.made(&owner.id);
    caller.concerns(Whose { application: owner.application.clone(), owner: Some(owner.id.clone()) });
    Ok((status, Json(owner)))
}

/// List the owners that the caller acts for, oldest first
#[utoipa::path(get, path = "/v1/owners", tag = "access", params(Listing),
    responses((status = 200, description = "A page of owners.", body = Page<Owner>)))]
pub async fn list_owners(
    State(api): Shared,
    caller: Caller,
    Query(listing): Query<Listing>,
) -> Listed<Owner> {
    caller.beyond_project()?;
    check(None, listing.external_id.as_deref(), None)?;
    let slice = paging::slice(listing.cursor, listing.limit)?;
    let (whose, external_id) = (caller.whose(), listing.external_id.as_deref());
    let owners = match read_search(listing.search.as_deref())? {
        Some(search) => api.store.search_owners(&whose, external_id, &search, &slice).await?,
        None => api.store.owners(&whose, external_id, &slice).await?,
    };
    Ok(paging::page(owners, &slice, |owner| (owner.created_at, &owner.id)))
}

/// Read an owner
#[utoipa::path(get, path = "/v1/owners/{owner}", tag = "access", params(("owner" = String, Path)),
    responses((status = 200, description = "The owner.", body = Owner)))]
pub async fn get_owner(
    State(api): Shared,
    ForOwner(id): ForOwner,
    _: Query<Nothing>,
) -> Result<Json<Owner>, ApiError> {
    api.store.owner(&id).await?.map(Json).ok_or_else(no_such_owner)
}

/// Change an owner
#[utoipa::path(patch, path = "/v1/owners/{owner}", tag = "access", params(("owner" = String, Path)),
    request_body = UpdateOwner, responses((status = 200, description = "The owner.", body = Owner)))]
pub async fn update_owner(
    State(api): Shared,
    ForOwner(id): ForOwner,
    caller: Caller,
    _: Query<Nothing>,
    Body(update): Body<UpdateOwner>,
) -> Result<Json<Owner>, ApiError> {
    above_owners(&caller)?;
    check(update.name.as_deref(), None, update.max_machines.flatten())?;
    api.store.update_owner(&id, &update).await?;
    api.store.owner(&id).await?.map(Json).ok_or_else(no_such_owner)
}

/// Delete an owner, with its keys and tokens
///
/// The answer is 409 while it has projects, even closed ones. Its usage and its audit log stay.
#[utoipa::path(delete, path = "/v1/owners/{owner}", tag = "access", params(("owner" = String, Path)),
    responses((status = 204, description = "It is deleted.")))]
pub async fn delete_owner(
    State(api): Shared,
    ForOwner(id): ForOwner,
    caller: Caller,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    above_owners(&caller)?;
    if id == DEFAULT_OWNER {
        let detail = "`default` is the owner of the operator's own projects, and stays.";
        return Err(ApiError::new(StatusCode::CONFLICT, "owner_is_default", detail));
    }
    if !api.store.delete_owner(&id).await? {
        let detail =
            format!("The owner still has projects. Close and delete those in GET /v1/projects?owner={id}.");
        return Err(ApiError::new(StatusCode::CONFLICT, "owner_has_projects", detail));
    }
    Ok(StatusCode::NO_CONTENT)
}

fn above_owners(caller: &Caller) -> Result<(), ApiError> {
    match caller.scope() {
        Scope::All | Scope::Application(_) => Ok(()),
        _ => Err(forbidden(
            "Only the operator's key or an application's may create, change or delete an owner.",
        )),
    }
}

fn check(name: Option<&str>, external_id: Option<&str>, max_machines: Option<u64>) -> Result<(), ApiError> {
    name.map(|name| validate::label("name", name, LONGEST_NAME)).transpose()?;
    external_id.map(|id| validate::label("external_id", id, LONGEST_NAME)).transpose()?;
    validate::within("max_machines", max_machines.unwrap_or(0), 0..=LARGEST_QUOTA).map(drop)
}

fn agree(asked: &Owner, existing: &Owner) -> Result<(), ApiError> {
    let field = if asked.name != existing.name {
        "name"
    } else if asked.max_machines.is_some() && asked.max_machines != existing.max_machines {
        "max_machines"
    } else {
        return Ok(());
    };
    let detail = format!(
        "This `external_id` has the owner {}, which differs in `{field}`. PATCH it, or find it with GET /v1/owners?external_id=.",
        existing.id
    );
    Err(ApiError::new(StatusCode::CONFLICT, "owner_differs", detail))
}
