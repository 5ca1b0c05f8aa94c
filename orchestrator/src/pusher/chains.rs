//! The two chains on their way from the outbox, through the cache, to the forge.

use std::{collections::HashMap, io, path::Path, pin::pin};

use anyhow::{Context, anyhow};
use berth_protocol::{CommitId, ProjectId, api::Fault, history::MAIN_BRANCH, tunnel::Chain};
use futures::stream;
use tokio_util::io::StreamReader;

use super::{
    Failure, Pusher,
    cache::Cache,
    remote::{Branches, Remote},
};
use crate::{
    clock, crash,
    forge::Trouble,
    project::Project,
    store::{Adoption, Entry},
};

/// Files first: nothing that is wrong with a history may hold them up.
pub(super) const CHAINS: [Chain; 2] = [Chain::Files, Chain::History];
pub(super) const CHECKPOINT_REFUSED: &str = "checkpoint_refused";

/// A cache keeps whatever a pack holds, reachable or not, so it is replaced after taking in this much.
const WEAR_LIMIT: u64 = 4 << 30;

/// A project's cache, and how much of the outbox is in it.
pub(super) struct Bench {
    pub cache: Cache,
    /// For each chain, the position of the last entry that was unpacked.
    unpacked: HashMap<Chain, i64>,
    /// The bytes that machines have put into it.
    pub wear: u64,
}

impl Bench {
    pub async fn new(caches: &Path) -> anyhow::Result<Self> {
        Ok(Self { cache: Cache::create(caches).await?, unpacked: HashMap::new(), wear: 0 })
    }

    pub fn is_worn(&self) -> bool {
        self.wear >= WEAR_LIMIT
    }
}

/// The state of things once the files are on the forge.
pub(super) struct Pushed {
    pub project: Project,
    pub branches: Branches,
    pub history: Result<(), Failure>,
}

impl Pusher {
    /// Empties the outbox onto the forge.
    pub(super) async fn push_chains(
        &self,
        bench: &mut Bench,
        id: &ProjectId,
        remote: &Remote,
    ) -> Result<Pushed, Failure> {
        let project = self.read(id).await?;
        if project.saves.repository.as_ref().is_none_or(|present| present.id != remote.repository.id) {
            return Err(Failure::Project(Fault::new(
                "repository_moved",
                "The project has just moved to a new repository.",
            )));
        }
        let mut branches = fetch_begun(&bench.cache, &project, remote).await?;
        let files = self.push_chain(bench, &project, remote, Chain::Files, &mut branches).await;
        let history = self.push_chain(bench, &project, remote, Chain::History, &mut branches).await;
        files?;
        Ok(Pushed { project: self.read(id).await?, branches, history })
    }

    async fn push_chain(
        &self,
        bench: &mut Bench,
        project: &Project,
        remote: &Remote,
        chain: Chain,
        branches: &mut Branches,
    ) -> Result<(), Failure> {
        let branch = project.chain_branch(chain);
        if let Some(machine) = project.used_machine()
            && branches.get(&branch) != project.saves.chain(chain).pushed.as_ref()
            && !has_pushed(&bench.cache, project, chain).await?
        {
            // Someone has deleted the branch. The machine has all that counts, and sends it again.
            let from = project.saves.chain(chain).tip.as_ref();
            return Ok(self
                .adopt(project, Adoption { chain, from, to: None, holder: Some(machine) })
                .await?);
        }
        let (last, damage) = self.unpack(bench, project, chain).await?;
        let Some(tip) = end(project, chain, last.as_ref()) else { return damage.map_or(Ok(()), Err) };
        match branches.get(&branch) {
            Some(theirs) if *theirs == tip => {}
            Some(theirs) if !bench.cache.reaches(&tip, theirs).await? => {
                if !bench.cache.reaches(theirs, &tip).await? {
                    return self.rebuild(bench, project, remote, chain, branches, None).await;
                }
            }
            _ => match remote.push(&bench.cache, &branch, &tip).await? {
                Ok(()) => drop(branches.insert(branch, tip)),
                Err(refusal) if refusal.error.trouble == Trouble::ContentRefused => {
                    return self.rebuild(bench, project, remote, chain, branches, Some(refusal.error)).await;
                }
                Err(refusal) => return Err(refusal.into()),
            },
        }
        if let Some(entry) = &last {
            let confirm = self.store.confirm(&project.id, chain, entry, clock::now());
            crash::step(format!("confirming a push of {chain:?}"), confirm).await?;
        }
        damage.map_or(Ok(()), Err)
    }

    /// If the store will not have it, something has changed, and the next attempt starts from that.
    pub(super) async fn adopt(&self, project: &Project, adoption: Adoption<'_>) -> anyhow::Result<()> {
        crash::step("moving a chain", self.store.adopt(&project.id, adoption, clock::now())).await?;
        self.signals.changed(&project.id);
        Ok(())
    }

