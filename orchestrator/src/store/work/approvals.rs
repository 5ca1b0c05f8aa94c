//! Permission requests, and the decisions on them. No decision comes from a cloud machine.

use anyhow::Context;
use berth_protocol::{
    ApprovalId, ProjectId, RequestId,
    api::{
        Actor, ActorKind, Agent, AgentRequest, AgentRuntime, Approval, ApprovalState, Approver, Permission,
        RequestState, RuleAction, Subject,
    },
    redact::MASK,
    rules,
    work::{Answer, Ending, MAX_COMMAND_BYTES},
};
use jiff::Timestamp;
use sqlx::{AnyConnection, Row};

use super::{Store, happening, name, next_time, requests::Stored};
use crate::{random, store::Slice};

/// Of one request.
const MOST_PENDING: usize = 50;
/// How many of a request's latest decisions the machine is reminded of. It has acted on the earlier ones.
const ANSWERS_REPEATED: i64 = 200;

impl Store {
    pub async fn approval(&self, project: &ProjectId, id: &ApprovalId) -> anyhow::Result<Option<Approval>> {
        self.approval_in(&mut *self.pool.acquire().await?, project, id).await
    }

    /// Oldest first.
    pub async fn approvals(
        &self,
        project: &ProjectId,
        state: Option<ApprovalState>,
        request: Option<&RequestId>,
        slice: &Slice,
    ) -> anyhow::Result<Vec<Approval>> {
        let rows = sqlx::query(
            "SELECT id, shown FROM approvals
             WHERE project_id = $1 AND ($2 IS NULL OR state = $2) AND ($3 IS NULL OR request_id = $3)
               AND (created_at, id) > ($4, $5)
             ORDER BY created_at, id LIMIT $6",
        )
        .bind(project.as_str())
        .bind(state.map(name))
        .bind(request.map(RequestId::to_string))
        .bind(slice.after().0)
        .bind(slice.after().1)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(|row| self.open_json(row, "shown")).collect()
    }

    /// Decides it if it is pending. Gives it as it then is.
    pub async fn decide(
        &self,
        project: &ProjectId,
        id: &ApprovalId,
        state: ApprovalState,
        by: Actor,
        now: Timestamp,
    ) -> anyhow::Result<Option<Approval>> {
        let mut transaction = self.begin_work(project).await?;
        let mut approval = match self.approval_in(&mut transaction, project, id).await? {
            Some(approval) if approval.state == ApprovalState::Pending => approval,
            other => return Ok(other),
        };
        let stored = self.stored(&mut transaction, project, &approval.request_id).await?;
        let mut stored = stored.context("an approval has outlived its request")?;
        (approval.state, approval.decided_by) = (state, Some(by));
        self.conclude(&mut transaction, project, &mut stored, &mut approval, now).await?;
        transaction.commit().await?;
        Ok(Some(approval))
    }

    /// Records what a paired machine's owner has answered there, if the approval is still pending.
    pub(super) async fn decided_at_machine(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        stored: &mut Stored,
        index: u64,
        allow: bool,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let select = sqlx::query(
            "SELECT a.id, a.shown, o.id AS owner_id, o.name FROM approvals a
             JOIN projects p ON p.id = a.project_id JOIN owners o ON o.id = p.owner_id
             WHERE a.request_id = $1 AND a.position = $2 AND a.decided_at IS NULL",
        );
        let select = select.bind(stored.request.id.as_str()).bind(i64::try_from(index).unwrap_or(0));
        let Some(row) = select.fetch_optional(&mut *connection).await? else { return Ok(()) };
        let mut approval: Approval = self.open_json(&row, "shown")?;
        approval.state = if allow { ApprovalState::Allowed } else { ApprovalState::Denied };
        approval.decided_by =
            Some(Actor { kind: ActorKind::Owner, id: row.try_get("owner_id")?, name: row.try_get("name")? });
        self.conclude(connection, project, stored, &mut approval, now).await
    }

    /// Writes a person's decision, and lets the request go on unless it waits for another.
    async fn conclude(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        stored: &mut Stored,
        approval: &mut Approval,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        self.settle(connection, project, &stored.request, approval, now).await?;
        if self.pending(connection, &approval.request_id).await?.is_empty() {
            self.enter(connection, project, stored, RequestState::Running, now).await?;
        }
        Ok(())
    }

