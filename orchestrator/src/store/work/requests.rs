//! Queueing and reading requests.

use berth_protocol::{
    AgentId, MachineId, ProjectId, RequestId,
    api::{AgentRequest, MachineState, RequestState},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{Declined, Store, happening, name, next_time, place};
use crate::store::{
    Slice,
    row::{Columns, present},
};

/// Of a project, queued or under way.
pub const MOST_OPEN_REQUESTS: usize = 200;
/// Of a project's prompts, attachments and entries together.
pub const MOST_REQUEST_BYTES: u64 = 512 << 20;
/// What a request counts for besides its prompt: its row, and the events about its state.
const OVERHEAD_BYTES: usize = 4096;

pub struct NewRequest {
    pub shown: AgentRequest,
    pub task: Task,
    pub attachments: Vec<Vec<u8>>,
    /// Hashes of the sender with its `Idempotency-Key`, and of what it asked.
    pub once: Option<(String, String)>,
}

/// What only the machine is told. Stored as encrypted JSON.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub prompt: String,
    pub timeout_seconds: u64,
}

#[derive(Debug, Clone, Default)]
pub struct RequestFilter {
    pub agent: Option<AgentId>,
    pub state: Option<RequestState>,
}

/// Stored as encrypted JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub request: AgentRequest,
    /// In the clear, this hash would let a short secret in the prompt be guessed.
    fingerprint: Option<String>,
}

/// A request that has not ended, without what is encrypted.
pub(super) struct Open {
    pub id: RequestId,
    pub agent: AgentId,
    /// The machine that its agent is on, unless that is the project's cloud machine.
    pub paired: Option<MachineId>,
    /// `None` while it is queued.
    pub machine: Option<MachineId>,
    pub deadline: Option<Timestamp>,
    pub cancelling: bool,
    pub recorded: u64,
    pub reported: u64,
}

impl Store {
    /// Queues it, unless it repeats an earlier one, which is then the answer.
    pub async fn add_request(
        &self,
        project: &ProjectId,
        new: NewRequest,
    ) -> anyhow::Result<Result<AgentRequest, Declined>> {
        let NewRequest { shown: mut request, task, attachments, once } = new;
        let mut transaction = self.begin_work(project).await?;
        if let Some(once) = &once
            && let Some(earlier) = self.repeated_in(&mut transaction, project, once).await?
        {
            return Ok(earlier);
        }
        if !self
            .project_in(&mut transaction, project)
            .await?
            .is_some_and(|project| project.lifecycle.usable())
        {
            return Ok(Err(Declined::NotRunning));
        }
        let Some(agent) = self.definition(&mut transaction, project, &request.agent_id).await? else {
            return Ok(Err(Declined::NoSuchAgent));
        };
        let paired = agent.shown.machine_id;
        if let Some(machine) = &paired {
            match self.paired_in(&mut transaction, machine).await?.map(|machine| machine.state()) {
                Some(MachineState::Approved) => {}
                Some(MachineState::AwaitingApproval) => return Ok(Err(Declined::MachineNotApproved)),
                _ => return Ok(Err(Declined::MachineRevoked)),
            }
        }
        if open_requests(&mut transaction, project).await?.len() >= MOST_OPEN_REQUESTS {
            return Ok(Err(Declined::QueueFull));
        }
        // The prompt is in the timeline too.
        let bytes = OVERHEAD_BYTES + 2 * serde_json::to_vec(&request)?.len();
        let attached: usize = attachments.iter().map(Vec::len).sum();
        if stored_bytes(&mut transaction, project).await? + (bytes + attached) as u64 > MOST_REQUEST_BYTES {
            return Ok(Err(Declined::StorageFull));
        }
        let latest = "SELECT COALESCE(max(created_at), 0) FROM requests WHERE project_id = $1";
        request.created_at = next_time(&mut transaction, latest, project, request.created_at).await?;
        let (key, fingerprint) = once.unzip();
        let stored = Stored { request, fingerprint };
        let request = &stored.request;
        sqlx::query(
            "INSERT INTO requests
                 (id, project_id, agent_id, created_at, state, shown, task, once, attached, bytes, paired_id)
             VALUES ($1, $2, $3, $4, 'queued', $5, $6, $7, $8, $9, $10)",
        )
        .bind(request.id.as_str())
        .bind(project.as_str())
        .bind(request.agent_id.as_str())
        .bind(request.created_at.as_millisecond())
        .bind(self.seal_json("shown", &request.id, &stored)?)
        .bind(self.seal_json("task", &request.id, &task)?)
        .bind(key)
        .bind(i64::try_from(attached)?)
        .bind(i64::try_from(bytes)?)
        .bind(paired.map(|machine| machine.to_string()))
        .execute(&mut *transaction)
        .await?;
        for (position, data) in (0_i64..).zip(attachments) {
            sqlx::query("INSERT INTO attachments (request_id, position, data) VALUES ($1, $2, $3)")
                .bind(request.id.as_str())
                .bind(position)
                .bind(self.cipher.seal(&attachment_place(&request.id, position), &data))
                .execute(&mut *transaction)
                .await?;
        }
        let queued = happening(request, "request.queued", request, request.created_at)?;
        self.append(&mut transaction, project, vec![queued]).await?;
        transaction.commit().await?;
        Ok(Ok(stored.request))
    }

