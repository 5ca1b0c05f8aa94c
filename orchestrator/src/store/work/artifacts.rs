//! The files that replies named.

use berth_protocol::{
    ArtifactId, ProjectId, RequestId,
    api::{AgentRequest, Artifact, Notice},
    work::{MAX_ARTIFACT_BYTES, MAX_ARTIFACTS},
};
use jiff::Timestamp;
use sqlx::{AnyConnection, Row};

use super::{Happening, Store, happening, next_time, place};
use crate::{random, store::Slice};

/// Of a project's artifacts together.
const MOST_BYTES: u64 = 512 << 20;

impl Store {
    /// Oldest first.
    pub async fn artifacts(
        &self,
        project: &ProjectId,
        request: Option<&RequestId>,
        slice: &Slice,
    ) -> anyhow::Result<Vec<Artifact>> {
        let rows = sqlx::query(
            "SELECT id, shown FROM artifacts
             WHERE project_id = $1 AND ($2 IS NULL OR request_id = $2) AND (created_at, id) > ($3, $4)
             ORDER BY created_at, id LIMIT $5",
        )
        .bind(project.as_str())
        .bind(request.map(RequestId::to_string))
        .bind(slice.after().0)
        .bind(slice.after().1)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(|row| self.open_json(row, "shown")).collect()
    }

    /// With its content.
    pub async fn artifact(
        &self,
        project: &ProjectId,
        id: &ArtifactId,
    ) -> anyhow::Result<Option<(Artifact, Vec<u8>)>> {
        let select = sqlx::query("SELECT id, shown, data FROM artifacts WHERE id = $1 AND project_id = $2");
        let Some(row) = select.bind(id.as_str()).bind(project.as_str()).fetch_optional(&self.pool).await?
        else {
            return Ok(None);
        };
        let content = self.cipher.open(&place("data", id), &row.try_get::<Vec<u8>, _>("data")?)?;
        Ok(Some((self.open_json(&row, "shown")?, content)))
    }

    /// Says whether there was such an artifact.
    pub async fn delete_artifact(&self, project: &ProjectId, id: &ArtifactId) -> anyhow::Result<bool> {
        let delete = sqlx::query("DELETE FROM artifacts WHERE id = $1 AND project_id = $2");
        Ok(delete.bind(id.as_str()).bind(project.as_str()).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Gives its event, or a notice of the limit that keeps it out.
    pub(super) async fn add_artifact(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        request: &AgentRequest,
        path: String,
        content: &[u8],
        now: Timestamp,
    ) -> anyhow::Result<Happening> {
        let (siblings, stored): (i64, i64) = sqlx::query_as(
            "SELECT (SELECT count(*) FROM artifacts WHERE request_id = $1),
                    (SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM artifacts WHERE project_id = $2)",
        )
        .bind(request.id.as_str())
        .bind(project.as_str())
        .fetch_one(&mut *connection)
        .await?;
        let bytes = content.len() as u64;
        let limit = if content.len() > MAX_ARTIFACT_BYTES {
            Some(format!("an artifact may have {} MiB", MAX_ARTIFACT_BYTES >> 20))
        } else if usize::try_from(siblings)? >= MAX_ARTIFACTS {
            Some(format!("a request may have {MAX_ARTIFACTS} artifacts"))
        } else if stored.unsigned_abs() + bytes > MOST_BYTES {
            Some(format!("a project's artifacts may have {} MiB together, so delete some", MOST_BYTES >> 20))
        } else {
            None
        };
        if let Some(limit) = limit {
            let notice =
                Notice { code: "artifact_left_out".into(), detail: format!("{path} is not kept: {limit}.") };
            return happening(request, "notice", &notice, now);
        }
        let latest = "SELECT COALESCE(max(created_at), 0) FROM artifacts WHERE project_id = $1";
        let artifact = Artifact {
            id: ArtifactId::from_bytes(random::bytes()),
            request_id: request.id.clone(),
            media_type: mime_guess::from_path(&path).first_or_octet_stream().to_string(),
            path,
            bytes,
            created_at: next_time(connection, latest, project, now).await?,
        };
        sqlx::query(
            "INSERT INTO artifacts (id, project_id, request_id, created_at, bytes, shown, data)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
        )
        .bind(artifact.id.as_str())
        .bind(project.as_str())
        .bind(request.id.as_str())
        .bind(artifact.created_at.as_millisecond())
        .bind(i64::try_from(bytes)?)
        .bind(self.seal_json("shown", &artifact.id, &artifact)?)
        .bind(self.cipher.seal(&place("data", &artifact.id), content))
        .execute(connection)
        .await?;
        happening(request, "artifact", &artifact, now)
    }
}