    /// Brings a chain's entries into the cache, which must hold what the forge has. Gives the last
    /// sound entry, and what was wrong with the next if that had to be thrown out.
    pub(super) async fn unpack(
        &self,
        bench: &mut Bench,
        project: &Project,
        chain: Chain,
    ) -> Result<(Option<Entry>, Option<Failure>), Failure> {
        if let Some(pushed) = &project.saves.chain(chain).pushed
            && !has_pushed(&bench.cache, project, chain).await?
        {
            let branch = project.chain_branch(chain);
            let detail = format!(
                "The forge no longer has what Berth pushed to {branch}. Put that branch back at {pushed}."
            );
            return Err(Failure::Project(Fault::new("branch_missing", detail)));
        }
        let mut last = None;
        for entry in self.store.entries(&project.id, chain).await? {
            if bench.unpacked.get(&chain).is_none_or(|&position| position < entry.position) {
                if let Err(damage) = self.unpack_entry(bench, &entry).await? {
                    // Whatever the pack left in the cache goes with it.
                    bench.wear = WEAR_LIMIT;
                    self.store.reject(&project.id, chain, &entry).await?;
                    self.signals.changed(&project.id);
                    let detail = format!(
                        "git refused an upload from the machine, which has to send it again: {damage}"
                    );
                    return Ok((last, Some(Failure::Project(Fault::new(CHECKPOINT_REFUSED, detail)))));
                }
                bench.unpacked.insert(chain, entry.position);
                bench.wear += entry.bytes;
            }
            last = Some(entry);
        }
        Ok((last, None))
    }

    async fn unpack_entry(&self, bench: &mut Bench, entry: &Entry) -> anyhow::Result<Result<(), String>> {
        let _turn = self.heavy_runs.acquire().await?;
        // A pack that merely could not be read must never pass for a damaged one.
        let chunks = stream::try_unfold((0, 0), |(position, read)| async move {
            if read >= entry.bytes {
                return io::Result::Ok(None);
            }
            let chunk = self.store.chunk(&entry.id, position).await.map_err(io::Error::other)?;
            let chunk = chunk.ok_or_else(|| io::Error::other("the entry has left the outbox"))?;
            let next = (position + 1, read + chunk.len() as u64);
            Ok(Some((io::Cursor::new(chunk), next)))
        });
        let outcome = bench
            .cache
            .unpack(pin!(StreamReader::new(chunks)), entry.bytes, entry.parent.as_ref(), &entry.commit)
            .await?;
        if let (Err(damage), Some(parent)) = (&outcome, &entry.parent)
            && !bench.cache.has_commits([parent]).await?
        {
            return Err(anyhow!("the cache has lost {parent}: {damage}"));
        }
        Ok(outcome)
    }

    pub(super) async fn read(&self, id: &ProjectId) -> anyhow::Result<Project> {
        self.store.project(id).await?.context("the project is gone")
    }
}

/// Where a chain ends, given its last entry in the outbox.
pub(super) fn end(project: &Project, chain: Chain, last: Option<&Entry>) -> Option<CommitId> {
    last.map(|entry| &entry.commit).or(project.saves.chain(chain).pushed.as_ref()).cloned()
}

/// Whether the cache has what the forge confirmed, on which the outbox builds.
pub(super) async fn has_pushed(cache: &Cache, project: &Project, chain: Chain) -> anyhow::Result<bool> {
    match &project.saves.chain(chain).pushed {
        Some(pushed) => cache.has_commits([pushed]).await,
        None => Ok(true),
    }
}

/// The forge's branches. A new repository is given `main` first, which makes that its default.
pub(super) async fn fetch_begun(
    cache: &Cache,
    project: &Project,
    remote: &Remote,
) -> Result<Branches, Failure> {
    let mut branches = remote.fetch(cache).await?;
    if branches.is_empty() && project.spec.source.is_none() {
        branches.extend(begin(cache, project, remote, MAIN_BRANCH).await?);
    }
    Ok(branches)
}

/// Gives an empty repository its first branch. A rule that forbids it must not hold the chains up.
pub(super) async fn begin(
    cache: &Cache,
    project: &Project,
    remote: &Remote,
    branch: &str,
) -> Result<Option<(String, CommitId)>, Failure> {
    let root = super::root::stored(cache, project).await?;
    match remote.push(cache, branch, &root).await? {
        Ok(()) => Ok(Some((branch.to_owned(), root))),
        Err(refusal) if refusal.error.trouble == Trouble::Protected => Ok(None),
        Err(refusal) => Err(refusal.into()),
    }
}
