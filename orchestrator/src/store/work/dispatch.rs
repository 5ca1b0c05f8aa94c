//! Giving requests to a machine, and what that machine is to be told.

use std::{collections::HashSet, time::Duration};

use anyhow::Context;
use berth_protocol::{
    AgentId, MachineId, ProjectId, RequestId,
    api::{ActorKind, AgentRuntime, MachineKind, MachineState, RequestState},
    work::{Job, Sender, Underway},
};
use jiff::Timestamp;
use sqlx::Row;

use super::{
    GRACE, Store, Task, approvals,
    requests::{Open, Stored, attachment_place, open_requests},
};
use crate::{
    clock,
    project::DEFAULT_OWNER,
    store::row::{Columns, present},
};

/// What a machine has to do.
pub struct Roster {
    pub agents: Vec<AgentId>,
    pub requests: Vec<Underway>,
    /// Some agent is free, and has a request queued.
    pub startable: bool,
    /// When the first of the requests is overdue.
    pub deadline: Option<Timestamp>,
}

impl Store {
    pub async fn roster(
        &self,
        project: &ProjectId,
        machine: &MachineId,
        kind: MachineKind,
    ) -> anyhow::Result<Roster> {
        let paired = (kind == MachineKind::Paired).then_some(machine);
        let mut connection = self.pool.acquire().await?;
        let open = open_requests(&mut connection, project).await?;
        // After the requests, so that none has an agent that is too new to be listed.
        let select = sqlx::query(
            "SELECT id FROM agents WHERE project_id = $1 AND COALESCE(paired_id, '') = $2 ORDER BY created_at",
        );
        let select = select.bind(project.as_str()).bind(paired.map_or("", MachineId::as_str));
        let agents = select.fetch_all(&mut *connection).await?;
        let mut requests = Vec::new();
        for open in open.iter().filter(|open| open.machine.as_ref() == Some(machine)) {
            let answers = approvals::answers(&mut connection, &open.id).await?;
            requests.push(Underway {
                id: open.id.clone(),
                recorded: open.recorded,
                cancel: open.cancelling,
                answers,
            });
        }
        Ok(Roster {
            agents: agents.iter().map(|row| present(row.parsed("id"))).collect::<anyhow::Result<_>>()?,
            requests,
            startable: !next_in_line(&open, paired).is_empty(),
            deadline: open.iter().filter_map(|open| open.deadline).min(),
        })
    }

    /// Ties each free agent's next request to the machine, if that still takes the project's work.
    /// Says whether there was any.
    pub async fn dispatch(
        &self,
        id: &ProjectId,
        machine: &MachineId,
        kind: MachineKind,
        now: Timestamp,
    ) -> anyhow::Result<bool> {
        let mut transaction = self.begin_work(id).await?;
        let project = self.project_in(&mut transaction, id).await?;
        let Some(project) = project.filter(|project| project.lifecycle.usable()) else { return Ok(false) };
        let paired = (kind == MachineKind::Paired).then_some(machine);
        let takes_work = match paired {
            Some(paired) => self
                .paired_in(&mut transaction, paired)
                .await?
                .is_some_and(|it| it.state() == MachineState::Approved),
            None => project.used_machine() == Some(machine),
        };
        if !takes_work {
            return Ok(false);
        }
        let next = next_in_line(&open_requests(&mut transaction, id).await?, paired);
        for request in &next {
            let row = sqlx::query(
                "UPDATE requests SET machine_id = $1, generation = $2
                 WHERE id = $3 AND machine_id IS NULL AND ended_at IS NULL RETURNING id, shown, task",
            )
            .bind(machine.as_str())
            .bind(project.generation)
            .bind(request.as_str())
            .fetch_one(&mut *transaction)
            .await?;
            let (mut stored, task): (Stored, Task) =
                (self.open_json(&row, "shown")?, self.open_json(&row, "task")?);
            let now = now.max(stored.request.created_at);
            let deadline = clock::after(now, Duration::from_secs(task.timeout_seconds) + GRACE);
            let limit = sqlx::query("UPDATE requests SET deadline = $1 WHERE id = $2");
            limit.bind(deadline.as_millisecond()).bind(request.as_str()).execute(&mut *transaction).await?;
            stored.request.started_at = Some(now);
            self.enter(&mut transaction, id, &mut stored, RequestState::Running, now).await?;
        }
        transaction.commit().await?;
        Ok(!next.is_empty())
    }

    /// The job with its attachments. `None` unless the request is under way on that machine.
    pub async fn job(
        &self,
        project: &ProjectId,
        machine: &MachineId,
        id: &RequestId,
    ) -> anyhow::Result<Option<(Job, Vec<Vec<u8>>)>> {
        let mut connection = self.pool.acquire().await?;
        // First: they go when the request ends, so they are all here if it is still open below.
        let select =
            sqlx::query_as("SELECT position, data FROM attachments WHERE request_id = $1 ORDER BY 1");
        let sealed: Vec<(i64, Vec<u8>)> = select.bind(id.as_str()).fetch_all(&mut *connection).await?;
        let select = sqlx::query(
            "SELECT id, shown, task, generation FROM requests WHERE id = $1 AND machine_id = $2 AND ended_at IS NULL",
        );
        let row = select.bind(id.as_str()).bind(machine.as_str()).fetch_optional(&mut *connection).await?;
        let Some(row) = row else { return Ok(None) };
        let (Stored { request, .. }, task): (_, Task) =
            (self.open_json(&row, "shown")?, self.open_json(&row, "task")?);
        let Some(agent) = self.definition(&mut connection, project, &request.agent_id).await? else {
            return Ok(None);
        };
        // Read now, so that it has every credential that was set before the request was made.
        let project = self.project_in(&mut connection, project).await?.context("the project is gone")?;
        let mut job = Job {
            request: request.id,
            generation: row.try_get("generation")?,
            agent: request.agent_id,
            ask_first: agent.shown.runtime == AgentRuntime::Shell && !agent.shown.rules.is_empty(),
            name: agent.shown.name,
            runtime: agent.shown.runtime,
            command: agent.command,
            prompt: task.prompt,
            env: project.spec.environment(),
            attachments: request.attachments,
            timeout_seconds: task.timeout_seconds,
            sender: None,
        };
        // Its daemon refuses a job that has an environment, or a label that looks like a path.
        if agent.shown.machine_id.is_some() {
            job.env.clear();
            job.attachments.iter_mut().for_each(|label| *label = label.replace(['/', '\\'], "_"));
            let by = request.created_by;
            let is_owner = by.kind == ActorKind::Owner
                || (by.kind == ActorKind::Operator && project.owner == DEFAULT_OWNER);
            job.sender = Some(Sender { name: by.name, is_owner });
        }
        let open =
            |(position, data): (i64, Vec<u8>)| self.cipher.open(&attachment_place(id, position), &data);
        Ok(Some((job, sealed.into_iter().map(open).collect::<anyhow::Result<_>>()?)))
    }
}

/// The first queued request of each agent that has none under way, on a paired machine or else the cloud's.
fn next_in_line(open: &[Open], paired: Option<&MachineId>) -> Vec<RequestId> {
    let mut busy: HashSet<_> =
        open.iter().filter(|open| open.machine.is_some()).map(|open| &open.agent).collect();
    let here = open.iter().filter(|open| open.paired.as_ref() == paired);
    here.filter(|open| busy.insert(&open.agent)).map(|open| open.id.clone()).collect()
}
