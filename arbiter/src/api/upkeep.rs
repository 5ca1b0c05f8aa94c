//! The orchestrator's word on which leases are over and which go on.

use std::collections::BTreeMap;

use axum::{extract::State, http::StatusCode};
use berth_protocol::{
    ProjectId,
    arbiter::{MAX_UPKEEP, Upkeep},
};
use berth_service::{extract::Body, problem::Refusal};
use futures::{StreamExt, stream};

use super::{Shared, access::Orchestrator};
use crate::denial::Denial;

/// It leaves connections for the calls that someone waits for.
const PROJECTS_AT_ONCE: usize = 4;

pub async fn keep_up(
    State(api): Shared,
    _: Orchestrator,
    Body(upkeep): Body<Upkeep>,
) -> Result<StatusCode, Denial> {
    if upkeep.revoke.len().max(upkeep.renew.len()) > MAX_UPKEEP {
        return Err(Refusal::too_large(format!("Each list may have {MAX_UPKEEP} leases.")).into());
    }
    let mut shares = BTreeMap::<ProjectId, Upkeep>::new();
    for revocation in upkeep.revoke {
        shares.entry(revocation.lease.project.clone()).or_default().revoke.push(revocation);
    }
    for lease in upkeep.renew {
        shares.entry(lease.project.clone()).or_default().renew.push(lease);
    }
    let turns = stream::iter(shares).map(move |(project, share)| {
        let desks = api.desks.clone();
        async move {
            let turn = desks.run(&project, move |ledger, now| {
                share.revoke.iter().for_each(|ended| ledger.revoke(&ended.lease.id, ended.until));
                share.renew.iter().for_each(|lease| ledger.renew_lease(&lease.id, now));
                Ok(())
            });
            turn.await
        }
    });
    // One project's failure does not keep the others from being told.
    let outcomes: Vec<_> = turns.buffer_unordered(PROJECTS_AT_ONCE).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>().map(|()| StatusCode::NO_CONTENT)
}
