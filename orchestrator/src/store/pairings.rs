//! Pairings, whose codes arrive here as a hash.

use berth_protocol::MachineId;
use jiff::Timestamp;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Presence, Slice, Store, Whose,
    machines::hash,
    row::{Columns, present},
};

/// Of an owner, unused and not expired.
pub const MOST_PAIRINGS: i64 = 20;
/// Of an owner, revoked ones included.
pub const MOST_PAIRED: i64 = 100;

#[derive(Debug, Clone)]
pub struct PairingRecord {
    pub id: String,
    pub owner: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

pub enum Redemption {
    /// With the owner's name.
    Paired(String),
    UsedOrExpired,
    /// The code is left as it was.
    TooManyMachines,
}

impl Store {
    /// Adds it unless its owner has too many, and says whether it did.
    pub async fn add_pairing(&self, pairing: &PairingRecord, code: &str) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        lock_owner(&mut transaction, &pairing.owner).await?;
        let added = sqlx::query(
            "INSERT INTO pairings (id, hash, owner_id, created_at, expires_at) SELECT $1, $2, $3, $4, $5
             WHERE (SELECT count(*) FROM pairings WHERE owner_id = $3 AND expires_at > $4) < $6",
        )
        .bind(&pairing.id)
        .bind(hash(code))
        .bind(&pairing.owner)
        .bind(pairing.created_at.as_millisecond())
        .bind(pairing.expires_at.as_millisecond())
        .bind(MOST_PAIRINGS)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(added.rows_affected() > 0)
    }

    /// Those that can still be used, oldest first.
    pub async fn pairings(
        &self,
        whose: &Whose,
        id: Option<&str>,
        slice: &Slice,
        now: Timestamp,
    ) -> anyhow::Result<Vec<PairingRecord>> {
        let rows = sqlx::query(
            "SELECT id, owner_id, created_at, expires_at FROM pairings
             WHERE ($1 IS NULL OR owner_id = $1) AND ($3 IS NULL OR id = $3) AND expires_at > $4
               AND ($2 IS NULL OR owner_id IN (SELECT id FROM owners WHERE application_id = $2))
               AND (created_at, id) > ($5, $6) ORDER BY created_at, id LIMIT $7",
        )
        .bind(whose.owner.clone())
        .bind(whose.application.clone())
        .bind(id.map(str::to_owned))
        .bind(now.as_millisecond())
        .bind(slice.after().0)
        .bind(slice.after().1)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(read_pairing).collect()
    }

    pub async fn delete_pairing(&self, id: &str) -> anyhow::Result<()> {
        sqlx::query("DELETE FROM pairings WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn forget_pairings_expired_before(&self, time: Timestamp) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM pairings WHERE expires_at < $1");
        delete.bind(time.as_millisecond()).execute(&self.pool).await?;
        Ok(())
    }

    /// Makes a machine that awaits approval, for the one caller that deletes the code's row.
    pub async fn redeem_pairing(
        &self,
        code: &str,
        (machine, key): (&MachineId, &str),
        presence: &Presence,
        now: Timestamp,
    ) -> anyhow::Result<Redemption> {
        let mut transaction = self.pool.begin().await?;
        let take =
            sqlx::query_scalar("DELETE FROM pairings WHERE hash = $1 AND expires_at > $2 RETURNING owner_id");
        let mut taken: Vec<String> =
            take.bind(hash(code)).bind(now.as_millisecond()).fetch_all(&mut *transaction).await?;
        let Some(owner) = taken.pop() else { return Ok(Redemption::UsedOrExpired) };
        let name = lock_owner(&mut transaction, &owner).await?;
        let added = sqlx::query(
            "INSERT INTO paired_machines (id, owner_id, key_hash, report, created_at, seen_at)
             SELECT $1, $2, $3, $4, $5, $5 WHERE (SELECT count(*) FROM paired_machines WHERE owner_id = $2) < $6",
        )
        .bind(machine.as_str())
        .bind(&owner)
        .bind(hash(key))
        .bind(self.seal_json("report", machine, presence)?)
        .bind(now.as_millisecond())
        .bind(MOST_PAIRED)
        .execute(&mut *transaction)
        .await?;
        if added.rows_affected() == 0 {
            return Ok(Redemption::TooManyMachines);
        }
        transaction.commit().await?;
        Ok(Redemption::Paired(name))
    }
}

/// So that each of the owner's writes counts those before it. Gives the owner's name.
async fn lock_owner(connection: &mut AnyConnection, owner: &str) -> anyhow::Result<String> {
    let lock = sqlx::query_scalar("UPDATE owners SET name = name WHERE id = $1 RETURNING name");
    Ok(lock.bind(owner).fetch_one(connection).await?)
}

fn read_pairing(row: &AnyRow) -> anyhow::Result<PairingRecord> {
    Ok(PairingRecord {
        id: row.try_get("id")?,
        owner: row.try_get("owner_id")?,
        created_at: present(row.time("created_at"))?,
        expires_at: present(row.time("expires_at"))?,
    })
}
