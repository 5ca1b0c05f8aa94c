//! A project's timeline, as pages or as a stream.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use berth_protocol::{
    ProjectId, RequestId,
    api::{Page, TimelineEvent},
};
use futures::{
    StreamExt,
    stream::{iter, unfold},
};
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Scope, Viewing},
    extract::Query,
    problem::ApiError,
    stream::{self, frame},
    validate,
};
use crate::{
    feed::Place,
    signals::Watch,
    store::{EventFilter, Start, Stretch, Unreadable},
};

/// What a slow reader holds in memory.
const BATCH: usize = 100;
/// In case a signal from another replica was lost.
const LOOK_ANYWAY: Duration = Duration::from_secs(5);
const TROUBLE_PAUSE: Duration = Duration::from_secs(2);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// Only this request's events.
    request_id: Option<RequestId>,
    /// Begin after the event with this id. 0, the default, is the oldest that is kept.
    cursor: Option<String>,
    /// Without a cursor, begin this many events before the end: 1 to 500.
    last: Option<u64>,
    /// For a page: 1 to 500; 100 by default, or `last`.
    limit: Option<u64>,
}

/// List or follow a project's timeline, oldest first
///
/// With `Accept: text/event-stream` the answer is a stream: each `TimelineEvent` under its type, and at
/// the end `error` (`Problem`) with the reason. A cursor whose next events are no longer kept is a 410.
#[utoipa::path(get, path = "/v1/projects/{id}/events", tag = "agents",
    params(("id" = ProjectId, Path), Listing,
        ("Last-Event-ID" = Option<String>, Header, description = "Takes the place of `cursor`.")),
    responses((status = 200, description = "The events.",
        content((Page<TimelineEvent> = "application/json"), (String = "text/event-stream")))))]
pub async fn list_timeline(
    State(api): Shared,
    Viewing(project): Viewing,
    caller: Caller,
    Query(listing): Query<Listing>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let last = listing.last.map(|last| validate::within("last", last, 1..=500)).transpose()?;
    let limit = validate::within("limit", listing.limit.or(last).unwrap_or(100), 1..=500)? as usize;
    let start = match (stream::cursor(&headers, listing.cursor.as_deref())?, last) {
        (Some(id @ 1..), _) => Start::After(id),
        (None, Some(last)) => Start::Last(last),
        _ => Start::Oldest,
    };
    let (request, watch) = (listing.request_id, api.signals.watch(&project));
    let first = api.store.timeline(&project, request.as_ref(), start, limit).await??;
    if !stream::is_wanted(&headers) {
        let next_cursor = first.more.then(|| first.reached.to_string());
        return Ok(Json(Page { items: first.events, next_cursor }).into_response());
    }
    // A canvas's back end follows many projects, and has the allowance for each.
    let scope = match caller.scope() {
        Scope::All | Scope::Application(_) => {
            EventFilter { project: Some(project.clone()), ..Default::default() }
        }
        _ => super::events::scope(&caller),
    };
    let _place = api.feed.admit(scope).ok_or_else(stream::too_many)?;
    let end = stream::end(&api, &caller);
    let follower = Follower { api, project, request, watch, next: first, _place };
    let batches = unfold(Some((follower, end)), async |state| {
        let (mut follower, mut end) = state?;
        let next = tokio::select! {
            biased;
            why = &mut end => Err(why),
            events = follower.next() => events.map_err(ApiError::from),
        };
        Some(match next {
            Ok(events) => {
                let frames = events.iter().map(|event| frame(&event.kind, event).id(event.id.to_string()));
                (frames.collect(), Some((follower, end)))
            }
            Err(why) => (vec![frame("error", &why.into_problem())], None),
        })
    });
    Ok(stream::respond(batches.flat_map(iter)))
}

struct Follower {
    api: Arc<Api>,
    project: ProjectId,
    request: Option<RequestId>,
    watch: Watch,
    /// What has been read and not yet sent.
    next: Stretch,
    _place: Place,
}

impl Follower {
    /// Waits for at least one event, through any outage of the store.
    async fn next(&mut self) -> Result<Vec<TimelineEvent>, Unreadable> {
        while self.next.events.is_empty() {
            if !self.next.more {
                let _ = timeout(LOOK_ANYWAY, self.watch.signalled()).await;
            }
            let start = Start::After(self.next.reached);
            match self.api.store.timeline(&self.project, self.request.as_ref(), start, BATCH).await {
                Ok(stretch) => self.next = stretch?,
                Err(_) => sleep(TROUBLE_PAUSE).await,
            }
        }
        Ok(std::mem::take(&mut self.next.events))
    }
}

impl From<Unreadable> for ApiError {
    fn from(why: Unreadable) -> Self {
        let (code, cause) = match why {
            Unreadable::NoSuchProject => return Self::no_such_project(),
            Unreadable::Expired => {
                ("cursor_expired", "Events after this cursor are older than the operator keeps them.")
            }
            Unreadable::BeyondTheEnd => ("cursor_unknown", "No event of this project has had this id."),
        };
        Self::new(StatusCode::GONE, code, format!("{cause} Begin again without a cursor."))
    }
}
