//! Projects: reading them whole, and writing them by generation.

use berth_protocol::{
    MachineId, ProjectId,
    api::{DesiredState, ProjectState},
    tunnel::Chain,
};
use futures::{FutureExt, StreamExt, TryStreamExt};
use jiff::Timestamp;
use secrecy::SecretString;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Store, announce, machines, owners,
    row::{Columns, chain_name, present},
};
use crate::{
    lifecycle::Lifecycle,
    project::{Machine, Progress, Project, Saves, Spec},
};

/// One statement, so that all the parts of a project are from the same moment.
macro_rules! whole_projects {
    () => {
            "SELECT p.id, p.owner_id, p.canvas_id, p.created_at, p.active_at, p.generation, p.spec, p.lifecycle,
                    m.id AS machine_id, m.replica, m.place, m.image, m.size, m.digest, m.claimed_at, m.started_at,
                    m.revoked_at,
                    (SELECT count(*) FROM machines r WHERE r.project_id = p.id AND r.state = 'retired'
                        AND (r.place IS NULL OR r.place IN (SELECT id FROM replicas))) AS retiring,
                    (SELECT count(*) FROM requests q WHERE q.project_id = p.id AND q.ended_at IS NULL
                        AND q.machine_id = q.paired_id) AS paired_requests,
                    s.account, s.repository, s.omissions, s.trouble, s.delivery, s.refusals, s.relocations,
                    f.moves AS f_moves, h.moves AS h_moves, c.variables AS inherited,
                    f.tip AS f_tip, f.tip_at AS f_tip_at, f.tip_upload AS f_tip_upload,
                    f.pushed AS f_pushed, f.pushed_at AS f_pushed_at, f.pushed_upload AS f_pushed_upload,
                    h.tip AS h_tip, h.tip_at AS h_tip_at, h.tip_upload AS h_tip_upload,
                    h.pushed AS h_pushed, h.pushed_at AS h_pushed_at, h.pushed_upload AS h_pushed_upload
             FROM projects p
             JOIN saves s ON s.project_id = p.id
             JOIN chains f ON f.project_id = p.id AND f.chain = 'files'
             JOIN chains h ON h.project_id = p.id AND h.chain = 'history'
             LEFT JOIN owner_credentials c ON c.owner_id = p.owner_id
             LEFT JOIN machines m ON m.project_id = p.id AND m.state = 'live' "
    };
}

macro_rules! select_projects {
    ($rest:literal) => {
        sqlx::query(concat!(whole_projects!(), $rest))
    };
}

/// The rows of `$select` for the first `$limit` projects `p` that a [`Filter`] lets through.
macro_rules! filtered {
    ($select:expr, $filter:expr, $limit:expr) => {{
        let (statement, start) = match $filter.newest_first {
            false => (filtered!(@text $select, ">", "ASC"), i64::MIN),
            true => (filtered!(@text $select, "<", "DESC"), i64::MAX),
        };
        sqlx::query(statement)
            .bind($filter.owner.clone())
            .bind($filter.canvas_id.clone())
            .bind($filter.state.map(|state| state.as_str().to_owned()))
            .bind($filter.after.as_ref().map_or(start, |cursor| cursor.created_at.as_millisecond()))
            .bind($filter.after.as_ref().map_or("", |cursor| cursor.id.as_str()))
            .bind(i64::from($limit))
            .bind($filter.id.as_ref().map(ProjectId::to_string))
            .bind($filter.application.clone())
    }};
    (@text $select:expr, $beyond:literal, $direction:literal) => {
        concat!(
            $select,
            "WHERE ($1 IS NULL OR p.owner_id = $1) AND ($2 IS NULL OR p.canvas_id = $2)
               AND ($3 IS NULL OR p.state = $3) AND (p.created_at, p.id) ", $beyond, " ($4, $5)
               AND ($7 IS NULL OR p.id = $7)
               AND ($8 IS NULL OR p.owner_id IN (SELECT id FROM owners WHERE application_id = $8))
             ORDER BY p.created_at ", $direction, ", p.id ", $direction, " LIMIT $6"
        )
    };
}
pub(super) use filtered;

