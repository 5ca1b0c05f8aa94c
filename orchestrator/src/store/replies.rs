//! The answers to repeat for an `Idempotency-Key`, which arrive here encrypted.

use std::time::Duration;

use jiff::Timestamp;

use super::Store;

/// After this long, a request that has not been answered has died with its server.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Turn {
    /// Do the work, and then call [`Store::record_reply`].
    First,
    UnderWay,
    Answered(Vec<u8>),
}

impl Store {
    pub async fn take_turn(&self, id: &[u8], now: Timestamp) -> anyhow::Result<Turn> {
        let claim = sqlx::query(
            "INSERT INTO replies (id, created_at) VALUES ($1, $2)
             ON CONFLICT (id) DO UPDATE SET created_at = $2 WHERE replies.reply IS NULL AND replies.created_at < $3",
        )
        .bind(id.to_vec())
        .bind(now.as_millisecond())
        .bind(now.checked_sub(ABANDONED_AFTER)?.as_millisecond());
        if claim.execute(&self.pool).await?.rows_affected() > 0 {
            return Ok(Turn::First);
        }
        let select = sqlx::query_scalar("SELECT reply FROM replies WHERE id = $1 AND reply IS NOT NULL");
        Ok(select.bind(id.to_vec()).fetch_optional(&self.pool).await?.map_or(Turn::UnderWay, Turn::Answered))
    }

    /// With no reply, the key is free for another try.
    pub async fn record_reply(&self, id: &[u8], reply: Option<Vec<u8>>) -> anyhow::Result<()> {
        let statement = match reply {
            Some(reply) => sqlx::query("UPDATE replies SET reply = $1 WHERE id = $2").bind(reply),
            None => sqlx::query("DELETE FROM replies WHERE id = $1"),
        };
        statement.bind(id.to_vec()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn forget_replies_before(&self, time: Timestamp) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM replies WHERE created_at < $1");
        delete.bind(time.as_millisecond()).execute(&self.pool).await?;
        Ok(())
    }
}
