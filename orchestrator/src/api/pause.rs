//! What the operator does in a long outage of the forge: pausing opens, and freeing blocked machines.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::api::{Freeing, KeptBlocked, Pause, ProjectState, PutPause};

use super::{
    Api, Shared,
    access::Operator,
    extract::{Body, Nothing, Query},
    problem::ApiError,
    validate,
};
use crate::{
    clock,
    lifecycle::Obstacle,
    project::Project,
    store::{Cursor, Filter},
};

const PAGE: u32 = 200;

/// Say whether opens are paused
#[utoipa::path(get, path = "/v1/pause", tag = "machines",
    responses((status = 200, description = "The pause, if there is one.", body = Pause)))]
pub async fn get_pause(State(api): Shared, _: Operator, _: Query<Nothing>) -> Result<Json<Pause>, ApiError> {
    api.pause().await.map(Json)
}

/// Pause opens
///
/// On every replica, and across restarts, a create or an open that needs a new machine is answered
/// with 503 `opens_paused`. Open projects go on, and a lost machine is still replaced.
#[utoipa::path(put, path = "/v1/pause", tag = "machines", request_body = Option<PutPause>,
    responses((status = 200, description = "The pause.", body = Pause)))]
pub async fn pause_opens(
    State(api): Shared,
    _: Operator,
    _: Query<Nothing>,
    Body(request): Body<PutPause>,
) -> Result<Json<Pause>, ApiError> {
    request.note.as_deref().map(|note| validate::label("note", note, 500)).transpose()?;
    api.store.begin_pause(request.note, clock::now()).await?;
    tracing::warn!("opens are paused");
    api.pause().await.map(Json)
}

/// Resume opens
#[utoipa::path(delete, path = "/v1/pause", tag = "machines",
    responses((status = 200, description = "There is no pause.", body = Pause)))]
pub async fn resume_opens(
    State(api): Shared,
    _: Operator,
    _: Query<Nothing>,
) -> Result<Json<Pause>, ApiError> {
    api.store.end_pause().await?;
    tracing::info!("opens are resumed");
    api.pause().await.map(Json)
}

/// Free the machines of blocked projects
///
/// Each project that only the forge holds up is closed with `keep_saved`. If its last scan then finds
/// a file that cannot be saved, it is blocked again and keeps its machine. The answer does not wait.
#[utoipa::path(post, path = "/v1/machines/free-blocked", tag = "machines",
    responses((status = 200, description = "What becomes of each blocked project.", body = Freeing)))]
pub async fn free_blocked_machines(
    State(api): Shared,
    _: Operator,
    _: Query<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<Freeing>, ApiError> {
    // In a task of its own, because hanging up cancels nothing.
    let freeing = tokio::spawn(async move { api.free_blocked().await });
    freeing.await.map_err(anyhow::Error::from)?.map(Json)
}

impl Api {
    /// Fails during a pause.
    pub(super) async fn allow_opening(&self) -> Result<(), ApiError> {
        let Some(pause) = self.store.pause().await? else { return Ok(()) };
        let note = pause.note.map(|note| format!(" The operator says: {note}")).unwrap_or_default();
        let detail =
            format!("The operator has paused opens since {:.0}. Try again later.{note}", pause.since);
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "opens_paused", detail))
    }

    async fn pause(&self) -> Result<Pause, ApiError> {
        let (since, note) = self.store.pause().await?.map(|pause| (pause.since, pause.note)).unzip();
        Ok(Pause { paused: since.is_some(), since, note: note.flatten() })
    }

    async fn free_blocked(&self) -> Result<Freeing, ApiError> {
        let mut outcome = Freeing::default();
        let mut filter = Filter { state: Some(ProjectState::Blocked), ..Filter::default() };
        loop {
            let page = self.store.projects(&filter, PAGE).await?;
            let Some(last) = page.last() else { return Ok(outcome) };
            filter.after = Some(Cursor { created_at: last.created_at, id: last.id.clone() });
            for project in page {
                let freed = AtomicBool::new(false);
                self.write(&project.id, |present, now| {
                    let (lifecycle, free) = (&present.lifecycle, waits_only_for_the_forge(present));
                    freed.store(free, Ordering::Relaxed);
                    Ok(if free { lifecycle.free(now) } else { lifecycle.clone() }.into())
                })
                .await?;
                match freed.into_inner() {
                    true => outcome.freeing.push(project.id),
                    false => outcome
                        .kept
                        .push(KeptBlocked { project: project.id, reason: project.lifecycle.reason }),
                }
            }
        }
    }
}

/// A file that the forge refuses would go with the machine, as would one that cannot be saved.
fn waits_only_for_the_forge(project: &Project) -> bool {
    let Project { lifecycle, saves, .. } = project;
    let obstacle =
        lifecycle.close.as_ref().and_then(|close| close.blocked.as_ref()).map(|blocked| blocked.by);
    lifecycle.state == ProjectState::Blocked
        && obstacle == Some(Obstacle::Forge)
        && saves.with_refused(&saves.omissions).blocking().next().is_none()
}
