//! Reading machines whole, and recording what their runtime says of them.

use anyhow::bail;
use berth_protocol::{MachineId, ProjectId};
use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};

use super::{
    MachineState, Slice, Store,
    row::{Columns, present},
};
use crate::runtime::Description;

macro_rules! select_machines {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT id, project_id, owner_id, state, place, image, size, digest, pod, node, last_termination,
                    protected, created_at, claimed_at, started_at, destroyed_at, revoked_at FROM machines ",
            $rest
        ))
    };
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MachineRecord {
    pub id: MachineId,
    /// `None` for one that never left the pool.
    pub project: Option<ProjectId>,
    pub owner: Option<String>,
    pub state: MachineState,
    pub place: Option<String>,
    pub image: String,
    pub size: String,
    pub description: Description,
    /// Its runtime has been told that it holds work.
    pub protected: bool,
    pub created_at: Timestamp,
    pub claimed_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub destroyed_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

/// Which machines to list. With neither a state nor a project, those that are not destroyed.
#[derive(Debug, Clone, Default)]
pub struct MachineFilter {
    pub state: Option<MachineState>,
    pub project: Option<ProjectId>,
}

impl Store {
    pub async fn machine(&self, id: &MachineId) -> anyhow::Result<Option<MachineRecord>> {
        let row = select_machines!("WHERE id = $1").bind(id.as_str()).fetch_optional(&self.pool).await?;
        row.as_ref().map(read_machine).transpose()
    }

    /// Oldest first.
    pub async fn machines(
        &self,
        filter: &MachineFilter,
        slice: &Slice,
    ) -> anyhow::Result<Vec<MachineRecord>> {
        let select = select_machines!(
            "WHERE ($1 IS NULL OR state = $1) AND ($2 IS NULL OR project_id = $2)
               AND ($1 IS NOT NULL OR $2 IS NOT NULL OR state IN ('blank', 'live', 'retired'))
               AND (created_at, id) > ($3, $4) ORDER BY created_at, id LIMIT $5"
        )
        .bind(filter.state.map(|state| state_name(state).to_owned()))
        .bind(filter.project.as_ref().map(ProjectId::to_string))
        .bind(slice.after().0)
        .bind(slice.after().1)
        .bind(slice.rows());
        select.fetch_all(&self.pool).await?.iter().map(read_machine).collect()
    }

    /// The projects' machines whose runtime has not been told that they hold work.
    pub async fn unprotected_machines(&self) -> anyhow::Result<Vec<MachineRecord>> {
        let select = select_machines!("WHERE state = 'live' AND protected = 0");
        select.fetch_all(&self.pool).await?.iter().map(read_machine).collect()
    }

    pub async fn record_protected(&self, id: &MachineId) -> anyhow::Result<()> {
        let update = sqlx::query("UPDATE machines SET protected = 1 WHERE id = $1");
        update.bind(id.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// What the description lacks stays as it was, so that the record outlives the machine.
    pub async fn record_description(&self, id: &MachineId, description: Description) -> anyhow::Result<()> {
        let Description { pod, node, digest, last_termination } = description;
        let update = sqlx::query(
            "UPDATE machines SET pod = COALESCE($2, pod), node = COALESCE($3, node), digest = COALESCE($4, digest),
                                 last_termination = COALESCE($5, last_termination) WHERE id = $1",
        );
        update
            .bind(id.as_str())
            .bind(pod)
            .bind(node)
            .bind(digest)
            .bind(last_termination)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}

fn read_machine(row: &AnyRow) -> anyhow::Result<MachineRecord> {
    use MachineState::{Blank, Destroyed, Live, Retired};
    let (id, name): (MachineId, String) = (present(row.parsed("id"))?, row.try_get("state")?);
    let Some(state) = [Blank, Live, Retired, Destroyed].into_iter().find(|state| state_name(*state) == name)
    else {
        bail!("{id} has the unknown state {name:?}");
    };
    Ok(MachineRecord {
        id,
        project: row.parsed("project_id")?,
        owner: row.try_get("owner_id")?,
        state,
        place: row.try_get("place")?,
        image: row.try_get("image")?,
        size: row.try_get("size")?,
        description: Description {
            pod: row.try_get("pod")?,
            node: row.try_get("node")?,
            digest: row.try_get("digest")?,
            last_termination: row.try_get("last_termination")?,
        },
        protected: row.try_get::<i64, _>("protected")? != 0,
        created_at: present(row.time("created_at"))?,
        claimed_at: row.time("claimed_at")?,
        started_at: row.time("started_at")?,
        destroyed_at: row.time("destroyed_at")?,
        revoked_at: row.time("revoked_at")?,
    })
}

fn state_name(state: MachineState) -> &'static str {
    match state {
        MachineState::Blank => "blank",
        MachineState::Live => "live",
        MachineState::Retired => "retired",
        MachineState::Destroyed => "destroyed",
    }
}
