//! The metrics on the API's port, for an installation that has given them none of their own.

use axum::{extract::State, http::StatusCode, response::Response};

use super::{Shared, access::Operator, problem::ApiError};

/// Prometheus metrics
///
/// With `BERTH_METRICS_LISTEN` they are at that address instead, and the answer here is 404.
#[utoipa::path(get, path = "/metrics", tag = "operating",
    responses((status = 200, description = "Prometheus's text format.", body = String)))]
pub async fn metrics(State(api): Shared, _: Operator) -> Result<Response, ApiError> {
    let Some(scraper) = &api.scraper else {
        let detail = "This server has its metrics at BERTH_METRICS_LISTEN. Ask there, with no key.";
        return Err(ApiError::new(StatusCode::NOT_FOUND, "metrics_elsewhere", detail));
    };
    Ok(scraper.scrape().await)
}
