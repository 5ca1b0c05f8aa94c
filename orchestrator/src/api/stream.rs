//! What the API's streams of events have in common.

use std::{convert::Infallible, time::Duration};

use axum::{
    http::{HeaderMap, StatusCode, header::ACCEPT},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use serde::Serialize;

use super::{Api, access::Caller, problem::ApiError};
use crate::feed::{MOST_STREAMS, MOST_STREAMS_OF_A_CALLER};

const HEARTBEAT: Duration = Duration::from_secs(15);

pub fn is_wanted(headers: &HeaderMap) -> bool {
    let mut accepts = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepts.any(|value| value.contains("text/event-stream"))
}

pub fn respond(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    let events = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new().interval(HEARTBEAT));
    // The header stops nginx from holding events back.
    ([("x-accel-buffering", "no")], events).into_response()
}

pub fn frame(name: &str, data: &impl Serialize) -> Event {
    Event::default().event(name).json_data(data).expect("the API's types are JSON")
}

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
