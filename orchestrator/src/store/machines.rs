//! Machines: perhaps blank at first, then live, then retired, then destroyed, and never the other way.

use berth_protocol::{MachineId, ProjectId};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use sqlx::AnyConnection;

use super::{
    MachineChange, Store,
    row::{Columns, present},
};
use crate::project::Project;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MachineState {
    /// In the warm pool.
    Blank,
    Live,
    /// Its key is revoked, and its project no longer needs what is on it.
    Retired,
    Destroyed,
}

impl MachineState {
    /// Whether nothing on the machine is needed any more.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Retired | Self::Destroyed)
    }
}

impl Store {
    /// `None` if the key is not this machine's. Otherwise its project, which a blank machine lacks,
    /// and this replica is recorded as the one that holds its tunnel.
    pub async fn authenticate(
        &self,
        machine: &MachineId,
        key: &str,
    ) -> anyhow::Result<Option<Option<ProjectId>>> {
        let statement = match &self.seat.replica {
            Some(replica) => sqlx::query(
                "UPDATE machines SET replica = $1 WHERE id = $2 AND key_hash = $3 RETURNING project_id",
            )
            .bind(replica),
            None => sqlx::query("SELECT project_id FROM machines WHERE id = $1 AND key_hash = $2"),
        };
        let row = statement.bind(machine.as_str()).bind(hash(key)).fetch_all(&self.pool).await?.pop();
        row.map(|row| row.parsed("project_id")).transpose()
    }

    pub async fn retired_machines(&self) -> anyhow::Result<Vec<MachineId>> {
        let rows =
            sqlx::query("SELECT id FROM machines WHERE state = 'retired'").fetch_all(&self.pool).await?;
        rows.iter().map(|row| present(row.parsed("id"))).collect()
    }

    /// Those that are blank or live.
    pub async fn standing_machines(&self) -> anyhow::Result<std::collections::HashSet<MachineId>> {
        let select = sqlx::query("SELECT id FROM machines WHERE state IN ('blank', 'live')");
        select.fetch_all(&self.pool).await?.iter().map(|row| present(row.parsed("id"))).collect()
    }

    /// Leaves the machine to the janitor unless a project has claimed it, and says whether it did.
    pub async fn revoke_blank(&self, id: &MachineId, now: Timestamp) -> anyhow::Result<bool> {
        let update = sqlx::query(
            "UPDATE machines SET state = 'retired', key_hash = NULL, revoked_at = $1 WHERE id = $2 AND state = 'blank'",
        );
        Ok(update.bind(now.as_millisecond()).bind(id.as_str()).execute(&self.pool).await?.rows_affected() > 0)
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

/// Part of a write to `project`, whose generation guards it. False if a claim has lost its race.
pub(super) async fn change(
    connection: &mut AnyConnection,
    project: &Project,
    change: &MachineChange,
    now: Timestamp,
) -> anyhow::Result<bool> {
    let statement = match change {
        MachineChange::Keep => return Ok(true),
        MachineChange::Add { id, key, image, size } => sqlx::query(
            "INSERT INTO machines (project_id, created_at, id, owner_id, key_hash, image, size, state)
             VALUES ($1, $2, $3, $4, $5, $6, $7, 'live')",
        )
        .bind(project.id.as_str())
        .bind(now.as_millisecond())
        .bind(id.as_str())
        .bind(&project.owner)
        .bind(hash(key.expose_secret()))
        .bind(image)
        .bind(size),
        MachineChange::Claim { id, size } => sqlx::query(
            "UPDATE machines SET state = 'live', project_id = $1, claimed_at = $2, owner_id = $4, size = $5
             WHERE id = $3 AND state = 'blank'",
        )
        .bind(project.id.as_str())
        .bind(now.as_millisecond())
        .bind(id.as_str())
        .bind(&project.owner)
        .bind(size),
        MachineChange::Start => sqlx::query(
            "UPDATE machines SET started_at = COALESCE(started_at, $2) WHERE project_id = $1 AND state = 'live'",
        )
        .bind(project.id.as_str())
        .bind(now.as_millisecond()),
        MachineChange::Revoke => sqlx::query(
            "UPDATE machines SET key_hash = NULL, revoked_at = COALESCE(revoked_at, $2)
             WHERE project_id = $1 AND state = 'live'",
        )
        .bind(project.id.as_str())
        .bind(now.as_millisecond()),
        MachineChange::Retire => sqlx::query(
            "UPDATE machines SET state = 'retired', key_hash = NULL WHERE project_id = $1 AND state = 'live'",
        )
        .bind(project.id.as_str()),
    };
    let rows = statement.execute(connection).await?.rows_affected();
    Ok(rows > 0 || !matches!(change, MachineChange::Claim { .. }))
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
pub(super) fn hash(key: &str) -> Vec<u8> {
    Sha256::digest(key).to_vec()
}
