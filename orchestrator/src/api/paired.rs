//! What an owner does with a paired machine: approve it, revoke it, delete it.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    MachineId,
    api::{MachineDetails, MachineKind, PairedDetails},
};

use super::{
    Api, Shared,
    extract::{Body, Nothing, Query},
    machines::{Found, no_such_machine},
    problem::ApiError,
};
use crate::{
    clock,
    gateway::Contact,
    store::{Declined, PairedMachine},
};

/// Stands for a paired machine's image and size.
const HOST: &str = "host";

/// Approve a paired machine
///
/// Check first that its id is the one that `berthd pair` printed: whoever has a pairing's code can use it.
#[utoipa::path(post, path = "/v1/machines/{machine}/approve", tag = "machines", params(("machine" = MachineId, Path)),
    responses((status = 200, description = "The machine.", body = MachineDetails)))]
pub async fn approve_machine(
    State(api): Shared,
    found: Found,
    _: Query<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<MachineDetails>, ApiError> {
    let id = api.only_paired(found, "needs no approval").await?;
    api.store.approve_paired(&id, clock::now()).await?;
    api.signals.claimed(&id);
    let machine = api.show_paired(&id).await?;
    if machine.revoked_at.is_some() { Err(Declined::MachineRevoked.into()) } else { Ok(machine) }
}

/// Delete a paired machine
///
/// It is revoked and forgotten. Its agents and their past requests stay, and so do its files.
#[utoipa::path(delete, path = "/v1/machines/{machine}", tag = "machines", params(("machine" = MachineId, Path)),
    responses((status = 204, description = "It is deleted.")))]
pub async fn delete_machine(
    State(api): Shared,
    found: Found,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    let id = api.only_paired(found, "goes when its project closes, or when it is revoked").await?;
    let project = api.store.revoke_paired(&id, clock::now()).await?;
    // Before the signal, so that the daemon is told the right one of the two.
    api.store.forget_paired(&id).await?;
    api.signals.claimed(&id);
    project.inspect(|project| api.signals.happened(project));
    Ok(StatusCode::NO_CONTENT)
}

impl Api {
    async fn only_paired(&self, found: Found, otherwise: &str) -> Result<MachineId, ApiError> {
        match found {
            Found::Paired(machine) => Ok(machine.id),
            Found::Cloud(id) => {
                self.store.machine(&id).await?.ok_or_else(no_such_machine)?;
                let detail = format!("This is a cloud machine, which {otherwise}.");
                Err(ApiError::new(StatusCode::CONFLICT, "machine_not_paired", detail))
            }
        }
    }

    pub(super) async fn revoke_paired(&self, id: &MachineId) -> anyhow::Result<()> {
        let project = self.store.revoke_paired(id, clock::now()).await?;
        self.signals.claimed(id);
        project.inspect(|project| self.signals.happened(project));
        Ok(())
    }

    pub(super) async fn show_paired(&self, id: &MachineId) -> Result<Json<MachineDetails>, ApiError> {
        Ok(Json(self.paired_details(self.store.paired_machine(id).await?.ok_or_else(no_such_machine)?)))
    }

    pub(super) fn paired_details(&self, machine: PairedMachine) -> MachineDetails {
        let in_touch = matches!(self.links.contact(&machine.id), Contact::Connected(_));
        MachineDetails {
            state: machine.state(),
            id: machine.id,
            kind: MachineKind::Paired,
            connected: in_touch && machine.revoked_at.is_none(),
            project: machine.project,
            owner: machine.whose.owner,
            image: HOST.into(),
            size: HOST.into(),
            digest: None,
            pod: None,
            node: None,
            last_termination: None,
            created_at: machine.created_at,
            claimed_at: None,
            started_at: None,
            destroyed_at: None,
            revoked_at: machine.revoked_at,
            paired: Some(PairedDetails {
                host: machine.presence.host,
                public_address: machine.presence.public_address,
                seen_at: machine.seen_at,
                approved_at: machine.approved_at,
            }),
        }
    }
}
