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
    access::{Caller, Scope, forbidden},
    extract::{Body, Query},
    problem::ApiError,
    validate, view,
    wait::{self, Answer, Waiting},
};
use crate::{
    clock, crash,
    credentials::Credentials,
    project::{Project, Spec},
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
    caller: Caller,
    Query(waiting): Query<Waiting>,
    headers: HeaderMap,
    Body(request): Body<CreateProject>,
) -> Answer {
    let owner = caller.owner_for(request.owner.clone()).await?;
    let deadline = waiting.deadline()?;
    let key = idempotency_key(&headers)?;
    // In a task of its own, because hanging up cancels nothing.
    let creation = tokio::spawn(create_once(api.clone(), caller.scope(), owner, request, key));
    let (id, status) = creation.await.map_err(anyhow::Error::from)??;
    caller.made(id.as_str());
    api.answer(&id, status, deadline, wait::opened).await
}

async fn create_once(
    api: Arc<Api>,
    scope: Scope,
    owner: String,
    request: CreateProject,
    key: Option<String>,
) -> Result<(ProjectId, StatusCode), ApiError> {
    let Some(key) = key else { return create(&api, &scope, &owner, &request).await };
    let fingerprint = Sha256::digest(serde_json::to_vec(&request).map_err(anyhow::Error::from)?).to_vec();
    match api.store.recall(&owner, &key).await? {
        Some(earlier) if earlier.fingerprint == fingerprint => {
            Ok((earlier.project, StatusCode::from_u16(earlier.status).map_err(anyhow::Error::from)?))
        }
        Some(_) => {
            let detail = "This Idempotency-Key was used for a different request. Use a new key.";
            Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", detail))
        }
        None => {
            let (project, status) = create(&api, &scope, &owner, &request).await?;
            let outcome = Remembered { fingerprint, project: project.clone(), status: status.as_u16() };
            api.store.remember(&owner, &key, &outcome, clock::now()).await?;
            Ok((project, status))
        }
    }
}

async fn create(
    api: &Api,
    scope: &Scope,
    owner: &str,
    request: &CreateProject,
) -> Result<(ProjectId, StatusCode), ApiError> {
    let spec = spec(request)?;
    let id = ProjectId::from_bytes(random::bytes());
    let mut fresh = Project::new(id, owner.to_owned(), request.canvas_id.clone(), spec, clock::now());
    loop {
        if let Some(existing) = api.store.project_of_canvas(&fresh.owner, &fresh.canvas_id).await? {
            agree(api, request, &existing)?;
            api.open(&existing.id).await?;
            return Ok((existing.id, StatusCode::OK));
        }
        if !fresh.spec.paired_only {
            fresh.saves.account = api.forges.destination(owner, None).await??;
            api.check_offer(request.image.as_deref(), request.size.as_deref())?;
            api.allow_opening().await?;
        }
        if let Some(source) = &fresh.spec.source {
            // The operator's credential reaches every owner's repositories. Refusing before the forge
            // is asked also keeps secret which of them exist.
            if fresh.saves.account.is_none() && *scope != Scope::All {
                return Err(forbidden(
                    "Only the operator may start a project from an existing repository on the operator's forge. Leave `repository` out, or connect the owner's own account.",
                ));
            }
            let forge = api.forges.of(fresh.saves.account.as_deref()).await??;
            api.pusher
                .vet(&*forge, source)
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
    let request = request.clone();
    let spec = Spec {
        name: request.name.unwrap_or(request.canvas_id),
        paired_only: request.cloud == Some(false),
        image: request.image,
        size: request.size,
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
        ("`cloud`", differs(&request.cloud, &!project.spec.paired_only)),
        ("`image`", differs(&request.image, &project.spec.image_name())),
        ("`size`", differs(&request.size, &project.spec.size_name())),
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

pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, ApiError> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = value.to_str().map_err(|_| ApiError::invalid("`Idempotency-Key` must be ASCII."))?;
    validate::label("Idempotency-Key", key, 255)?;
    Ok(Some(key.to_owned()))
}