    /// Has the agent's rules answer, or else leaves it to an admin. Gives an ending if it asks too much.
    pub(super) async fn ask(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        stored: &mut Stored,
        index: u64,
        mut permission: Permission,
        now: Timestamp,
    ) -> anyhow::Result<Option<Ending>> {
        let request = &stored.request;
        let agent = self.definition(connection, project, &request.agent_id).await?;
        let agent = agent.context("an open request has outlived its agent")?.shown;
        let state = match judge(&agent, request, &mut permission) {
            RuleAction::Allow => ApprovalState::Allowed,
            RuleAction::Deny => ApprovalState::Denied,
            _ => ApprovalState::Pending,
        };
        let pending = state == ApprovalState::Pending;
        if pending && self.pending(connection, &request.id).await?.len() >= MOST_PENDING {
            let detail = format!("The agent asked for more than {MOST_PENDING} permissions at once.");
            return Ok(Some(Ending::failed("too_many_approvals", detail)));
        }
        let latest = "SELECT COALESCE(max(created_at), 0) FROM approvals WHERE project_id = $1";
        let now = next_time(connection, latest, project, now).await?;
        let approval = Approval {
            id: ApprovalId::from_bytes(random::bytes()),
            request_id: request.id.clone(),
            agent_id: request.agent_id.clone(),
            permission,
            state,
            decided_by: None,
            created_at: now,
            decided_at: (!pending).then_some(now),
        };
        sqlx::query(
            "INSERT INTO approvals (id, project_id, request_id, position, created_at, state, decided_at, shown)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )
        .bind(approval.id.as_str())
        .bind(project.as_str())
        .bind(request.id.as_str())
        .bind(i64::try_from(index)?)
        .bind(now.as_millisecond())
        .bind(name(state))
        .bind(approval.decided_at.map(Timestamp::as_millisecond))
        .bind(self.seal_json("shown", &approval.id, &approval)?)
        .execute(&mut *connection)
        .await?;
        let kind = if pending { "approval.requested" } else { "approval.decided" };
        self.append(connection, project, vec![happening(request, kind, &approval, now)?]).await?;
        if pending && request.state != RequestState::AwaitingApproval {
            self.enter(connection, project, stored, RequestState::AwaitingApproval, now).await?;
        }
        Ok(None)
    }

    pub(super) async fn withdraw_approvals(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        request: &AgentRequest,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        for mut approval in self.pending(connection, &request.id).await? {
            approval.state = ApprovalState::Withdrawn;
            self.settle(connection, project, request, &mut approval, now).await?;
        }
        Ok(())
    }

    /// Writes the approval, which is no longer pending.
    async fn settle(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        request: &AgentRequest,
        approval: &mut Approval,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let now = now.max(approval.created_at);
        approval.decided_at = Some(now);
        sqlx::query("UPDATE approvals SET state = $1, decided_at = $2, shown = $3 WHERE id = $4")
            .bind(name(approval.state))
            .bind(now.as_millisecond())
            .bind(self.seal_json("shown", &approval.id, approval)?)
            .bind(approval.id.as_str())
            .execute(&mut *connection)
            .await?;
        self.append(connection, project, vec![happening(request, "approval.decided", approval, now)?]).await
    }

    async fn pending(
        &self,
        connection: &mut AnyConnection,
        request: &RequestId,
    ) -> anyhow::Result<Vec<Approval>> {
        let select = sqlx::query(
            "SELECT id, shown FROM approvals WHERE request_id = $1 AND decided_at IS NULL ORDER BY position",
        );
        let rows = select.bind(request.as_str()).fetch_all(connection).await?;
        rows.iter().map(|row| self.open_json(row, "shown")).collect()
    }

    async fn approval_in(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        id: &ApprovalId,
    ) -> anyhow::Result<Option<Approval>> {
        let select = sqlx::query("SELECT id, shown FROM approvals WHERE id = $1 AND project_id = $2");
        let row = select.bind(id.as_str()).bind(project.as_str()).fetch_optional(connection).await?;
        row.map(|row| self.open_json(&row, "shown")).transpose()
    }
}

/// On a paired machine the agent's rules can only add to what the machine's own demand.
fn judge(agent: &Agent, request: &AgentRequest, asked: &mut Permission) -> RuleAction {
    if agent.machine_id.is_none() {
        (asked.about, asked.needs) = (Subject::Tool, Approver::Admin);
        return rules::judge(&agent.rules, agent.runtime == AgentRuntime::Shell, asked);
    }
    if asked.about == Subject::Request {
        let shown = &request.prompt[..request.prompt.floor_char_boundary(MAX_COMMAND_BYTES)];
        (asked.command, asked.truncated) = (Some(shown.to_owned()), shown.len() < request.prompt.len());
        asked.paths.clone_from(&request.attachments);
        // Its sender can hide anything in what looks like a key, and only the machine shows that.
        if request.attachments.iter().chain([&request.prompt]).any(|text| text.contains(MASK)) {
            (asked.truncated, asked.needs) = (true, Approver::OwnerAtMachine);
        }
        return RuleAction::Ask;
    }
    match rules::judge(&agent.rules, true, asked) {
        RuleAction::Allow if asked.needs != Approver::Admin => RuleAction::Ask,
        action => action,
    }
}

/// In the order in which they were decided.
pub(super) async fn answers(
    connection: &mut AnyConnection,
    request: &RequestId,
) -> anyhow::Result<Vec<Answer>> {
    let select = sqlx::query_as::<_, (i64, String)>(
        "SELECT position, state FROM approvals WHERE request_id = $1 AND decided_at IS NOT NULL
         ORDER BY decided_at DESC, position DESC LIMIT $2",
    );
    let rows = select.bind(request.as_str()).bind(ANSWERS_REPEATED).fetch_all(connection).await?;
    let answer =
        |(index, state): (i64, String)| Answer { index: index.unsigned_abs(), allow: state == "allowed" };
    Ok(rows.into_iter().rev().map(answer).collect())
}
