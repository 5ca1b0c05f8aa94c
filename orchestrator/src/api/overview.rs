//! The installation at a glance, and what a project's machine uses.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response, sse},
};
use berth_protocol::{
    ProjectId,
    api::{Overview, Resources},
};
use futures::{
    Stream, StreamExt,
    stream::{iter, unfold},
};
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Operator, Viewing},
    events,
    extract::{Nothing, Query},
    problem::ApiError,
    stream::{self, frame},
    validate,
};
use crate::{feed::Place, metrics::KEPT_MINUTES};

const INTERVAL: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// How far `history` goes back: 1 to 10,080; 60 by default.
    minutes: Option<u64>,
}

/// Read or follow the state of the whole installation
///
/// It is up to a second old. With `Accept: text/event-stream` the answer is a stream: `overview` at
/// once and about every 2 seconds, and at the end `error` (`Problem`) with the reason.
#[utoipa::path(get, path = "/v1/overview", tag = "operating", params(Period),
    responses((status = 200, description = "The overview.",
        content((Overview = "application/json"), (String = "text/event-stream")))))]
pub async fn get_overview(
    State(api): Shared,
    _: Operator,
    caller: Caller,
    Query(period): Query<Period>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let minutes = validate::within("minutes", period.minutes.unwrap_or(60), 1..=KEPT_MINUTES)?;
    let first = api.overviews.get(minutes).await?;
    if !stream::is_wanted(&headers) {
        return Ok(Json(first).into_response());
    }
    let place = api.feed.admit(events::scope(&caller)).ok_or_else(stream::too_many)?;
    Ok(stream::respond(iter([frame("overview", &first)]).chain(follow(api, &caller, place, minutes))))
}

fn follow(
    api: Arc<Api>,
    caller: &Caller,
    place: Place,
    minutes: u64,
) -> impl Stream<Item = sse::Event> + use<> {
    unfold(Some((stream::end(&api, caller), api, place)), move |state| async move {
        let (mut end, api, place) = state?;
        let reading = async {
            sleep(INTERVAL).await;
            api.overviews.get(minutes).await
        };
        let next = tokio::select! {
            biased;
            why = &mut end => Err(why),
            overview = reading => overview.map_err(ApiError::from),
        };
        Some(match next {
            Ok(overview) => (frame("overview", &overview), Some((end, api, place))),
            Err(why) => (frame("error", &why.into_problem()), None),
        })
    })
}

/// Read what a project's machine uses
///
/// The figures are the machine's own word. Asking does not count as activity.
#[utoipa::path(get, path = "/v1/projects/{id}/resources", tag = "machine", params(("id" = ProjectId, Path)),
    responses((status = 200, description = "Its CPU, memory and disk.", body = Resources)))]
pub async fn get_resources(
    State(api): Shared,
    Viewing(id): Viewing,
    _: Query<Nothing>,
) -> Result<Json<Resources>, ApiError> {
    let project = api.project(&id).await?;
    if project.spec.paired_only {
        return Err(ApiError::no_cloud_machine());
    }
    let Some(machine) = project.machine else {
        let detail =
            format!("The project is {} and has no machine. Ask when it is running.", project.lifecycle.state);
        return Err(ApiError::new(StatusCode::CONFLICT, "project_not_running", detail));
    };
    match timeout(ANSWER_LIMIT, api.links.resources(&machine.id)).await {
        Ok(Ok(resources)) => Ok(Json(resources)),
        _ => Err(ApiError::machine_unreachable("The machine did not say what it uses. Try again.")),
    }
}
