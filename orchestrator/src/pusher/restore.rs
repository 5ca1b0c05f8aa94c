//! The workspace for a new machine: the last checkpoint, wherever it is, with its refs.

use berth_protocol::{
    MachineId, ProjectId,
    api::Fault,
    history::{GitState, MAIN_BRANCH},
    tunnel::Restore,
};
use tokio::fs::File;

use super::{
    Failure, Pusher,
    cache::Cache,
    chains::{self, Bench, CHAINS},
    final_push::Workspace,
    remote::{Branches, Remote},
};
use crate::project::{Project, Tips};

impl Pusher {
    /// What the project's live machine is to start with, and the pack that holds it.
    pub async fn restore(&self, project: &ProjectId, machine: &MachineId) -> Result<(Restore, File), Fault> {
        self.try_restore(project, machine).await.map_err(|failure| failure.fault(project))
    }

    async fn try_restore(&self, id: &ProjectId, machine: &MachineId) -> Result<(Restore, File), Failure> {
        let project = self.read(id).await?;
        if project.machine.as_ref().is_none_or(|live| live.id != *machine) {
            return Err(Failure::Project(Fault::new(
                "machine_replaced",
                "This is no longer the project's machine.",
            )));
        }
        if CHAINS.iter().all(|&chain| project.saves.chain(chain).tip.is_none()) {
            // With a cache of its own, a new project need not queue behind a push that hangs.
            return Ok(self.begin(&Cache::create(&self.caches).await?, &project).await?);
        }
        self.at_bench(id, async |bench| {
            let project = self.read(id).await?;
            // Until something has been pushed, the outbox has it all.
            let remote = match CHAINS.iter().any(|&chain| project.saves.chain(chain).pushed.is_some()) {
                true => Some(self.remote(&project).await?),
                false => None,
            };
            self.resume(bench, &project, remote).await
        })
        .await
    }

    async fn begin(&self, cache: &Cache, project: &Project) -> anyhow::Result<(Restore, File)> {
        let root = chains::root(cache, project).await?;
        let pack = cache.pack(&[&root], None).await?;
        let state = GitState::on_branch(MAIN_BRANCH, root.clone());
        Ok((Restore { checkpoint: None, history: None, files: root, state }, pack))
    }

    async fn resume(
        &self,
        bench: &mut Bench,
        project: &Project,
        remote: Option<Remote>,
    ) -> Result<(Restore, File), Failure> {
        let branches = match remote {
            Some(remote) => remote.fetch(&bench.cache).await?,
            None => Branches::new(),
        };
        let mut tips = [None, None];
        for (chain, tip) in CHAINS.into_iter().zip(&mut tips) {
            let (last, _) = self.unpack(bench, project, chain).await?;
            *tip = last.map(|entry| entry.commit).or(project.saves.chain(chain).pushed.clone());
        }
        let ([checkpoint, history], cache) = (tips, &bench.cache);
        let mut files = match &checkpoint {
            Some(checkpoint) => checkpoint.clone(),
            None => chains::root(cache, project).await?,
        };

        let workspace =
            Workspace::read(cache, project, &Tips { checkpoint: files.clone(), history: history.clone() })
                .await?;
        let mut state = workspace.state.clone();
        if let Some((branch, tip)) = workspace.branch().and_then(|branch| branches.get_key_value(branch))
            && workspace.found_in(tip).await?.is_some()
        {
            state.branches.insert(branch.clone(), tip.clone());
            files = tip.clone();
        }

        let mut whole: Vec<_> = state.commits().chain(&history).collect();
        whole.extend(Some(&files).filter(|files| checkpoint.as_ref() != Some(files)));
        let _turn = self.heavy_runs.acquire().await.map_err(anyhow::Error::from)?;
        let pack = cache.pack(&whole, checkpoint.as_ref()).await?;
        Ok((Restore { checkpoint, history, files, state }, pack))
    }
}
