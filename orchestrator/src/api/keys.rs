//! The keys of applications and of owners, and what tokens have in common with them.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    api::{Actor, ActorKind, CreateKey, Key, Page},
    arbiter::{Claims, Standing},
};
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, ForOwner, is_id},
    applications::ForApplication,
    extract::{Body, Nothing, Part, Query},
    paging::{self, Listed, Paging},
    problem::ApiError,
    secret, validate,
};
use crate::{
    clock, random,
    store::{Grant, KeyKind, KeyRecord},
};

pub const LONGEST_NAME: usize = 200;
const MOST_KEYS: i64 = 50;
const MOST_TOKENS: i64 = 10_000;

pub type Created<T> = Result<(StatusCode, Json<T>), ApiError>;

/// Describes the header that [`super::once`] reads.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Once {
    /// For a day, the same caller's same request with this key gets the same answer, and creates nothing.
    #[expect(dead_code, reason = "it is only described")]
    #[param(rename = "Idempotency-Key")]
    key: Option<String>,
}

/// Create a key for an application
#[utoipa::path(post, path = "/v1/applications/{application}/keys", tag = "access",
    params(("application" = String, Path), Once), request_body = Option<CreateKey>,
    responses((status = 201, description = "The key, whose secret is not shown again.", body = Key)))]
pub async fn create_application_key(
    State(api): Shared,
    ForApplication(application): ForApplication,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateKey>,
) -> Created<Key> {
    create(&api, &caller, Grant::ApplicationKey { application: application.id }, request).await
}

/// List an application's keys, oldest first
#[utoipa::path(get, path = "/v1/applications/{application}/keys", tag = "access",
    params(("application" = String, Path), Paging),
    responses((status = 200, description = "A page of keys, without their secrets.", body = Page<Key>)))]
pub async fn list_application_keys(
    State(api): Shared,
    ForApplication(application): ForApplication,
    Query(query): Query<Paging>,
) -> Listed<Key> {
    list(&api, (KeyKind::ApplicationKey, &application.id), query).await
}

/// Read an application's key
#[utoipa::path(get, path = "/v1/applications/{application}/keys/{key}", tag = "access",
    params(("application" = String, Path), ("key" = String, Path, description = "The key's id.")),
    responses((status = 200, description = "The key, without its secret.", body = Key)))]
pub async fn get_application_key(
    State(api): Shared,
    ForApplication(application): ForApplication,
    Part(id): Part,
    _: Query<Nothing>,
) -> Result<Json<Key>, ApiError> {
    Ok(Json(view(find(&api, (KeyKind::ApplicationKey, &application.id), &id).await?)))
}

/// Revoke an application's key, and the tokens that it minted
#[utoipa::path(delete, path = "/v1/applications/{application}/keys/{key}", tag = "access",
    params(("application" = String, Path), ("key" = String, Path, description = "The key's id.")),
    responses((status = 204, description = "It is revoked.")))]
pub async fn revoke_application_key(
    State(api): Shared,
    ForApplication(application): ForApplication,
    Part(id): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    revoke(&api, (KeyKind::ApplicationKey, &application.id), &id).await
}

/// Create a key for an owner
#[utoipa::path(post, path = "/v1/owners/{owner}/keys", tag = "access",
    params(("owner" = String, Path), Once), request_body = Option<CreateKey>,
    responses((status = 201, description = "The key, whose secret is not shown again.", body = Key)))]
pub async fn create_owner_key(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateKey>,
) -> Created<Key> {
    create(&api, &caller, Grant::OwnerKey { owner }, request).await
}

/// List an owner's keys, oldest first
#[utoipa::path(get, path = "/v1/owners/{owner}/keys", tag = "access",
    params(("owner" = String, Path), Paging),
    responses((status = 200, description = "A page of keys, without their secrets.", body = Page<Key>)))]
pub async fn list_owner_keys(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    Query(query): Query<Paging>,
) -> Listed<Key> {
    caller.over_credentials()?;
    list(&api, (KeyKind::OwnerKey, &owner), query).await
}

/// Read an owner's key
#[utoipa::path(get, path = "/v1/owners/{owner}/keys/{key}", tag = "access",
    params(("owner" = String, Path), ("key" = String, Path, description = "The key's id.")),
    responses((status = 200, description = "The key, without its secret.", body = Key)))]
