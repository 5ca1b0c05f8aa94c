//! A change through the API holds its paths, in the caller's name, for as long as it takes.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use berth_protocol::{
    ProjectId, ReservationId,
    api::{Actor, CreateReservation},
};
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};

use super::{Api, problem::ApiError};
use crate::{
    arbiter::{Arbiter, Party},
    random,
};

/// Long enough for another small write to finish, or for a request that has just ended to let go.
const WAIT_SECONDS: u64 = 1;
/// What a replica that dies costs the others.
const TTL_SECONDS: u64 = 30;

/// Renewed until it is released or dropped. It is empty if there is no arbiter.
pub struct Hold(Option<Held>);

struct Held {
    arbiter: Arc<Arbiter>,
    party: Party,
    id: ReservationId,
    release: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

impl Api {
    pub(super) async fn hold(
        &self,
        project: &ProjectId,
        holder: Actor,
        paths: Vec<String>,
    ) -> Result<Hold, ApiError> {
        if !self.arbiter.exists() || paths.is_empty() {
            return Ok(Hold(None));
        }
        // A lease of its own, so that releasing it leaves alone what the caller has reserved itself.
        let lease = format!("write_{}", random::hex::<10>());
        let party = Party { project: project.clone(), holder, lease, request: None };
        let wanted = CreateReservation::new(paths).ttl_seconds(TTL_SECONDS).wait_seconds(WAIT_SECONDS);
        let reservation = self.arbiter.reserve(&party, &wanted).await.map_err(ApiError::of_arbiter)?;
        let (release, released) = oneshot::channel();
        let (arbiter, id) = (self.arbiter.clone(), reservation.id);
        let keeper = tokio::spawn(keep(arbiter.clone(), party.clone(), id.clone(), released));
        Ok(Hold(Some(Held { arbiter, party, id, release, keeper })))
    }
}

impl Hold {
    /// Returns once the arbiter knows, so that the caller's next step does not meet it.
    pub async fn release(self) {
        if let Some(Held { release, keeper, .. }) = self.0 {
            drop(release);
            let _ = keeper.await;
        }
    }

    /// Fails if an admin has released it, or it has run out in an outage.
    pub async fn confirm(&self) -> Result<(), ApiError> {
        let Some(held) = &self.0 else { return Ok(()) };
        match held.arbiter.renew(&held.party, &held.id).await {
            Ok(_) => Ok(()),
            Err(refusal) if refusal.problem.code == "reservation_not_found" => {
                let detail =
                    "The upload's reservation was released or ran out. The file is as it was; send it again.";
                Err(ApiError::new(StatusCode::CONFLICT, "reservation_lost", detail))
            }
            Err(refusal) => Err(ApiError::of_arbiter(refusal)),
        }
    }
}

/// If a call fails, the reservation ends by its time.
async fn keep(arbiter: Arc<Arbiter>, party: Party, id: ReservationId, mut released: oneshot::Receiver<()>) {
    while timeout(Duration::from_secs(TTL_SECONDS / 3), &mut released).await.is_err() {
        let _ = arbiter.renew(&party, &id).await;
    }
    let _ = arbiter.release(&party, &id).await;
}
