//! Paired machines: awaiting approval, then approved, then revoked, and never the other way.

use std::net::IpAddr;

use berth_protocol::{
    MachineId, ProjectId,
    api::{Host, MachineState},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Slice, Store, Whose,
    machines::hash,
    row::{Columns, present},
};

macro_rules! select_paired {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT m.id, m.owner_id, o.application_id, m.project_id, m.report, m.session, m.created_at, m.seen_at,
                    m.approved_at, m.revoked_at FROM paired_machines m JOIN owners o ON o.id = m.owner_id ",
            $rest
        ))
    };
}

#[derive(Debug, Clone)]
pub struct PairedMachine {
    pub id: MachineId,
    pub whose: Whose,
    /// That of its first agent.
    pub project: Option<ProjectId>,
    pub presence: Presence,
    /// Names its latest connection.
    pub session: Option<String>,
    pub created_at: Timestamp,
    pub seen_at: Timestamp,
    pub approved_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

/// Stored as encrypted JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Presence {
    pub host: Host,
    pub public_address: IpAddr,
}

#[derive(Debug, Clone, Default)]
pub struct PairedFilter {
    pub whose: Whose,
    pub state: Option<MachineState>,
    pub project: Option<ProjectId>,
}

impl PairedMachine {
    pub fn state(&self) -> MachineState {
        match (self.revoked_at, self.approved_at) {
            (Some(_), _) => MachineState::Revoked,
            (None, Some(_)) => MachineState::Approved,
            (None, None) => MachineState::AwaitingApproval,
        }
    }
}

impl Store {
    pub async fn paired_machine(&self, id: &MachineId) -> anyhow::Result<Option<PairedMachine>> {
        self.paired_in(&mut *self.pool.acquire().await?, id).await
    }

    pub(super) async fn paired_in(
        &self,
        connection: &mut AnyConnection,
        id: &MachineId,
    ) -> anyhow::Result<Option<PairedMachine>> {
        let row = select_paired!("WHERE m.id = $1").bind(id.as_str()).fetch_optional(connection).await?;
        row.map(|row| self.read_paired(&row)).transpose()
    }

    /// The machine that has this key, even if it is revoked.
    pub async fn paired_with_key(&self, id: &MachineId, key: &str) -> anyhow::Result<Option<PairedMachine>> {
        let select = select_paired!("WHERE m.id = $1 AND m.key_hash = $2").bind(id.as_str()).bind(hash(key));
        select.fetch_optional(&self.pool).await?.map(|row| self.read_paired(&row)).transpose()
    }

    /// Oldest first.
    pub async fn paired_machines(
        &self,
        filter: &PairedFilter,
        slice: &Slice,
    ) -> anyhow::Result<Vec<PairedMachine>> {
        let rows = select_paired!(
            "WHERE ($1 IS NULL OR m.owner_id = $1) AND ($2 IS NULL OR o.application_id = $2)
               AND ($3 IS NULL OR m.project_id = $3)
               AND ($4 IS NULL OR $4 = CASE WHEN m.revoked_at IS NOT NULL THEN 'revoked'
                                            WHEN m.approved_at IS NOT NULL THEN 'approved'
                                            ELSE 'awaiting_approval' END)
               AND (m.created_at, m.id) > ($5, $6) ORDER BY m.created_at, m.id LIMIT $7"
        )
        .bind(filter.whose.owner.clone())
        .bind(filter.whose.application.clone())
        .bind(filter.project.as_ref().map(ProjectId::to_string))
        .bind(filter.state.map(super::work::name))
        .bind(slice.after().0)
        .bind(slice.after().1)
        .bind(slice.rows())
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(|row| self.read_paired(row)).collect()
    }

    /// A connection begins with its `session`, which ends the one before.
    pub async fn record_presence(
        &self,
        id: &MachineId,
        presence: &Presence,
        session: Option<&str>,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        sqlx::query(
            "UPDATE paired_machines SET report = $1, session = COALESCE($2, session), seen_at = $3
             WHERE id = $4 AND revoked_at IS NULL",
        )
        .bind(self.seal_json("report", id, presence)?)
        .bind(session.map(str::to_owned))
        .bind(now.as_millisecond())
        .bind(id.as_str())
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Unless it is revoked.
    pub async fn approve_paired(&self, id: &MachineId, now: Timestamp) -> anyhow::Result<()> {
        let update = sqlx::query(
            "UPDATE paired_machines SET approved_at = $1 WHERE id = $2 AND approved_at IS NULL AND revoked_at IS NULL",
        );
        update.bind(now.as_millisecond()).bind(id.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// Its requests end in the same write. Gives its project.
    pub async fn revoke_paired(&self, id: &MachineId, now: Timestamp) -> anyhow::Result<Option<ProjectId>> {
        // Again, if it is given its first agent in between.
        while let Some(PairedMachine { project, .. }) = self.paired_machine(id).await? {
            let mut transaction = self.pool.begin().await?;
            if let Some(project) = &project
                && self.lock_timeline(&mut transaction, project).await?
            {
                self.end_requests_on(&mut transaction, project, id, now).await?;
            }
            let written = sqlx::query(
                "UPDATE paired_machines SET revoked_at = COALESCE(revoked_at, $1)
                 WHERE id = $2 AND COALESCE(project_id, '') = $3",
            )
            .bind(now.as_millisecond())
            .bind(id.as_str())
            .bind(project.as_ref().map_or("", ProjectId::as_str))
            .execute(&mut *transaction)
            .await?;
            if written.rows_affected() > 0 {
                transaction.commit().await?;
                return Ok(project);
            }
        }
        Ok(None)
    }

    /// Only one that is revoked.
    pub async fn forget_paired(&self, id: &MachineId) -> anyhow::Result<()> {
        let delete = sqlx::query("DELETE FROM paired_machines WHERE id = $1 AND revoked_at IS NOT NULL");
        delete.bind(id.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    fn read_paired(&self, row: &AnyRow) -> anyhow::Result<PairedMachine> {
        Ok(PairedMachine {
            id: present(row.parsed("id"))?,
            whose: Whose { application: row.try_get("application_id")?, owner: row.try_get("owner_id")? },
            project: row.parsed("project_id")?,
            presence: self.open_json(row, "report")?,
            session: row.try_get("session")?,
            created_at: present(row.time("created_at"))?,
            seen_at: present(row.time("seen_at"))?,
            approved_at: row.time("approved_at")?,
            revoked_at: row.time("revoked_at")?,
        })
    }
}