    /// The request that was made with this [`NewRequest::once`], as it is now.
    pub async fn repeated_request(
        &self,
        project: &ProjectId,
        once: &(String, String),
    ) -> anyhow::Result<Option<Result<AgentRequest, Declined>>> {
        self.repeated_in(&mut *self.pool.acquire().await?, project, once).await
    }

    async fn repeated_in(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        (key, fingerprint): &(String, String),
    ) -> anyhow::Result<Option<Result<AgentRequest, Declined>>> {
        let select = sqlx::query("SELECT id, shown FROM requests WHERE project_id = $1 AND once = $2");
        let Some(row) = select.bind(project.as_str()).bind(key).fetch_optional(connection).await? else {
            return Ok(None);
        };
        let stored: Stored = self.open_json(&row, "shown")?;
        let same = stored.fingerprint.as_ref() == Some(fingerprint);
        Ok(Some(if same { Ok(stored.request) } else { Err(Declined::KeyReused) }))
    }

    pub async fn request(&self, project: &ProjectId, id: &RequestId) -> anyhow::Result<Option<AgentRequest>> {
        let stored = self.stored(&mut *self.pool.acquire().await?, project, id).await?;
        Ok(stored.map(|stored| stored.request))
    }

    /// Oldest first.
    pub async fn requests(
        &self,
        project: &ProjectId,
        filter: &RequestFilter,
        slice: &Slice,
    ) -> anyhow::Result<Vec<AgentRequest>> {
        let rows = sqlx::query(
            "SELECT id, shown FROM requests
             WHERE project_id = $1 AND ($2 IS NULL OR agent_id = $2) AND ($3 IS NULL OR state = $3)
               AND (created_at, id) > ($4, $5)
             ORDER BY created_at, id LIMIT $6",
        )
        .bind(project.as_str())
        .bind(filter.agent.as_ref().map(AgentId::to_string))
        .bind(filter.state.map(name))
        .bind(slice.after().0)
        .bind(slice.after().1)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.into_iter().map(|row| Ok(self.open_json::<Stored>(&row, "shown")?.request)).collect()
    }

    /// Forgets the requests that ended before `cutoff`, with their approvals and artifacts.
    pub async fn prune_requests(&self, cutoff: Timestamp) -> anyhow::Result<()> {
        // A few at a time, since SQLite's one connection does nothing else meanwhile.
        let some = "DELETE FROM requests WHERE id IN (SELECT id FROM requests WHERE ended_at < $1 LIMIT 20)";
        while sqlx::query(some).bind(cutoff.as_millisecond()).execute(&self.pool).await?.rows_affected() > 0 {
        }
        Ok(())
    }

    pub(super) async fn stored(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        id: &RequestId,
    ) -> anyhow::Result<Option<Stored>> {
        let select = sqlx::query("SELECT id, shown FROM requests WHERE id = $1 AND project_id = $2");
        let row = select.bind(id.as_str()).bind(project.as_str()).fetch_optional(connection).await?;
        row.map(|row| self.open_json(&row, "shown")).transpose()
    }

    /// Writes the request in its new state, and says so in the timeline.
    pub(super) async fn enter(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        stored: &mut Stored,
        state: RequestState,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        stored.request.state = state;
        let request = &stored.request;
        sqlx::query("UPDATE requests SET state = $1, ended_at = $2, shown = $3 WHERE id = $4")
            .bind(name(state))
            .bind(request.ended_at.map(Timestamp::as_millisecond))
            .bind(self.seal_json("shown", &request.id, stored)?)
            .bind(request.id.as_str())
            .execute(&mut *connection)
            .await?;
        let payload = json!({"reason": request.reason, "exit_code": request.exit_code});
        let entered = happening(request, &format!("request.{state}"), &payload, now)?;
        self.append(connection, project, vec![entered]).await
    }
}

/// In the order of the queue.
pub(super) async fn open_requests(
    connection: &mut AnyConnection,
    project: &ProjectId,
) -> anyhow::Result<Vec<Open>> {
    let select = sqlx::query(
        "SELECT id, agent_id, paired_id, machine_id, deadline, cancelling, recorded, reported FROM requests
         WHERE project_id = $1 AND ended_at IS NULL ORDER BY created_at",
    );
    select.bind(project.as_str()).fetch_all(connection).await?.iter().map(read_open).collect()
}

fn read_open(row: &AnyRow) -> anyhow::Result<Open> {
    Ok(Open {
        id: present(row.parsed("id"))?,
        agent: present(row.parsed("agent_id"))?,
        paired: row.parsed("paired_id")?,
        machine: row.parsed("machine_id")?,
        deadline: row.time("deadline")?,
        cancelling: row.try_get::<i64, _>("cancelling")? != 0,
        recorded: row.try_get::<i64, _>("recorded")?.try_into()?,
        reported: row.try_get::<i64, _>("reported")?.try_into()?,
    })
}

pub(super) async fn stored_bytes(connection: &mut AnyConnection, project: &ProjectId) -> anyhow::Result<u64> {
    let sum = sqlx::query_scalar::<_, i64>(
        "SELECT CAST(COALESCE(sum(bytes + attached + reported), 0) AS BIGINT) FROM requests WHERE project_id = $1",
    );
    Ok(sum.bind(project.as_str()).fetch_one(connection).await?.try_into()?)
}

pub(super) fn attachment_place(request: &RequestId, position: i64) -> String {
    place(&format!("attachment {position}"), request)
}
