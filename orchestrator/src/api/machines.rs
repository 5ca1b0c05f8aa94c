//! The catalogue, and reading and revoking machines.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use berth_protocol::{
    MachineId, ProjectId,
    api::{self, Force, MachineDetails, MachineKind, MachineLogs, Page, RevokeMachine},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Operator, Scope, forbidden, parameter},
    extract::{Body, Nothing, Query},
    paging::{self, Listed},
    problem::ApiError,
    validate,
};
use crate::{
    clock,
    gateway::Contact,
    project::Project,
    runtime::RuntimeError,
    store::{Change, MachineChange, MachineFilter, MachineRecord, MachineState, PairedFilter, PairedMachine},
};

/// How long a revocation waits for the reconciler to retire the machine.
const RETIRE_WAIT: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MachineListing {
    kind: Option<MachineKind>,
    /// By default, all but `destroyed`.
    state: Option<api::MachineState>,
    /// Every machine that this project has had.
    project: Option<ProjectId>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// List the images and sizes that a project may ask for
#[utoipa::path(get, path = "/v1/catalogue", tag = "machines",
    responses((status = 200, description = "What is on offer.", body = api::Catalogue)))]
pub async fn get_catalogue(State(api): Shared, _: Caller, _: Query<Nothing>) -> Json<api::Catalogue> {
    Json(api.reconciler.catalogue.view())
}

/// List machines, oldest first
///
/// The operator sees all. Whoever acts for an owner sees that owner's paired machines.
#[utoipa::path(get, path = "/v1/machines", tag = "machines", params(MachineListing),
    responses((status = 200, description = "A page of machines.", body = Page<MachineDetails>)))]
pub async fn list_machines(
    State(api): Shared,
    caller: Caller,
    Query(listing): Query<MachineListing>,
) -> Listed<MachineDetails> {
    caller.beyond_project()?;
    let MachineListing { kind, state, project, cursor, limit } = listing;
    if kind == Some(MachineKind::Unknown) {
        return Err(ApiError::invalid("`kind` must be one of cloud, paired."));
    }
    let (slice, cloud_state) = (paging::slice(cursor, limit)?, state.map(read_state).transpose()?);
    let mut machines = Vec::new();
    if caller.scope() == Scope::All && kind != Some(MachineKind::Paired) && cloud_state != Some(None) {
        let filter = MachineFilter { state: cloud_state.flatten(), project: project.clone() };
        machines.extend(api.store.machines(&filter, &slice).await?.into_iter().map(|it| api.details(it)));
    }
    if kind != Some(MachineKind::Cloud) {
        let filter = PairedFilter { whose: caller.whose(), state, project };
        let paired = api.store.paired_machines(&filter, &slice).await?;
        machines.extend(paired.into_iter().map(|it| api.paired_details(it)));
    }
    machines.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
    Ok(paging::page(machines, &slice, |machine| (machine.created_at, machine.id.as_str())))
}

/// Read a machine
#[utoipa::path(get, path = "/v1/machines/{machine}", tag = "machines", params(("machine" = MachineId, Path)),
    responses((status = 200, description = "The machine.", body = MachineDetails)))]
pub async fn get_machine(
    State(api): Shared,
    found: Found,
    _: Query<Nothing>,
) -> Result<Json<MachineDetails>, ApiError> {
    Ok(Json(match found {
        Found::Paired(machine) => api.paired_details(*machine),
        Found::Cloud(id) => api.details(api.store.machine(&id).await?.ok_or_else(no_such_machine)?),
    }))
}

/// Read the end of a machine's log
///
/// It is the daemon's log, without the output of commands, and goes with the machine.
#[utoipa::path(get, path = "/v1/machines/{machine}/logs", tag = "machines", params(("machine" = MachineId, Path)),
    responses((status = 200, description = "The log's last lines.", body = MachineLogs)))]
pub async fn get_machine_logs(
    State(api): Shared,
    _: Operator,
    found: Found,
    _: Query<Nothing>,
) -> Result<Json<MachineLogs>, ApiError> {
    let Found::Cloud(id) = found else {
        let detail = "A paired machine's log stays on it. Run `berthd logs` there.";
        return Err(ApiError::new(StatusCode::CONFLICT, "machine_is_paired", detail));
    };
    let machine = api.store.machine(&id).await?.ok_or_else(no_such_machine)?;
    match api.reconciler.logs(&machine).await {
        Ok(text) => Ok(Json(MachineLogs { text })),
        Err(RuntimeError::Refused(fault)) => Err(ApiError::of_fault(StatusCode::CONFLICT, fault)),
        Err(RuntimeError::Unavailable(fault)) => {
            Err(ApiError::of_fault(StatusCode::SERVICE_UNAVAILABLE, fault))
        }
    }
}

/// Revoke a machine
///
/// Its key stops counting. A paired machine's requests are cancelled and its daemon exits. A cloud machine
/// is destroyed. If a project has that, the answer is 409 without the force `discard`; with it, the project
/// goes on from its last checkpoint, as after a lost machine.
#[utoipa::path(post, path = "/v1/machines/{machine}/revoke", tag = "machines", params(("machine" = MachineId, Path)),
    request_body = Option<RevokeMachine>, responses((status = 200, description = "The machine.", body = MachineDetails)))]
