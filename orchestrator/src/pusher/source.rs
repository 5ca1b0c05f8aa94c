//! Starting a project from a repository that exists.

use std::time::Duration;

use berth_protocol::{
    CommitId,
    api::{Fault, Source},
    history::{GitState, MAIN_BRANCH, STATE_FILE},
    tunnel::Chain,
};
use tokio::time::timeout;

use super::{
    Failure, Pusher,
    cache::{Cache, Commit},
    chains,
    remote::{self, Remote},
};
use crate::{
    forge::{Forge, Repository, Trouble},
    project::Project,
    store::Adoption,
};

/// The subject of the first checkpoint, whose parent is the repository's and no checkpoint.
pub(super) const FIRST_SUBJECT: &str = "Start the checkpoints";
/// How long a creation waits for the names of the branches.
const LISTING_LIMIT: Duration = Duration::from_secs(10);

impl Pusher {
    /// Fails if the forge says that no project can start from there. A forge that does not answer is
    /// left for the project to wait for.
    pub async fn vet(&self, forge: &dyn Forge, source: &Source) -> Result<(), Fault> {
        let found = forge.find(&source.full_name).await;
        match found.and_then(|found| remote::check_writable(&found).map(|()| found)) {
            Err(error) if matches!(error.trouble, Trouble::Missing | Trouble::Public | Trouble::Archived) => {
                Err(Fault::new(error.trouble.code(), error.detail))
            }
            Err(_) => Ok(()),
            Ok(repository) => {
                let Some(branch) = &source.branch else { return Ok(()) };
                let Ok(Some(other)) =
                    timeout(LISTING_LIMIT, self.in_the_way(forge, repository, branch)).await
                else {
                    return Ok(());
                };
                let detail = format!(
                    "{} has the branch `{other}`, so git cannot create `{branch}`: one branch's name cannot be a \
                     directory in another's. Choose another `repository.branch`.",
                    source.full_name
                );
                Err(Fault::new("branch_conflict", detail))
            }
        }
    }

    /// A branch beside which `branch` cannot exist, if the forge names one.
    async fn in_the_way(&self, forge: &dyn Forge, repository: Repository, branch: &str) -> Option<String> {
        let remote = Remote { credential: forge.credential(&repository).await.ok()?, repository };
        let cache = Cache::create(&self.caches).await.ok()?;
        let question = ["ls-remote", "--heads", "--", &remote.repository.clone_url];
        let outcome = remote.git(&cache, &question).run(&[][..]).await.ok()?;
        let below =
            |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        let listing = String::from_utf8_lossy(&outcome.stdout);
        let mut names = listing.lines().filter_map(|line| Some(line.split_once("\trefs/heads/")?.1));
        names.find(|name| below(name, branch) || below(branch, name)).map(str::to_owned)
    }

    /// Begins both chains on the forge, so that the machine need upload nothing that is there already.
    pub(super) async fn seed(
        &self,
        cache: &Cache,
        project: &Project,
        remote: &Remote,
    ) -> Result<(), Failure> {
        remote::check_writable(&remote.repository)?;
        let default = remote.default_branch(cache).await?;
        let mut branches = remote.fetch(cache).await?;
        if branches.is_empty() {
            let named = project.spec.source.as_ref().and_then(|source| source.branch.as_deref());
            branches.extend(chains::begin(cache, project, remote, named.unwrap_or(MAIN_BRANCH)).await?);
        }
        let (branch, time) = (project.work_branch(), project.created_at.as_second());
        // A bare repository's HEAD may name no branch, or one of another project's chains.
        let candidates = [&branch].into_iter().chain(&default).chain(branches.keys());
        let base = candidates.filter(|name| project.may_move(name)).find_map(|name| branches.get(name));
        let root = super::root::stored(cache, project).await?;
        let base = base.unwrap_or(&root);

        let history = match branches.get(&project.chain_branch(Chain::History)) {
            Some(pushed_before) => pushed_before.clone(),
            None => first_history(cache, &GitState::on_branch(&branch, base.clone()), time).await?,
        };
        let state = cache.state(&history).await?;
        let base = state.as_ref().and_then(GitState::head_commit).unwrap_or(base);
        let (tree, message) = (cache.describe(base).await?.0, format!("{FIRST_SUBJECT}\n\n[skip ci]"));
        let files = cache.commit(Commit { tree: &tree, parents: &[base], time, message: &message }).await?;

        if !branches.contains_key(&branch) {
            // It gives the agents an upstream to pull from. They can work without, if the forge says no.
            let _ = remote.push(cache, &branch, base).await?;
        }
        // Files last: a project that has a checkpoint is seeded.
        for (chain, commit) in [(Chain::History, &history), (Chain::Files, &files)] {
            remote.push(cache, &project.chain_branch(chain), commit).await??;
            self.adopt(project, Adoption { chain, from: None, to: Some(commit), holder: None }).await?;
        }
        Ok(())
    }
}

async fn first_history(cache: &Cache, state: &GitState, time: i64) -> anyhow::Result<CommitId> {
    let json = serde_json::to_string_pretty(state)? + "\n";
    let blob = cache.git(&["hash-object", "-w", "--stdin"]).text(json.as_bytes()).await?;
    let tree = cache.git(&["mktree"]).text(format!("100644 blob {blob}\t{STATE_FILE}\n").as_bytes()).await?;
    let parents: Vec<_> = state.branches.values().collect();
    cache.commit(Commit { tree: &tree, parents: &parents, time, message: "History\n\n[skip ci]" }).await
}
