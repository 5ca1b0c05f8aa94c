//! The catalogue, and the operator's view of machines.

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use berth_protocol::{
    MachineId, ProjectId,
    api::{self, MachineDetails, MachineKind, MachineLogs, Page},
};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Operator, parameter},
    extract::{Nothing, Query},
    problem::ApiError,
    validate,
};
use crate::{
    gateway::Contact,
    runtime::RuntimeError,
    store::{MachineFilter, MachineRecord, MachineState},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MachineListing {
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
#[utoipa::path(get, path = "/v1/machines", tag = "machines", params(MachineListing),
    responses((status = 200, description = "A page of machines.", body = Page<MachineDetails>)))]
pub async fn list_machines(
    State(api): Shared,
    _: Operator,
    Query(listing): Query<MachineListing>,
) -> Result<Json<Page<MachineDetails>>, ApiError> {
    let limit = validate::within("limit", listing.limit.unwrap_or(100), 1..=500)? as usize;
    let filter = MachineFilter {
        state: listing.state.map(read_state).transpose()?,
        project: listing.project,
        after: listing.cursor.as_deref().map(read_cursor).transpose()?,
    };
    let mut machines = api.store.machines(&filter, limit as u32 + 1).await?;
    let more = machines.len() > limit;
    machines.truncate(limit);
    let last = machines.last().filter(|_| more);
    let next_cursor = last.map(|machine| format!("{}.{}", machine.created_at.as_millisecond(), machine.id));
    Ok(Json(Page { items: machines.into_iter().map(|machine| api.details(machine)).collect(), next_cursor }))
}

/// Read a machine
#[utoipa::path(get, path = "/v1/machines/{machine}", tag = "machines", params(("machine" = MachineId, Path)),
    responses((status = 200, description = "The machine.", body = MachineDetails)))]
pub async fn get_machine(
    State(api): Shared,
    _: Operator,
    Named(id): Named,
    _: Query<Nothing>,
) -> Result<Json<MachineDetails>, ApiError> {
    Ok(Json(api.details(api.store.machine(&id).await?.ok_or_else(no_such_machine)?)))
}

/// Read the end of a machine's log
///
/// It is the daemon's log, without the output of commands, and goes with the machine.
#[utoipa::path(get, path = "/v1/machines/{machine}/logs", tag = "machines", params(("machine" = MachineId, Path)),
    responses((status = 200, description = "The log's last lines.", body = MachineLogs)))]
pub async fn get_machine_logs(
    State(api): Shared,
    _: Operator,
    Named(id): Named,
    _: Query<Nothing>,
) -> Result<Json<MachineLogs>, ApiError> {
    let machine = api.store.machine(&id).await?.ok_or_else(no_such_machine)?;
    match api.reconciler.logs(&machine).await {
        Ok(text) => Ok(Json(MachineLogs { text })),
        Err(RuntimeError::Refused(fault)) => Err(ApiError::of_fault(StatusCode::CONFLICT, fault)),
        Err(RuntimeError::Unavailable(fault)) => {
            Err(ApiError::of_fault(StatusCode::SERVICE_UNAVAILABLE, fault))
        }
    }
}

impl Api {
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
        }
    }
}

/// The machine that the path names.
pub struct Named(MachineId);

impl<S: Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parameter(parts, "machine").await.and_then(|id| id.parse().ok()).map(Self).ok_or_else(no_such_machine)
    }
}

fn no_such_machine() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "machine_not_found",
        "There is no such machine. GET /v1/machines lists them.",
    )
}

fn read_state(state: api::MachineState) -> Result<MachineState, ApiError> {
    match state {
        api::MachineState::Blank => Ok(MachineState::Blank),
        api::MachineState::Claimed => Ok(MachineState::Live),
        api::MachineState::Retired => Ok(MachineState::Retired),
        api::MachineState::Destroyed => Ok(MachineState::Destroyed),
        _ => Err(ApiError::invalid("`state` must be one of blank, claimed, retired, destroyed.")),
    }
}

fn read_cursor(text: &str) -> Result<(Timestamp, MachineId), ApiError> {
    let cursor = text.split_once('.').and_then(|(time, id)| {
        Some((Timestamp::from_millisecond(time.parse().ok()?).ok()?, id.parse().ok()?))
    });
    cursor.ok_or_else(|| ApiError::invalid("`cursor` must be the `next_cursor` of an earlier page."))
}
