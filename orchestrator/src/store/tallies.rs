//! What happened in each minute, and the forge's rate budget: the overview's only state of its own.

use std::collections::BTreeMap;

use berth_protocol::api::ForgeRate;
use jiff::Timestamp;
use sqlx::Row;

use super::{
    Store,
    row::{Columns, present},
};
use crate::forge::Budget;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub opens: i64,
    pub open_ms_sum: i64,
    pub open_ms_max: i64,
    pub pushes: i64,
    pub failed_pushes: i64,
}

impl Store {
    /// `minute` counts from the Unix epoch.
    pub async fn add_tally(&self, minute: i64, tally: &Tally) -> anyhow::Result<()> {
        sqlx::query(
            "INSERT INTO tallies (minute, opens, open_ms_sum, open_ms_max, pushes, failed_pushes)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (minute) DO UPDATE
             SET opens = tallies.opens + $2, open_ms_sum = tallies.open_ms_sum + $3,
                 open_ms_max = CASE WHEN tallies.open_ms_max < $4 THEN $4 ELSE tallies.open_ms_max END,
                 pushes = tallies.pushes + $5, failed_pushes = tallies.failed_pushes + $6",
        )
        .bind(minute)
        .bind(tally.opens)
        .bind(tally.open_ms_sum)
        .bind(tally.open_ms_max)
        .bind(tally.pushes)
        .bind(tally.failed_pushes)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// The sums over each `width` minutes from the minute `first` on, by the minute divided by `width`.
    pub async fn tallies(&self, first: i64, width: i64) -> anyhow::Result<BTreeMap<i64, Tally>> {
        let select = sqlx::query_as(
            "SELECT minute / $2, CAST(sum(opens) AS BIGINT), CAST(sum(open_ms_sum) AS BIGINT), max(open_ms_max),
                    CAST(sum(pushes) AS BIGINT), CAST(sum(failed_pushes) AS BIGINT)
             FROM tallies WHERE minute >= $1 GROUP BY 1",
        );
        let rows = select.bind(first).bind(width).fetch_all(&self.pool).await?;
        let read = |(bucket, opens, open_ms_sum, open_ms_max, pushes, failed_pushes)| {
            (bucket, Tally { opens, open_ms_sum, open_ms_max, pushes, failed_pushes })
        };
        Ok(rows.into_iter().map(read).collect())
    }

    pub async fn forget_tallies_before(&self, minute: i64) -> anyhow::Result<()> {
        sqlx::query("DELETE FROM tallies WHERE minute < $1").bind(minute).execute(&self.pool).await?;
        Ok(())
    }

    /// Does nothing if another replica has heard from the forge since.
    pub async fn record_budget(&self, Budget { rate, heard_at }: Budget) -> anyhow::Result<()> {
        sqlx::query(
            "INSERT INTO forge_rate (id, allowed, remaining, resets_at, heard_at) VALUES (1, $1, $2, $3, $4)
             ON CONFLICT (id) DO UPDATE SET allowed = $1, remaining = $2, resets_at = $3, heard_at = $4
             WHERE forge_rate.heard_at <= $4",
        )
        .bind(i64::from(rate.limit))
        .bind(i64::from(rate.remaining))
        .bind(rate.resets_at.as_millisecond())
        .bind(heard_at.as_millisecond())
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// `None` once the window that it was for has ended.
    pub async fn forge_rate(&self, now: Timestamp) -> anyhow::Result<Option<ForgeRate>> {
        let select = sqlx::query("SELECT allowed, remaining, resets_at FROM forge_rate WHERE resets_at > $1");
        let Some(row) = select.bind(now.as_millisecond()).fetch_optional(&self.pool).await? else {
            return Ok(None);
        };
        Ok(Some(ForgeRate {
            limit: row.try_get::<i64, _>("allowed")?.try_into()?,
            remaining: row.try_get::<i64, _>("remaining")?.try_into()?,
            resets_at: present(row.time("resets_at"))?,
        }))
    }
}
