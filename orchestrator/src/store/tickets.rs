//! Tickets, which arrive here as a hash, with their token encrypted.

use jiff::Timestamp;

use super::Store;

impl Store {
    /// Adds the ticket unless its token has just gone, and says whether it did.
    pub async fn add_ticket(
        &self,
        hash: &[u8],
        key_id: &str,
        token: Vec<u8>,
        expires_at: Timestamp,
    ) -> anyhow::Result<bool> {
        let insert =
            sqlx::query("INSERT INTO tickets (hash, key_id, token, expires_at) VALUES ($1, $2, $3, $4)");
        let insert = insert.bind(hash.to_vec()).bind(key_id).bind(token).bind(expires_at.as_millisecond());
        match insert.execute(&self.pool).await {
            Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => Ok(false),
            result => Ok(result.map(|_| true)?),
        }
    }

    /// Of the token's that have not expired.
    pub async fn count_tickets(&self, key_id: &str, now: Timestamp) -> anyhow::Result<i64> {
        let count = sqlx::query_scalar("SELECT count(*) FROM tickets WHERE key_id = $1 AND expires_at > $2");
        Ok(count.bind(key_id).bind(now.as_millisecond()).fetch_one(&self.pool).await?)
    }

    /// Gives the encrypted token to the one caller that deletes the row.
    pub async fn take_ticket(&self, hash: &[u8], now: Timestamp) -> anyhow::Result<Option<Vec<u8>>> {
        let take =
            sqlx::query_scalar("DELETE FROM tickets WHERE hash = $1 AND expires_at > $2 RETURNING token");
        // To the statement's end, which is where SQLite commits.
        Ok(take.bind(hash.to_vec()).bind(now.as_millisecond()).fetch_all(&self.pool).await?.pop())
    }

    pub async fn forget_tickets_expired_before(&self, time: Timestamp) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM tickets WHERE expires_at < $1");
        delete.bind(time.as_millisecond()).execute(&self.pool).await?;
        Ok(())
    }
}
