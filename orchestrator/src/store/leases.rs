//! What reservations are tied to, and which of that the arbiter has yet to hear is over.

use std::time::Duration;

use berth_protocol::{
    AgentId, MachineId, ProjectId, RequestId,
    arbiter::{Lease, MAX_UPKEEP, MAX_WAIT_SECONDS, Revocation},
};
use jiff::Timestamp;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Grant, KeyRecord, Store,
    row::{Columns, present},
};
use crate::{clock, random};

const SIGNING_KEY: &str = "signing key";
/// Longer than any token that is signed for an agent counts.
const AGENT_TOKEN_LIFE: Duration = Duration::from_secs(2 * MAX_WAIT_SECONDS);

/// An agent's request or, without one, its stay on a machine.
pub struct AgentLease {
    pub project: ProjectId,
    pub machine: MachineId,
    pub agent: AgentId,
    pub request: Option<RequestId>,
}

impl AgentLease {
    pub fn id(&self) -> String {
        self.request.as_ref().map_or_else(|| format!("{}@{}", self.agent, self.machine), RequestId::to_string)
    }
}

impl Store {
    /// The seed of the key with which every replica signs.
    pub async fn signing_seed(&self) -> anyhow::Result<Vec<u8>> {
        let insert =
            sqlx::query("INSERT INTO signing_keys (id, seed) VALUES ('main', $1) ON CONFLICT DO NOTHING");
        insert.bind(self.cipher.seal(SIGNING_KEY, &random::bytes::<32>())).execute(&self.pool).await?;
        let select = sqlx::query_scalar("SELECT seed FROM signing_keys WHERE id = 'main'");
        let sealed: Vec<u8> = select.fetch_one(&self.pool).await?;
        self.cipher.open(SIGNING_KEY, &sealed)
    }

    /// Notes the lease before anything is reserved under it. False unless the machine is the project's
    /// present one and the request is that agent's, under way on it.
    pub async fn begin_lease(&self, lease: &AgentLease) -> anyhow::Result<bool> {
        let request = lease.request.as_ref().map(RequestId::to_string);
        let check = sqlx::query(
            "SELECT 1 FROM machines m WHERE m.id = $1 AND m.project_id = $2 AND m.state = 'live' AND ($4 IS NULL
               OR EXISTS (SELECT 1 FROM requests r
                          WHERE r.id = $4 AND r.agent_id = $3 AND r.machine_id = m.id AND r.ended_at IS NULL))",
        );
        let (machine, project, agent) =
            (lease.machine.as_str(), lease.project.as_str(), lease.agent.as_str());
        let check = check.bind(machine).bind(project).bind(agent).bind(request.clone());
        if check.fetch_optional(&self.pool).await?.is_none() {
            return Ok(false);
        }
        let insert = sqlx::query(
            "INSERT INTO leases (machine_id, project_id, agent_id, request_id, id) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT DO NOTHING",
        );
        insert
            .bind(machine)
            .bind(project)
            .bind(agent)
            .bind(request)
            .bind(lease.id())
            .execute(&self.pool)
            .await?;
        Ok(true)
    }

    /// Up to [`MAX_UPKEEP`] of the revoked tokens, and of the leases whose request, agent or machine has gone.
    pub async fn ended_leases(&self, now: Timestamp) -> anyhow::Result<Vec<Revocation>> {
        let select = sqlx::query(
            "SELECT id, project_id, expires_at FROM signed_tokens WHERE key_id IS NULL
             UNION ALL
             SELECT l.id, l.project_id, $1 FROM leases l
             WHERE NOT EXISTS (SELECT 1 FROM machines m WHERE m.id = l.machine_id AND m.state = 'live')
                OR NOT EXISTS (SELECT 1 FROM agents a WHERE a.id = l.agent_id)
                OR (l.request_id IS NOT NULL
                    AND NOT EXISTS (SELECT 1 FROM requests r WHERE r.id = l.request_id AND r.ended_at IS NULL))
             LIMIT $2",
        );
        let until = clock::after(now, AGENT_TOKEN_LIFE).as_millisecond();
        let rows = select.bind(until).bind(MAX_UPKEEP as i64).fetch_all(&self.pool).await?;
        let read = |row| Ok(Revocation { lease: lease(row)?, until: present(row.time("expires_at"))? });
        rows.iter().map(read).collect()
    }

    /// The arbiter has been told of these.
    pub async fn forget_leases(&self, told: &[Revocation]) -> anyhow::Result<()> {
        // In one order, or two replicas could wait for each other.
        let mut ids: Vec<_> = told.iter().map(|ended| ended.lease.id.as_str()).collect();
        ids.sort_unstable();
        let mut transaction = self.pool.begin().await?;
        for id in ids {
            for delete in ["DELETE FROM signed_tokens WHERE id = $1", "DELETE FROM leases WHERE id = $1"] {
                sqlx::query(delete).bind(id).execute(&mut *transaction).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// The leases of requests that are under way.
    pub async fn running_leases(&self) -> anyhow::Result<Vec<Lease>> {
        let select = sqlx::query(
            "SELECT l.id, l.project_id FROM leases l JOIN requests r ON r.id = l.request_id WHERE r.ended_at IS NULL",
        );
        select.fetch_all(&self.pool).await?.iter().map(lease).collect()
    }
}

/// Follows the insert of a key, of which only a project token is signed.
pub(super) async fn note_signed(connection: &mut AnyConnection, key: &KeyRecord) -> sqlx::Result<()> {
    if let (Grant::ProjectToken { project, .. }, Some(expires_at)) = (&key.grant, key.expires_at) {
        let insert = sqlx::query(
            "INSERT INTO signed_tokens (id, key_id, project_id, expires_at) VALUES ($1, $1, $2, $3)",
        );
        insert
            .bind(&key.id)
            .bind(project.as_str())
            .bind(expires_at.as_millisecond())
            .execute(connection)
            .await?;
    }
    Ok(())
}

fn lease(row: &AnyRow) -> anyhow::Result<Lease> {
    Ok(Lease { project: present(row.parsed("project_id"))?, id: row.try_get("id")? })
}
