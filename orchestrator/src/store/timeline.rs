//! Each project's timeline. An event gets its id in the transaction of the change that it reports,
//! under a lock of that project's, so ids have no gap and appear in order.

use anyhow::Context;
use berth_protocol::{AgentId, ProjectId, RequestId, api::TimelineEvent};
use jiff::Timestamp;
use serde_json::Value;
use sqlx::AnyConnection;

use super::Store;
use crate::clock;

/// How many rows one statement deletes, so that SQLite's one connection is never held for long.
const BATCH: i64 = 1000;

/// An event that has no place on the timeline yet.
pub struct Happening {
    pub kind: String,
    pub at: Timestamp,
    pub agent: Option<AgentId>,
    pub request: Option<RequestId>,
    pub payload: Value,
}

/// Where a read of a timeline begins.
#[derive(Debug, Clone, Copy)]
pub enum Start {
    Oldest,
    /// After the event with this id.
    After(u64),
    /// This many events before the end.
    Last(u64),
}

/// A part of a timeline.
pub struct Stretch {
    pub events: Vec<TimelineEvent>,
    /// The id to go on from.
    pub reached: u64,
    pub more: bool,
}

/// Why a timeline cannot be read from there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    NoSuchProject,
    Expired,
    BeyondTheEnd,
}

impl Happening {
    /// One that concerns the project as a whole.
    pub fn of_project(kind: &str, payload: Value, at: Timestamp) -> Self {
        Self { kind: kind.to_owned(), at, agent: None, request: None, payload }
    }
}

impl Store {
    pub async fn timeline(
        &self,
        project: &ProjectId,
        request: Option<&RequestId>,
        start: Start,
        limit: usize,
    ) -> anyhow::Result<Result<Stretch, Unreadable>> {
        let Some((_, head)) = self.timeline_span(project).await? else {
            return Ok(Err(Unreadable::NoSuchProject));
        };
        let after = match (start, request) {
            (Start::Oldest, _) => 0,
            (Start::After(id), _) if id > head => return Ok(Err(Unreadable::BeyondTheEnd)),
            (Start::After(id), _) => id,
            (Start::Last(count), None) => head.saturating_sub(count),
            (Start::Last(count), Some(request)) => {
                let select = "SELECT id FROM timeline_events WHERE request_id = $1 AND id <= $2
                              ORDER BY id DESC LIMIT 1 OFFSET $3";
                let select = sqlx::query_scalar(select).bind(request.as_str()).bind(i64::try_from(head)?);
                let id: Option<i64> = select.bind(i64::try_from(count)?).fetch_optional(&self.pool).await?;
                id.unwrap_or(0).try_into()?
            }
        };
        let select = match request {
            Some(_) => {
                "SELECT id, event FROM timeline_events
                 WHERE request_id = $2 AND project_id || '' = $1 AND id > $3 AND id <= $4 ORDER BY id LIMIT $5"
            }
            None => {
                "SELECT id, event FROM timeline_events
                 WHERE project_id = $1 AND CAST($2 AS TEXT) IS NULL AND id > $3 AND id <= $4 ORDER BY id LIMIT $5"
            }
        };
        let rows: Vec<(i64, Vec<u8>)> = sqlx::query_as(select)
            .bind(project.as_str())
            .bind(request.map(RequestId::to_string))
            .bind(i64::try_from(after)?)
            .bind(i64::try_from(head)?)
            .bind(i64::try_from(limit + 1)?)
            .fetch_all(&self.pool)
            .await?;
        // Asked afterwards, because events may be pruned during the read.
        if matches!(start, Start::After(_))
            && after < head
            && self.timeline_span(project).await?.is_some_and(|(horizon, _)| horizon > after)
        {
            return Ok(Err(Unreadable::Expired));
        }
        let more = rows.len() > limit;
        let events = rows.iter().take(limit).map(|(id, sealed)| {
            let json = self.cipher.open(&place(project, *id), sealed)?;
            // The parser's own message would quote the text.
            serde_json::from_slice(&json).ok().with_context(|| place(project, *id) + " is not understood")
        });
        let events: Vec<TimelineEvent> = events.collect::<anyhow::Result<_>>()?;
        let reached = events.last().filter(|_| more).map_or(head, |last| last.id);
        Ok(Ok(Stretch { events, reached, more }))
    }

