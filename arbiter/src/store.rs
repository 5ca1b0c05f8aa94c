//! All of the arbiter's SQL. A ledger is read and written only under its project's row lock.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use berth_protocol::ProjectId;
use berth_service::{
    clock,
    database::{self, Database},
};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Any, AnyPool, AssertSqlSafe, Transaction};

use crate::{
    ledger::{Ledger, Table},
    settings::DATABASE_URL,
};

/// In order. A released migration is never edited: the database holds its checksum.
const MIGRATIONS: &[(&str, &str)] = &[("ledgers", include_str!("../migrations/0001_ledgers.sql"))];
/// For any one use of the database. The orchestrator waits 10 s for an answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(8);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);
const ROWS_AT_ONCE: usize = 100;

/// The time-out frees the lock of a replica that is frozen or cut off.
const BEGIN_ON_POSTGRES: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'";
const LOCK: &str = "INSERT INTO arbiter_projects (id, fence, version) VALUES ($1, 0, 0)
                    ON CONFLICT (id) DO UPDATE SET fence = arbiter_projects.fence RETURNING fence, version";
/// Every replica takes the time from the database, so their own clocks need not agree.
const POSTGRES_CLOCK: &str = "CAST(floor(extract(epoch FROM clock_timestamp()) * 1000) AS BIGINT)";

const RESERVATION: &str = "reservation";
const WAITER: &str = "waiter";
const REVOCATION: &str = "revocation";
const REPLICA: &str = "replica";

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    /// Whether other replicas may be using it, which is so on PostgreSQL.
    pub is_shared: bool,
}

/// A ledger as it was stored.
pub struct Stored {
    pub version: i64,
    pub ledger: Ledger,
}

/// A project's lock. Dropping it changes nothing.
pub struct Turn {
    pub ledger: Ledger,
    pub now: Timestamp,
    before: Stored,
    transaction: Transaction<'static, Any>,
}

/// A query that is under way has no deadline of its own.
pub async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(ANSWER_LIMIT, work).await.context("the database does not answer")?
}

impl Store {
    pub async fn open(database: &Database) -> anyhow::Result<Self> {
        let pool = database::open(database, DATABASE_URL, 0).await?;
        database::migrate(&pool, "arbiter_migrations", MIGRATIONS).await?;
        Ok(Self { pool, is_shared: matches!(database, Database::Postgres(_)) })
    }

    /// Only what has changed since `known` is read.
    pub async fn take_turn(&self, project: &ProjectId, known: Option<Stored>) -> anyhow::Result<Turn> {
        let (begin, clock_column) =
            if self.is_shared { (BEGIN_ON_POSTGRES, POSTGRES_CLOCK) } else { ("BEGIN IMMEDIATE", "0") };
        let mut transaction = self.pool.begin_with(begin).await?;
        let lock = sqlx::query_as(AssertSqlSafe(format!("{LOCK}, {clock_column}"))).bind(project.as_str());
        let (fence, version, time): (i64, i64, i64) = lock.fetch_one(&mut *transaction).await?;
        let now = if self.is_shared { Timestamp::from_millisecond(time)? } else { clock::now() };

        let known = known.filter(|known| known.version <= version);
        let mut before = known.unwrap_or_else(|| Stored { version: 0, ledger: Ledger::new(project.clone()) });
        if before.version != version {
            let select = sqlx::query_as(
                "SELECT kind, id, CASE WHEN version > $2 THEN body ELSE '' END FROM arbiter_entries
                 WHERE project_id = $1",
            );
            let rows: Vec<(String, String, String)> =
                select.bind(project.as_str()).bind(before.version).fetch_all(&mut *transaction).await?;
            let ledger = &mut before.ledger;
            read(&mut ledger.held, RESERVATION, &rows)?;
            read(&mut ledger.queue, WAITER, &rows)?;
            read(&mut ledger.revoked, REVOCATION, &rows)?;
            read(&mut ledger.replicas, REPLICA, &rows)?;
            (ledger.fence, before.version) = (fence.try_into()?, version);
        }
        Ok(Turn { ledger: before.ledger.clone(), now, before, transaction })
    }

    /// Only for a shared store. A project that has never changed is left out.
    pub async fn versions(&self, projects: &[&str]) -> anyhow::Result<HashMap<String, i64>> {
        let select = sqlx::query_as(
            "SELECT id, version FROM arbiter_projects WHERE id = ANY (string_to_array($1, ','))",
        );
        let rows: Vec<(String, i64)> = select.bind(projects.join(",")).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().collect())
    }

    /// How many reservations and waiters there are, over all projects and replicas.
    pub async fn census(&self) -> anyhow::Result<(i64, i64)> {
        let select = sqlx::query_as(
            "SELECT (SELECT count(*) FROM arbiter_entries WHERE kind = 'reservation' AND expires_at > $1),
                    (SELECT count(*) FROM arbiter_entries WHERE kind = 'waiter' AND expires_at > $1 AND project_id IN
                        (SELECT project_id FROM arbiter_entries WHERE kind = 'replica' AND expires_at > $1))",
        );
        Ok(select.bind(clock::now().as_millisecond()).fetch_one(&self.pool).await?)
    }

    pub async fn ping(&self) -> anyhow::Result<()> {
        sqlx::query("SELECT 1").execute(&self.pool).await?;
        Ok(())
    }

    /// Never returns. A turn drops what has expired, so this is for projects that nobody asks about any
    /// more. It takes no lock: what it deletes counts for nothing in any ledger.
    pub async fn keep_tidy(self) {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            let now = match self.is_shared {
                true => POSTGRES_CLOCK.to_owned(),
                false => clock::now().as_millisecond().to_string(),
            };
            let age = TIDY_INTERVAL.as_millis();
            let delete = format!("DELETE FROM arbiter_entries WHERE expires_at < {now} - {age}");
            if let Err(error) = sqlx::raw_sql(AssertSqlSafe(delete)).execute(&self.pool).await {
                tracing::warn!(%error, "what has expired will be dropped later");
            }
        }
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

