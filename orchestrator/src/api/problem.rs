//! Errors, as `application/problem+json`.

use std::time::Duration;

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use berth_protocol::api::{Fault, Problem};

use crate::store::{OverQuota, ProjectGone};

pub const MEDIA_TYPE: &str = "application/problem+json";
/// Nobody knows when one of the owner's projects will close, so this is only a fair pace to ask at.
const QUOTA_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: String,
    detail: String,
    retry_seconds: u32,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), detail: detail.into(), retry_seconds: 1 }
    }

    pub fn of_fault(status: StatusCode, fault: Fault) -> Self {
        Self::new(status, &fault.code, fault.detail)
    }

    /// For a 429 or a 503. It is rounded up to whole seconds.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_seconds: (wait.as_secs_f64().ceil() as u32).max(1), ..self }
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
        if let Some(OverQuota(quota)) = error.downcast_ref() {
            let detail = format!(
                "The owner's quota of open projects, blocked ones included, is {quota}. Close one, or ask for a higher `max_machines`."
            );
            return Self::new(StatusCode::TOO_MANY_REQUESTS, "quota_exceeded", detail)
                .retry_after(QUOTA_RETRY);
        }
        if error.is::<ProjectGone>() {
            return Self::no_such_project();
        }
        tracing::error!(error = format!("{error:#}"), "a request failed");
        let detail = "The orchestrator cannot use its store at the moment. Try again; its log has the cause.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", detail)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, retry_seconds) = (self.status, self.retry_seconds);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self.into_problem())).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, retry_seconds.into()))
            }
            _ => None,
        };
        response.headers_mut().extend(advice);
        response
    }
}