    /// Forgets the events that were stored before `cutoff`.
    pub async fn prune_timelines(&self, cutoff: Timestamp) -> anyhow::Result<()> {
        let some = "DELETE FROM timeline_events WHERE (project_id, id) IN
                        (SELECT project_id, id FROM timeline_events WHERE stored_at < $1 ORDER BY stored_at, id LIMIT $2)";
        loop {
            let delete = sqlx::query(some).bind(cutoff.as_millisecond()).bind(BATCH);
            if delete.execute(&self.pool).await?.rows_affected() == 0 {
                return Ok(());
            }
        }
    }

    /// Until the transaction ends, nobody else adds to the timeline. Take it after any other row of the project's.
    pub(super) async fn lock_timeline(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
    ) -> anyhow::Result<bool> {
        let hold = sqlx::query("UPDATE saves SET owed = owed WHERE project_id = $1");
        Ok(hold.bind(project.as_str()).execute(connection).await?.rows_affected() > 0)
    }

    /// It does nothing for a project that has been deleted.
    pub(super) async fn append(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        happenings: Vec<Happening>,
    ) -> anyhow::Result<()> {
        if happenings.is_empty() || !self.lock_timeline(connection, project).await? {
            return Ok(());
        }
        let count = i64::try_from(happenings.len())?;
        let (head, stored_at): (i64, i64) = sqlx::query_as(
            "INSERT INTO timelines (project_id, head, stored_at) VALUES ($1, $2, $3)
             ON CONFLICT (project_id) DO UPDATE SET head = timelines.head + $2,
                 stored_at = CASE WHEN timelines.stored_at > $3 THEN timelines.stored_at ELSE $3 END
             RETURNING head, stored_at",
        )
        .bind(project.as_str())
        .bind(count)
        .bind(clock::now().as_millisecond())
        .fetch_one(&mut *connection)
        .await?;
        let mut seqs = Vec::new();
        for run in happenings.chunk_by(|a, b| a.request == b.request) {
            seqs.extend(number(connection, run[0].request.as_ref(), run.len()).await?);
        }
        for ((id, seq), happening) in (head - count + 1..).zip(seqs).zip(happenings) {
            let Happening { kind, at, agent: agent_id, request: request_id, payload } = happening;
            let project_id = project.clone();
            let event = TimelineEvent {
                id: id.try_into()?,
                project_id,
                request_id,
                agent_id,
                seq,
                kind,
                at,
                payload,
            };
            sqlx::query(
                "INSERT INTO timeline_events (project_id, id, request_id, stored_at, event) VALUES ($1, $2, $3, $4, $5)",
            )
            .bind(project.as_str())
            .bind(id)
            .bind(event.request_id.as_ref().map(RequestId::to_string))
            .bind(stored_at)
            .bind(self.cipher.seal(&place(project, id), &serde_json::to_vec(&event)?))
            .execute(&mut *connection)
            .await?;
        }
        Ok(())
    }

    /// The timeline holds every id above the first, up to and with the second.
    async fn timeline_span(&self, project: &ProjectId) -> anyhow::Result<Option<(u64, u64)>> {
        let select = sqlx::query_as(
            "SELECT COALESCE((SELECT min(id) - 1 FROM timeline_events WHERE project_id = $1), t.head, 0),
                    COALESCE(t.head, 0)
             FROM saves s LEFT JOIN timelines t ON t.project_id = s.project_id WHERE s.project_id = $1",
        );
        let span: Option<(i64, i64)> = select.bind(project.as_str()).fetch_optional(&self.pool).await?;
        Ok(span.map(|(horizon, head)| (horizon.unsigned_abs(), head.unsigned_abs())))
    }
}

/// The `seq` of each of a request's next `count` events.
async fn number(
    connection: &mut AnyConnection,
    request: Option<&RequestId>,
    count: usize,
) -> anyhow::Result<Vec<Option<u64>>> {
    let Some(request) = request else { return Ok(vec![None; count]) };
    let update = sqlx::query_scalar("UPDATE requests SET seq = seq + $1 WHERE id = $2 RETURNING seq - $1");
    let before: i64 = update.bind(i64::try_from(count)?).bind(request.as_str()).fetch_one(connection).await?;
    Ok((before.unsigned_abs() + 1..).take(count).map(Some).collect())
}

fn place(project: &ProjectId, id: i64) -> String {
    format!("event {id} of {project}")
}