/// One write to a project, made whole or not at all.
pub struct Change {
    pub lifecycle: Lifecycle,
    pub spec: Option<Spec>,
    pub machine: MachineChange,
    /// Refuse it if there has been activity since the project was read.
    pub unless_active: bool,
    /// How far the generation moves on.
    pub generations: u32,
}

impl From<Lifecycle> for Change {
    fn from(lifecycle: Lifecycle) -> Self {
        Self { lifecycle, spec: None, machine: MachineChange::Keep, unless_active: false, generations: 1 }
    }
}

#[derive(Debug, Clone)]
pub enum MachineChange {
    Keep,
    Add {
        id: MachineId,
        key: SecretString,
        image: String,
        size: String,
    },
    /// It takes this blank machine. If another project has, nothing is written.
    Claim {
        id: MachineId,
        size: String,
    },
    /// It takes commands from now on, which counts as activity.
    Start,
    /// The operator gives up what it has not saved. Its key is revoked, and the reconciler takes it for lost.
    Revoke,
    /// Its key is revoked, and it is left to the janitor.
    Retire,
}

/// What a project that merely runs must differ in to be worth another look.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rest {
    pub generation: i64,
    pub machine: Option<MachineId>,
    pub replica: Option<String>,
}

/// Which projects to list.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub id: Option<ProjectId>,
    pub application: Option<String>,
    pub owner: Option<String>,
    pub canvas_id: Option<String>,
    pub state: Option<ProjectState>,
    pub after: Option<Cursor>,
    pub newest_first: bool,
}

/// A place in the list of projects, which is ordered by age.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    pub created_at: Timestamp,
    pub id: ProjectId,
}

