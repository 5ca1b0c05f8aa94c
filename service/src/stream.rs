//! Server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    http::{HeaderMap, header::ACCEPT},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures::{Stream, StreamExt};
use serde::Serialize;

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
