//! The audit log, and usage, which is read from the machines' rows.

use std::ops::Range;

use berth_protocol::{
    ProjectId,
    api::{AuditEntry, Usage},
};
use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};

use super::{
    Slice, Store, Whose,
    row::{Columns, present},
};
use crate::clock;

/// So that a long backlog does not hold SQLite's one connection for long.
const PRUNED_AT_ONCE: u32 = 5000;

impl Store {
    /// Adds the entry, or completes it.
    pub async fn record_audit(&self, entry: &AuditEntry, application: Option<&str>) -> anyhow::Result<()> {
        sqlx::query(
            "INSERT INTO audit (id, created_at, actor, key_id, action, target, owner_id, application_id, status)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (id) DO UPDATE SET target = $6, owner_id = $7, application_id = $8, status = $9",
        )
        .bind(&entry.id)
        .bind(entry.at.as_millisecond())
        .bind(serde_json::to_string(&entry.actor)?)
        .bind(entry.key.clone())
        .bind(&entry.action)
        .bind(&entry.target)
        .bind(entry.owner.clone())
        .bind(application.map(str::to_owned))
        .bind(entry.status.map(i64::from))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Newest first.
    pub async fn audit(
        &self,
        whose: &Whose,
        project: Option<&ProjectId>,
        period: &Range<Timestamp>,
        slice: &Slice,
    ) -> anyhow::Result<Vec<AuditEntry>> {
        let (time, id) = slice.before();
        let rows = sqlx::query(
            "SELECT id, created_at, actor, key_id, action, target, owner_id, status FROM audit
             WHERE ($1 IS NULL OR application_id = $1) AND ($2 IS NULL OR owner_id = $2)
               AND ($3 IS NULL OR target LIKE $3) AND created_at >= $4 AND created_at < $5
               AND (created_at, id) < ($6, $7)
             ORDER BY created_at DESC, id DESC LIMIT $8",
        )
        .bind(whose.application.clone())
        .bind(whose.owner.clone())
        .bind(project.map(|project| format!("/v1/projects/{project}%")))
        .bind(period.start.as_millisecond())
        .bind(period.end.as_millisecond())
        .bind(time)
        .bind(id)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(read_entry).collect()
    }

    pub async fn forget_audit_before(&self, time: Timestamp) -> anyhow::Result<()> {
        loop {
            let delete = sqlx::query(
                "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE created_at < $1 LIMIT $2)",
            );
            let deleted =
                delete.bind(time.as_millisecond()).bind(i64::from(PRUNED_AT_ONCE)).execute(&self.pool);
            if deleted.await?.rows_affected() < PRUNED_AT_ONCE.into() {
                return Ok(());
            }
        }
    }

    /// The machines that were an owner's at some time in the period, oldest first.
    pub async fn usage(
        &self,
        whose: &Whose,
        project: Option<&ProjectId>,
        period: &Range<Timestamp>,
        slice: &Slice,
        now: Timestamp,
    ) -> anyhow::Result<Vec<Usage>> {
        let (time, id) = slice.after();
        let rows = sqlx::query(
            "SELECT id, owner_id, project_id, image, size, began_at, started_at, destroyed_at
             FROM (SELECT *, COALESCE(claimed_at, created_at) AS began_at FROM machines) AS lives
             WHERE owner_id IS NOT NULL
               AND ($1 IS NULL OR owner_id IN (SELECT id FROM owners WHERE application_id = $1
                                               UNION SELECT id FROM former_owners WHERE application_id = $1))
               AND ($2 IS NULL OR owner_id = $2) AND ($3 IS NULL OR project_id = $3)
               AND (destroyed_at IS NULL OR destroyed_at > $4) AND began_at < $5 AND (began_at, id) > ($6, $7)
             ORDER BY began_at, id LIMIT $8",
        )
        .bind(whose.application.clone())
        .bind(whose.owner.clone())
        .bind(project.map(ProjectId::to_string))
        .bind(period.start.as_millisecond())
        .bind(period.end.as_millisecond())
        .bind(time)
        .bind(id)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(|row| read_usage(row, period, now)).collect()
    }
}

fn read_entry(row: &AnyRow) -> anyhow::Result<AuditEntry> {
    Ok(AuditEntry {
        id: row.try_get("id")?,
        at: present(row.time("created_at"))?,
        actor: present(row.json("actor"))?,
        key: row.try_get("key_id")?,
        action: row.try_get("action")?,
        target: row.try_get("target")?,
        owner: row.try_get("owner_id")?,
        status: row.try_get::<Option<i64>, _>("status")?.map(u16::try_from).transpose()?,
    })
}

fn read_usage(row: &AnyRow, period: &Range<Timestamp>, now: Timestamp) -> anyhow::Result<Usage> {
    let (began_at, ended_at) = (present(row.time("began_at"))?, row.time("destroyed_at")?);
    let within = clock::between(began_at.max(period.start), ended_at.unwrap_or(now).min(period.end));
    Ok(Usage {
        machine: present(row.parsed("id"))?,
        owner: row.try_get("owner_id")?,
        project: present(row.parsed("project_id"))?,
        image: row.try_get("image")?,
        size: row.try_get("size")?,
        began_at,
        started_at: row.time("started_at")?,
        ended_at,
        seconds: within.as_millis() as f64 / 1000.0,
    })
}
