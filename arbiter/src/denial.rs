//! The ways of saying no.

use axum::{
    Json,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use berth_protocol::api::{Conflict, ConflictProblem, Problem};
use berth_service::problem::{MEDIA_TYPE, Refusal};

const LONGEST_QUOTE: usize = 200;
const CONFLICTS_IN_WORDS: usize = 3;

#[derive(Debug, Clone)]
pub struct Denial {
    pub problem: Problem,
    pub conflicts: Vec<Conflict>,
}

impl Denial {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Refusal::new(status, code, detail).into()
    }

    pub fn conflict(conflicts: Vec<Conflict>) -> Self {
        let advice = "Wait for that, or have an admin release it.";
        Self::in_the_way("reservation_conflict", conflicts, advice)
    }

    pub fn deadlock(conflicts: Vec<Conflict>) -> Self {
        let advice = "Waiting would never end, because what you hold is waited for in turn. \
                      Release it, and then reserve all that you need at once.";
        Self::in_the_way("reservation_deadlock", conflicts, advice)
    }

    fn in_the_way(code: &str, conflicts: Vec<Conflict>, advice: &str) -> Self {
        let mut sentences: Vec<_> = conflicts.iter().take(CONFLICTS_IN_WORDS).map(in_words).collect();
        if conflicts.len() > CONFLICTS_IN_WORDS {
            sentences.push("More is in the way.".to_owned());
        }
        Self {
            conflicts,
            ..Self::new(StatusCode::CONFLICT, code, format!("{} {advice}", sentences.join(" ")))
        }
    }

    pub fn over_limit(code: &str, detail: String) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, code, detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn expired() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "token_expired", "The token has expired. Ask for a new one.")
    }

    pub fn revoked() -> Self {
        let detail =
            "The token was revoked, or the work that it was signed for has ended. Ask for a new one.";
        Self::new(StatusCode::UNAUTHORIZED, "key_revoked", detail)
    }

    pub fn no_such_reservation() -> Self {
        let detail =
            "There is no such reservation. If it has expired or was released, reserve its paths again.";
        Self::new(StatusCode::NOT_FOUND, "reservation_not_found", detail)
    }

    pub fn key_reused() -> Self {
        let detail = "This Idempotency-Key was used for other paths. Use a new key.";
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", detail)
    }

    pub fn superseded() -> Self {
        let detail =
            "A later call with this Idempotency-Key has taken this one's place, and gets the answer.";
        Self::new(StatusCode::CONFLICT, "request_in_progress", detail)
    }

    pub fn shutting_down() -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "shutting_down",
            "The arbiter is shutting down. Try again.",
        )
    }

    /// The cause goes to the log alone: it may name the database.
    pub fn store_unavailable() -> Self {
        let detail = "The arbiter cannot use its database at the moment. Try again; its log has the cause.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", detail)
    }
}

fn in_words(conflict: &Conflict) -> String {
    let Conflict { holder, paths, expires_at, .. } = conflict;
    let verb = if conflict.reservation_id.is_some() { "holds" } else { "is ahead in the queue for" };
    let first = paths.first().map(|path| quote(path)).unwrap_or_default();
    let rest = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
    format!("{} {verb} {first}{rest} until {expires_at:.0}.", holder.name)
}

/// A caller's path, cut short, and with nothing in it that a terminal would obey.
pub fn quote(path: &str) -> String {
    let shown = &path[..path.floor_char_boundary(LONGEST_QUOTE)];
    let cut = if shown.len() < path.len() { "…" } else { "" };
    format!("`{}{cut}`", shown.replace(char::is_control, "\u{fffd}"))
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self { problem: refusal.into_problem(), conflicts: Vec::new() }
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let Self { problem, conflicts } = self;
        let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if conflicts.is_empty() {
            return Refusal::new(status, &problem.code, problem.detail).into_response();
        }
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(ConflictProblem::new(problem, conflicts))).into_response()
    }
}
