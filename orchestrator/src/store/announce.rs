//! Which events a write to a project makes. Each is added in the transaction of that write.
//!
//! A payload carries a fault's code and never its detail, which may quote a command's output.

use berth_protocol::{CommitId, ProjectId, api::ProjectState};
use jiff::Timestamp;
use serde_json::{Value, json};
use sqlx::AnyConnection;

use super::{Change, MachineChange, Store, events::add, timeline::Happening};
use crate::{clock, project::Project};

impl Store {
    /// Records why the project's machine cannot checkpoint, or that it can.
    pub async fn record_checkpointing(&self, id: &ProjectId, failure: Option<&str>) -> anyhow::Result<()> {
        // Each machine that connects says so, and for nearly all it is no news.
        let known =
            sqlx::query("SELECT since FROM failing_checkpoints WHERE project_id = $1").bind(id.as_str());
        if known.fetch_optional(&self.pool).await?.is_some() == failure.is_some() {
            return Ok(());
        }
        let now = clock::now();
        let mut transaction = self.pool.begin().await?;
        let statement = match failure {
            Some(_) => sqlx::query(
                "INSERT INTO failing_checkpoints (project_id, since) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            )
            .bind(id.as_str())
            .bind(now.as_millisecond()),
            None => sqlx::query("DELETE FROM failing_checkpoints WHERE project_id = $1").bind(id.as_str()),
        };
        if statement.execute(&mut *transaction).await?.rows_affected() > 0
            && let Some(project) = self.project_in(&mut transaction, id).await?
        {
            self.saving(&mut transaction, &project, "checkpoint", failure, now).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Follows the write of `change`.
    pub(super) async fn announce_change(
        &self,
        connection: &mut AnyConnection,
        seen: &Project,
        change: &Change,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let (before, after) = (&seen.lifecycle, &change.lifecycle);
        // A machine that holds work is given up with a receipt, unless it is gone.
        if let (MachineChange::Retire, Some(machine)) = (&change.machine, seen.used_machine())
            && !after.released()
        {
            self.announce(connection, seen, "machine.lost", json!({"machine_id": machine}), now).await?;
        }
        if after.state == before.state {
            return Ok(());
        }
        let reason = after.reason.as_ref().map(|reason| &reason.code);
        let mut payload = json!({"previous_state": before.state, "reason": reason});
        if after.state == ProjectState::Closed {
            // A final push that is recorded at this moment is either in the receipt, or sees the close.
            let project = self.hold_saves(connection, &seen.id).await?;
            payload["receipt"] = json!(project.and_then(|project| project.receipt()));
        }
        self.announce(connection, seen, &format!("project.{}", after.state), payload, now).await
    }

    /// The project, whose row in `saves` stays as it is until the transaction ends.
    pub(super) async fn hold_saves(
        &self,
        connection: &mut AnyConnection,
        id: &ProjectId,
    ) -> anyhow::Result<Option<Project>> {
        self.lock_timeline(connection, id).await?;
        self.project_in(connection, id).await
    }

    /// Follows a write to `saves`, which [`Store::hold_saves`] gave as `before`.
    pub(super) async fn announce_saves(
        &self,
        connection: &mut AnyConnection,
        before: Option<Project>,
    ) -> anyhow::Result<()> {
        let Some(before) = before else { return Ok(()) };
        let Some(after) = self.project_in(connection, &before.id).await? else { return Ok(()) };
        let now = clock::now();
        if before.saves.trouble.is_some() != after.saves.trouble.is_some() {
            let failure = after.saves.trouble.as_ref().map(|trouble| trouble.fault.code.as_str());
            self.saving(connection, &after, "push", failure, now).await?;
        }
        if after.lifecycle.state == ProjectState::Closed && before.saves.delivery != after.saves.delivery {
            self.announce(connection, &after, "project.delivered", json!({"receipt": after.receipt()}), now)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn announce_created(
        &self,
        connection: &mut AnyConnection,
        project: &Project,
    ) -> anyhow::Result<()> {
        let payload = json!({"previous_state": Value::Null, "reason": Value::Null});
        self.announce(connection, project, "project.starting", payload, project.created_at).await
    }

    /// For the timeline alone: there are too many of these for webhooks.
    pub(super) async fn announce_checkpoint(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        kind: &str,
        commit: &CommitId,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        self.append(connection, project, vec![Happening::of_project(kind, json!({"commit": commit}), now)])
            .await
    }

    async fn saving(
        &self,
        connection: &mut AnyConnection,
        project: &Project,
        stage: &str,
        failure: Option<&str>,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let (kind, payload) = match failure {
            Some(code) => ("saving.failed", json!({"stage": stage, "reason": code})),
            None => ("saving.recovered", json!({"stage": stage})),
        };
        self.announce(connection, project, kind, payload, now).await
    }

    /// Adds an event to the project's timeline and to the installation's log.
    async fn announce(
        &self,
        connection: &mut AnyConnection,
        project: &Project,
        kind: &str,
        payload: Value,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        self.append(connection, &project.id, vec![Happening::of_project(kind, payload.clone(), now)]).await?;
        add(connection, project, kind, payload, now).await
    }
}

pub(super) async fn deleted(connection: &mut AnyConnection, project: &Project) -> anyhow::Result<()> {
    let discarded = project.saves.unpushed() || project.undelivered().is_some();
    add(connection, project, "project.deleted", json!({"discarded_unpushed": discarded}), clock::now()).await
}
