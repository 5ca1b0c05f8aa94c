//! Errors, as `application/problem+json`.

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use berth_protocol::api::{Fault, Problem};

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: String,
    detail: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), detail: detail.into() }
    }

    pub fn of_fault(status: StatusCode, fault: Fault) -> Self {
        Self { status, code: fault.code, detail: fault.detail }
    }

    /// Why the pusher could not do what was asked.
    pub fn of_pusher(fault: Fault) -> Self {
        let status = match fault.code.as_str() {
            "checkpoint_not_found" => StatusCode::NOT_FOUND,
            "forge_unavailable" | "forge_rate_limited" | "internal_error" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self::of_fault(status, fault)
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    pub fn too_large(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    }

    pub fn no_such_project() -> Self {
        let detail = "There is no such project. To find one by its canvas, use GET /v1/projects?canvas_id=.";
        Self::new(StatusCode::NOT_FOUND, "project_not_found", detail)
    }

    pub fn machine_unreachable(detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "machine_unreachable", detail)
    }

    pub fn into_problem(self) -> Problem {
        let title = self.status.canonical_reason().unwrap_or_default().to_owned();
        Problem { status: self.status.as_u16(), title, code: self.code, detail: self.detail }
    }
}

/// The cause goes to the log alone: it may name the database.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!(error = format!("{error:#}"), "a request failed");
        let detail = "The orchestrator cannot use its store at the moment. Try again; its log has the cause.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", detail)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.status;
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self.into_problem())).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
