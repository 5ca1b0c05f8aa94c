//! Errors, as `application/problem+json`.

use std::time::Duration;

use axum::{
    Json,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use berth_protocol::api::{Conflict, ConflictProblem, Fault, Problem};
pub use berth_service::problem::MEDIA_TYPE;
use berth_service::problem::Refusal;

use crate::store::{OverQuota, ProjectGone};

/// Nobody knows when one of the owner's projects will close, so this is only a fair pace to ask at.
const QUOTA_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct ApiError {
    refusal: Refusal,
    conflicts: Vec<Conflict>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Refusal::new(status, code, detail).into()
    }

    pub fn of_fault(status: StatusCode, fault: Fault) -> Self {
        Self::new(status, &fault.code, fault.detail)
    }

    /// For a 429 or a 503. It is rounded up to whole seconds.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { refusal: self.refusal.retry_after(wait), ..self }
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
        Refusal::invalid(detail).into()
    }

    pub fn too_large(detail: impl Into<String>) -> Self {
        Refusal::too_large(detail).into()
    }

    pub fn no_such_project() -> Self {
        let detail = "There is no such project. To find one by its canvas, use GET /v1/projects?canvas_id=.";
        Self::new(StatusCode::NOT_FOUND, "project_not_found", detail)
    }

    pub fn no_cloud_machine() -> Self {
        let detail = "The project has `cloud: false`, and so no cloud machine and no repository. It takes only \
                      agents with the `machine_id` of a paired machine, and requests to them.";
        Self::new(StatusCode::CONFLICT, "project_not_running", detail)
    }

    pub fn machine_unreachable(detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "machine_unreachable", detail)
    }

    /// Why the arbiter did not grant what a change needs.
    pub fn of_arbiter(ConflictProblem { problem, conflicts, .. }: ConflictProblem) -> Self {
        let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        Self { conflicts, ..Self::new(status, &problem.code, problem.detail) }
    }

    pub fn into_problem(self) -> Problem {
        self.refusal.into_problem()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, conflicts: Vec::new() }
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
        if self.conflicts.is_empty() {
            return self.refusal.into_response();
        }
        let body = ConflictProblem::new(self.refusal.into_problem(), self.conflicts);
        (StatusCode::CONFLICT, [(CONTENT_TYPE, MEDIA_TYPE)], Json(body)).into_response()
    }
}
