//! Keys and tokens, of which the store holds only hashes.

use anyhow::Context;
use berth_protocol::{ProjectId, api::Role};
use jiff::Timestamp;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Slice, Store,
    row::{Columns, present},
};
use crate::random;

macro_rules! select_keys {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT k.id, k.kind, k.holder, k.owner_id, k.project_id, k.minter_id, k.depth, k.name, k.subject,
                    k.role, k.created_at, k.expires_at, COALESCE(o.name, a.name, 'operator') AS holder_name,
                    COALESCE(o.application_id, a.id) AS application_id
             FROM access_keys k
             LEFT JOIN owners o ON o.id = k.owner_id
             LEFT JOIN applications a ON a.id = k.application_id ",
            $rest
        ))
    };
}

/// Whom a key or a token acts for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grant {
    /// `mark` stands for the operator key that it came from.
    OperatorToken {
        mark: String,
    },
    ApplicationKey {
        application: String,
    },
    OwnerKey {
        owner: String,
    },
    OwnerToken {
        owner: String,
    },
    ProjectToken {
        owner: String,
        project: ProjectId,
        subject: String,
        role: Role,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    OperatorToken,
    ApplicationKey,
    OwnerKey,
    OwnerToken,
    ProjectToken,
}

/// A key or a token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyRecord {
    pub id: String,
    pub grant: Grant,
    pub name: Option<String>,
    /// The key or token whose revocation takes this token with it.
    pub minter: Option<String>,
    /// How many minters are above it.
    pub depth: i64,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// What a presented key turns out to be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bearer {
    pub key: KeyRecord,
    /// The name of its owner, or else of its application, or else `operator`.
    pub holder_name: String,
    /// Its application, or its owner's.
    pub application: Option<String>,
}

impl Grant {
    /// The kind, and the id of the application, owner or project whose collection it is in, or the mark.
    pub fn collection(&self) -> (KeyKind, &str) {
        match self {
            Self::OperatorToken { mark } => (KeyKind::OperatorToken, mark),
            Self::ApplicationKey { application } => (KeyKind::ApplicationKey, application),
            Self::OwnerKey { owner } => (KeyKind::OwnerKey, owner),
            Self::OwnerToken { owner } => (KeyKind::OwnerToken, owner),
            Self::ProjectToken { project, .. } => (KeyKind::ProjectToken, project.as_str()),
        }
    }

    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::OperatorToken { .. } | Self::ApplicationKey { .. } => None,
            Self::OwnerKey { owner } | Self::OwnerToken { owner } | Self::ProjectToken { owner, .. } => {
                Some(owner)
            }
        }
    }
}

impl KeyKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::OperatorToken => "operator_token",
            Self::ApplicationKey => "application_key",
            Self::OwnerKey => "owner_key",
            Self::OwnerToken => "owner_token",
            Self::ProjectToken => "project_token",
        }
    }
}

impl Store {
    /// The secret with which every replica stamps the keys that it issues. It alone opens nothing.
    pub async fn key_stamp(&self) -> anyhow::Result<Vec<u8>> {
        super::settle(&self.pool, "key_stamp", random::bytes::<32>().into()).await
    }

    /// Adds the key unless its holder or its minter has just gone, and says whether it did.
    pub async fn add_key(&self, key: &KeyRecord, hash: &[u8]) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        match insert(&mut transaction, key, hash).await {
            Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => return Ok(false),
            result => result?,
        }
        super::leases::note_signed(&mut transaction, key).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// It may have expired.
    pub async fn bearer(&self, hash: &[u8]) -> anyhow::Result<Option<Bearer>> {
        let row = select_keys!("WHERE k.hash = $1").bind(hash.to_vec()).fetch_optional(&self.pool).await?;
        let Some(row) = row else { return Ok(None) };
        let (holder_name, application) = (row.try_get("holder_name")?, row.try_get("application_id")?);
        Ok(Some(Bearer { key: read_key(&row)?, holder_name, application }))
    }

    /// It may have expired.
    pub async fn key(&self, id: &str) -> anyhow::Result<Option<KeyRecord>> {
        let row = select_keys!("WHERE k.id = $1").bind(id).fetch_optional(&self.pool).await?;
        row.as_ref().map(read_key).transpose()
    }

