//! Previews. One goes with its project, and with the key or token that made it.

use berth_protocol::{PreviewId, ProjectId, api::Actor};
use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};

use super::{
    Slice, Store,
    row::{Columns, present},
};

macro_rules! select_previews {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT id, label, project_id, port, is_public, maker, key_id, created_at, expires_at FROM previews ",
            $rest
        ))
    };
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PreviewRecord {
    pub id: PreviewId,
    /// The first part of its host's name.
    pub label: String,
    pub project: ProjectId,
    pub port: u16,
    pub public: bool,
    pub maker: Actor,
    /// The id of the maker's key or token. The operator has none.
    pub key: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Store {
    /// Adds the preview unless its project or its maker's key has just gone, and says whether it did.
    pub async fn add_preview(&self, preview: &PreviewRecord) -> anyhow::Result<bool> {
        let insert = sqlx::query(
            "INSERT INTO previews (id, label, project_id, port, is_public, maker, key_id, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        )
        .bind(preview.id.as_str())
        .bind(&preview.label)
        .bind(preview.project.as_str())
        .bind(i64::from(preview.port))
        .bind(i64::from(preview.public))
        .bind(serde_json::to_string(&preview.maker)?)
        .bind(preview.key.clone())
        .bind(preview.created_at.as_millisecond())
        .bind(preview.expires_at.as_millisecond());
        match insert.execute(&self.pool).await {
            Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => Ok(false),
            result => Ok(result.map(|_| true)?),
        }
    }

    /// It may have expired.
    pub async fn preview(
        &self,
        project: &ProjectId,
        id: &PreviewId,
    ) -> anyhow::Result<Option<PreviewRecord>> {
        let select = select_previews!("WHERE project_id = $1 AND id = $2");
        let row = select.bind(project.as_str()).bind(id.as_str()).fetch_optional(&self.pool).await?;
        row.as_ref().map(read).transpose()
    }

    /// It may have expired.
    pub async fn preview_at(&self, label: &str) -> anyhow::Result<Option<PreviewRecord>> {
        let row = select_previews!("WHERE label = $1").bind(label).fetch_optional(&self.pool).await?;
        row.as_ref().map(read).transpose()
    }

    /// Those that have not expired, oldest first.
    pub async fn previews(
        &self,
        project: &ProjectId,
        slice: &Slice,
        now: Timestamp,
    ) -> anyhow::Result<Vec<PreviewRecord>> {
        let (time, id) = slice.after();
        let rows = select_previews!(
            "WHERE project_id = $1 AND expires_at > $2 AND (created_at, id) > ($3, $4)
             ORDER BY created_at, id LIMIT $5"
        )
        .bind(project.as_str())
        .bind(now.as_millisecond())
        .bind(time)
        .bind(id)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(read).collect()
    }

    pub async fn delete_preview(&self, id: &PreviewId) -> anyhow::Result<()> {
        sqlx::query("DELETE FROM previews WHERE id = $1").bind(id.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn forget_previews_expired_before(&self, time: Timestamp) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM previews WHERE expires_at < $1");
        delete.bind(time.as_millisecond()).execute(&self.pool).await?;
        Ok(())
    }
}

fn read(row: &AnyRow) -> anyhow::Result<PreviewRecord> {
    Ok(PreviewRecord {
        id: present(row.parsed("id"))?,
        label: row.try_get("label")?,
        project: present(row.parsed("project_id"))?,
        port: row.try_get::<i64, _>("port")?.try_into()?,
        public: row.try_get::<i64, _>("is_public")? != 0,
        maker: present(row.json("maker"))?,
        key: row.try_get("key_id")?,
        created_at: present(row.time("created_at"))?,
        expires_at: present(row.time("expires_at"))?,
    })
}
