//! The credentials of all of an owner's projects. A project's own are in its spec.

use berth_protocol::ProjectId;
use sqlx::{AnyConnection, Row};

use super::{
    Store,
    row::{Columns, present},
};
use crate::credentials::Variables;

impl Store {
    pub async fn owner_credentials(&self, owner: &str) -> anyhow::Result<Variables> {
        self.owner_credentials_in(&mut *self.pool.acquire().await?, owner).await
    }

    /// Lets `edit` change them or refuse, and gives the open projects. Each of those gets a new
    /// generation in the same write, so no command has a value that its machine does not know to mask.
    pub async fn edit_owner_credentials<E>(
        &self,
        owner: &str,
        edit: impl FnOnce(&mut Variables) -> Result<(), E>,
    ) -> anyhow::Result<Result<Vec<ProjectId>, E>> {
        let mut transaction = self.pool.begin().await?;
        // An open takes this lock too, so each is either among the projects below or comes after.
        sqlx::query("UPDATE owners SET name = name WHERE id = $1")
            .bind(owner)
            .execute(&mut *transaction)
            .await?;
        let before = self.owner_credentials_in(&mut transaction, owner).await?;
        let mut after = before.clone();
        if let Err(refusal) = edit(&mut after) {
            return Ok(Err(refusal));
        }
        if after == before {
            return Ok(Ok(Vec::new()));
        }
        sqlx::query(
            "INSERT INTO owner_credentials (owner_id, variables) VALUES ($1, $2)
             ON CONFLICT (owner_id) DO UPDATE SET variables = excluded.variables",
        )
        .bind(owner)
        .bind(self.cipher.seal(&place(owner), &serde_json::to_vec(&after)?))
        .execute(&mut *transaction)
        .await?;

        // None that an open could have locked while it waits for the owner's row.
        let open = sqlx::query(
            "UPDATE projects SET generation = generation + 1
             WHERE owner_id = $1 AND ((desired = 'running' AND state <> 'failed')
                 OR id IN (SELECT project_id FROM machines WHERE state = 'live'))
             RETURNING id, spec",
        );
        let gone: Vec<_> = before.iter().filter(|(name, value)| after.get(*name) != Some(*value)).collect();
        let mut projects = Vec::new();
        for row in open.bind(owner).fetch_all(&mut *transaction).await? {
            let id: ProjectId = present(row.parsed("id"))?;
            // An old value is remembered where a process may have it, and so reaches no later project.
            if !gone.is_empty() {
                let mut spec = self.open_spec(&id, &row.try_get::<Vec<u8>, _>("spec")?)?;
                for (_, value) in &gone {
                    spec.credentials.keep_masking(value);
                }
                let update = sqlx::query("UPDATE projects SET spec = $1 WHERE id = $2");
                update.bind(self.seal_spec(&id, &spec)?).bind(id.as_str()).execute(&mut *transaction).await?;
            }
            projects.push(id);
        }
        transaction.commit().await?;
        Ok(Ok(projects))
    }

    async fn owner_credentials_in(
        &self,
        connection: &mut AnyConnection,
        owner: &str,
    ) -> anyhow::Result<Variables> {
        let select = sqlx::query_scalar("SELECT variables FROM owner_credentials WHERE owner_id = $1");
        self.open_credentials(owner, select.bind(owner).fetch_optional(connection).await?)
    }

    pub(super) fn open_credentials(&self, owner: &str, sealed: Option<Vec<u8>>) -> anyhow::Result<Variables> {
        let Some(sealed) = sealed else { return Ok(Variables::new()) };
        Ok(serde_json::from_slice(&self.cipher.open(&place(owner), &sealed)?)?)
    }
}

fn place(owner: &str) -> String {
    format!("credentials of {owner}")
}
