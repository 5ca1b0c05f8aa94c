//! Applications: the back ends that create owners and act for them.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use berth_protocol::api::{Application, CreateApplication, Page};

use super::{
    Api, Shared,
    access::{Caller, Operator, Scope, forbidden, is_id, parameter},
    extract::{Body, Nothing, Query},
    keys::{self, Created, Once},
    paging::{self, Listed, Paging},
    problem::ApiError,
    secret, validate,
};
use crate::{
    clock, random,
    store::{Grant, Whose},
};

/// The path's `{application}`, which is the caller unless the operator is.
pub struct ForApplication(pub Application);

impl FromRequestParts<Arc<Api>> for ForApplication {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let unknown = || {
            let detail = "There is no such application. GET /v1/applications lists them.";
            ApiError::new(StatusCode::NOT_FOUND, "application_not_found", detail)
        };
        let caller = Caller::from_request_parts(parts, api).await?;
        let id = parameter(parts, "application").await.filter(|id| is_id(id)).ok_or_else(unknown)?;
        match caller.scope() {
            Scope::All => {}
            Scope::Application(own) if own == id => {}
            Scope::Application(_) => return Err(unknown()),
            _ => return Err(forbidden("Only the operator's key or the application's own may do this.")),
        }
        let application = api.store.application(&id).await?.ok_or_else(unknown)?;
        caller.concerns(Whose { application: Some(id), owner: None });
        Ok(Self(application))
    }
}

/// Create an application
#[utoipa::path(post, path = "/v1/applications", tag = "access", params(Once), request_body = CreateApplication,
    responses((status = 201, description = "The application, with its first key, which is not shown again.", body = Application)))]
pub async fn create_application(
    State(api): Shared,
    _: Operator,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateApplication>,
) -> Created<Application> {
    validate::label("name", &request.name, keys::LONGEST_NAME)?;
    let (id, created_at) = (format!("app_{}", random::hex::<10>()), clock::now());
    let key = keys::record(Grant::ApplicationKey { application: id.clone() }, None);
    let text = api.guard.stamp.issue(&key.grant);
    let hash = secret::hash(&text);
    let application = Application { id: id.clone(), name: request.name, created_at, key: Some(text) };
    api.store.add_application(&application, &key, &hash).await?;
    caller.made(&id);
    caller.concerns(Whose { application: Some(id), owner: None });
    Ok((StatusCode::CREATED, Json(application)))
}

/// List applications, oldest first
#[utoipa::path(get, path = "/v1/applications", tag = "access", params(Paging),
    responses((status = 200, description = "A page of applications.", body = Page<Application>)))]
pub async fn list_applications(
    State(api): Shared,
    _: Operator,
    Query(query): Query<Paging>,
) -> Listed<Application> {
    let slice = paging::slice(query.cursor, query.limit)?;
    Ok(paging::page(api.store.applications(&slice).await?, &slice, |item| (item.created_at, &item.id)))
}

/// Read an application
#[utoipa::path(get, path = "/v1/applications/{application}", tag = "access", params(("application" = String, Path)),
    responses((status = 200, description = "The application.", body = Application)))]
pub async fn get_application(
    ForApplication(application): ForApplication,
    _: Query<Nothing>,
) -> Json<Application> {
    Json(application)
}

/// Delete an application and its keys
///
/// The answer is 409 while it has owners.
#[utoipa::path(delete, path = "/v1/applications/{application}", tag = "access", params(("application" = String, Path)),
    responses((status = 204, description = "It is deleted.")))]
pub async fn delete_application(
    State(api): Shared,
    ForApplication(application): ForApplication,
    _: Operator,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    if !api.store.delete_application(&application.id).await? {
        let detail = "The application still has owners. Delete them first, or only revoke its keys.";
        return Err(ApiError::new(StatusCode::CONFLICT, "application_has_owners", detail));
    }
    Ok(StatusCode::NO_CONTENT)
}
