//! The files of a project's `keep` paths, which go from machine to machine and never to the forge.

use berth_protocol::{MachineId, ProjectId};

use super::{Store, machines};

impl Store {
    /// Replaces what is kept if the machine is the project's live one, and says whether it did.
    pub async fn keep(&self, project: &ProjectId, machine: &MachineId, files: &[u8]) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        if !machines::hold_live(&mut transaction, project, machine).await? {
            return Ok(false);
        }
        sqlx::query("INSERT INTO kept (project_id, data) VALUES ($1, $2) ON CONFLICT (project_id) DO UPDATE SET data = $2")
            .bind(project.as_str())
            .bind(self.cipher.seal(&place(project), files))
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Empty if nothing was ever kept.
    pub async fn kept(&self, project: &ProjectId) -> anyhow::Result<Vec<u8>> {
        let select = sqlx::query_scalar("SELECT data FROM kept WHERE project_id = $1").bind(project.as_str());
        let data: Option<Vec<u8>> = select.fetch_optional(&self.pool).await?;
        data.map_or(Ok(Vec::new()), |data| self.cipher.open(&place(project), &data))
    }
}

fn place(project: &ProjectId) -> String {
    format!("kept files of {project}")
}