pub async fn revoke_machine(
    State(api): Shared,
    found: Found,
    caller: Caller,
    _: Query<Nothing>,
    Body(revoke): Body<RevokeMachine>,
) -> Result<Json<MachineDetails>, ApiError> {
    if revoke.force.is_some_and(|force| force != Force::Discard) {
        return Err(ApiError::invalid(
            "`force` must be `discard`. To save the work first, close the project.",
        ));
    }
    let id = match found {
        Found::Cloud(id) => id,
        Found::Paired(machine) => {
            api.revoke_paired(&machine.id).await?;
            return api.show_paired(&machine.id).await;
        }
    };
    // Before the look at it, so that one which is claimed in between is seen to be a project's.
    if api.store.revoke_blank(&id, clock::now()).await? {
        api.links.forget(&id);
        api.signals.retired(&id);
    }
    let machine = api.store.machine(&id).await?.ok_or_else(no_such_machine)?;
    let (MachineState::Live, Some(project)) = (machine.state, &machine.project) else {
        return Ok(Json(api.details(machine)));
    };
    caller.concerns(api.store.whose_project(project).await?.unwrap_or_default());
    if revoke.force.is_none() {
        let detail = format!(
            "The project {project} has this machine. Close the project to save its work first, or revoke with \
             the force `discard`, which loses what the machine has not checkpointed."
        );
        return Err(ApiError::new(StatusCode::CONFLICT, "machine_in_use", detail));
    }
    api.take_from(project, &id).await?;
    Ok(Json(api.details(api.store.machine(&id).await?.ok_or_else(no_such_machine)?)))
}

impl Api {
    /// Records the force, and gives the reconciler a while to act on it.
    async fn take_from(&self, project: &ProjectId, machine: &MachineId) -> Result<(), ApiError> {
        let has_it = |project: &Project| project.machine.as_ref().is_some_and(|live| live.id == *machine);
        let mut watch = self.signals.watch(project);
        self.write(project, |project, _| {
            let machine = if has_it(project) { MachineChange::Revoke } else { MachineChange::Keep };
            Ok(Change { machine, ..project.lifecycle.clone().into() })
        })
        .await?;
        tracing::warn!(%project, %machine, "machine revoked with the force `discard`");
        let retired = async {
            while self.store.project(project).await?.as_ref().is_some_and(has_it) {
                watch.next().await;
            }
            Ok(())
        };
        tokio::time::timeout(RETIRE_WAIT, retired).await.unwrap_or(Ok(()))
    }

    /// Fails unless the names that a request gives are on offer.
    pub(super) fn check_offer(&self, image: Option<&str>, size: Option<&str>) -> Result<(), ApiError> {
        for (field, name) in [("image", image), ("size", size)] {
            name.map(|name| validate::label(field, name, 63)).transpose()?;
        }
        let shape = self.reconciler.catalogue.shape(image, size);
        shape.map(drop).map_err(|fault| ApiError::invalid(fault.detail))
    }

    fn details(&self, machine: MachineRecord) -> MachineDetails {
        MachineDetails {
            connected: matches!(self.links.contact(&machine.id), Contact::Connected(_)),
            id: machine.id,
            kind: MachineKind::Cloud,
            state: match machine.state {
                MachineState::Blank => api::MachineState::Blank,
                MachineState::Live => api::MachineState::Claimed,
                MachineState::Retired => api::MachineState::Retired,
                MachineState::Destroyed => api::MachineState::Destroyed,
            },
            project: machine.project,
            owner: machine.owner,
            image: machine.image,
            size: machine.size,
            digest: machine.description.digest,
            pod: machine.description.pod,
            node: machine.description.node,
            last_termination: machine.description.last_termination,
            created_at: machine.created_at,
            claimed_at: machine.claimed_at,
            started_at: machine.started_at,
            destroyed_at: machine.destroyed_at,
            revoked_at: machine.revoked_at,
            paired: None,
        }
    }
}

/// The machine that the path names: a paired one of an owner that the caller acts for, or else, for the
/// operator, what may be a cloud machine.
pub enum Found {
    Paired(Box<PairedMachine>),
    Cloud(MachineId),
}

impl FromRequestParts<Arc<Api>> for Found {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, api).await?;
        caller.beyond_project()?;
        let id =
            parameter(parts, "machine").await.and_then(|id| id.parse().ok()).ok_or_else(no_such_machine)?;
        match api.store.paired_machine(&id).await? {
            Some(machine) if caller.knows(&machine.whose) => {
                caller.concerns(machine.whose.clone());
                Ok(Self::Paired(machine.into()))
            }
            Some(_) => Err(no_such_machine()),
            None if caller.scope() == Scope::All => Ok(Self::Cloud(id)),
            None if api.store.machine(&id).await?.is_some() => {
                Err(forbidden("Only the operator may do this."))
            }
            None => Err(no_such_machine()),
        }
    }
}

pub(super) fn no_such_machine() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "machine_not_found",
        "There is no such machine. GET /v1/machines lists them.",
    )
}

/// `None` for a state of paired machines.
fn read_state(state: api::MachineState) -> Result<Option<MachineState>, ApiError> {
    use api::MachineState::{Approved, AwaitingApproval, Blank, Claimed, Destroyed, Retired, Revoked};
    Ok(Some(match state {
        Blank => MachineState::Blank,
        Claimed => MachineState::Live,
        Retired => MachineState::Retired,
        Destroyed => MachineState::Destroyed,
        AwaitingApproval | Approved | Revoked => return Ok(None),
        _ => {
            let states = "blank, claimed, retired, destroyed, awaiting_approval, approved, revoked";
            return Err(ApiError::invalid(format!("`state` must be one of {states}.")));
        }
    }))
}