    /// Those that have not expired, oldest first.
    pub async fn keys(
        &self,
        (kind, holder): (KeyKind, &str),
        subject: Option<&str>,
        slice: &Slice,
        now: Timestamp,
    ) -> anyhow::Result<Vec<KeyRecord>> {
        let (time, id) = slice.after();
        let rows = select_keys!(
            "WHERE k.holder = $1 AND k.kind = $2 AND ($3 IS NULL OR k.subject = $3)
               AND (k.expires_at IS NULL OR k.expires_at > $4) AND (k.created_at, k.id) > ($5, $6)
             ORDER BY k.created_at, k.id LIMIT $7"
        )
        .bind(holder)
        .bind(kind.as_str())
        .bind(subject.map(str::to_owned))
        .bind(now.as_millisecond())
        .bind(time)
        .bind(id)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(read_key).collect()
    }

    /// Of those that have not expired.
    pub async fn count_keys(&self, (kind, holder): (KeyKind, &str), now: Timestamp) -> anyhow::Result<i64> {
        let count = sqlx::query_scalar(
            "SELECT count(*) FROM access_keys
             WHERE holder = $1 AND kind = $2 AND (expires_at IS NULL OR expires_at > $3)",
        );
        Ok(count.bind(holder).bind(kind.as_str()).bind(now.as_millisecond()).fetch_one(&self.pool).await?)
    }

    /// The tokens that it minted go with it.
    pub async fn revoke_key(&self, id: &str) -> anyhow::Result<()> {
        sqlx::query("DELETE FROM access_keys WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    /// Revokes the operator tokens that came from any other operator key, and what they minted.
    pub async fn revoke_operator_tokens_except(&self, mark: &str) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM access_keys WHERE kind = $1 AND holder <> $2");
        delete.bind(KeyKind::OperatorToken.as_str()).bind(mark).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn revoke_subject(&self, project: &ProjectId, subject: &str) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM access_keys WHERE project_id = $1 AND subject = $2");
        delete.bind(project.as_str()).bind(subject).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn forget_tokens_expired_before(&self, time: Timestamp) -> anyhow::Result<()> {
        for delete in [
            "DELETE FROM signed_tokens WHERE expires_at < $1",
            "DELETE FROM access_keys WHERE expires_at < $1",
        ] {
            sqlx::query(delete).bind(time.as_millisecond()).execute(&self.pool).await?;
        }
        Ok(())
    }
}

pub(super) async fn insert(connection: &mut AnyConnection, key: &KeyRecord, hash: &[u8]) -> sqlx::Result<()> {
    let (kind, holder) = key.grant.collection();
    let (subject, role) = match &key.grant {
        Grant::ProjectToken { subject, role, .. } => (Some(subject.clone()), Some(role.as_str().to_owned())),
        _ => (None, None),
    };
    sqlx::query(
        "INSERT INTO access_keys (id, hash, kind, holder, application_id, owner_id, project_id, minter_id, depth,
                                  name, subject, role, created_at, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
    )
    .bind(&key.id)
    .bind(hash.to_vec())
    .bind(kind.as_str())
    .bind(holder)
    .bind((kind == KeyKind::ApplicationKey).then(|| holder.to_owned()))
    .bind(key.grant.owner().map(str::to_owned))
    .bind((kind == KeyKind::ProjectToken).then(|| holder.to_owned()))
    .bind(key.minter.clone())
    .bind(key.depth)
    .bind(key.name.clone())
    .bind(subject)
    .bind(role)
    .bind(key.created_at.as_millisecond())
    .bind(key.expires_at.map(Timestamp::as_millisecond))
    .execute(connection)
    .await?;
    Ok(())
}

fn read_key(row: &AnyRow) -> anyhow::Result<KeyRecord> {
    let grant = match row.try_get::<String, _>("kind")?.as_str() {
        "operator_token" => Grant::OperatorToken { mark: row.try_get("holder")? },
        "application_key" => Grant::ApplicationKey { application: row.try_get("holder")? },
        "owner_key" => Grant::OwnerKey { owner: row.try_get("holder")? },
        "owner_token" => Grant::OwnerToken { owner: row.try_get("holder")? },
        "project_token" => {
            let role: String = row.try_get("role")?;
            Grant::ProjectToken {
                owner: row.try_get("owner_id")?,
                project: present(row.parsed("project_id"))?,
                subject: row.try_get("subject")?,
                role: *Role::ALL.iter().find(|known| known.as_str() == role).context("an unknown role")?,
            }
        }
        other => anyhow::bail!("a key of the unknown kind {other:?}"),
    };
    Ok(KeyRecord {
        id: row.try_get("id")?,
        grant,
        name: row.try_get("name")?,
        minter: row.try_get("minter_id")?,
        depth: row.try_get("depth")?,
        created_at: present(row.time("created_at"))?,
        expires_at: row.time("expires_at")?,
    })
}
