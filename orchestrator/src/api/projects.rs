//! Reading, changing, opening, closing and forgetting projects.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    ProjectId,
    api::{self, CloseProject, DesiredState, Order, Page, ProjectState, UpdateProject},
};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Managing, Scope, Viewing, Working},
    extract::{Body, Nothing, Query},
    problem::ApiError,
    validate,
    wait::{self, Answer, Waiting},
};
use crate::{
    clock, crash,
    project::{Project, Spec},
    store::{Change, Cursor, Filter, MachineChange, Search},
};

const LONGEST_SEARCH: usize = 500;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    #[param(value_type = Option<ProjectState>)]
    state: Option<String>,
    canvas_id: Option<String>,
    owner: Option<String>,
    /// Part of the name, canvas id, id, owner or repository, in any case. Up to 500 characters.
    search: Option<String>,
    /// `oldest` first by default.
    #[param(inline)]
    order: Option<Order>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Forgetting {
    /// Forget it although that loses work which is not on the forge.
    discard_unpushed: Option<bool>,
}

/// List or search projects, oldest first by default
#[utoipa::path(get, path = "/v1/projects", tag = "projects", params(Listing),
    responses((status = 200, description = "A page of projects.", body = Page<api::Project>)))]
pub async fn list_projects(
    State(api): Shared,
    caller: Caller,
    Query(listing): Query<Listing>,
) -> Result<Json<Page<api::Project>>, ApiError> {
    let limit = validate::within("limit", listing.limit.unwrap_or(100), 1..=500)? as usize;
    listing.canvas_id.as_deref().map(validate::canvas_id).transpose()?;
    listing.owner.as_deref().map(|owner| validate::label("owner", owner, 200)).transpose()?;
    let search = read_search(listing.search.as_deref())?;
    let own = caller.whose();
    if listing.owner.is_some() && own.owner.is_some() && listing.owner != own.owner {
        return Ok(Json(Page { items: Vec::new(), next_cursor: None }));
    }
    let filter = Filter {
        id: if let Scope::Project(id) = caller.scope() { Some(id) } else { None },
        application: own.application,
        state: listing.state.as_deref().map(read_state).transpose()?,
        after: listing.cursor.as_deref().map(read_cursor).transpose()?,
        owner: own.owner.or(listing.owner),
        canvas_id: listing.canvas_id,
        newest_first: listing.order == Some(Order::Newest),
    };
    let mut projects = match &search {
        Some(search) => api.store.search_projects(&filter, search, limit as u32 + 1).await?,
        None => api.store.projects(&filter, limit as u32 + 1).await?,
    };
    let more = projects.len() > limit;
    projects.truncate(limit);
    let last = projects.last().filter(|_| more);
    let next_cursor = last.map(|project| format!("{}.{}", project.created_at.as_millisecond(), project.id));
    Ok(Json(Page { items: projects.iter().map(|project| api.view(project)).collect(), next_cursor }))
}

/// Read a project
#[utoipa::path(get, path = "/v1/projects/{id}", tag = "projects", params(("id" = ProjectId, Path)),
    responses((status = 200, description = "The project.", body = api::Project)))]
pub async fn get_project(
    State(api): Shared,
    Viewing(id): Viewing,
    _: Query<Nothing>,
) -> Result<Json<api::Project>, ApiError> {
    Ok(Json(api.view(&api.project(&id).await?)))
}

/// Change a project
#[utoipa::path(patch, path = "/v1/projects/{id}", tag = "projects", params(("id" = ProjectId, Path)),
    request_body = UpdateProject, responses((status = 200, description = "The project.", body = api::Project)))]
