//! Creating a canvas's project, or finding it again.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
};
use berth_protocol::{
    ProjectId,
    api::{self, CreateProject},
};
use sha2::{Digest, Sha256};

use super::{
    Api, Shared,
    extract::{Body, Query},
    problem::ApiError,
    validate, view,
    wait::{self, Answer, Waiting},
};
use crate::{
    clock, crash,
    credentials::Credentials,
    project::{DEFAULT_OWNER, Project, Spec},
    random,
    store::Remembered,
};

/// Create a canvas's project, or open it again
///
/// An owner has one project for each canvas. If it exists, a field that is given must not differ
/// from it, or the answer is 409.
#[utoipa::path(post, path = "/v1/projects", tag = "projects", request_body = CreateProject,
    params(Waiting, ("Idempotency-Key" = Option<String>, Header,
        description = "For a day, repeating the request with this key changes nothing: it does not even reopen.")),
    responses(
        (status = 201, description = "A new project; `running` or `failed` if the caller waited.", body = api::Project),
        (status = 200, description = "The canvas's project, reopened if it was closed.", body = api::Project),
        (status = 202, description = "The wait ran out.", body = api::Project)))]
pub async fn create_project(
    State(api): Shared,
    Query(waiting): Query<Waiting>,
    headers: HeaderMap,
    Body(request): Body<CreateProject>,
) -> Answer {
    let deadline = waiting.deadline()?;
    let key = idempotency_key(&headers)?;
    // In a task of its own, because hanging up cancels nothing.
    let creation = tokio::spawn(create_once(api.clone(), request, key));
    let (id, status) = creation.await.map_err(anyhow::Error::from)??;
    api.answer(&id, status, deadline, wait::opened).await
}

async fn create_once(
    api: Arc<Api>,
    request: CreateProject,
    key: Option<String>,
) -> Result<(ProjectId, StatusCode), ApiError> {
    let Some(key) = key else { return create(&api, &request).await };
    let fingerprint = Sha256::digest(serde_json::to_vec(&request).map_err(anyhow::Error::from)?).to_vec();
    match api.store.recall(DEFAULT_OWNER, &key).await? {
        Some(earlier) if earlier.fingerprint == fingerprint => {
            Ok((earlier.project, StatusCode::from_u16(earlier.status).map_err(anyhow::Error::from)?))
        }
        Some(_) => {
            let detail = "This Idempotency-Key was used for a different request. Use a new key.";
            Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", detail))
        }
        None => {
            let (project, status) = create(&api, &request).await?;
            let outcome = Remembered { fingerprint, project: project.clone(), status: status.as_u16() };
            api.store.remember(DEFAULT_OWNER, &key, &outcome, clock::now()).await?;
            Ok((project, status))
        }
    }
}

async fn create(api: &Api, request: &CreateProject) -> Result<(ProjectId, StatusCode), ApiError> {
    let spec = spec(request)?;
    let id = ProjectId::from_bytes(random::bytes());
    let fresh = Project::new(id, DEFAULT_OWNER.to_owned(), request.canvas_id.clone(), spec, clock::now());
    loop {
        if let Some(existing) = api.store.project_of_canvas(&fresh.owner, &fresh.canvas_id).await? {
            agree(api, request, &existing)?;
            api.open(&existing.id).await?;
            return Ok((existing.id, StatusCode::OK));
        }
        if let Some(source) = &fresh.spec.source {
            api.pusher
                .vet(source)
                .await
                .map_err(|fault| ApiError::of_fault(StatusCode::UNPROCESSABLE_ENTITY, fault))?;
        }
        if crash::step("recording a project", api.store.add_project(&fresh)).await? {
            api.signals.changed(&fresh.id);
            tracing::info!(project = %fresh.id, "project created");
            return Ok((fresh.id, StatusCode::CREATED));
        }
    }
}

fn spec(request: &CreateProject) -> Result<Spec, ApiError> {
    validate::canvas_id(&request.canvas_id)?;
    if request.owner.as_deref().is_some_and(|owner| owner != DEFAULT_OWNER) {
        let detail = "There is no such owner. Leave `owner` out, or give `default`.";
        return Err(ApiError::new(StatusCode::NOT_FOUND, "owner_not_found", detail));
    }
    for (field, name) in [("image", &request.image), ("size", &request.size)] {
        if name.as_deref().is_some_and(|name| name != "default") {
            return Err(ApiError::invalid(format!(
                "The operator offers no such `{field}`. Leave it out, or give `default`."
            )));
        }
    }
    let request = request.clone();
    let spec = Spec {
        name: request.name.unwrap_or(request.canvas_id),
        env: request.env.unwrap_or_default(),
        setup: request.setup.unwrap_or_default(),
        keep: request.keep.unwrap_or_default(),
        source: request.repository,
        credentials: Credentials::default(),
        idle_timeout_seconds: request.idle_timeout_seconds,
        max_lifetime_seconds: request.max_lifetime_seconds,
    };
    validate::spec(&spec)?;
    Ok(spec)
}

/// Fails if a field that the request gives differs from the project's.
fn agree(api: &Api, request: &CreateProject, project: &Project) -> Result<(), ApiError> {
    fn differs<T: PartialEq>(given: &Option<T>, present: &T) -> bool {
        given.as_ref().is_some_and(|given| given != present)
    }
    let (idle_timeout, max_lifetime) = (project.idle_timeout(&api.limits), project.max_lifetime(&api.limits));
    let fields = [
        ("`name`", differs(&request.name, &project.spec.name)),
        ("`env`", differs(&request.env, &project.spec.env)),
        ("`setup`", differs(&request.setup, &project.spec.setup)),
        ("`keep`", differs(&request.keep, &project.spec.keep)),
        ("`repository`", request.repository.is_some() && request.repository != project.spec.source),
        ("`idle_timeout_seconds`", differs(&request.idle_timeout_seconds, &view::seconds(idle_timeout))),
        ("`max_lifetime_seconds`", differs(&request.max_lifetime_seconds, &view::seconds(max_lifetime))),
    ];
    let different: Vec<_> =
        fields.into_iter().filter_map(|(field, differs)| differs.then_some(field)).collect();
    if different.is_empty() {
        return Ok(());
    }
    let (id, different) = (&project.id, different.join(", "));
    let detail = format!(
        "This canvas has the project {id}, which differs in {different}. Leave that out, or PATCH the project."
    );
    Err(ApiError::new(StatusCode::CONFLICT, "project_differs", detail))
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, ApiError> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = value.to_str().map_err(|_| ApiError::invalid("`Idempotency-Key` must be ASCII."))?;
    validate::label("Idempotency-Key", key, 255)?;
    Ok(Some(key.to_owned()))
}