impl Turn {
    /// Stores what has changed in the ledger, and lets go of the lock.
    pub async fn finish(self) -> anyhow::Result<Stored> {
        let Self { ledger, now, before, mut transaction } = self;
        let (old, mut changes) = (&before.ledger, Changes::default());
        changes.note(RESERVATION, &old.held, &ledger.held, |held| held.expires_at)?;
        changes.note(WAITER, &old.queue, &ledger.queue, |waiting| waiting.until)?;
        changes.note(REVOCATION, &old.revoked, &ledger.revoked, |until| *until)?;
        changes.note(REPLICA, &old.replicas, &ledger.replicas, |until| *until)?;
        if changes.gone.is_empty() && changes.written.is_empty() && old.fence == ledger.fence {
            transaction.rollback().await?;
            return Ok(before);
        }

        // With the time in it, a database that was set back to a backup does not use a version twice.
        let version = (before.version + 1).max(now.as_millisecond());
        let project = ledger.project.as_str();
        let update = sqlx::query("UPDATE arbiter_projects SET fence = $2, version = $3 WHERE id = $1");
        update
            .bind(project)
            .bind(i64::try_from(ledger.fence)?)
            .bind(version)
            .execute(&mut *transaction)
            .await?;
        for (kind, ids) in &changes.gone {
            for ids in ids.chunks(ROWS_AT_ONCE) {
                let places: Vec<_> = (0..ids.len()).map(|row| format!("${}", row + 3)).collect();
                let places = places.join(", ");
                let text = format!(
                    "DELETE FROM arbiter_entries WHERE project_id = $1 AND kind = $2 AND id IN ({places})"
                );
                let mut delete = sqlx::query(AssertSqlSafe(text)).bind(project).bind(*kind);
                for id in ids {
                    delete = delete.bind(id.as_str());
                }
                delete.execute(&mut *transaction).await?;
            }
        }
        for rows in changes.written.chunks(ROWS_AT_ONCE) {
            let values = |at: usize| format!("($1, $2, ${}, ${}, ${}, ${})", at, at + 1, at + 2, at + 3);
            let values: Vec<_> = (0..rows.len()).map(|row| values(row * 4 + 3)).collect();
            let text = format!(
                "INSERT INTO arbiter_entries (project_id, version, kind, id, expires_at, body) VALUES {}
                 ON CONFLICT (project_id, kind, id) DO UPDATE
                 SET version = excluded.version, expires_at = excluded.expires_at, body = excluded.body",
                values.join(", ")
            );
            let mut insert = sqlx::query(AssertSqlSafe(text)).bind(project).bind(version);
            for (kind, id, expires_at, body) in rows {
                insert = insert.bind(*kind).bind(id.as_str()).bind(*expires_at).bind(body.as_str());
            }
            insert.execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(Stored { version, ledger })
    }
}

/// Brings `table` up to date. A row with no body has not changed.
fn read<T: DeserializeOwned>(
    table: &mut Table<T>,
    kind: &str,
    rows: &[(String, String, String)],
) -> anyhow::Result<()> {
    let mut old = std::mem::take(table);
    for (_, id, body) in rows.iter().filter(|row| row.0 == kind) {
        let entry = match (body.as_str(), old.remove(id.as_str())) {
            ("", Some(entry)) => entry,
            ("", None) => bail!("the database has been set back to an earlier state"),
            (body, _) => {
                Arc::new(serde_json::from_str(body).with_context(|| format!("cannot read {kind} {id}"))?)
            }
        };
        table.insert(id.as_str().into(), entry);
    }
    Ok(())
}

#[derive(Default)]
struct Changes {
    /// Ids, by kind.
    gone: Vec<(&'static str, Vec<String>)>,
    /// Each a kind, an id, an expiry and a body.
    written: Vec<(&'static str, String, i64, String)>,
}

impl Changes {
    fn note<T: Serialize>(
        &mut self,
        kind: &'static str,
        old: &Table<T>,
        new: &Table<T>,
        expiry: fn(&T) -> Timestamp,
    ) -> anyhow::Result<()> {
        let gone: Vec<_> = old.keys().filter(|id| !new.contains_key(*id)).map(|id| id.to_string()).collect();
        if !gone.is_empty() {
            self.gone.push((kind, gone));
        }
        for (id, entry) in new {
            if !old.get(id).is_some_and(|old| Arc::ptr_eq(old, entry)) {
                let body = serde_json::to_string(&**entry)?;
                self.written.push((kind, id.to_string(), expiry(entry).as_millisecond(), body));
            }
        }
        Ok(())
    }
}
