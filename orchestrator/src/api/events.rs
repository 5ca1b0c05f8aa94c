//! Lifecycle events, as pages or as a stream.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response, sse},
};
use berth_protocol::{
    ProjectId,
    api::{Event, Page},
};
use futures::{
    Stream, StreamExt,
    stream::{iter, unfold},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Scope},
    extract::Query,
    problem::ApiError,
    stream::{self, frame},
    validate,
};
use crate::{
    feed::Follower,
    store::{EventFilter, EventSpan},
};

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
    let cursor = stream::cursor(&headers, listing.cursor.as_deref())?;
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

    if stream::is_wanted(&headers) {
        let after = after.unwrap_or(head);
        let follower = api.feed.follow(scope, filter, after).ok_or_else(stream::too_many)?;
        return Ok(stream::respond(follow(&api, &caller, follower, after)));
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
    api: &Api,
    caller: &Caller,
    follower: Follower,
    after: u64,
) -> impl Stream<Item = sse::Event> + use<> {
    let batches = unfold(Some((follower, stream::end(api, caller))), |state| async move {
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
    iter([ready]).chain(batches.flat_map(iter))
}

pub(super) fn scope(caller: &Caller) -> EventFilter {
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

fn expired() -> ApiError {
    let detail = "Events after this cursor are older than the operator keeps them. List the projects to catch \
                  up, and begin again with the cursor 0.";
    ApiError::new(StatusCode::GONE, "cursor_expired", detail)
}
