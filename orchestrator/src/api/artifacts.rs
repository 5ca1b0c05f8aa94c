//! Serving the files that replies named. An agent wrote them, so none may run as a page of ours.

use axum::{
    extract::State,
    http::{
        StatusCode,
        header::{
            CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
        },
    },
    response::{IntoResponse, Response},
};
use berth_protocol::{
    ArtifactId, RequestId,
    api::{Artifact, Page},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Shared,
    access::{Managing, Viewing},
    extract::{Nothing, Part, Query},
    paging::{self, Listed},
    problem::ApiError,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    request_id: Option<RequestId>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// List a project's artifacts, oldest first
#[utoipa::path(get, path = "/v1/projects/{id}/artifacts", tag = "agents", params(("id" = String, Path), Listing),
    responses((status = 200, description = "A page of artifacts.", body = Page<Artifact>)))]
pub async fn list_artifacts(
    State(api): Shared,
    Viewing(id): Viewing,
    Query(listing): Query<Listing>,
) -> Listed<Artifact> {
    let slice = paging::slice(listing.cursor, listing.limit)?;
    let artifacts = api.store.artifacts(&id, listing.request_id.as_ref(), &slice).await?;
    Ok(paging::page(artifacts, &slice, |artifact| (artifact.created_at, artifact.id.as_str())))
}

/// Download an artifact
///
/// It is the file as it was when the request ended, and needs no machine.
#[utoipa::path(get, path = "/v1/projects/{id}/artifacts/{artifact}", tag = "agents",
    params(("id" = String, Path), ("artifact" = String, Path)),
    responses((status = 200, description = "Its bytes.", content_type = "application/octet-stream")))]
pub async fn get_artifact(
    State(api): Shared,
    Viewing(id): Viewing,
    Part(artifact): Part,
    _: Query<Nothing>,
) -> Result<Response, ApiError> {
    let found = api.store.artifact(&id, &artifact_id(&artifact)?).await?;
    let (artifact, content) = found.ok_or_else(no_such_artifact)?;
    let name = utf8_percent_encode(artifact.path.rsplit('/').next().unwrap_or_default(), ESCAPED);
    let disposition = format!("attachment; filename*=UTF-8''{name}");
    let headers = [
        (CONTENT_TYPE, inert(&artifact.media_type)),
        (CONTENT_DISPOSITION, &disposition),
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, content).into_response())
}

/// Delete an artifact
///
/// Its event stays in the timeline.
#[utoipa::path(delete, path = "/v1/projects/{id}/artifacts/{artifact}", tag = "agents",
    params(("id" = String, Path), ("artifact" = String, Path)),
    responses((status = 204, description = "It is deleted.")))]
pub async fn delete_artifact(
    State(api): Shared,
    Managing(id): Managing,
    Part(artifact): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    let deleted = api.store.delete_artifact(&id, &artifact_id(&artifact)?).await?;
    deleted.then_some(StatusCode::NO_CONTENT).ok_or_else(no_such_artifact)
}

/// A `blob:` URL keeps the type and loses the other headers, so no type that can hold a script is given.
fn inert(media_type: &str) -> &str {
    match media_type {
        "image/png" | "image/jpeg" | "image/gif" | "image/webp" | "application/json" => media_type,
        "text/plain" | "text/markdown" | "text/csv" => media_type,
        _ => "application/octet-stream",
    }
}

fn artifact_id(text: &str) -> Result<ArtifactId, ApiError> {
    text.parse().map_err(|_| no_such_artifact())
}

fn no_such_artifact() -> ApiError {
    let detail = "The project has no such artifact, or no longer keeps it. GET its /artifacts to list them.";
    ApiError::new(StatusCode::NOT_FOUND, "artifact_not_found", detail)
}
