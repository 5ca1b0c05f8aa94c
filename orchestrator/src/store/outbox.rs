//! The outbox: for each chain of each project, the packs that the forge has not confirmed yet.
//!
//! A machine can only append. An entry leaves when the forge confirms it, or when the pusher finds
//! that it can never be pushed.

use berth_protocol::{
    CommitId, MachineId, ProjectId,
    tunnel::{Chain, Upload},
};
use jiff::Timestamp;
use sqlx::{Any, AnyConnection, Row, Transaction};

use super::{
    Store, machines,
    row::{Columns, chain_name, present},
};
use crate::random;

/// The size in which packs are stored, and so the most of one that is in memory.
pub const CHUNK_BYTES: usize = 1 << 20;
/// What an entry counts for on top of its pack, so that the cap also bounds how many there are.
const ENTRY_OVERHEAD: u64 = 4096;

/// An upload that is in the outbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub id: String,
    pub position: i64,
    pub parent: Option<CommitId>,
    pub commit: CommitId,
    pub bytes: u64,
}

/// A move of a chain's end that no machine asked for.
pub struct Adoption<'a> {
    pub chain: Chain,
    pub from: Option<&'a CommitId>,
    /// A commit that the forge has confirmed, or nothing if the chain is to begin again.
    pub to: Option<&'a CommitId>,
    /// The machine that has whatever `from` holds and `to` lacks.
    pub holder: Option<&'a MachineId>,
}

/// What became of a machine's offer of an upload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Offer {
    /// Its chunks may be added under this id.
    Begun(String),
    /// The chain ends in its commit.
    Accepted,
    /// The chain ends here, not in its parent.
    Stale(Option<CommitId>),
    /// It would take the project over its cap.
    Full,
    /// The machine is not the project's any more, or has begun another upload.
    Revoked,
}

