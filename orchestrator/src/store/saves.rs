//! What the pusher and the machine report about saving.

use berth_protocol::{MachineId, ProjectId, tunnel::Omissions};

use super::{Store, machines};
use crate::{
    forge::Repository,
    project::{Delivery, PushTrouble},
};

impl Store {
    pub async fn record_repository(
        &self,
        project: &ProjectId,
        repository: &Repository,
    ) -> anyhow::Result<()> {
        let update = sqlx::query("UPDATE saves SET repository = $1 WHERE project_id = $2");
        update.bind(serde_json::to_string(repository)?).bind(project.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn record_trouble(
        &self,
        project: &ProjectId,
        trouble: Option<&PushTrouble>,
    ) -> anyhow::Result<()> {
        let update = sqlx::query("UPDATE saves SET trouble = $1 WHERE project_id = $2");
        let trouble = trouble.map(serde_json::to_string).transpose()?;
        update.bind(trouble).bind(project.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// Does nothing unless the project still waits for this very delivery.
    pub async fn record_delivery(&self, project: &ProjectId, delivery: &Delivery) -> anyhow::Result<()> {
        sqlx::query(
            "UPDATE saves SET delivery = $1, owed = NULL, trouble = NULL WHERE project_id = $2 AND owed = $3",
        )
        .bind(serde_json::to_string(delivery)?)
        .bind(project.as_str())
        .bind(delivery.id)
        .execute(&self.pool)
        .await?;
        Ok(())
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
        }
        Ok(transaction.commit().await?)
    }
}
