//! The routes that need no token.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use utoipa::openapi::OpenApi;

use super::{Api, Shared};
use crate::{denial::Denial, metrics::METRICS, store::in_time};

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "operating", security(()),
    responses((status = 200, description = "It is.", body = String)))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether requests should be sent here
///
/// The answer is 503 while the database does not answer, and once a shutdown has begun. The
/// orchestrator is not asked.
#[utoipa::path(get, path = "/readyz", tag = "operating", security(()),
    responses((status = 200, description = "They should.", body = String)))]
pub async fn readyz(State(api): Shared) -> Result<&'static str, Denial> {
    if api.stopping.is_cancelled() {
        return Err(Denial::shutting_down());
    }
    probe(&api, api.store.ping()).await.map(|()| "ok\n").ok_or_else(Denial::store_unavailable)
}

/// This description
#[utoipa::path(get, path = "/openapi.json", tag = "operating", security(()),
    responses((status = 200, description = "An OpenAPI 3.1 document.", body = Object)))]
pub async fn openapi() -> Json<OpenApi> {
    Json(super::openapi())
}

pub async fn metrics(State(api): Shared) -> Response {
    let census = probe(&api, api.store.census()).await;
    match METRICS.render(census, api.desks.open_streams()) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn probe<T>(api: &Api, query: impl Future<Output = anyhow::Result<T>>) -> Option<T> {
    let answer = in_time(async {
        let _turn = api.probing.lock().await;
        query.await
    });
    answer
        .await
        .inspect_err(|error| tracing::warn!(error = format!("{error:#}"), "cannot read the database"))
        .ok()
}
