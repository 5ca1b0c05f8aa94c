//! Applications, their owners, and each owner's quota of machines.

use berth_protocol::{
    ProjectId,
    api::{Application, DesiredState, Owner, ProjectState, UpdateOwner},
};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    KeyRecord, Slice, Store, keys,
    row::{Columns, present},
};
use crate::{
    lifecycle::Lifecycle,
    project::{DEFAULT_OWNER, Project},
};

/// Whether the project `p` has a machine or is owed one.
macro_rules! counts {
    () => {
        "(p.state IN ('starting', 'running', 'closing', 'blocked') OR (p.state = 'closed' AND p.desired = 'running'))"
    };
}

macro_rules! select_owners {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT o.id, o.name, o.application_id, o.external_id, o.max_machines, o.created_at,
                    (SELECT count(*) FROM projects p WHERE p.owner_id = o.id AND ",
            counts!(),
            ") AS machines FROM owners o ",
            $rest
        ))
    };
}

/// Whose something is; or, in a filter, whose it must be.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Whose {
    pub application: Option<String>,
    pub owner: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the owner has reached its quota of {0} machines")]
pub struct OverQuota(pub i64);

impl Store {
    /// Gives a quota to the owners that have none of their own, other than the operator.
    pub fn with_default_quota(self, default_quota: Option<u32>) -> Self {
        Self { default_quota, ..self }
    }

    pub async fn add_application(
        &self,
        application: &Application,
        key: &KeyRecord,
        hash: &[u8],
    ) -> anyhow::Result<()> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query("INSERT INTO applications (id, name, created_at) VALUES ($1, $2, $3)")
            .bind(&application.id)
            .bind(&application.name)
            .bind(application.created_at.as_millisecond())
            .execute(&mut *transaction)
            .await?;
        keys::insert(&mut transaction, key, hash).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn application(&self, id: &str) -> anyhow::Result<Option<Application>> {
        let select = sqlx::query("SELECT id, name, created_at FROM applications WHERE id = $1").bind(id);
        select.fetch_optional(&self.pool).await?.as_ref().map(read_application).transpose()
    }

    /// Oldest first.
    pub async fn applications(&self, slice: &Slice) -> anyhow::Result<Vec<Application>> {
        let (time, id) = slice.after();
        let select = sqlx::query(
            "SELECT id, name, created_at FROM applications WHERE (created_at, id) > ($1, $2)
             ORDER BY created_at, id LIMIT $3",
        );
        let rows = select.bind(time).bind(id).bind(slice.rows()).fetch_all(&self.pool).await?;
        rows.iter().map(read_application).collect()
    }

    /// Says whether it is gone, which it is not while it has owners.
    pub async fn delete_application(&self, id: &str) -> anyhow::Result<bool> {
        unless_in_use(
            sqlx::query("DELETE FROM applications WHERE id = $1").bind(id).execute(&self.pool).await,
        )
    }

