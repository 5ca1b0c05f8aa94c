//! The replicas that run, and what each of them holds.

use std::net::SocketAddr;

use berth_protocol::{MachineId, ProjectId};
use sqlx::{AnyConnection, Row};

use super::{Store, row::Columns};

/// A replica as the others know it.
#[derive(Clone, PartialEq, Eq)]
pub struct Member {
    pub id: String,
    pub address: Option<SocketAddr>,
    pub key: String,
}

impl Store {
    /// Says that the replica is alive, and gives all replicas, each with how often it has said so.
    pub async fn beat(&self, member: &Member) -> anyhow::Result<Vec<(Member, i64)>> {
        sqlx::query(
            "INSERT INTO replicas (id, address, key, beats) VALUES ($1, $2, $3, 0)
             ON CONFLICT (id) DO UPDATE SET address = $2, key = $3, beats = replicas.beats + 1",
        )
        .bind(&member.id)
        .bind(member.address.map(|address| address.to_string()))
        .bind(self.cipher.seal(&place(&member.id), member.key.as_bytes()))
        .execute(&self.pool)
        .await?;
        let rows = sqlx::query("SELECT id, address, key, beats FROM replicas ORDER BY id");
        let rows = rows.fetch_all(&self.pool).await?;
        let members = rows.iter().map(|row| {
            let id: String = row.try_get("id")?;
            // One that has another encryption key cannot be called, but it is alive.
            let key = self.cipher.open(&place(&id), &row.try_get::<Vec<u8>, _>("key")?).unwrap_or_default();
            let member = Member { id, address: row.parsed("address")?, key: String::from_utf8(key)? };
            Ok((member, row.try_get("beats")?))
        });
        members.collect()
    }

    /// With `beats`, only if it has not beaten since.
    pub async fn remove_replica(&self, id: &str, beats: Option<i64>) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM replicas WHERE id = $1 AND ($2 IS NULL OR beats = $2)");
        delete.bind(id).bind(beats).execute(&self.pool).await?;
        Ok(())
    }

    /// Part of adding a machine, which this replica is about to create.
    pub(super) async fn seat_machine(
        &self,
        connection: &mut AnyConnection,
        machine: &MachineId,
    ) -> anyhow::Result<()> {
        let Seat { replica: Some(replica), place } = &self.seat else { return Ok(()) };
        let update = sqlx::query("UPDATE machines SET replica = $1, place = $2 WHERE id = $3");
        update.bind(replica).bind(place.clone()).bind(machine.as_str()).execute(connection).await?;
        Ok(())
    }

    /// Makes this replica the one that pushes the project, unless another that is alive is doing so.
    pub async fn begin_turn(&self, project: &ProjectId) -> anyhow::Result<bool> {
        let Some(replica) = &self.seat.replica else { return Ok(true) };
        let update = sqlx::query(
            "UPDATE saves SET pusher = $1 WHERE project_id = $2
               AND (pusher IS NULL OR pusher = $1 OR pusher NOT IN (SELECT id FROM replicas))",
        );
        let taken =
            update.bind(replica).bind(project.as_str()).execute(&self.pool).await?.rows_affected() > 0;
        Ok(taken || self.project(project).await?.is_none())
    }

    /// Ends this replica's turn with one project, or with all.
    pub async fn end_turn(&self, project: Option<&ProjectId>) -> anyhow::Result<()> {
        let Some(replica) = &self.seat.replica else { return Ok(()) };
        let update = match project {
            Some(project) => {
                sqlx::query("UPDATE saves SET pusher = NULL WHERE project_id = $1 AND pusher = $2")
                    .bind(project.as_str())
            }
            None => sqlx::query("UPDATE saves SET pusher = NULL WHERE pusher = $1"),
        };
        update.bind(replica).execute(&self.pool).await?;
        Ok(())
    }

    /// The same store, as used by one of several replicas.
    pub fn seated(self, seat: Seat) -> Self {
        Self { seat, ..self }
    }

    pub fn seat(&self) -> &Seat {
        &self.seat
    }
}

/// Which replica this is. The default is an orchestrator that has its store to itself.
#[derive(Debug, Clone, Default)]
pub struct Seat {
    pub replica: Option<String>,
    /// The same id, if its machines are on its own computer.
    pub place: Option<String>,
}

impl Seat {
    /// Whether this replica's runtime can see a machine that is in `place`.
    pub fn reaches(&self, place: &Option<String>) -> bool {
        place.is_none() || *place == self.place
    }
}

fn place(replica: &str) -> String {
    format!("key of replica {replica}")
}