impl Store {
    /// Adds the project unless its owner has one for that canvas, and says whether it did.
    pub async fn add_project(&self, project: &Project) -> anyhow::Result<bool> {
        let id = project.id.as_str();
        let mut transaction = self.pool.begin().await?;
        let added = sqlx::query(
            "INSERT INTO projects
                 (id, owner_id, canvas_id, created_at, active_at, generation, spec, lifecycle, state, desired)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (owner_id, canvas_id) DO NOTHING",
        )
        .bind(id)
        .bind(&project.owner)
        .bind(&project.canvas_id)
        .bind(project.created_at.as_millisecond())
        .bind(project.active_at.as_millisecond())
        .bind(project.generation)
        .bind(self.seal_spec(&project.id, &project.spec)?)
        .bind(serde_json::to_string(&project.lifecycle)?)
        .bind(project.lifecycle.state.as_str())
        .bind(desired_name(project.lifecycle.desired))
        .execute(&mut *transaction)
        .await?;
        if added.rows_affected() == 0 {
            return Ok(false);
        }
        let saves = sqlx::query("INSERT INTO saves (project_id, account) VALUES ($1, $2)");
        saves.bind(id).bind(project.saves.account.clone()).execute(&mut *transaction).await?;
        let chains = sqlx::query("INSERT INTO chains (project_id, chain) VALUES ($1, $2), ($1, $3)").bind(id);
        chains
            .bind(chain_name(Chain::Files))
            .bind(chain_name(Chain::History))
            .execute(&mut *transaction)
            .await?;
        self.announce_created(&mut transaction, project).await?;
        // Last, since the owner's other opens wait from here to the commit.
        self.hold_quota(&mut transaction, project).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn project(&self, id: &ProjectId) -> anyhow::Result<Option<Project>> {
        let prepare = || {
            let (store, id, connecting) = (self.clone(), id.clone(), self.pool.acquire());
            connecting.map(async move |connection| store.project_in(&mut *connection?, &id).await)
        };
        self.project_reads.read(id, prepare).await
    }

    /// As a transaction sees it.
    pub(super) async fn project_in(
        &self,
        connection: &mut AnyConnection,
        id: &ProjectId,
    ) -> anyhow::Result<Option<Project>> {
        let row = select_projects!("WHERE p.id = $1").bind(id.as_str()).fetch_optional(connection).await?;
        row.map(|row| self.read_project(&row)).transpose()
    }

    pub async fn project_of_canvas(&self, owner: &str, canvas_id: &str) -> anyhow::Result<Option<Project>> {
        let select =
            select_projects!("WHERE p.owner_id = $1 AND p.canvas_id = $2").bind(owner).bind(canvas_id);
        select.fetch_optional(&self.pool).await?.map(|row| self.read_project(&row)).transpose()
    }

    pub async fn projects(&self, filter: &Filter, limit: u32) -> anyhow::Result<Vec<Project>> {
        let rows = filtered!(whole_projects!(), filter, limit).fetch_all(&self.pool).await?;
        rows.iter().map(|row| self.read_project(row)).collect()
    }

    /// The projects for which the reconciler or the pusher may have something to do. One that merely
    /// runs, with nothing to push and no request, comes with its [`Rest`].
    pub async fn unsettled_projects(&self) -> anyhow::Result<Vec<(ProjectId, Option<Rest>)>> {
        let select = sqlx::query(
            "SELECT p.id, m.id AS machine_id, m.replica,
                    CASE WHEN p.state = 'running' AND stirring.id IS NULL AND s.refusals IS NULL
                              AND (s.repository IS NOT NULL OR m.id IS NULL) THEN p.generation END AS generation
             FROM projects p JOIN saves s ON s.project_id = p.id
             LEFT JOIN machines m ON m.project_id = p.id AND m.state = 'live'
             LEFT JOIN (SELECT project_id AS id FROM outbox
                        UNION SELECT project_id FROM saves WHERE trouble IS NOT NULL OR owed > 0
                        UNION SELECT project_id FROM requests WHERE ended_at IS NULL) AS stirring ON stirring.id = p.id
             WHERE p.state IN ('starting', 'running', 'closing', 'blocked')
                OR (p.state = 'closed' AND p.desired = 'running') OR stirring.id IS NOT NULL",
        );
        let read = |row: AnyRow| {
            let (machine, replica) = (row.parsed("machine_id")?, row.try_get("replica")?);
            let generation = row.try_get::<Option<i64>, _>("generation")?;
            Ok((
                present(row.parsed("id"))?,
                generation.map(|generation| Rest { generation, machine, replica }),
            ))
        };
        select.fetch(&self.pool).map(|row| read(row?)).try_collect().await
    }

    /// Makes the change unless the project has been written since `seen` was read, and says whether it did.
    pub async fn change(&self, seen: &Project, change: &Change, now: Timestamp) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let written = sqlx::query(
            "UPDATE projects
             SET generation = generation + $9, lifecycle = $1, state = $2, desired = $3, spec = COALESCE($4, spec),
                 active_at = COALESCE($5, active_at)
             WHERE id = $6 AND generation = $7 AND ($8 IS NULL OR active_at = $8)",
        )
        .bind(serde_json::to_string(&change.lifecycle)?)
        .bind(change.lifecycle.state.as_str())
        .bind(desired_name(change.lifecycle.desired))
        .bind(change.spec.as_ref().map(|spec| self.seal_spec(&seen.id, spec)).transpose()?)
        .bind(matches!(change.machine, MachineChange::Start).then(|| now.as_millisecond()))
        .bind(seen.id.as_str())
        .bind(seen.generation)
        .bind(change.unless_active.then(|| seen.active_at.as_millisecond()))
        .bind(i64::from(change.generations))
        .execute(&mut *transaction)
        .await?;
        if written.rows_affected() == 0 {
            return Ok(false);
        }
        if owners::asks_for_machine(seen, &change.lifecycle) {
            self.hold_quota(&mut transaction, seen).await?;
        }
        if !machines::change(&mut transaction, seen, &change.machine, now).await? {
            return Ok(false);
        }
        if let MachineChange::Add { id, .. } = &change.machine {
            self.seat_machine(&mut transaction, id).await?;
        }
        if change.lifecycle.final_push() != seen.lifecycle.final_push() {
            let delivered = seen.saves.delivery.as_ref().map(|delivery| delivery.id);
            let owed = change.lifecycle.final_push().map(|push| push.id).filter(|id| Some(*id) != delivered);
            let update = sqlx::query("UPDATE saves SET owed = $1 WHERE project_id = $2");
            update.bind(owed).bind(seen.id.as_str()).execute(&mut *transaction).await?;
        }
        self.announce_change(&mut transaction, seen, change, now).await?;
        self.end_requests_for(&mut transaction, seen, change, now).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Records activity.
    pub async fn touch(&self, id: &ProjectId, now: Timestamp) -> anyhow::Result<()> {
        let update = sqlx::query("UPDATE projects SET active_at = $1 WHERE id = $2 AND active_at < $1");
        update.bind(now.as_millisecond()).bind(id.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// Forgets the project unless it has been written since `seen` was read, and says whether it did.
    pub async fn forget_project(&self, seen: &Project) -> anyhow::Result<bool> {
        let hold = sqlx::query("UPDATE projects SET generation = $2 WHERE id = $1 AND generation = $2");
        let mut transaction = self.pool.begin().await?;
        let held = hold.bind(seen.id.as_str()).bind(seen.generation).execute(&mut *transaction).await?;
        if held.rows_affected() == 0 {
            return Ok(false);
        }
        // In the order of every other writer. A cascade would take these while it bars foreign keys.
        let chains = sqlx::query("UPDATE chains SET uploads = uploads WHERE project_id = $1");
        chains.bind(seen.id.as_str()).execute(&mut *transaction).await?;
        self.lock_timeline(&mut transaction, &seen.id).await?;
        sqlx::query("DELETE FROM projects WHERE id = $1")
            .bind(seen.id.as_str())
            .execute(&mut *transaction)
            .await?;
        announce::deleted(&mut transaction, seen).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub(super) fn seal_spec(&self, id: &ProjectId, spec: &Spec) -> anyhow::Result<Vec<u8>> {
        Ok(self.cipher.seal(&spec_place(id), &serde_json::to_vec(spec)?))
    }

    pub(super) fn open_spec(&self, id: &ProjectId, sealed: &[u8]) -> anyhow::Result<Spec> {
        Ok(serde_json::from_slice(&self.cipher.open(&spec_place(id), sealed)?)?)
    }

    fn read_project(&self, row: &AnyRow) -> anyhow::Result<Project> {
        let id = present(row.parsed("id"))?;
        let owner: String = row.try_get("owner_id")?;
        let mut spec = self.open_spec(&id, &row.try_get::<Vec<u8>, _>("spec")?)?;
        spec.credentials.inherited = self.open_credentials(&owner, row.try_get("inherited")?)?;
        let machine = match row.parsed("machine_id")? {
            Some(id) => Some(Machine {
                id,
                replica: row.try_get("replica")?,
                place: row.try_get("place")?,
                image: row.try_get("image")?,
                size: row.try_get("size")?,
                digest: row.try_get("digest")?,
                claimed_at: row.time("claimed_at")?,
                started_at: row.time("started_at")?,
                revoked: row.time("revoked_at")?.is_some(),
            }),
            None => None,
        };
        Ok(Project {
            id,
            owner,
            canvas_id: row.try_get("canvas_id")?,
            created_at: present(row.time("created_at"))?,
            active_at: present(row.time("active_at"))?,
            generation: row.try_get("generation")?,
            spec,
            lifecycle: present(row.json("lifecycle"))?,
            machine,
            retiring: row.try_get::<i64, _>("retiring")? > 0,
            paired_busy: row.try_get::<i64, _>("paired_requests")? > 0,
            saves: Saves {
                account: row.try_get("account")?,
                repository: row.json("repository")?,
                files: read_progress(row, "f")?,
                history: read_progress(row, "h")?,
                omissions: row.json("omissions")?.unwrap_or_default(),
                trouble: row.json("trouble")?,
                delivery: row.json("delivery")?,
                refusals: row.json("refusals")?,
                relocations: row.try_get("relocations")?,
            },
        })
    }
}

fn read_progress(row: &AnyRow, table: &str) -> anyhow::Result<Progress> {
    Ok(Progress {
        tip: row.parsed(&format!("{table}_tip"))?,
        tip_at: row.time(&format!("{table}_tip_at"))?,
        tip_upload: row.try_get(format!("{table}_tip_upload").as_str())?,
        moves: row.try_get(format!("{table}_moves").as_str())?,
        pushed: row.parsed(&format!("{table}_pushed"))?,
        pushed_at: row.time(&format!("{table}_pushed_at"))?,
        pushed_upload: row.try_get(format!("{table}_pushed_upload").as_str())?,
    })
}

pub(super) fn spec_place(id: &ProjectId) -> String {
    format!("spec of {id}")
}

fn desired_name(desired: DesiredState) -> &'static str {
    if desired == DesiredState::Running { "running" } else { "closed" }
}
