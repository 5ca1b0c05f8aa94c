//! The warm pool's blank machines, what the replicas want of it, and the operator's pause.

use berth_protocol::MachineId;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use sqlx::Row;

use super::{
    Store,
    machines::hash,
    row::{Columns, present},
};
use crate::lifecycle::Lifecycle;

/// A machine that no project has had.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blank {
    pub id: MachineId,
    pub slot: u32,
    /// What the runtime said of such a machine when it was made.
    pub fingerprint: String,
    pub place: Option<String>,
    pub created_at: Timestamp,
    /// When its daemon first connected.
    pub connected_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pause {
    pub since: Timestamp,
    pub note: Option<String>,
}

impl Store {
    /// Adds the machine unless its slot is taken, and says whether it did.
    pub async fn add_blank(&self, blank: &Blank, key: &SecretString, image: &str) -> anyhow::Result<bool> {
        let insert = sqlx::query(
            "INSERT INTO machines (id, slot, fingerprint, place, created_at, key_hash, image, state)
             VALUES ($1, $2, $3, $4, $5, $6, $7, 'blank') ON CONFLICT DO NOTHING",
        )
        .bind(blank.id.as_str())
        .bind(i64::from(blank.slot))
        .bind(&blank.fingerprint)
        .bind(blank.place.clone())
        .bind(blank.created_at.as_millisecond())
        .bind(hash(key.expose_secret()))
        .bind(image);
        Ok(insert.execute(&self.pool).await?.rows_affected() > 0)
    }

    pub async fn blank_machines(&self) -> anyhow::Result<Vec<Blank>> {
        let select = sqlx::query(
            "SELECT id, slot, fingerprint, place, created_at, connected_at FROM machines WHERE state = 'blank'",
        );
        let rows = select.fetch_all(&self.pool).await?;
        let blanks = rows.iter().map(|row| {
            Ok(Blank {
                id: present(row.parsed("id"))?,
                slot: row.try_get::<i64, _>("slot")?.try_into()?,
                fingerprint: row.try_get("fingerprint")?,
                place: row.try_get("place")?,
                created_at: present(row.time("created_at"))?,
                connected_at: row.time("connected_at")?,
            })
        });
        blanks.collect()
    }

    pub async fn record_blank_connected(&self, id: &MachineId, now: Timestamp) -> anyhow::Result<()> {
        let update =
            sqlx::query("UPDATE machines SET connected_at = $1 WHERE id = $2 AND connected_at IS NULL");
        update.bind(now.as_millisecond()).bind(id.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// Leaves the machine to the janitor unless a project has claimed it, and says whether it did.
    pub async fn retire_blank(&self, id: &MachineId) -> anyhow::Result<bool> {
        let update = sqlx::query(
            "UPDATE machines SET state = 'retired', key_hash = NULL WHERE id = $1 AND state = 'blank'",
        );
        Ok(update.bind(id.as_str()).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Makes it a machine that the store does not know, which is neither used nor destroyed.
    pub async fn disown_blank(&self, id: &MachineId) -> anyhow::Result<bool> {
        let delete = sqlx::query("DELETE FROM machines WHERE id = $1 AND state = 'blank'");
        Ok(delete.bind(id.as_str()).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Forgets the machines that were destroyed before then without ever having had a project.
    pub async fn forget_unused_machines(&self, before: Timestamp) -> anyhow::Result<()> {
        let delete = sqlx::query(
            "DELETE FROM machines WHERE state = 'destroyed' AND project_id IS NULL AND destroyed_at < $1",
        );
        delete.bind(before.as_millisecond()).execute(&self.pool).await?;
        Ok(())
    }

    /// Whether any project waits because the cluster is full.
    pub async fn room_is_awaited(&self) -> anyhow::Result<bool> {
        let select = sqlx::query("SELECT lifecycle FROM projects WHERE state = 'starting'");
        for row in select.fetch_all(&self.pool).await? {
            if present(row.json::<Lifecycle>("lifecycle"))?.awaits_room() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Records the pool that this replica, which began at `since`, is set up for. Says whether the
    /// oldest replica that is alive is set up for the same.
    pub async fn wish_for_pool(
        &self,
        size: u32,
        fingerprint: &str,
        since: Timestamp,
    ) -> anyhow::Result<bool> {
        let Some(replica) = &self.seat.replica else { return Ok(true) };
        let own = (replica.clone(), i64::from(size), fingerprint.to_owned(), since.as_millisecond());
        let mut wishes = self.pool_wishes().await?;
        if !wishes.contains(&own) {
            let prune = sqlx::query("DELETE FROM pool_wishes WHERE replica NOT IN (SELECT id FROM replicas)");
            prune.execute(&self.pool).await?;
            let upsert = sqlx::query(
                "INSERT INTO pool_wishes (replica, size, fingerprint, since) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (replica) DO UPDATE SET size = $2, fingerprint = $3, since = $4",
            );
            upsert.bind(replica).bind(own.1).bind(fingerprint).bind(own.3).execute(&self.pool).await?;
            wishes = self.pool_wishes().await?;
        }
        Ok(wishes.first().is_some_and(|oldest| oldest.1 == own.1 && oldest.2 == fingerprint))
    }

    async fn pool_wishes(&self) -> anyhow::Result<Vec<(String, i64, String, i64)>> {
        let select = sqlx::query_as(
            "SELECT replica, size, fingerprint, since FROM pool_wishes
             WHERE replica IN (SELECT id FROM replicas) ORDER BY since, replica",
        );
        Ok(select.fetch_all(&self.pool).await?)
    }

    pub async fn pause(&self) -> anyhow::Result<Option<Pause>> {
        let row = sqlx::query("SELECT since, note FROM pause").fetch_optional(&self.pool).await?;
        row.map(|row| Ok(Pause { since: present(row.time("since"))?, note: row.try_get("note")? }))
            .transpose()
    }

    /// A pause that is in force keeps its beginning, and its note unless another is given.
    pub async fn begin_pause(&self, note: Option<String>, now: Timestamp) -> anyhow::Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO pause (id, since, note) VALUES (1, $1, $2)
             ON CONFLICT (id) DO UPDATE SET note = COALESCE($2, pause.note)",
        );
        upsert.bind(now.as_millisecond()).bind(note).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn end_pause(&self) -> anyhow::Result<()> {
        sqlx::query("DELETE FROM pause").execute(&self.pool).await?;
        Ok(())
    }
}
