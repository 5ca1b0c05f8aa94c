//! What the pusher and the machine report about saving.

use berth_protocol::{
    MachineId, ProjectId,
    tunnel::{Chain, Omissions},
};
use jiff::Timestamp;

use super::{Store, machines, outbox};
use crate::{
    clock,
    forge::Repository,
    project::{Delivery, Project, PushTrouble, Refusals},
};

impl Store {
    /// Does nothing if the project has moved to another repository since `seen` was read.
    pub async fn record_repository(&self, seen: &Project, repository: &Repository) -> anyhow::Result<()> {
        sqlx::query("UPDATE saves SET repository = $1 WHERE project_id = $2 AND relocations = $3")
            .bind(serde_json::to_string(repository)?)
            .bind(seen.id.as_str())
            .bind(seen.saves.relocations)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Does nothing if the project has moved to another repository since `seen` was read.
    pub async fn record_trouble(&self, seen: &Project, trouble: Option<&PushTrouble>) -> anyhow::Result<()> {
        let update = sqlx::query("UPDATE saves SET trouble = $1 WHERE project_id = $2 AND relocations = $3");
        let trouble = trouble.map(serde_json::to_string).transpose()?;
        let update = update.bind(trouble).bind(seen.id.as_str()).bind(seen.saves.relocations);
        let mut transaction = self.pool.begin().await?;
        let before = self.hold_saves(&mut transaction, &seen.id).await?;
        update.execute(&mut *transaction).await?;
        self.announce_saves(&mut transaction, before).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn record_refusals(
        &self,
        project: &ProjectId,
        refusals: Option<&Refusals>,
    ) -> anyhow::Result<()> {
        let update = sqlx::query("UPDATE saves SET refusals = $1 WHERE project_id = $2");
        let refusals = refusals.map(serde_json::to_string).transpose()?;
        update.bind(refusals).bind(project.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// Moves the project to a new repository. With a `resender`, which must be its live machine, both
    /// chains begin again. Says whether it did.
    pub async fn relocate(
        &self,
        project: &ProjectId,
        account: Option<&str>,
        repository: &Repository,
        resender: Option<&MachineId>,
        now: Timestamp,
    ) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        if let Some(machine) = resender {
            if !machines::hold_live(&mut transaction, project, machine).await? {
                return Ok(false);
            }
            for chain in [Chain::Files, Chain::History] {
                outbox::restart_chain(&mut transaction, project, chain, None, now).await?;
            }
        }
        let before = self.hold_saves(&mut transaction, project).await?;
        sqlx::query(
            "UPDATE saves SET repository = $1, account = $3, relocations = relocations + 1, trouble = NULL, refusals = NULL
             WHERE project_id = $2",
        )
        .bind(serde_json::to_string(repository)?)
        .bind(project.as_str())
        .bind(account.map(str::to_owned))
        .execute(&mut *transaction)
        .await?;
        self.announce_saves(&mut transaction, before).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Does nothing unless the project still waits for this very delivery.
    pub async fn record_delivery(&self, project: &ProjectId, delivery: &Delivery) -> anyhow::Result<()> {
        let mut transaction = self.pool.begin().await?;
        let before = self.hold_saves(&mut transaction, project).await?;
        sqlx::query(
            "UPDATE saves SET delivery = $1, owed = NULL, trouble = NULL WHERE project_id = $2 AND owed = $3",
        )
        .bind(serde_json::to_string(delivery)?)
        .bind(project.as_str())
        .bind(delivery.id)
        .execute(&mut *transaction)
        .await?;
        self.announce_saves(&mut transaction, before).await?;
        Ok(transaction.commit().await?)
    }

    /// Does nothing unless the machine is the project's live one.
    pub async fn record_omissions(
        &self,
        project: &ProjectId,
        machine: &MachineId,
        omissions: &Omissions,
    ) -> anyhow::Result<()> {
        let mut transaction = self.pool.begin().await?;
        if machines::hold_live(&mut transaction, project, machine).await? {
            let update = sqlx::query("UPDATE saves SET omissions = $1 WHERE project_id = $2");
            update
                .bind(serde_json::to_string(omissions)?)
                .bind(project.as_str())
                .execute(&mut *transaction)
                .await?;
            let since = match omissions.blocking().next() {
                Some(_) => sqlx::query(
                    "UPDATE machines SET omitting_since = $1 WHERE id = $2 AND omitting_since IS NULL",
                )
                .bind(clock::now().as_millisecond()),
                None => sqlx::query("UPDATE machines SET omitting_since = NULL WHERE id = $1"),
            };
            since.bind(machine.as_str()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
