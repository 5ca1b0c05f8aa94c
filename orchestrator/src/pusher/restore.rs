//! The workspace for a new machine: the last checkpoint, wherever it is, with its refs.

use berth_protocol::{
    MachineId, ProjectId,
    api::Fault,
    history::{GitState, MAIN_BRANCH},
    tunnel::{Chain, Restore},
};
use tokio::io::AsyncRead;

use super::{
    Failure, Pusher,
    cache::Cache,
    chains::{self, Bench, CHAINS},
    final_push::Workspace,
    origin,
    remote::Branches,
    root,
};

type Pack = Box<dyn AsyncRead + Send + Unpin>;
use crate::{
    project::{Project, Tips},
    store::Adoption,
};

impl Pusher {
    /// What the project's live machine is to start with, and the pack that holds it.
    pub async fn restore(&self, project: &ProjectId, machine: &MachineId) -> Result<(Restore, Pack), Fault> {
        self.try_restore(project, machine).await.map_err(|failure| failure.fault(project))
    }

    async fn try_restore(&self, id: &ProjectId, machine: &MachineId) -> Result<(Restore, Pack), Failure> {
        let project = self.read(id).await?;
        if project.machine.as_ref().is_none_or(|live| live.id != *machine) {
            return Err(Failure::Project(Fault::new(
                "machine_replaced",
                "This is no longer the project's machine.",
            )));
        }
        let saves = &project.saves;
        let untouched =
            CHAINS.iter().all(|&chain| saves.chain(chain).tip.is_none()) && saves.delivery.is_none();
        if untouched && (project.spec.source.is_none() || project.used_machine().is_some()) {
            // It needs no cache, so a new project does not queue behind a push that hangs.
            return Ok(begin(&project)?);
        }
        self.at_bench(id, async |bench| {
            let mut project = self.read(id).await?;
            let mut branches = Branches::new();
            // Until something has been pushed, the outbox has it all.
            let pushed = CHAINS.iter().any(|&chain| project.saves.chain(chain).pushed.is_some());
            // A machine that only catches up with a chain must be able to do so in an outage.
            let mut at_hand = project.used_machine().is_some();
            for chain in CHAINS {
                at_hand &= chains::has_pushed(&bench.cache, &project, chain).await?;
            }
            if !at_hand && (pushed || project.saves.delivery.is_some() || project.spec.source.is_some()) {
                let remote = self.remote(&project).await?;
                let (new, saves) = (project.used_machine().is_none(), &project.saves);
                if new
                    && project.spec.source.is_some()
                    && saves.files.tip.is_none()
                    && saves.delivery.is_none()
                {
                    self.seed(&bench.cache, &project, &remote).await?;
                }
                branches = remote.fetch(&bench.cache).await?;
                if new {
                    self.follow_forge(&bench.cache, &self.read(id).await?, &branches).await?;
                }
                project = self.read(id).await?;
            }
            self.resume(bench, &project, &branches).await
        })
        .await
    }

    /// Where a chain has nothing in the outbox, the forge knows best. It is ahead of a store that was
    /// restored from a backup, and lacks a branch that the owner has tidied away after a close.
    async fn follow_forge(
        &self,
        cache: &Cache,
        project: &Project,
        branches: &Branches,
    ) -> anyhow::Result<()> {
        for chain in CHAINS {
            let progress = project.saves.chain(chain);
            let from = progress.tip.as_ref();
            let Some(ours) = from.filter(|_| progress.tip == progress.pushed) else { continue };
            let to = match (branches.get(&project.chain_branch(chain)), &project.saves.delivery) {
                (Some(theirs), _) if theirs == ours => continue,
                // What someone else pushed there must not cost the agents their branches.
                (Some(theirs), _) if chain == Chain::History && cache.state(theirs).await?.is_none() => {
                    continue;
                }
                (Some(theirs), _)
                    if cache.has_commits([ours]).await? && cache.reaches(theirs, ours).await? =>
                {
                    Some(theirs)
                }
                (None, Some(last))
                    if Some(&last.tips) == project.saves.tips().as_ref()
                        && cache.has_commits([&last.commit]).await? =>
                {
                    None
                }
                _ => continue,
            };
            self.adopt(project, Adoption { chain, from, to, holder: None }).await?;
        }
        Ok(())
    }

    async fn resume(
        &self,
        bench: &mut Bench,
        project: &Project,
        branches: &Branches,
    ) -> Result<(Restore, Pack), Failure> {
        let mut tips = [None, None];
        for (chain, tip) in CHAINS.into_iter().zip(&mut tips) {
            let (last, _) = self.unpack(bench, project, chain).await?;
            *tip = chains::end(project, chain, last.as_ref());
        }
        let ([checkpoint, history], cache) = (tips, &bench.cache);
        let mut files = match (&checkpoint, &project.saves.delivery) {
            (Some(checkpoint), _) => checkpoint.clone(),
            (None, Some(last)) if project.used_machine().is_none() => last.commit.clone(),
            (None, _) => root::stored(cache, project).await?,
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

        let tracking = origin::tracking(cache, project, &state, branches).await?;
        let mut whole: Vec<_> = state.commits().chain(&history).collect();
        whole.extend(Some(&files).filter(|files| checkpoint.as_ref() != Some(files)));
        let _turn = self.heavy_runs.acquire().await.map_err(anyhow::Error::from)?;
        let pack = cache.pack(&whole, checkpoint.as_ref()).await?;
        Ok((Restore { checkpoint, history, files, state, tracking, root: None }, Box::new(pack)))
    }
}

fn begin(project: &Project) -> anyhow::Result<(Restore, Pack)> {
    let root::Root { id: root, text, pack } = root::of(project)?;
    let state = GitState::on_branch(MAIN_BRANCH, root.clone());
    let tracking = state.branches.clone();
    let restore = Restore { checkpoint: None, history: None, files: root, state, tracking, root: Some(text) };
    Ok((restore, Box::new(std::io::Cursor::new(pack))))
}