pub async fn update_project(
    State(api): Shared,
    Managing(id): Managing,
    _: Query<Nothing>,
    Body(update): Body<UpdateProject>,
) -> Result<Json<api::Project>, ApiError> {
    api.check_offer(update.image.as_deref(), update.size.as_deref())?;
    api.write(&id, |project, _| {
        let (update, spec) = (update.clone(), project.spec.clone());
        let spec = Spec {
            name: update.name.unwrap_or(spec.name),
            image: update.image.or(spec.image),
            size: update.size.or(spec.size),
            env: update.env.unwrap_or(spec.env),
            setup: update.setup.unwrap_or(spec.setup),
            keep: update.keep.unwrap_or(spec.keep),
            idle_timeout_seconds: update.idle_timeout_seconds.or(spec.idle_timeout_seconds),
            max_lifetime_seconds: update.max_lifetime_seconds.or(spec.max_lifetime_seconds),
            ..spec
        };
        validate::spec(&spec)?;
        Ok(Change { spec: Some(spec), ..project.lifecycle.clone().into() })
    })
    .await?;
    Ok(Json(api.view(&api.project(&id).await?)))
}

/// Forget a closed project
///
/// Its repository stays. The answer is 409 while it is open or anything of it is unpushed.
#[utoipa::path(delete, path = "/v1/projects/{id}", tag = "projects", params(("id" = ProjectId, Path), Forgetting),
    responses((status = 204, description = "It is forgotten.")))]
pub async fn delete_project(
    State(api): Shared,
    Managing(id): Managing,
    Query(forgetting): Query<Forgetting>,
) -> Result<StatusCode, ApiError> {
    loop {
        let project = api.project(&id).await?;
        if (project.lifecycle.state, project.lifecycle.desired)
            != (ProjectState::Closed, DesiredState::Closed)
        {
            let detail = format!("The project is {}. Close it first.", project.lifecycle.state);
            return Err(ApiError::new(StatusCode::CONFLICT, "project_not_closed", detail));
        }
        let unpushed = project.saves.unpushed() || project.undelivered().is_some();
        if unpushed && forgetting.discard_unpushed != Some(true) {
            let detail = "Some of the project's work is not on the forge yet, and `saved.error` says why. Try again when it is, or give that work up with ?discard_unpushed=true.";
            return Err(ApiError::new(StatusCode::CONFLICT, "work_not_pushed", detail));
        }
        if api.store.forget_project(&project).await? {
            tracing::info!(project = %id, unpushed, "project forgotten");
            api.signals.changed(&id);
            return Ok(StatusCode::NO_CONTENT);
        }
    }
}

/// Open a project
///
/// It gets a new machine with its last checkpoint. A close that has no receipt yet is cancelled.
#[utoipa::path(post, path = "/v1/projects/{id}/open", tag = "projects", params(("id" = ProjectId, Path), Waiting),
    responses(
        (status = 200, description = "The project; `running` or `failed` if the caller waited.", body = api::Project),
        (status = 202, description = "The wait ran out.", body = api::Project)))]
pub async fn open_project(
    State(api): Shared,
    Working(id): Working,
    Query(waiting): Query<Waiting>,
    _: Body<Nothing>,
) -> Answer {
    let deadline = waiting.deadline()?;
    api.open(&id).await?;
    api.answer(&id, StatusCode::OK, deadline, wait::opened).await
}

/// Put off the idle timeout
#[utoipa::path(post, path = "/v1/projects/{id}/keepalive", tag = "projects", params(("id" = ProjectId, Path)),
    responses((status = 200, description = "The project. A closed one stays closed.", body = api::Project)))]
pub async fn keep_project_alive(
    State(api): Shared,
    Working(id): Working,
    _: Query<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<api::Project>, ApiError> {
    api.store.touch(&id, clock::now()).await?;
    Ok(Json(api.view(&api.project(&id).await?)))
}

/// Close a project
///
/// Its processes are stopped and its work is pushed. Unless it is forced, the machine is destroyed
/// only after the forge has confirmed that push.
#[utoipa::path(post, path = "/v1/projects/{id}/close", tag = "projects", params(("id" = ProjectId, Path), Waiting),
    request_body = Option<CloseProject>,
    responses(
        (status = 200, description = "The project; `closed` or `blocked` if the caller waited.", body = api::Project),
        (status = 202, description = "The wait ran out.", body = api::Project)))]
pub async fn close_project(
    State(api): Shared,
    Managing(id): Managing,
    Query(waiting): Query<Waiting>,
    Body(close): Body<CloseProject>,
) -> Answer {
    let deadline = waiting.deadline()?;
    // Someone who asks again may have given the permission that was lacking.
    if close.force.is_none() && api.project(&id).await?.lifecycle.usable() {
        api.store.record_refusals(&id, None).await?;
    }
    api.write(&id, |project, now| Ok(project.lifecycle.close(close.force, now).into())).await?;
    api.answer(&id, StatusCode::OK, deadline, wait::closed).await
}

