//! Lifecycle events, as pages or as a stream.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header::ACCEPT},
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use berth_protocol::{
    ProjectId,
    api::{Event, Page},
};
use futures::{FutureExt, Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Scope},
    extract::Query,
    problem::ApiError,
    validate,
};
use crate::{
    feed::{Follower, MOST_STREAMS, MOST_STREAMS_OF_A_CALLER},
    store::{EventFilter, EventSpan},
};

const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    #[serde(alias = "project")]
    project_id: Option<ProjectId>,
    owner: Option<String>,
    /// Begin after the event with this id. 0 is the oldest that is kept, where a page begins by
    /// default. A stream begins with the next event by default.
    cursor: Option<String>,
    /// For a page: 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// List or follow lifecycle events, oldest first
///
/// With `Accept: text/event-stream` the answer is a stream: `ready`, then each `Event` under its
/// type, and at the end `error` (`Problem`) with the reason. A cursor whose next events are no longer
/// kept is a 410.
#[utoipa::path(get, path = "/v1/events", tag = "events",
    params(Listing, ("Last-Event-ID" = Option<String>, Header, description = "Takes the place of `cursor`.")),
    responses((status = 200, description = "The events that the caller may see.",
        content((Page<Event> = "application/json"), (String = "text/event-stream")))))]
pub async fn list_events(
    State(api): Shared,
    caller: Caller,
    Query(listing): Query<Listing>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let limit = validate::within("limit", listing.limit.unwrap_or(100), 1..=500)? as usize;
    let resumed = headers.get("last-event-id").map(|value| value.to_str().unwrap_or("?"));
    let cursor =
        resumed.filter(|id| !id.is_empty()).or(listing.cursor.as_deref()).map(read_cursor).transpose()?;
    let scope = scope(&caller);
    let filter = narrowed(&scope, listing)?;

    // So that what the caller has just done is in the log.
    let EventSpan { horizon, head } = api.store.number_events().await?;
    let after = match cursor {
        Some(0) => Some(horizon),
        Some(cursor) if cursor < horizon => return Err(expired()),
        Some(cursor) if cursor > head => {
            let detail = "No event has had this id. If the database was restored, list the projects to catch up \
                          and begin again without a cursor.";
            return Err(ApiError::new(StatusCode::GONE, "cursor_unknown", detail));
        }
        cursor => cursor,
    };

    let mut accepts = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    if accepts.any(|value| value.contains("text/event-stream")) {
        let after = after.unwrap_or(head);
        let follower = api.feed.follow(scope, filter, after).ok_or_else(too_many_streams)?;
        let events = Sse::new(follow(&api, &caller, follower, after));
        // The header stops nginx from holding events back.
        let events = ([("x-accel-buffering", "no")], events.keep_alive(KeepAlive::new().interval(HEARTBEAT)));
        return Ok(events.into_response());
    }
    let records =
        api.store.events(&filter, after.unwrap_or(horizon), head, limit + 1).await?.ok_or_else(expired)?;
    let more = records.len() > limit;
    let items: Vec<_> = records.into_iter().take(limit).map(|record| record.event).collect();
    let next_cursor = items.last().filter(|_| more).map(|event| event.id.to_string());
    Ok(Json(Page { items, next_cursor }).into_response())
}

/// It is polled only when the reader has room, so a slow one holds one batch and nothing else.
fn follow(
    api: &Arc<Api>,
    caller: &Caller,
    follower: Follower,
    after: u64,
) -> impl Stream<Item = Result<sse::Event, Infallible>> + use<> {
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
    let batches = stream::unfold(Some((follower, end.boxed())), |state| async move {
        let (mut follower, mut end) = state?;
        let next = tokio::select! {
            biased;
            why = &mut end => Err(why),
            events = follower.next() => events.ok_or_else(expired),
        };
        Some(match next {
            Ok(events) => {
                let frames = events.iter().map(|event| frame(&event.kind, event).id(event.id.to_string()));
                (frames.collect(), Some((follower, end)))
            }
            Err(why) => (vec![frame("error", &why.into_problem())], None),
        })
    });
    // Its id lets a reader resume that has had no event yet.
    let ready = frame("ready", &serde_json::json!({"cursor": after.to_string()})).id(after.to_string());
    stream::iter([ready]).chain(batches.flat_map(stream::iter)).map(Ok)
}

fn frame(name: &str, data: &impl Serialize) -> sse::Event {
    sse::Event::default().event(name).json_data(data).expect("the API's types are JSON")
}

fn scope(caller: &Caller) -> EventFilter {
    let all = EventFilter::default();
    match caller.scope() {
        Scope::All => all,
        Scope::Application(id) => EventFilter { application: Some(id), ..all },
        Scope::Owner(id) => EventFilter { owner: Some(id), ..all },
        Scope::Project(id) => EventFilter { project: Some(id), ..all },
    }
}

fn narrowed(scope: &EventFilter, listing: Listing) -> Result<EventFilter, ApiError> {
    listing.owner.as_deref().map(|owner| validate::label("owner", owner, 200)).transpose()?;
    if scope.owner.is_some() && listing.owner.is_some() && scope.owner != listing.owner {
        return Err(super::access::no_such_owner());
    }
    if scope.project.is_some() && listing.project_id.is_some() && scope.project != listing.project_id {
        return Err(ApiError::no_such_project());
    }
    let EventFilter { application, owner, project } = scope.clone();
    Ok(EventFilter { application, owner: owner.or(listing.owner), project: project.or(listing.project_id) })
}

fn read_cursor(text: &str) -> Result<u64, ApiError> {
    text.parse()
        .map_err(|_| ApiError::invalid("`cursor` and `Last-Event-ID` must be the id of an event, or 0."))
}

fn expired() -> ApiError {
    let detail = "Events after this cursor are older than the operator keeps them. List the projects to catch \
                  up, and begin again with the cursor 0.";
    ApiError::new(StatusCode::GONE, "cursor_expired", detail)
}

fn too_many_streams() -> ApiError {
    let detail = format!(
        "A replica serves {MOST_STREAMS_OF_A_CALLER} event streams to one caller and {MOST_STREAMS} in all. \
         Close one, or read pages."
    );
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_streams", detail)
}
