//! Tokens: short-lived, for the operator, for an owner or for a person in one project.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use berth_protocol::{
    ProjectId,
    api::{CreateOperatorToken, CreateOwnerToken, CreateProjectToken, Page, Role, Token},
};
use berth_service::token::KeySet;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, ForOwner, Managing, Operator, forbidden},
    extract::{Body, Nothing, Part, Query},
    keys::{self, Created, LONGEST_NAME, Once},
    paging::{self, Listed, Paging},
    problem::ApiError,
    validate,
};
use crate::{
    clock, random,
    store::{Grant, KeyKind, KeyRecord, Slice},
};

const DEFAULT_TTL: u64 = 3600;
const LONGEST_OPERATOR_TTL: u64 = 24 * 3600;
const LONGEST_OWNER_TTL: u64 = 24 * 3600;
pub const LONGEST_PROJECT_TTL: u64 = 7 * 24 * 3600;
/// A revocation has to follow the whole chain, and the databases follow only so far.
const MOST_MINTERS: i64 = 8;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    subject: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Revoking {
    /// Whose tokens to revoke.
    subject: String,
}

/// Mint a token for the operator
///
/// It may do all that the operator key may, except use webhooks and change an owner's forge. It stops
/// counting when the operator key changes.
#[utoipa::path(post, path = "/v1/operator/tokens", tag = "access", params(Once),
    request_body = Option<CreateOperatorToken>,
    responses((status = 201, description = "The token, whose secret is not shown again.", body = Token)))]
pub async fn create_operator_token(
    State(api): Shared,
    _: Operator,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateOperatorToken>,
) -> Created<Token> {
    let ttl = ttl(request.ttl_seconds, LONGEST_OPERATOR_TTL)?;
    mint(&api, &caller, Grant::OperatorToken { mark: api.guard.mark.clone() }, request.name, ttl).await
}

/// List the operator's tokens, oldest first
#[utoipa::path(get, path = "/v1/operator/tokens", tag = "access", params(Paging),
    responses((status = 200, description = "A page of those that still count, without their secrets.", body = Page<Token>)))]
pub async fn list_operator_tokens(
    State(api): Shared,
    _: Operator,
    Query(query): Query<Paging>,
) -> Listed<Token> {
    list(&api, operators(&api), None, paging::slice(query.cursor, query.limit)?).await
}

/// Read an operator token
#[utoipa::path(get, path = "/v1/operator/tokens/{token}", tag = "access",
    params(("token" = String, Path, description = "The token's id.")),
    responses((status = 200, description = "The token, without its secret.", body = Token)))]
pub async fn get_operator_token(
    State(api): Shared,
    _: Operator,
    token: Result<Path<String>, PathRejection>,
    _: Query<Nothing>,
) -> Result<Json<Token>, ApiError> {
    Ok(Json(view(
        &api,
        keys::find(&api, operators(&api), token.as_deref().map_or("", String::as_str)).await?,
    )))
}

/// Revoke an operator token, and those that it minted
#[utoipa::path(delete, path = "/v1/operator/tokens/{token}", tag = "access",
    params(("token" = String, Path, description = "The token's id.")),
    responses((status = 204, description = "It is revoked.")))]
pub async fn revoke_operator_token(
    State(api): Shared,
    _: Operator,
    token: Result<Path<String>, PathRejection>,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    keys::revoke(&api, operators(&api), token.as_deref().map_or("", String::as_str)).await
}

/// Mint a token for an owner
#[utoipa::path(post, path = "/v1/owners/{owner}/tokens", tag = "access", params(("owner" = String, Path), Once),
    request_body = Option<CreateOwnerToken>,
    responses((status = 201, description = "The token, whose secret is not shown again.", body = Token)))]
pub async fn create_owner_token(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateOwnerToken>,
) -> Created<Token> {
    let ttl = ttl(request.ttl_seconds, LONGEST_OWNER_TTL)?;
    mint(&api, &caller, Grant::OwnerToken { owner }, request.name, ttl).await
}

