//! Agents and their work: requests, approvals and artifacts.
//!
//! A write first takes the lock on the project's timeline, and after that only reads the project and
//! its machine. [`Store::change`] takes the same lock after it has written those, so each sees the other.

mod agents;
mod approvals;
mod artifacts;
mod dispatch;
mod ending;
mod entries;
mod requests;

use std::{fmt, time::Duration};

pub use agents::Definition;
use anyhow::Context;
use berth_protocol::{ProjectId, api::AgentRequest};
pub use entries::Reported;
use jiff::Timestamp;
pub use requests::{MOST_OPEN_REQUESTS, MOST_REQUEST_BYTES, NewRequest, RequestFilter, Task};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Any, AnyConnection, Row, Transaction, any::AnyRow};

use super::{Store, timeline::Happening};

/// How long a machine has to end a request that is cancelled or out of time, before the store does.
const GRACE: Duration = Duration::from_secs(15);

/// Why a write was not made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Declined {
    NoSuchAgent,
    NameTaken,
    TooManyAgents,
    NotRunning,
    QueueFull,
    StorageFull,
    KeyReused,
    /// The project's owner has no such paired machine.
    NoSuchMachine,
    MachineOfAnother,
    MachineNotApproved,
    MachineRevoked,
}

#[derive(Debug, thiserror::Error)]
#[error("the project has been deleted")]
pub struct ProjectGone;

impl Store {
    async fn begin_work(&self, project: &ProjectId) -> anyhow::Result<Transaction<'static, Any>> {
        let mut transaction = self.pool.begin().await?;
        anyhow::ensure!(self.lock_timeline(&mut transaction, project).await?, ProjectGone);
        Ok(transaction)
    }

    pub(super) fn seal_json(
        &self,
        column: &str,
        id: &impl fmt::Display,
        value: &impl Serialize,
    ) -> anyhow::Result<Vec<u8>> {
        Ok(self.cipher.seal(&place(column, id), &serde_json::to_vec(value)?))
    }

    /// The row must have its `id`.
    pub(super) fn open_json<T: DeserializeOwned>(&self, row: &AnyRow, column: &str) -> anyhow::Result<T> {
        let place = place(column, &row.try_get::<String, _>("id")?);
        let json = self.cipher.open(&place, &row.try_get::<Vec<u8>, _>(column)?)?;
        // The parser's own message would quote the text.
        serde_json::from_slice(&json).ok().with_context(|| format!("the store's {place} is not understood"))
    }
}

fn place(column: &str, id: &impl fmt::Display) -> String {
    format!("{column} of {id}")
}

/// `now`, or just after the time that `latest` selects, so that a list is in the order of writing.
async fn next_time(
    connection: &mut AnyConnection,
    latest: &'static str,
    project: &ProjectId,
    now: Timestamp,
) -> anyhow::Result<Timestamp> {
    let latest: i64 = sqlx::query_scalar(latest).bind(project.as_str()).fetch_one(connection).await?;
    Ok(now.max(Timestamp::from_millisecond(latest + 1)?))
}

fn happening(
    request: &AgentRequest,
    kind: &str,
    payload: &impl Serialize,
    at: Timestamp,
) -> anyhow::Result<Happening> {
    let (agent, request) = (Some(request.agent_id.clone()), Some(request.id.clone()));
    Ok(Happening { kind: kind.to_owned(), at, agent, request, payload: serde_json::to_value(payload)? })
}

/// How the API spells a variant.
pub(super) fn name(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}
