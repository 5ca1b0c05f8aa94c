//! The catalogue, machines, and pairing an owner's own.

use berth_protocol::{
    MachineId, ProjectId,
    api::{
        Catalogue, CreatePairing, Freeing, MachineDetails, MachineKind, MachineLogs, MachineState, Page,
        Pairing, Pause, PutPause, RevokeMachine,
    },
};
use reqwest::Method;
use serde::Serialize;

use crate::{ANSWER_TIMEOUT, Client, Error, LONGEST_WAIT, fetch, send};

/// Which machines to list. The default is the first page of those that are not destroyed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListMachines {
    pub kind: Option<MachineKind>,
    pub state: Option<MachineState>,
    pub project: Option<ProjectId>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

impl Client {
    pub async fn catalogue(&self) -> Result<Catalogue, Error> {
        fetch(self.request(Method::GET, "/v1/catalogue").timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn machines(&self, filter: &ListMachines) -> Result<Page<MachineDetails>, Error> {
        fetch(self.request(Method::GET, "/v1/machines").query(filter).timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn machine(&self, id: &MachineId) -> Result<MachineDetails, Error> {
        fetch(self.request(Method::GET, &format!("/v1/machines/{id}")).timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn machine_logs(&self, id: &MachineId) -> Result<MachineLogs, Error> {
        fetch(self.request(Method::GET, &format!("/v1/machines/{id}/logs")).timeout(ANSWER_TIMEOUT)).await
    }

    /// A one-time code for `berthd pair URL CODE`.
    pub async fn create_pairing(&self, pairing: &CreatePairing) -> Result<Pairing, Error> {
        fetch(self.request(Method::POST, "/v1/pairings").json(pairing).timeout(ANSWER_TIMEOUT)).await
    }

    /// Lets a paired machine have requests.
    pub async fn approve_machine(&self, id: &MachineId) -> Result<MachineDetails, Error> {
        fetch(self.request(Method::POST, &format!("/v1/machines/{id}/approve")).timeout(ANSWER_TIMEOUT)).await
    }

    /// Revokes a paired machine, and forgets it.
    pub async fn delete_machine(&self, id: &MachineId) -> Result<(), Error> {
        send(self.request(Method::DELETE, &format!("/v1/machines/{id}")).timeout(ANSWER_TIMEOUT))
            .await
            .map(drop)
    }

    /// Its key stops counting. A paired machine's daemon exits. A cloud machine is destroyed, and a project
    /// that had it goes on as after a lost machine.
    pub async fn revoke_machine(&self, id: &MachineId, how: &RevokeMachine) -> Result<MachineDetails, Error> {
        let request = self.request(Method::POST, &format!("/v1/machines/{id}/revoke"));
        fetch(request.json(how).timeout(ANSWER_TIMEOUT)).await
    }

    /// Closes with `keep_saved` each blocked project that loses nothing by it, without waiting.
    pub async fn free_blocked(&self) -> Result<Freeing, Error> {
        fetch(self.request(Method::POST, "/v1/machines/free-blocked").timeout(LONGEST_WAIT)).await
    }

    pub async fn paused(&self) -> Result<Pause, Error> {
        fetch(self.request(Method::GET, "/v1/pause").timeout(ANSWER_TIMEOUT)).await
    }

    /// Refuses every open that needs a new machine, until [`Client::resume`].
    pub async fn pause(&self, pause: &PutPause) -> Result<Pause, Error> {
        fetch(self.request(Method::PUT, "/v1/pause").json(pause).timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn resume(&self) -> Result<Pause, Error> {
        fetch(self.request(Method::DELETE, "/v1/pause").timeout(ANSWER_TIMEOUT)).await
    }
}
