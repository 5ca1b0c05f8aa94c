//! What the API's streams of events have in common.

use axum::http::{HeaderMap, StatusCode};
pub use berth_service::stream::{frame, is_wanted, respond};
use futures::{FutureExt, future::BoxFuture};

use super::{Api, access::Caller, problem::ApiError};
use crate::feed::{MOST_STREAMS, MOST_STREAMS_OF_A_CALLER};

/// `Last-Event-ID`, or else `cursor`.
pub fn cursor(headers: &HeaderMap, cursor: Option<&str>) -> Result<Option<u64>, ApiError> {
    let resumed = headers.get("last-event-id").map(|value| value.to_str().unwrap_or("?"));
    let id = resumed.filter(|id| !id.is_empty()).or(cursor).map(str::parse).transpose();
    id.map_err(|_| ApiError::invalid("`cursor` and `Last-Event-ID` must be the id of an event, or 0."))
}

/// Gives why the caller's stream may not go on, once that is so.
pub fn end(api: &Api, caller: &Caller) -> BoxFuture<'static, ApiError> {
    let (ended, stopping) = (caller.ended(), api.stopping.clone());
    let end = async move {
        tokio::select! {
            why = ended => ApiError::from(why),
            () = stopping.cancelled() => {
                let detail = "The server is shutting down. Connect again with `Last-Event-ID`.";
                ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", detail)
            }
        }
    };
    end.boxed()
}

pub fn too_many() -> ApiError {
    let detail = format!(
        "A replica serves {MOST_STREAMS_OF_A_CALLER} event streams to one caller and {MOST_STREAMS} in all. \
         Close one, or read pages."
    );
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_streams", detail)
}
