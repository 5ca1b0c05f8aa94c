//! The two chains on their way from the outbox, through the cache, to the forge.

use std::{collections::HashMap, io, path::Path, pin::pin};

use anyhow::{Context, anyhow};
use berth_protocol::{
    CommitId, ProjectId,
    api::Fault,
    history::{AUTOSAVE_BRANCH, HISTORY_BRANCH, MAIN_BRANCH},
    tunnel::Chain,
};
use futures::stream;
use tokio_util::io::StreamReader;

use super::{
    Failure, Pusher,
    cache::{Cache, Commit},
    remote::{Branches, Remote},
};
use crate::{clock, project::Project, store::Entry};

/// Files first: nothing that is wrong with a history may hold them up.
pub(super) const CHAINS: [Chain; 2] = [Chain::Files, Chain::History];
pub(super) const CHECKPOINT_REFUSED: &str = "checkpoint_refused";

/// A project's cache, and how much of the outbox is in it.
pub(super) struct Bench {
    pub cache: Cache,
    /// For each chain, the position of the last entry that was unpacked.
    unpacked: HashMap<Chain, i64>,
}

impl Bench {
    pub async fn new(caches: &Path) -> anyhow::Result<Self> {
        Ok(Self { cache: Cache::create(caches).await?, unpacked: HashMap::new() })
    }
}

impl Pusher {
    /// Empties the outbox onto the forge. Gives the project as it is then, and the forge's branches.
    pub(super) async fn push_chains(
        &self,
        bench: &mut Bench,
        id: &ProjectId,
        remote: &Remote,
    ) -> Result<(Project, Branches), Failure> {
        let mut branches = remote.fetch(&bench.cache).await?;
        let project = self.read(id).await?;
        if branches.is_empty() {
            // The first branch that a repository gets becomes its default.
            let root = root(&bench.cache, &project).await?;
            remote.push(&bench.cache, MAIN_BRANCH, &root).await??;
            branches.insert(MAIN_BRANCH.to_owned(), root);
        }
        let mut failure = None;
        for chain in CHAINS {
            let pushed = self.push_chain(bench, &project, remote, chain, &mut branches).await;
            failure = failure.or(pushed.err());
        }
        match failure {
            Some(failure) => Err(failure),
            None => Ok((self.read(id).await?, branches)),
        }
    }

    async fn push_chain(
        &self,
        bench: &mut Bench,
        project: &Project,
        remote: &Remote,
        chain: Chain,
        branches: &mut Branches,
    ) -> Result<(), Failure> {
        let (last, damage) = self.unpack(bench, project, chain).await?;
        let tip = last.as_ref().map(|entry| &entry.commit).or(project.saves.chain(chain).pushed.as_ref());
        let Some(tip) = tip else { return damage.map_or(Ok(()), Err) };
        let branch = branch_of(chain);
        match branches.get(branch) {
            Some(theirs) if bench.cache.reaches(theirs, tip).await? => {}
            Some(theirs) if !bench.cache.reaches(tip, theirs).await? => {
                let name = &remote.repository.full_name;
                let detail = format!(
                    "Someone else has pushed to {branch} of {name}. Rename that branch, and Berth makes its own again."
                );
                return Err(Failure::Project(Fault::new("branch_diverged", detail)));
            }
            _ => {
                remote.push(&bench.cache, branch, tip).await??;
                branches.insert(branch.to_owned(), tip.clone());
            }
        }
        if let Some(entry) = &last {
            self.store.confirm(&project.id, chain, entry, clock::now()).await?;
        }
        damage.map_or(Ok(()), Err)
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
            && !bench.cache.has_commits([pushed]).await?
        {
            let branch = branch_of(chain);
            let detail = format!(
                "The forge no longer has what Berth pushed to {branch}. Put that branch back at {pushed}."
            );
            return Err(Failure::Project(Fault::new("branch_missing", detail)));
        }
        let mut last = None;
        for entry in self.store.entries(&project.id, chain).await? {
            if bench.unpacked.get(&chain).is_none_or(|&position| position < entry.position) {
                if let Err(damage) = self.unpack_entry(bench, &entry).await? {
                    self.store.reject(&project.id, chain, &entry).await?;
                    self.signals.changed(&project.id);
                    let detail = format!(
                        "git refused an upload from the machine, which has to send it again: {damage}"
                    );
                    return Ok((last, Some(Failure::Project(Fault::new(CHECKPOINT_REFUSED, detail)))));
                }
                bench.unpacked.insert(chain, entry.position);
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
        let outcome =
            bench.cache.unpack(pin!(StreamReader::new(chunks)), entry.parent.as_ref(), &entry.commit).await?;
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

pub(super) fn branch_of(chain: Chain) -> &'static str {
    match chain {
        Chain::Files => AUTOSAVE_BRANCH,
        Chain::History => HISTORY_BRANCH,
    }
}

/// The empty commit that a project starts from. It can be made again at any time, so a machine
/// need not wait for the forge, and the two still agree on where `main` began.
pub(super) async fn root(cache: &Cache, project: &Project) -> anyhow::Result<CommitId> {
    let tree = cache.git(&["mktree"]).text(&[]).await?;
    let message = format!("Start the project\n\nBerth-Project: {}", project.id);
    cache
        .commit(Commit { tree: &tree, parents: &[], time: project.created_at.as_second(), message: &message })
        .await
}
