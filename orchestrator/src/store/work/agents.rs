//! Agents' definitions.

use berth_protocol::{
    AgentId, MachineId, ProjectId,
    api::{Agent, AgentState, Fault, UpdateAgent},
    work::{Ending, MAX_AGENTS},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, Row};

use super::{Declined, Happening, Store, next_time};

/// Stored as encrypted JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub shown: Agent,
    /// As it was given, with nothing masked.
    pub command: Option<Vec<String>>,
}

impl Store {
    pub async fn add_agent(
        &self,
        project: &ProjectId,
        mut definition: Definition,
    ) -> anyhow::Result<Result<Agent, Declined>> {
        let mut transaction = self.begin_work(project).await?;
        let others = self.definitions(&mut transaction, project, None).await?;
        if others.iter().any(|other| other.shown.name == definition.shown.name) {
            return Ok(Err(Declined::NameTaken));
        }
        if others.len() >= MAX_AGENTS {
            return Ok(Err(Declined::TooManyAgents));
        }
        if let Some(machine) = &definition.shown.machine_id
            && let Err(declined) = self.take_paired(&mut transaction, project, machine).await?
        {
            return Ok(Err(declined));
        }
        let latest = "SELECT COALESCE(max(created_at), 0) FROM agents WHERE project_id = $1";
        let now = next_time(&mut transaction, latest, project, definition.shown.created_at).await?;
        definition.shown.created_at = now;
        let agent = &definition.shown;
        sqlx::query("INSERT INTO agents (id, project_id, created_at, definition, paired_id) VALUES ($1, $2, $3, $4, $5)")
            .bind(agent.id.as_str())
            .bind(project.as_str())
            .bind(now.as_millisecond())
            .bind(self.seal_json("definition", &agent.id, &definition)?)
            .bind(agent.machine_id.as_ref().map(MachineId::to_string))
            .execute(&mut *transaction)
            .await?;
        self.append(&mut transaction, project, vec![about(agent, "agent.created", now)?]).await?;
        transaction.commit().await?;
        Ok(Ok(definition.shown))
    }

    /// Makes the machine the project's for good, unless it is another's.
    async fn take_paired(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        machine: &MachineId,
    ) -> anyhow::Result<Result<(), Declined>> {
        let take = sqlx::query(
            "UPDATE paired_machines SET project_id = COALESCE(project_id, $1)
             WHERE id = $2 AND owner_id = (SELECT owner_id FROM projects WHERE id = $1)",
        );
        let owned = take.bind(project.as_str()).bind(machine.as_str()).execute(&mut *connection).await?;
        Ok(match self.paired_in(connection, machine).await?.filter(|_| owned.rows_affected() > 0) {
            None => Err(Declined::NoSuchMachine),
            Some(paired) if paired.revoked_at.is_some() => Err(Declined::MachineRevoked),
            Some(paired) if paired.project.as_ref() != Some(project) => Err(Declined::MachineOfAnother),
            Some(_) => Ok(()),
        })
    }

    pub async fn agent(&self, project: &ProjectId, id: &AgentId) -> anyhow::Result<Option<Agent>> {
        let mut connection = self.pool.acquire().await?;
        Ok(self.definition(&mut connection, project, id).await?.map(|definition| definition.shown))
    }

    /// Oldest first.
    pub async fn agents(&self, project: &ProjectId) -> anyhow::Result<Vec<Agent>> {
        let mut connection = self.pool.acquire().await?;
        let definitions = self.definitions(&mut connection, project, None).await?;
        Ok(definitions.into_iter().map(|definition| definition.shown).collect())
    }

    pub async fn update_agent(
        &self,
        project: &ProjectId,
        id: &AgentId,
        update: UpdateAgent,
        now: Timestamp,
    ) -> anyhow::Result<Result<Agent, Declined>> {
        let mut transaction = self.begin_work(project).await?;
        let mut others = self.definitions(&mut transaction, project, None).await?;
        let Some(mut definition) = others.extract_if(.., |other| other.shown.id == *id).next() else {
            return Ok(Err(Declined::NoSuchAgent));
        };
        if others.iter().any(|other| Some(&other.shown.name) == update.name.as_ref()) {
            return Ok(Err(Declined::NameTaken));
        }
        let before = definition.shown.clone();
        definition.shown.name = update.name.unwrap_or(definition.shown.name);
        definition.shown.rules = update.rules.unwrap_or(definition.shown.rules);
        if definition.shown != before {
            let write = sqlx::query("UPDATE agents SET definition = $1 WHERE id = $2");
            let sealed = self.seal_json("definition", id, &definition)?;
            write.bind(sealed).bind(id.as_str()).execute(&mut *transaction).await?;
            let updated = about(&definition.shown, "agent.updated", now)?;
            self.append(&mut transaction, project, vec![updated]).await?;
            transaction.commit().await?;
        }
        Ok(Ok(definition.shown))
    }

    /// Cancels its requests too. Says whether there was such an agent.
    pub async fn delete_agent(
        &self,
        project: &ProjectId,
        id: &AgentId,
        now: Timestamp,
    ) -> anyhow::Result<bool> {
        let mut transaction = self.begin_work(project).await?;
        let Some(definition) = self.definition(&mut transaction, project, id).await? else {
            return Ok(false);
        };
        let ending = Ending::Cancelled { fault: Fault::new("agent_deleted", "Its agent was deleted.") };
        self.end_where(&mut transaction, project, now, |open| (open.agent == *id).then(|| ending.clone()))
            .await?;
        sqlx::query("DELETE FROM agents WHERE id = $1").bind(id.as_str()).execute(&mut *transaction).await?;
        let agent = Agent { state: AgentState::Idle, ..definition.shown };
        self.append(&mut transaction, project, vec![about(&agent, "agent.deleted", now)?]).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub(super) async fn definition(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        id: &AgentId,
    ) -> anyhow::Result<Option<Definition>> {
        Ok(self.definitions(connection, project, Some(id)).await?.pop())
    }

    async fn definitions(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        only: Option<&AgentId>,
    ) -> anyhow::Result<Vec<Definition>> {
        let rows = sqlx::query(
            "SELECT a.id, a.definition, a.needs_login,
                    (SELECT count(*) FROM requests r
                     WHERE r.project_id = a.project_id AND r.ended_at IS NULL AND r.agent_id = a.id) AS unended
             FROM agents a WHERE a.project_id = $1 AND ($2 IS NULL OR a.id = $2) ORDER BY a.created_at, a.id",
        )
        .bind(project.as_str())
        .bind(only.map(AgentId::to_string))
        .fetch_all(connection)
        .await?;
        let read = |row| {
            let mut definition: Definition = self.open_json(row, "definition")?;
            definition.shown.state =
                match (row.try_get::<i64, _>("unended")?, row.try_get::<i64, _>("needs_login")?) {
                    (1.., _) => AgentState::Working,
                    (_, 1..) => AgentState::NeedsLogin,
                    _ => AgentState::Idle,
                };
            Ok(definition)
        };
        rows.iter().map(read).collect()
    }
}

fn about(agent: &Agent, kind: &str, at: Timestamp) -> anyhow::Result<Happening> {
    let payload = serde_json::to_value(agent)?;
    Ok(Happening { kind: kind.to_owned(), at, agent: Some(agent.id.clone()), request: None, payload })
}