/// List an owner's tokens, oldest first
#[utoipa::path(get, path = "/v1/owners/{owner}/tokens", tag = "access", params(("owner" = String, Path), Paging),
    responses((status = 200, description = "A page of those that still count, without their secrets.", body = Page<Token>)))]
pub async fn list_owner_tokens(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    Query(query): Query<Paging>,
) -> Listed<Token> {
    list(&api, (KeyKind::OwnerToken, &owner), None, paging::slice(query.cursor, query.limit)?).await
}

/// Read an owner's token
#[utoipa::path(get, path = "/v1/owners/{owner}/tokens/{token}", tag = "access",
    params(("owner" = String, Path), ("token" = String, Path, description = "The token's id.")),
    responses((status = 200, description = "The token, without its secret.", body = Token)))]
pub async fn get_owner_token(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    Part(token): Part,
    _: Query<Nothing>,
) -> Result<Json<Token>, ApiError> {
    Ok(Json(view(&api, keys::find(&api, (KeyKind::OwnerToken, &owner), &token).await?)))
}

/// Revoke an owner's token, and those that it minted
#[utoipa::path(delete, path = "/v1/owners/{owner}/tokens/{token}", tag = "access",
    params(("owner" = String, Path), ("token" = String, Path, description = "The token's id.")),
    responses((status = 204, description = "It is revoked.")))]
pub async fn revoke_owner_token(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    Part(token): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    keys::revoke(&api, (KeyKind::OwnerToken, &owner), &token).await
}

/// Mint a token for a person in a project
#[utoipa::path(post, path = "/v1/projects/{id}/tokens", tag = "access", params(("id" = ProjectId, Path), Once),
    request_body = CreateProjectToken,
    responses((status = 201, description = "The token, whose secret is not shown again.", body = Token)))]
pub async fn create_project_token(
    State(api): Shared,
    Managing(project): Managing,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateProjectToken>,
) -> Created<Token> {
    let CreateProjectToken { subject, name, role, ttl_seconds, .. } = request;
    validate::label("subject", &subject, LONGEST_NAME)?;
    if !Role::ALL.contains(&role) {
        return Err(ApiError::invalid("`role` must be one of viewer, member, admin."));
    }
    let (ttl, owner) = (ttl(ttl_seconds, LONGEST_PROJECT_TTL)?, api.project(&project).await?.owner);
    mint(&api, &caller, Grant::ProjectToken { owner, project, subject, role }, Some(name), ttl).await
}

/// List a project's tokens, oldest first
#[utoipa::path(get, path = "/v1/projects/{id}/tokens", tag = "access", params(("id" = ProjectId, Path), Listing),
    responses((status = 200, description = "A page of those that still count, without their secrets.", body = Page<Token>)))]
pub async fn list_project_tokens(
    State(api): Shared,
    Managing(project): Managing,
    Query(listing): Query<Listing>,
) -> Listed<Token> {
    let (subject, slice) = (listing.subject.as_deref(), paging::slice(listing.cursor, listing.limit)?);
    subject.map(|subject| validate::label("subject", subject, LONGEST_NAME)).transpose()?;
    list(&api, (KeyKind::ProjectToken, project.as_str()), subject, slice).await
}

/// Revoke a person's tokens in a project, and those that they minted
#[utoipa::path(delete, path = "/v1/projects/{id}/tokens", tag = "access", params(("id" = ProjectId, Path), Revoking),
    responses((status = 204, description = "The person has none left.")))]
pub async fn revoke_subject_tokens(
    State(api): Shared,
    Managing(project): Managing,
    Query(Revoking { subject }): Query<Revoking>,
) -> Result<StatusCode, ApiError> {
    validate::label("subject", &subject, LONGEST_NAME)?;
    api.store.revoke_subject(&project, &subject).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Read a project's token
#[utoipa::path(get, path = "/v1/projects/{id}/tokens/{token}", tag = "access",
    params(("id" = ProjectId, Path), ("token" = String, Path, description = "The token's id.")),
    responses((status = 200, description = "The token, without its secret.", body = Token)))]
