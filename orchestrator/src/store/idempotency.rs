//! The `Idempotency-Key`s of the last day.

use std::time::Duration;

use berth_protocol::ProjectId;
use jiff::Timestamp;
use sqlx::Row;

use super::{
    Store,
    row::{Columns, present},
};

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// What a request with a key was, and what came of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remembered {
    /// A hash of the request.
    pub fingerprint: Vec<u8>,
    pub project: ProjectId,
    pub status: u16,
}

impl Store {
    pub async fn recall(&self, owner: &str, key: &str) -> anyhow::Result<Option<Remembered>> {
        let select = sqlx::query(
            "SELECT fingerprint, project_id, status FROM idempotency_keys WHERE owner_id = $1 AND name = $2",
        );
        let Some(row) = select.bind(owner).bind(key).fetch_optional(&self.pool).await? else {
            return Ok(None);
        };
        Ok(Some(Remembered {
            fingerprint: self.cipher.open(&place(owner, key), &row.try_get::<Vec<u8>, _>("fingerprint")?)?,
            project: present(row.parsed("project_id"))?,
            status: row.try_get::<i64, _>("status")?.try_into()?,
        }))
    }

    /// The first use of a key is the one that is remembered.
    pub async fn remember(
        &self,
        owner: &str,
        key: &str,
        what: &Remembered,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        sqlx::query(
            "INSERT INTO idempotency_keys (owner_id, name, fingerprint, project_id, status, created_at)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        )
        .bind(owner)
        .bind(key)
        // In the clear, the hash would let a short secret in the request be guessed.
        .bind(self.cipher.seal(&place(owner, key), &what.fingerprint))
        .bind(what.project.as_str())
        .bind(i64::from(what.status))
        .bind(now.as_millisecond())
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub async fn forget_old_keys(&self, now: Timestamp) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM idempotency_keys WHERE created_at < $1");
        delete.bind(now.checked_sub(KEPT_FOR)?.as_millisecond()).execute(&self.pool).await?;
        Ok(())
    }
}

fn place(owner: &str, key: &str) -> String {
    format!("idempotency key {key} of {owner}")
}
