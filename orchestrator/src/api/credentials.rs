//! Connecting credentials to a project.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    ProjectId,
    api::{Credential, Page, PutCredential},
};

use super::{
    Shared,
    access::{Managing, Working},
    extract::{Body, Nothing, Part, Query},
    problem::ApiError,
    validate,
};
use crate::store::Change;

/// List a project's credentials
///
/// Their values are never read back.
#[utoipa::path(get, path = "/v1/projects/{id}/credentials", tag = "machine", params(("id" = ProjectId, Path)),
    responses((status = 200, description = "All of them, in one page.", body = Page<Credential>)))]
pub async fn list_credentials(
    State(api): Shared,
    Working(id): Working,
    _: Query<Nothing>,
) -> Result<Json<Page<Credential>>, ApiError> {
    let credentials = api.project(&id).await?.spec.credentials;
    let items =
        credentials.names().map(|(name, persist)| Credential { name: name.to_owned(), persist }).collect();
    Ok(Json(Page { items, next_cursor: None }))
}

/// Connect a credential
///
/// It is a variable of the commands that start from now on, and is masked in all that is saved.
#[utoipa::path(put, path = "/v1/projects/{id}/credentials/{name}", tag = "machine",
    params(("id" = ProjectId, Path), ("name" = String, Path)), request_body = PutCredential,
    responses((status = 200, description = "It is connected.", body = Credential)))]
pub async fn put_credential(
    State(api): Shared,
    Managing(id): Managing,
    Part(name): Part,
    _: Query<Nothing>,
    Body(credential): Body<PutCredential>,
) -> Result<Json<Credential>, ApiError> {
    let persist = credential.persist.unwrap_or_default();
    api.write(&id, |project, _| {
        let mut spec = project.spec.clone();
        spec.credentials.connect(&name, credential.value.clone(), persist);
        validate::credential(&name, &credential.value, spec.credentials.names().count())?;
        validate::spec(&spec)?;
        Ok(Change { spec: Some(spec), ..project.lifecycle.clone().into() })
    })
    .await?;
    Ok(Json(Credential { name, persist }))
}

/// Remove a credential
///
/// Commands that run keep it, so it stays masked until the project closes.
#[utoipa::path(delete, path = "/v1/projects/{id}/credentials/{name}", tag = "machine",
    params(("id" = ProjectId, Path), ("name" = String, Path)), responses((status = 204, description = "It is removed.")))]
pub async fn delete_credential(
    State(api): Shared,
    Managing(id): Managing,
    Part(name): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    api.write(&id, |project, _| {
        let mut spec = project.spec.clone();
        if !spec.credentials.disconnect(&name) {
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "credential_not_found",
                "The project has no such credential.",
            ));
        }
        Ok(Change { spec: Some(spec), ..project.lifecycle.clone().into() })
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}
