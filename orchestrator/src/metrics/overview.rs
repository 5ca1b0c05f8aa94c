//! The operator's overview: the metrics' reading, with the names and reasons that metrics must lack.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use berth_protocol::{
    ProjectId,
    api::{
        Fault, ForgeHealth, HistoryBucket, MachineCounts, OperatorForgeKind, Overview, PoolCounts,
        ProjectAtRisk, ProjectCounts, ProjectState, Risk,
    },
};
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{
    METRICS, Scraper, history,
    reading::{Reading, STORE_LIMIT},
};
use crate::{clock, config::ForgeSettings, forge::Trouble, gateway::Contact, project::Project};

/// All who look within this time share one reading.
const FRESH: Duration = Duration::from_secs(1);
const MOST_ITEMS: usize = 10;
/// What is wrong with a forge or its credential, rather than with one repository.
const FORGE_TROUBLES: [Trouble; 4] =
    [Trouble::Unavailable, Trouble::RateLimited, Trouble::Unauthorized, Trouble::Forbidden];

pub struct Overviews {
    scraper: Arc<Scraper>,
    forge: OperatorForgeKind,
    push_interval: Duration,
    latest: Mutex<Option<Latest>>,
}

struct Latest {
    read_at: Instant,
    overview: Overview,
    /// By how many minutes were asked for.
    histories: HashMap<u64, Vec<HistoryBucket>>,
}

impl Overviews {
    pub fn new(scraper: Arc<Scraper>, forge: &ForgeSettings, push_interval: Duration) -> Self {
        let forge = match forge {
            ForgeSettings::Local(_) => OperatorForgeKind::Local,
            ForgeSettings::GitHub(_) => OperatorForgeKind::GitHub,
            ForgeSettings::Gitea(_) => OperatorForgeKind::Gitea,
        };
        Self { scraper, forge, push_interval, latest: Mutex::default() }
    }

    /// With a history of `minutes`, which is at least 1.
    pub async fn get(&self, minutes: u64) -> anyhow::Result<Overview> {
        let getting = async {
            let mut slot = self.latest.lock().await;
            let latest = match &mut *slot {
                Some(latest) if latest.read_at.elapsed() < FRESH => latest,
                stale => {
                    let overview = self.read().await?;
                    stale.insert(Latest { read_at: Instant::now(), overview, histories: HashMap::new() })
                }
            };
            let history = match latest.histories.entry(minutes) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(history::buckets(&self.scraper.store, minutes, latest.overview.at).await?)
                }
            };
            anyhow::Ok(Overview { history: history.clone(), ..latest.overview.clone() })
        };
        timeout(2 * STORE_LIMIT, getting).await?
    }

    async fn read(&self) -> anyhow::Result<Overview> {
        let Reading { census, connected, pool_ready, pool_target, unsaved } = self.scraper.read().await?;
        let mut unsaved: HashMap<_, _> = unsaved.into_iter().map(|(since, id)| (id, since)).collect();
        for machine in &census.live {
            let Some(since) = machine.omitting_since else { continue };
            let earliest = unsaved.entry(machine.project.clone()).or_insert(since);
            *earliest = since.min(*earliest);
        }
        let unsaved = unsaved.into_iter().map(|(id, since)| (since, id)).collect();
        let (at, arbiter_reachable) = (clock::now(), *METRICS.arbiter_answered.borrow());
        let count =
            |state: ProjectState| census.projects.get(state.as_str()).map_or(0, |count| *count as u64);
        let troubles = census.forge_troubles.iter();
        let error = troubles
            .filter(|trouble| FORGE_TROUBLES.iter().any(|kind| kind.code() == trouble.fault.code))
            .max_by_key(|trouble| trouble.tried_at)
            .map(|trouble| trouble.fault.clone());
        Ok(Overview {
            at,
            // A close that tries again has dropped its reason, though its push may still fail.
            blocked: self
                .risk(census.blocked, |project| project.lifecycle.reason.clone().or(why_unpushed(project)))
                .await?,
            unsaved: self.risk(unsaved, |project| self.why_unsaved(project)).await?,
            unpushed: self.risk(census.unpushed, why_unpushed).await?,
            outbox_bytes: census.outbox_bytes.try_into()?,
            push_interval_seconds: self.push_interval.as_secs_f64(),
            forge: ForgeHealth {
                kind: self.forge,
                error,
                failing_projects: census.forge_troubles.len() as u64,
                rate: self.scraper.store.forge_rate(at).await?,
            },
            projects: ProjectCounts {
                starting: count(ProjectState::Starting),
                running: count(ProjectState::Running),
                closing: count(ProjectState::Closing),
                blocked: count(ProjectState::Blocked),
                closed: count(ProjectState::Closed),
                failed: count(ProjectState::Failed),
            },
            machines: MachineCounts {
                blank: census.blank.len() as u64,
                claimed: census.live.len() as u64,
                retired: census.retired.try_into()?,
                connected: connected as u64,
            },
            pool: PoolCounts { ready: pool_ready as u64, target: pool_target.try_into()? },
            replicas: census.replicas.try_into()?,
            arbiter_reachable,
            history: Vec::new(),
        })
    }

    async fn risk(
        &self,
        mut projects: Vec<(Timestamp, ProjectId)>,
        why: impl Fn(&Project) -> Option<Fault>,
    ) -> anyhow::Result<Risk> {
        projects.sort_unstable_by(|a, b| (a.0, a.1.as_str()).cmp(&(b.0, b.1.as_str())));
        let mut risk = Risk { count: projects.len() as u64, items: Vec::new() };
        for (since, project_id) in projects.into_iter().take(MOST_ITEMS) {
            let Some(project) = self.scraper.store.project(&project_id).await? else { continue };
            let (reason, Project { spec, owner, .. }) = (why(&project), project);
            risk.items.push(ProjectAtRisk { project_id, name: spec.name, owner, since, reason });
        }
        Ok(risk)
    }

    fn why_unsaved(&self, project: &Project) -> Option<Fault> {
        match self.scraper.links.contact(&project.machine.as_ref()?.id) {
            Contact::Connected(status) => status.save_error.clone().or_else(|| why_left_out(project)),
            Contact::Silent { .. } => Some(Fault::new(
                "machine_unreachable",
                "The machine is out of touch. It is kept, and saves its work when it is back.",
            )),
        }
    }
}

fn why_left_out(project: &Project) -> Option<Fault> {
    let paths: Vec<_> =
        project.saves.omissions.blocking().take(MOST_ITEMS).map(|entry| entry.path.clone()).collect();
    let detail =
        "Some files are too large, unreadable or refused by the forge, so only the machine has them.";
    (!paths.is_empty()).then(|| Fault { paths, ..Fault::new("files_not_saved", detail) })
}

fn why_unpushed(project: &Project) -> Option<Fault> {
    project.saves.trouble.as_ref().map(|trouble| trouble.fault.clone())
}