pub async fn get_project_token(
    State(api): Shared,
    Managing(project): Managing,
    Part(token): Part,
    _: Query<Nothing>,
) -> Result<Json<Token>, ApiError> {
    Ok(Json(view(&api, keys::find(&api, (KeyKind::ProjectToken, project.as_str()), &token).await?)))
}

/// Revoke a project's token, and those that it minted
#[utoipa::path(delete, path = "/v1/projects/{id}/tokens/{token}", tag = "access",
    params(("id" = ProjectId, Path), ("token" = String, Path, description = "The token's id.")),
    responses((status = 204, description = "It is revoked.")))]
pub async fn revoke_project_token(
    State(api): Shared,
    Managing(project): Managing,
    Part(token): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    keys::revoke(&api, (KeyKind::ProjectToken, project.as_str()), &token).await
}

/// The public key that project tokens are signed with
///
/// An arbiter reads it from here.
#[utoipa::path(get, path = "/.well-known/jwks.json", tag = "access", security(()),
    responses((status = 200, description = "A JSON Web Key Set.", body = KeySet)))]
pub async fn get_public_keys(State(api): Shared) -> Json<KeySet> {
    Json(KeySet::of(api.arbiter.public_key()))
}

fn operators(api: &Api) -> (KeyKind, &str) {
    (KeyKind::OperatorToken, &api.guard.mark)
}

fn ttl(seconds: Option<u64>, longest: u64) -> Result<Duration, ApiError> {
    validate::within("ttl_seconds", seconds.unwrap_or(DEFAULT_TTL), 1..=longest).map(Duration::from_secs)
}

/// The token expires no later than its minter, and is revoked with it.
async fn mint(
    api: &Api,
    caller: &Caller,
    grant: Grant,
    name: Option<String>,
    ttl: Duration,
) -> Created<Token> {
    let (key, minter) = (keys::record(grant, name), caller.key());
    let depth = minter.map_or(0, |minter| minter.depth + 1);
    if depth > MOST_MINTERS {
        return Err(forbidden(format!(
            "This token is the last of a chain of {MOST_MINTERS} minters, and can mint no more. Use a key."
        )));
    }
    let wanted = clock::after(key.created_at, ttl);
    let token = KeyRecord {
        id: format!("tok_{}", random::hex::<10>()),
        minter: minter.map(|minter| minter.id.clone()),
        depth,
        expires_at: Some(minter.and_then(|minter| minter.expires_at).map_or(wanted, |end| end.min(wanted))),
        ..key
    };
    let text = keys::issue(api, caller, &token).await?;
    Ok((StatusCode::CREATED, Json(Token { token: Some(text), ..view(api, token) })))
}

async fn list(api: &Api, collection: (KeyKind, &str), subject: Option<&str>, slice: Slice) -> Listed<Token> {
    let tokens = api.store.keys(collection, subject, &slice, clock::now()).await?;
    Ok(paging::page(tokens.into_iter().map(|token| view(api, token)).collect(), &slice, |token| {
        (token.created_at, &token.id)
    }))
}

fn view(api: &Api, token: KeyRecord) -> Token {
    let owner = token.grant.owner().map(str::to_owned);
    let (project, subject, role) = match token.grant {
        Grant::ProjectToken { project, subject, role, .. } => (Some(project), Some(subject), Some(role)),
        _ => (None, None, None),
    };
    Token {
        arbiter_url: project.as_ref().and(api.arbiter.public_url()).map(str::to_owned),
        id: token.id,
        owner,
        project,
        subject,
        role,
        name: token.name,
        created_at: token.created_at,
        expires_at: token.expires_at.unwrap_or(jiff::Timestamp::MAX),
        token: None,
    }
}