    /// Adds the owner unless its application has one with that external id, and says whether it did.
    pub async fn add_owner(&self, owner: &Owner) -> anyhow::Result<bool> {
        let added = sqlx::query(
            "INSERT INTO owners (id, name, application_id, external_id, max_machines, created_at)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        )
        .bind(&owner.id)
        .bind(&owner.name)
        .bind(owner.application.clone())
        .bind(owner.external_id.clone())
        .bind(owner.max_machines.map(i64::try_from).transpose()?)
        .bind(owner.created_at.as_millisecond())
        .execute(&self.pool)
        .await?;
        Ok(added.rows_affected() > 0)
    }

    pub async fn owner(&self, id: &str) -> anyhow::Result<Option<Owner>> {
        let row = select_owners!("WHERE o.id = $1").bind(id).fetch_optional(&self.pool).await?;
        row.as_ref().map(read_owner).transpose()
    }

    /// With no application, it is one of the operator's.
    pub async fn owner_known_as(
        &self,
        application: Option<&str>,
        external_id: &str,
    ) -> anyhow::Result<Option<Owner>> {
        let select = select_owners!("WHERE o.external_id = $1 AND COALESCE(o.application_id, '') = $2");
        let row = select.bind(external_id).bind(application.unwrap_or("")).fetch_optional(&self.pool).await?;
        row.as_ref().map(read_owner).transpose()
    }

    /// Oldest first.
    pub async fn owners(
        &self,
        whose: &Whose,
        external_id: Option<&str>,
        slice: &Slice,
    ) -> anyhow::Result<Vec<Owner>> {
        let (time, id) = slice.after();
        let rows = select_owners!(
            "WHERE ($1 IS NULL OR o.application_id = $1) AND ($2 IS NULL OR o.id = $2)
               AND ($3 IS NULL OR o.external_id = $3) AND (o.created_at, o.id) > ($4, $5)
             ORDER BY o.created_at, o.id LIMIT $6"
        )
        .bind(whose.application.clone())
        .bind(whose.owner.clone())
        .bind(external_id.map(str::to_owned))
        .bind(time)
        .bind(id)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(read_owner).collect()
    }

    pub async fn update_owner(&self, id: &str, update: &UpdateOwner) -> anyhow::Result<()> {
        sqlx::query(
            "UPDATE owners SET name = COALESCE($1, name),
                               max_machines = CASE WHEN $2 = 1 THEN $3 ELSE max_machines END
             WHERE id = $4",
        )
        .bind(update.name.clone())
        .bind(i64::from(update.max_machines.is_some()))
        .bind(update.max_machines.flatten().map(i64::try_from).transpose()?)
        .bind(id)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Says whether it is gone, which it is not while it has projects.
    pub async fn delete_owner(&self, id: &str) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let remember = sqlx::query(
            "INSERT INTO former_owners (id, application_id) SELECT id, application_id FROM owners WHERE id = $1
             ON CONFLICT DO NOTHING",
        );
        remember.bind(id).execute(&mut *transaction).await?;
        let deleted =
            sqlx::query("DELETE FROM owners WHERE id = $1").bind(id).execute(&mut *transaction).await;
        let gone = unless_in_use(deleted)?;
        if gone {
            transaction.commit().await?;
        }
        Ok(gone)
    }

    pub async fn whose_owner(&self, id: &str) -> anyhow::Result<Option<Whose>> {
        let select = sqlx::query_as("SELECT application_id, id FROM owners WHERE id = $1").bind(id);
        Ok(select.fetch_optional(&self.pool).await?.map(|(application, owner)| Whose { application, owner }))
    }

    pub async fn whose_project(&self, id: &ProjectId) -> anyhow::Result<Option<Whose>> {
        let select = sqlx::query_as(
            "SELECT o.application_id, o.id FROM projects p JOIN owners o ON o.id = p.owner_id WHERE p.id = $1",
        );
        let row = select.bind(id.as_str()).fetch_optional(&self.pool).await?;
        Ok(row.map(|(application, owner)| Whose { application, owner }))
    }

    /// Part of the write that makes `project` want a machine. It fails with [`OverQuota`].
    pub(super) async fn hold_quota(
        &self,
        connection: &mut AnyConnection,
        project: &Project,
    ) -> anyhow::Result<()> {
        // The write locks the owner's row, so that each of its opens counts those before it.
        let lock = sqlx::query_scalar("UPDATE owners SET name = name WHERE id = $1 RETURNING max_machines");
        let own: Option<i64> = lock.bind(&project.owner).fetch_one(&mut *connection).await?;
        let default = self.default_quota.filter(|_| project.owner != DEFAULT_OWNER);
        let Some(quota) = own.or(default.map(i64::from)) else { return Ok(()) };
        let count = sqlx::query_scalar(concat!(
            "SELECT count(*) FROM projects p WHERE p.owner_id = $1 AND p.id <> $2 AND ",
            counts!()
        ));
        let others: i64 = count.bind(&project.owner).bind(project.id.as_str()).fetch_one(connection).await?;
        if others >= quota { Err(OverQuota(quota).into()) } else { Ok(()) }
    }
}

/// Whether the change asks for a machine. Cancelling a close keeps the one that is there.
pub(super) fn asks_for_machine(seen: &Project, next: &Lifecycle) -> bool {
    let wants = |lifecycle: &Lifecycle| {
        lifecycle.desired == DesiredState::Running && lifecycle.state != ProjectState::Failed
    };
    wants(next) && !wants(&seen.lifecycle) && seen.machine.is_none()
}

fn unless_in_use<T>(deleted: sqlx::Result<T>) -> anyhow::Result<bool> {
    match deleted {
        Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => Ok(false),
        result => Ok(result.map(|_| true)?),
    }
}

fn read_application(row: &AnyRow) -> anyhow::Result<Application> {
    let created_at = present(row.time("created_at"))?;
    Ok(Application { id: row.try_get("id")?, name: row.try_get("name")?, created_at, key: None })
}

fn read_owner(row: &AnyRow) -> anyhow::Result<Owner> {
    Ok(Owner {
        id: row.try_get("id")?,
        name: row.try_get("name")?,
        application: row.try_get("application_id")?,
        external_id: row.try_get("external_id")?,
        max_machines: row.try_get::<Option<i64>, _>("max_machines")?.map(u64::try_from).transpose()?,
        machines: row.try_get::<i64, _>("machines")?.try_into()?,
        created_at: present(row.time("created_at"))?,
    })
}
