//! Machines: live, then retired, then destroyed, and never the other way.

use anyhow::bail;
use berth_protocol::{MachineId, ProjectId};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use sqlx::{AnyConnection, Row};

use super::{
    MachineChange, Store,
    row::{Columns, present},
};
use crate::project::Project;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MachineRecord {
    pub project: ProjectId,
    pub state: MachineState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MachineState {
    Live,
    /// Its key is revoked, and its project no longer needs what is on it.
    Retired,
    Destroyed,
}

impl Store {
    /// The project that accepts this key from this machine.
    pub async fn authenticate(&self, machine: &MachineId, key: &str) -> anyhow::Result<Option<ProjectId>> {
        let select = sqlx::query("SELECT project_id FROM machines WHERE id = $1 AND key_hash = $2");
        let row = select.bind(machine.as_str()).bind(hash(key)).fetch_optional(&self.pool).await?;
        row.map(|row| present(row.parsed("project_id"))).transpose()
    }

    pub async fn machine(&self, id: &MachineId) -> anyhow::Result<Option<MachineRecord>> {
        let select = sqlx::query("SELECT project_id, state FROM machines WHERE id = $1").bind(id.as_str());
        let Some(row) = select.fetch_optional(&self.pool).await? else { return Ok(None) };
        let state = match row.try_get::<String, _>("state")?.as_str() {
            "live" => MachineState::Live,
            "retired" => MachineState::Retired,
            "destroyed" => MachineState::Destroyed,
            other => bail!("{id} has the unknown state {other:?}"),
        };
        Ok(Some(MachineRecord { project: present(row.parsed("project_id"))?, state }))
    }

    pub async fn retired_machines(&self) -> anyhow::Result<Vec<MachineId>> {
        let rows =
            sqlx::query("SELECT id FROM machines WHERE state = 'retired'").fetch_all(&self.pool).await?;
        rows.iter().map(|row| present(row.parsed("id"))).collect()
    }

    pub async fn record_destroyed(&self, id: &MachineId, now: Timestamp) -> anyhow::Result<()> {
        sqlx::query(
            "UPDATE machines SET state = 'destroyed', destroyed_at = $1 WHERE id = $2 AND state = 'retired'",
        )
        .bind(now.as_millisecond())
        .bind(id.as_str())
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}

/// Part of a write to `project`, whose generation guards it.
pub(super) async fn change(
    connection: &mut AnyConnection,
    project: &Project,
    change: &MachineChange,
    now: Timestamp,
) -> anyhow::Result<()> {
    let statement = match change {
        MachineChange::Keep => return Ok(()),
        MachineChange::Add { id, key, image } => sqlx::query(
            "INSERT INTO machines (project_id, created_at, id, owner_id, key_hash, image, state)
             VALUES ($1, $2, $3, $4, $5, $6, 'live')",
        )
        .bind(project.id.as_str())
        .bind(now.as_millisecond())
        .bind(id.as_str())
        .bind(&project.owner)
        .bind(hash(key.expose_secret()))
        .bind(image),
        MachineChange::Start => sqlx::query(
            "UPDATE machines SET started_at = COALESCE(started_at, $2) WHERE project_id = $1 AND state = 'live'",
        )
        .bind(project.id.as_str())
        .bind(now.as_millisecond()),
        MachineChange::Retire => sqlx::query(
            "UPDATE machines SET state = 'retired', key_hash = NULL WHERE project_id = $1 AND state = 'live'",
        )
        .bind(project.id.as_str()),
    };
    statement.execute(connection).await?;
    Ok(())
}

/// Says whether the machine is the project's live one, and keeps it so until the transaction ends.
pub(super) async fn hold_live(
    connection: &mut AnyConnection,
    project: &ProjectId,
    machine: &MachineId,
) -> anyhow::Result<bool> {
    let hold = sqlx::query(
        "UPDATE machines SET state = 'live' WHERE id = $1 AND project_id = $2 AND state = 'live'",
    );
    Ok(hold.bind(machine.as_str()).bind(project.as_str()).execute(connection).await?.rows_affected() > 0)
}

/// A key is 256 random bits, so a plain hash is enough.
fn hash(key: &str) -> Vec<u8> {
    Sha256::digest(key).to_vec()
}
