//! The routes that need no key.

use std::time::Duration;

use axum::{Json, extract::State, http::StatusCode};
use utoipa::openapi::OpenApi;

use super::{Shared, problem::ApiError};

const PING_LIMIT: Duration = Duration::from_secs(5);

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "operating", security(()),
    responses((status = 200, description = "It is.", body = String)))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether requests should be sent here
///
/// The answer is 503 while the store does not answer, and once a shutdown has begun. The forge and
/// the runtime are not asked: the API works without them.
#[utoipa::path(get, path = "/readyz", tag = "operating", security(()),
    responses((status = 200, description = "They should.", body = String)))]
pub async fn readyz(State(api): Shared) -> Result<&'static str, ApiError> {
    if api.stopping.is_cancelled() {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "shutting_down",
            "The server is shutting down.",
        ));
    }
    tokio::time::timeout(PING_LIMIT, api.store.ping()).await.map_err(anyhow::Error::from)??;
    Ok("ok\n")
}

/// This description
#[utoipa::path(get, path = "/openapi.json", tag = "operating", security(()),
    responses((status = 200, description = "An OpenAPI 3.1 document.", body = Object)))]
pub async fn openapi() -> Json<OpenApi> {
    Json(super::openapi())
}
