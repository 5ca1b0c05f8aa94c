//! What differs between a cloud machine and a paired one, so far as agents are concerned.

use std::{io, path::PathBuf};

use async_trait::async_trait;
use berth_protocol::{
    AgentId,
    api::{CreateReservation, Fault, Permission},
    work::{Ending, Job, Order, Report},
};
use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{Agents, Fresh, Request, Secrets, Turn};
use crate::domain::Domain;

#[async_trait]
pub trait Site: Send + Sync {
    fn agents(&self) -> &Agents;

    /// Lets a request begin, or says how it ends. Nothing of it is on the disk or running yet.
    async fn admit(&self, request: &Request, job: &mut Job) -> Result<Terms, Ending>;

    /// Runs the runtime's `work`, and has the last word on how that ended.
    async fn attend(&self, turn: &Turn, work: BoxFuture<'_, Ending>) -> Ending;

    /// Whether a tool may act. `command` is the permission's, with its here-documents.
    async fn permit(&self, turn: &Turn, permission: Permission, command: Option<&str>) -> bool;

    /// Absent where no other agent shares the files through the arbiter.
    fn reserver(&self) -> Option<&dyn Reserver>;

    fn home(&self, agent: &AgentId) -> PathBuf;

    /// Removes all that is left of an agent whose processes have been killed.
    async fn remove(&self, agent: &AgentId) -> io::Result<()>;

    /// An error ends the work stream.
    fn receiving(&self, _order: &Order) -> io::Result<()> {
        Ok(())
    }

    /// With the size of the artifact that follows it, if one does.
    fn sending(&self, _report: &Report, _artifact_bytes: Option<usize>) {}
}

/// How one request is carried out.
pub struct Terms {
    pub domain: Domain,
    pub secrets: Secrets,
    /// What programs print may go on the timeline.
    pub shows_output: bool,
    /// If present, nothing else is an artifact.
    pub fresh: Option<Fresh>,
    /// Told to an agent at the start of a conversation.
    pub briefing: Option<String>,
    /// Held until the request ends.
    pub slot: Option<tokio::sync::OwnedSemaphorePermit>,
}

#[async_trait]
pub trait Reserver: Send + Sync {
    /// `waiting` is told what is in the way, if a wait begins. Without an arbiter, it succeeds.
    async fn reserve(
        &self,
        job: &Job,
        wanted: CreateReservation,
        waiting: &mut (dyn for<'a> FnMut(&'a Fault) + Send),
    ) -> Result<(), Fault>;

    /// An agent says that it has edited these unasked, in a call that it first spoke of at `since`.
    fn edited(&self, agent: &AgentId, paths: Vec<String>, since: Timestamp);
}
