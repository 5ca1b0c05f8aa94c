//! The figures of the whole installation, for the metrics and the overview. Closed projects are only
//! counted, in an index, and destroyed machines are not read at all.

use std::collections::BTreeMap;

use berth_protocol::{MachineId, ProjectId};
use jiff::Timestamp;
use sqlx::Row;

use super::{
    Store,
    row::{Columns, present},
};
use crate::{lifecycle::Lifecycle, project::PushTrouble};

#[derive(Debug, Default)]
pub struct Census {
    /// By state.
    pub projects: BTreeMap<String, i64>,
    pub live: Vec<LiveMachine>,
    pub blank: Vec<MachineId>,
    pub retired: i64,
    /// The size that is in force among replicas. A server on its own has no need to record one.
    pub pool_target: Option<i64>,
    pub replicas: i64,
    pub outbox_bytes: i64,
    /// With the time of each one's oldest entry in the outbox.
    pub unpushed: Vec<(Timestamp, ProjectId)>,
    /// With the time when each one's close was first blocked.
    pub blocked: Vec<(Timestamp, ProjectId)>,
    /// The trouble of each project that cannot push to the operator's forge.
    pub forge_troubles: Vec<PushTrouble>,
    /// How many projects cannot push, by the fault's code.
    pub push_failing: BTreeMap<String, i64>,
}

#[derive(Debug)]
pub struct LiveMachine {
    pub id: MachineId,
    pub project: ProjectId,
    /// When it began to hold work, if it has.
    pub working_since: Option<Timestamp>,
    /// Since when its project's checkpoints fail.
    pub failing_since: Option<Timestamp>,
    /// Since when it has a file that cannot be saved.
    pub omitting_since: Option<Timestamp>,
}

impl Store {
    pub async fn census(&self) -> anyhow::Result<Census> {
        let by_state = sqlx::query_as("SELECT state, count(*) FROM projects GROUP BY state");
        let projects: Vec<(String, i64)> = by_state.fetch_all(&self.pool).await?;
        let sums = sqlx::query(
            "SELECT (SELECT count(*) FROM machines WHERE state = 'retired') AS retired,
                    (SELECT count(*) FROM replicas) AS replicas,
                    (SELECT size FROM pool_wishes WHERE replica IN (SELECT id FROM replicas)
                     ORDER BY since, replica LIMIT 1) AS pool_target,
                    (SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM outbox) AS outbox_bytes",
        );
        let sums = sums.fetch_one(&self.pool).await?;
        let blank =
            sqlx::query("SELECT id FROM machines WHERE state = 'blank'").fetch_all(&self.pool).await?;
        let mut census = Census {
            projects: projects.into_iter().collect(),
            blank: blank.iter().map(|row| present(row.parsed("id"))).collect::<anyhow::Result<_>>()?,
            retired: sums.try_get("retired")?,
            pool_target: sums.try_get("pool_target")?,
            // The one server of a SQLite store is not listed.
            replicas: sums.try_get::<i64, _>("replicas")?.max(1),
            outbox_bytes: sums.try_get("outbox_bytes")?,
            ..Census::default()
        };

        let unpushed = sqlx::query(
            "SELECT project_id, min(created_at) AS since FROM outbox WHERE position IS NOT NULL GROUP BY project_id",
        );
        for row in unpushed.fetch_all(&self.pool).await? {
            census.unpushed.push((present(row.time("since"))?, present(row.parsed("project_id"))?));
        }
        let troubles = sqlx::query("SELECT trouble, account FROM saves WHERE trouble IS NOT NULL");
        for row in troubles.fetch_all(&self.pool).await? {
            let trouble: PushTrouble = present(row.json("trouble"))?;
            *census.push_failing.entry(trouble.fault.code.clone()).or_default() += 1;
            if row.try_get::<Option<String>, _>("account")?.is_none() {
                census.forge_troubles.push(trouble);
            }
        }
        // A blocked close is `closing` during each of its further attempts.
        let closes = sqlx::query("SELECT id, lifecycle FROM projects WHERE state IN ('closing', 'blocked')");
        for row in closes.fetch_all(&self.pool).await? {
            let lifecycle: Lifecycle = present(row.json("lifecycle"))?;
            let blocked =
                lifecycle.close.filter(|close| close.release.is_none()).and_then(|close| close.blocked);
            if let Some(blocked) = blocked {
                census.blocked.push((blocked.first_at, present(row.parsed("id"))?));
            }
        }
        let live = sqlx::query(
            "SELECT m.id, m.project_id, m.started_at, m.omitting_since, f.since FROM machines m
             LEFT JOIN failing_checkpoints f ON f.project_id = m.project_id WHERE m.state = 'live'",
        );
        for row in live.fetch_all(&self.pool).await? {
            census.live.push(LiveMachine {
                id: present(row.parsed("id"))?,
                project: present(row.parsed("project_id"))?,
                working_since: row.time("started_at")?,
                failing_since: row.time("since")?,
                omitting_since: row.time("omitting_since")?,
            });
        }
        Ok(census)
    }
}