/// Move a project to a new repository
///
/// What can still be read of the old one is copied, and it is left as it is. If it is gone, the
/// project's machine sends its present files and history instead.
#[utoipa::path(post, path = "/v1/projects/{id}/repository", tag = "saving", params(("id" = ProjectId, Path)),
    responses((status = 200, description = "The project, with its new repository.", body = api::Project)))]
pub async fn move_project(
    State(api): Shared,
    Managing(id): Managing,
    _: Query<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<api::Project>, ApiError> {
    let (pusher, project) = (api.pusher.clone(), api.project(&id).await?);
    if project.spec.paired_only {
        return Err(ApiError::no_cloud_machine());
    }
    // In a task of its own, because hanging up cancels nothing.
    let moving = tokio::spawn(async move { pusher.relocate(&project.id).await });
    moving.await.map_err(anyhow::Error::from)?.map_err(ApiError::of_pusher)?;
    Ok(Json(api.view(&api.project(&id).await?)))
}

impl Api {
    pub(super) async fn project(&self, id: &ProjectId) -> Result<Project, ApiError> {
        self.store.project(id).await?.ok_or_else(ApiError::no_such_project)
    }

    pub(super) async fn open(&self, id: &ProjectId) -> Result<(), ApiError> {
        if let Err(refusal) = self.allow_opening().await {
            let Project { machine, lifecycle, spec, .. } = self.project(id).await?;
            if machine.is_none() && !spec.paired_only && lifecycle.open(clock::now()) != lifecycle {
                return Err(refusal);
            }
        }
        // Activity comes first, so that an idle close which was planned before it fails.
        self.store.touch(id, clock::now()).await?;
        self.write(id, |project, now| Ok(project.lifecycle.open(now).into())).await
    }

    /// Records a request, and works it out again if the project was written in the meantime.
    pub(super) async fn write(
        &self,
        id: &ProjectId,
        request: impl Fn(&Project, Timestamp) -> Result<Change, ApiError>,
    ) -> Result<(), ApiError> {
        loop {
            let (project, now) = (self.project(id).await?, clock::now());
            let change = request(&project, now)?;
            let keeps_machine = matches!(change.machine, MachineChange::Keep);
            if change.lifecycle == project.lifecycle && change.spec.is_none() && keeps_machine {
                return Ok(());
            }
            // In a task of its own, so that a caller who hangs up cannot part the write from its signal.
            let (store, signals) = (self.store.clone(), self.signals.clone());
            let writing = tokio::spawn(async move {
                let written = crash::step(
                    format!("recording a request in {}", project.lifecycle.state),
                    store.change(&project, &change, now),
                )
                .await;
                signals.changed(&project.id);
                written
            });
            if writing.await.map_err(anyhow::Error::from)?? {
                return Ok(());
            }
        }
    }
}

/// An empty search, as from a box that has been cleared, is none.
pub(super) fn read_search(text: Option<&str>) -> Result<Option<Search>, ApiError> {
    let text = text.unwrap_or_default();
    Search::new(text)
        .map(|search| validate::label("search", text, LONGEST_SEARCH).map(|()| search))
        .transpose()
}

fn read_state(word: &str) -> Result<ProjectState, ApiError> {
    ProjectState::named(word).ok_or_else(|| {
        let states: Vec<_> = ProjectState::ALL.iter().map(|state| state.as_str()).collect();
        ApiError::invalid(format!("`state` must be one of {}.", states.join(", ")))
    })
}

fn read_cursor(text: &str) -> Result<Cursor, ApiError> {
    let cursor = text.split_once('.').and_then(|(time, id)| {
        Some(Cursor {
            created_at: Timestamp::from_millisecond(time.parse().ok()?).ok()?,
            id: id.parse().ok()?,
        })
    });
    cursor.ok_or_else(|| ApiError::invalid("`cursor` must be the `next_cursor` of an earlier page."))
}