impl Store {
    /// Begins an upload, and drops one of the same chain that was never finished.
    pub async fn begin_upload(
        &self,
        project: &ProjectId,
        machine: &MachineId,
        upload: &Upload,
        cap: u64,
        now: Timestamp,
    ) -> anyhow::Result<Offer> {
        let chain = chain_name(upload.chain);
        let mut transaction = self.pool.begin().await?;
        if !machines::hold_live(&mut transaction, project, machine).await? {
            return Ok(Offer::Revoked);
        }
        let (tip, _) = hold_chain(&mut transaction, project, upload.chain).await?;
        if tip.as_ref() == Some(&upload.commit) {
            return Ok(Offer::Accepted);
        }
        if tip != upload.parent {
            return Ok(Offer::Stale(tip));
        }
        let delete =
            sqlx::query("DELETE FROM outbox WHERE project_id = $1 AND chain = $2 AND position IS NULL");
        delete.bind(project.as_str()).bind(chain).execute(&mut *transaction).await?;
        let (entries, bytes): (i64, i64) = sqlx::query_as(
            "SELECT count(*), CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM outbox WHERE project_id = $1",
        )
        .bind(project.as_str())
        .fetch_one(&mut *transaction)
        .await?;
        let used = u64::try_from(bytes)? + u64::try_from(entries)? * ENTRY_OVERHEAD;
        if used.saturating_add(upload.bytes) > cap {
            return Ok(Offer::Full);
        }
        let id = random::hex::<16>();
        sqlx::query(
            "INSERT INTO outbox (id, project_id, chain, parent, commit_id, bytes, urgent, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, 0, $7)",
        )
        .bind(&id)
        .bind(project.as_str())
        .bind(chain)
        .bind(upload.parent.as_ref().map(CommitId::to_string))
        .bind(upload.commit.as_str())
        .bind(i64::try_from(upload.bytes)?)
        .bind(now.as_millisecond())
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Offer::Begun(id))
    }

    /// Positions count from 0.
    pub async fn add_chunk(&self, entry: &str, position: i64, bytes: &[u8]) -> anyhow::Result<()> {
        let insert = sqlx::query("INSERT INTO outbox_chunks (entry_id, position, data) VALUES ($1, $2, $3)");
        let data = self.cipher.seal(&chunk_place(entry, position), bytes);
        insert.bind(entry).bind(position).bind(data).execute(&self.pool).await?;
        Ok(())
    }

    /// Appends an upload whose chunks have all been added.
    pub async fn finish_upload(
        &self,
        project: &ProjectId,
        machine: &MachineId,
        upload: &Upload,
        entry: &str,
        now: Timestamp,
    ) -> anyhow::Result<Offer> {
        let mut transaction = self.pool.begin().await?;
        if !machines::hold_live(&mut transaction, project, machine).await? {
            return Ok(Offer::Revoked);
        }
        let (tip, uploads) = hold_chain(&mut transaction, project, upload.chain).await?;
        if tip != upload.parent {
            return Ok(Offer::Stale(tip));
        }
        let place =
            sqlx::query("UPDATE outbox SET position = $1 WHERE id = $2").bind(uploads + 1).bind(entry);
        if place.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(Offer::Revoked);
        }
        sqlx::query("UPDATE chains SET uploads = $1, tip_upload = $1, tip = $2, tip_at = $3 WHERE project_id = $4 AND chain = $5")
            .bind(uploads + 1)
            .bind(upload.commit.as_str())
            .bind(now.as_millisecond())
            .bind(project.as_str())
            .bind(chain_name(upload.chain))
            .execute(&mut *transaction)
            .await?;
        if upload.chain == Chain::Files {
            self.announce_checkpoint(&mut transaction, project, "checkpoint.saved", &upload.commit, now)
                .await?;
        }
        transaction.commit().await?;
        Ok(Offer::Accepted)
    }

    /// Drops the uploads that a retired machine left unfinished.
    pub async fn drop_abandoned_uploads(&self) -> anyhow::Result<()> {
        sqlx::query(
            "DELETE FROM outbox WHERE position IS NULL AND NOT EXISTS
                 (SELECT 1 FROM machines m WHERE m.project_id = outbox.project_id AND m.state = 'live')",
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Oldest first.
    pub async fn entries(&self, project: &ProjectId, chain: Chain) -> anyhow::Result<Vec<Entry>> {
        let select = sqlx::query(
            "SELECT id, position, parent, commit_id, bytes FROM outbox
             WHERE project_id = $1 AND chain = $2 AND position IS NOT NULL ORDER BY position",
        );
        let rows = select.bind(project.as_str()).bind(chain_name(chain)).fetch_all(&self.pool).await?;
        let entries = rows.iter().map(|row| {
            Ok(Entry {
                id: row.try_get("id")?,
                position: row.try_get("position")?,
                parent: row.parsed("parent")?,
                commit: present(row.parsed("commit_id"))?,
                bytes: row.try_get::<i64, _>("bytes")?.try_into()?,
            })
        });
        entries.collect()
    }

    /// `None` past the last one.
    pub async fn chunk(&self, entry: &str, position: i64) -> anyhow::Result<Option<Vec<u8>>> {
        let select =
            sqlx::query_scalar("SELECT data FROM outbox_chunks WHERE entry_id = $1 AND position = $2");
        let data: Option<Vec<u8>> = select.bind(entry).bind(position).fetch_optional(&self.pool).await?;
        data.map(|data| self.cipher.open(&chunk_place(entry, position), &data)).transpose()
    }

    /// Asks for what is in the outbox now to be pushed without waiting for the interval.
    pub async fn hurry(&self, project: &ProjectId) -> anyhow::Result<()> {
        let update =
            sqlx::query("UPDATE outbox SET urgent = 1 WHERE project_id = $1 AND position IS NOT NULL");
        update.bind(project.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn in_a_hurry(&self, project: &ProjectId) -> anyhow::Result<bool> {
        let select = sqlx::query("SELECT id FROM outbox WHERE project_id = $1 AND urgent = 1 LIMIT 1");
        Ok(select.bind(project.as_str()).fetch_optional(&self.pool).await?.is_some())
    }

    /// The forge has `entry`, so it and those before it leave the outbox.
    pub async fn confirm(
        &self,
        project: &ProjectId,
        chain: Chain,
        entry: &Entry,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let delete = "DELETE FROM outbox WHERE project_id = $1 AND chain = $2 AND position <= $3";
        let Some(mut transaction) = self.cut(project, chain, entry, delete).await? else { return Ok(()) };
        sqlx::query("UPDATE chains SET pushed = $3, pushed_at = $4, pushed_upload = $5 WHERE project_id = $1 AND chain = $2")
            .bind(project.as_str())
            .bind(chain_name(chain))
            .bind(entry.commit.as_str())
            .bind(now.as_millisecond())
            .bind(entry.position)
            .execute(&mut *transaction)
            .await?;
        if chain == Chain::Files {
            self.announce_checkpoint(&mut transaction, project, "checkpoint.pushed", &entry.commit, now)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// `entry` can never be pushed, so it and those after it leave, and the chain ends in its parent.
    pub async fn reject(&self, project: &ProjectId, chain: Chain, entry: &Entry) -> anyhow::Result<()> {
        let delete = "DELETE FROM outbox WHERE project_id = $1 AND chain = $2 AND position >= $3";
        let Some(mut transaction) = self.cut(project, chain, entry, delete).await? else { return Ok(()) };
        sqlx::query(
            "UPDATE chains SET moves = moves + 1, tip = $3, (tip_at, tip_upload) =
                 (SELECT COALESCE(max(o.created_at), chains.pushed_at), COALESCE(max(o.position), chains.pushed_upload)
                  FROM outbox o WHERE o.project_id = $1 AND o.chain = $2 AND o.position IS NOT NULL)
             WHERE project_id = $1 AND chain = $2",
        )
        .bind(project.as_str())
        .bind(chain_name(chain))
        .bind(entry.parent.as_ref().map(CommitId::to_string))
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Makes a chain end in what the forge has, and empties its outbox. It does nothing, and says so,
    /// if the chain has grown since or the machine that was to have the rest is gone.
    pub async fn adopt(
        &self,
        project: &ProjectId,
        adoption: Adoption<'_>,
        now: Timestamp,
    ) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        if let Some(machine) = adoption.holder
            && !machines::hold_live(&mut transaction, project, machine).await?
        {
            return Ok(false);
        }
        if hold_chain(&mut transaction, project, adoption.chain).await?.0.as_ref() != adoption.from {
            return Ok(false);
        }
        restart_chain(&mut transaction, project, adoption.chain, adoption.to, now).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Begins a transaction with `delete`, unless `entry` has left already.
    async fn cut(
        &self,
        project: &ProjectId,
        chain: Chain,
        entry: &Entry,
        delete: &'static str,
    ) -> anyhow::Result<Option<Transaction<'static, Any>>> {
        let mut transaction = self.pool.begin().await?;
        hold_chain(&mut transaction, project, chain).await?;
        let find = sqlx::query("SELECT id FROM outbox WHERE id = $1").bind(&entry.id);
        if find.fetch_optional(&mut *transaction).await?.is_none() {
            return Ok(None);
        }
        let delete = sqlx::query(delete).bind(project.as_str()).bind(chain_name(chain)).bind(entry.position);
        delete.execute(&mut *transaction).await?;
        Ok(Some(transaction))
    }
}

/// Sets both ends of a chain. An upload that is under way stays, and will be found stale.
pub(super) async fn restart_chain(
    connection: &mut AnyConnection,
    project: &ProjectId,
    chain: Chain,
    end: Option<&CommitId>,
    now: Timestamp,
) -> anyhow::Result<()> {
    sqlx::query(
        "UPDATE chains SET moves = moves + 1, uploads = uploads + 1, tip_upload = uploads + 1,
             pushed_upload = uploads + 1, tip = $3, pushed = $3, tip_at = $4, pushed_at = $4
         WHERE project_id = $1 AND chain = $2",
    )
    .bind(project.as_str())
    .bind(chain_name(chain))
    .bind(end.map(CommitId::to_string))
    .bind(end.map(|_| now.as_millisecond()))
    .execute(&mut *connection)
    .await?;
    let delete =
        sqlx::query("DELETE FROM outbox WHERE project_id = $1 AND chain = $2 AND position IS NOT NULL");
    delete.bind(project.as_str()).bind(chain_name(chain)).execute(connection).await?;
    Ok(())
}

/// The chain's tip and its count of uploads, which stay so until the transaction ends.
async fn hold_chain(
    connection: &mut AnyConnection,
    project: &ProjectId,
    chain: Chain,
) -> anyhow::Result<(Option<CommitId>, i64)> {
    let hold = sqlx::query(
        "UPDATE chains SET uploads = uploads WHERE project_id = $1 AND chain = $2 RETURNING tip, uploads",
    );
    let row = hold.bind(project.as_str()).bind(chain_name(chain)).fetch_one(connection).await?;
    Ok((row.parsed("tip")?, row.try_get("uploads")?))
}

fn chunk_place(entry: &str, position: i64) -> String {
    format!("chunk {position} of upload {entry}")
}
