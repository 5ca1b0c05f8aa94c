//! A change through the API holds its paths, in the caller's name, for as long as it takes.

use std::{sync::Arc, time::Duration};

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

/// Renewed until it is released or dropped.
pub struct Hold(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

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
        Ok(Hold(Some((release, tokio::spawn(keep(self.arbiter.clone(), party, reservation.id, released))))))
    }
}

impl Hold {
    /// Runs `change`, and has let go by the time that it returns.
    pub async fn during<T>(self, change: impl Future<Output = T>) -> T {
        let outcome = change.await;
        if let Some((release, keeper)) = self.0 {
            drop(release);
            let _ = keeper.await;
        }
        outcome
    }
}

/// If a call fails, the reservation ends by its time.
async fn keep(arbiter: Arc<Arbiter>, party: Party, id: ReservationId, mut released: oneshot::Receiver<()>) {
    while timeout(Duration::from_secs(TTL_SECONDS / 3), &mut released).await.is_err() {
        let _ = arbiter.renew(&party, &id).await;
    }
    let _ = arbiter.release(&party, &id).await;
}
