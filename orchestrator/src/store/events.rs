//! The log of events: adding, numbering, reading and pruning.
//!
//! An event is committed without an id, and numbered afterwards by one statement that takes the
//! highest id it can see plus one. So id N + 1 never appears before id N, as a sequence's values
//! may, and a replica that dies in a transaction holds no lock that other projects need.

use berth_protocol::{ProjectId, api::Event};
use jiff::Timestamp;
use serde_json::Value;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Store,
    row::{Columns, present},
};
use crate::{project::Project, random};

/// How many rows one statement takes on, so that SQLite's one connection is never held for long.
const BATCH: i64 = 1000;

macro_rules! head {
    () => {
        "(SELECT COALESCE((SELECT max(id) FROM events WHERE id > h.id), h.id) FROM event_horizon h)"
    };
}

/// The first condition is the one with the index to use.
macro_rules! select_events {
    ($narrowest:literal) => {
        concat!(
            "SELECT * FROM events WHERE ",
            $narrowest,
            " id > $1 AND id <= $2 AND ($3 IS NULL OR application_id = $3) AND ($4 IS NULL OR owner_id = $4)
              AND ($5 IS NULL OR project_id = $5) ORDER BY id LIMIT $6"
        )
    };
}

/// An event with what decides who may see it.
#[derive(Debug, Clone)]
pub struct EventRecord {
    pub event: Event,
    pub application: Option<String>,
}

/// Which events to read. The default is all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct EventFilter {
    pub application: Option<String>,
    pub owner: Option<String>,
    pub project: Option<ProjectId>,
}

/// The log holds every id above `horizon`, up to and with `head`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventSpan {
    pub horizon: u64,
    pub head: u64,
}

impl EventFilter {
    pub fn matches(&self, record: &EventRecord) -> bool {
        (self.application.is_none() || self.application == record.application)
            && self.owner.as_ref().is_none_or(|owner| *owner == record.event.owner)
            && self.project.as_ref().is_none_or(|project| *project == record.event.project_id)
    }
}

impl Store {
    /// Numbers the events that have no id yet. Any number of replicas may do so at once.
    pub async fn number_events(&self) -> anyhow::Result<EventSpan> {
        let select = "SELECT name FROM events WHERE id IS NULL ORDER BY turn, happened_at, name LIMIT $1";
        let names: Vec<String> = sqlx::query_scalar(select).bind(BATCH).fetch_all(&self.pool).await?;
        for name in names {
            let update = concat!("UPDATE events SET id = ", head!(), " + 1 WHERE name = $1 AND id IS NULL");
            // Another replica has given that id to another event, and so has made progress.
            while let Err(error) = sqlx::query(update).bind(&name).execute(&self.pool).await {
                if !error.as_database_error().is_some_and(|error| error.is_unique_violation()) {
                    return Err(error.into());
                }
            }
        }
        self.event_span().await
    }

    pub async fn event_span(&self) -> anyhow::Result<EventSpan> {
        let select = sqlx::query_as(concat!("SELECT id, ", head!(), " FROM event_horizon"));
        let (horizon, head): (i64, i64) = select.fetch_one(&self.pool).await?;
        Ok(EventSpan { horizon: horizon.try_into()?, head: head.try_into()? })
    }

    /// Those above `after` and up to `head`, oldest first. `None` if some may have been pruned.
    pub async fn events(
        &self,
        filter: &EventFilter,
        after: u64,
        head: u64,
        limit: usize,
    ) -> anyhow::Result<Option<Vec<EventRecord>>> {
        let select = match filter {
            EventFilter { project: Some(_), .. } => select_events!("project_id = $5 AND"),
            EventFilter { owner: Some(_), .. } => select_events!("owner_id = $4 AND"),
            EventFilter { application: Some(_), .. } => select_events!("application_id = $3 AND"),
            _ => select_events!(""),
        };
        let rows = sqlx::query(select)
            .bind(i64::try_from(after)?)
            .bind(i64::try_from(head)?)
            .bind(filter.application.clone())
            .bind(filter.owner.clone())
            .bind(filter.project.as_ref().map(ProjectId::to_string))
            .bind(i64::try_from(limit)?)
            .fetch_all(&self.pool)
            .await?;
        // Asked afterwards, because the horizon moves before the rows go.
        if self.event_span().await?.horizon > after {
            return Ok(None);
        }
        rows.iter().map(read_event).collect::<anyhow::Result<_>>().map(Some)
    }

    /// Forgets the events from before `cutoff`. The row of one that a webhook is still owed stays.
    pub async fn prune_events(&self, cutoff: Timestamp) -> anyhow::Result<()> {
        let EventSpan { horizon, head } = self.event_span().await?;
        let select = sqlx::query_scalar(
            "SELECT id FROM events WHERE id > $1 AND id <= $2 AND happened_at >= $3 ORDER BY id LIMIT 1",
        );
        let (horizon, head) = (i64::try_from(horizon)?, i64::try_from(head)?);
        let select = select.bind(horizon).bind(head).bind(cutoff.as_millisecond());
        let oldest_kept: Option<i64> = select.fetch_optional(&self.pool).await?;
        let horizon = oldest_kept.map_or(head, |id| id - 1);
        let update = sqlx::query("UPDATE event_horizon SET id = $1 WHERE id < $1");
        update.bind(horizon).execute(&self.pool).await?;
        loop {
            let delete = sqlx::query(
                "DELETE FROM events WHERE id IN (SELECT id FROM events e WHERE id <= $1 AND NOT EXISTS
                     (SELECT 1 FROM webhook_messages m WHERE m.event_name = e.name) LIMIT $2)",
            );
            if delete.bind(horizon).bind(BATCH).execute(&self.pool).await?.rows_affected() == 0 {
                return Ok(());
            }
        }
    }
}

/// Adds an event, and a message for each webhook that may see it.
pub(super) async fn add(
    connection: &mut AnyConnection,
    project: &Project,
    kind: &str,
    mut payload: Value,
    now: Timestamp,
) -> anyhow::Result<()> {
    payload["canvas_id"] = project.canvas_id.as_str().into();
    let name = format!("msg_{}", random::hex::<12>());
    sqlx::query(
        "INSERT INTO events (name, project_id, owner_id, kind, happened_at, payload, application_id, turn)
         VALUES ($1, $2, $3, $4, $5, $6, (SELECT application_id FROM owners WHERE id = $3),
                 (SELECT COALESCE(max(turn), 0) + 1 FROM events WHERE project_id = $2 AND id IS NULL))",
    )
    .bind(&name)
    .bind(project.id.as_str())
    .bind(&project.owner)
    .bind(kind)
    .bind(now.as_millisecond())
    .bind(payload.to_string())
    .execute(&mut *connection)
    .await?;
    sqlx::query(
        "INSERT INTO webhook_messages (webhook_id, event_name, due_at) SELECT id, $1, 0 FROM webhooks
         WHERE holder IN ('operator', 'owner:' || $2,
                          (SELECT 'application:' || application_id FROM owners WHERE id = $2))",
    )
    .bind(&name)
    .bind(&project.owner)
    .execute(connection)
    .await?;
    Ok(())
}

pub(super) fn read_event(row: &AnyRow) -> anyhow::Result<EventRecord> {
    let event = Event {
        id: row.try_get::<i64, _>("id")?.try_into()?,
        project_id: present(row.parsed("project_id"))?,
        owner: row.try_get("owner_id")?,
        kind: row.try_get("kind")?,
        at: present(row.time("happened_at"))?,
        payload: present(row.json("payload"))?,
    };
    Ok(EventRecord { event, application: row.try_get("application_id")? })
}