pub async fn get_owner_key(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    Part(id): Part,
    _: Query<Nothing>,
) -> Result<Json<Key>, ApiError> {
    caller.over_credentials()?;
    Ok(Json(view(find(&api, (KeyKind::OwnerKey, &owner), &id).await?)))
}

/// Revoke an owner's key, and the tokens that it minted
#[utoipa::path(delete, path = "/v1/owners/{owner}/keys/{key}", tag = "access",
    params(("owner" = String, Path), ("key" = String, Path, description = "The key's id.")),
    responses((status = 204, description = "It is revoked.")))]
pub async fn revoke_owner_key(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    Part(id): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    caller.over_credentials()?;
    revoke(&api, (KeyKind::OwnerKey, &owner), &id).await
}

async fn create(api: &Api, caller: &Caller, grant: Grant, request: CreateKey) -> Created<Key> {
    caller.over_credentials()?;
    let key = record(grant, request.name);
    let text = issue(api, caller, &key).await?;
    Ok((StatusCode::CREATED, Json(Key { key: Some(text), ..view(key) })))
}

async fn list(api: &Api, collection: (KeyKind, &str), query: Paging) -> Listed<Key> {
    let slice = paging::slice(query.cursor, query.limit)?;
    let keys = api.store.keys(collection, None, &slice, clock::now()).await?;
    Ok(paging::page(keys.into_iter().map(view).collect(), &slice, |key| (key.created_at, &key.id)))
}

fn view(key: KeyRecord) -> Key {
    Key { id: key.id, name: key.name, created_at: key.created_at, key: None }
}

/// One that never expires and that nothing takes with it.
pub fn record(grant: Grant, name: Option<String>) -> KeyRecord {
    let id = format!("key_{}", random::hex::<10>());
    KeyRecord { id, grant, name, minter: None, depth: 0, created_at: clock::now(), expires_at: None }
}

/// Stores the key or token, and gives its secret.
pub async fn issue(api: &Api, caller: &Caller, key: &KeyRecord) -> Result<String, ApiError> {
    key.name.as_deref().map(|name| validate::label("name", name, LONGEST_NAME)).transpose()?;
    let (most, things) = if key.expires_at.is_some() { (MOST_TOKENS, "tokens") } else { (MOST_KEYS, "keys") };
    if api.store.count_keys(key.grant.collection(), key.created_at).await? >= most {
        let detail = format!("There are {most} {things} here already, which is the limit. Revoke one.");
        return Err(ApiError::new(StatusCode::CONFLICT, "too_many_keys", detail));
    }
    let signed = claims(key).map(|claims| api.arbiter.sign(&claims) + "_");
    let text = api.guard.stamp.issue_with(&key.grant, &signed.unwrap_or_default());
    if !api.store.add_key(key, &secret::hash(&text)).await? {
        let detail = "The caller's key, or what this one was to be for, has just been deleted.";
        return Err(ApiError::new(StatusCode::CONFLICT, "deleted_meanwhile", detail));
    }
    caller.made(&key.id);
    Ok(text)
}

/// What the arbiter is to know of a project token.
fn claims(key: &KeyRecord) -> Option<Claims> {
    let Grant::ProjectToken { project, subject, role, .. } = key.grant.clone() else { return None };
    let holder = Actor {
        kind: ActorKind::Person,
        name: key.name.clone().unwrap_or_else(|| subject.clone()),
        id: subject,
    };
    Some(Claims::new(
        key.id.clone(),
        key.expires_at?,
        Standing::Holder { project, holder, role, request: None },
    ))
}

/// The key or token with that id, if it is in the collection and has not expired.
pub async fn find(api: &Api, collection: (KeyKind, &str), id: &str) -> Result<KeyRecord, ApiError> {
    let key = if is_id(id) { api.store.key(id).await? } else { None };
    key.filter(|key| {
        key.grant.collection() == collection && key.expires_at.is_none_or(|time| time > clock::now())
    })
    .ok_or_else(|| {
        let detail = "There is no such key or token here. Name it by its `id`, not by its secret.";
        ApiError::new(StatusCode::NOT_FOUND, "key_not_found", detail)
    })
}

pub async fn revoke(api: &Api, collection: (KeyKind, &str), id: &str) -> Result<StatusCode, ApiError> {
    api.store.revoke_key(&find(api, collection, id).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
