//! Moving a project to a new repository.

use std::time::Duration;

use berth_protocol::{ProjectId, api::Fault, history::MAIN_BRANCH};
use tokio::time::{Instant, sleep};

use super::{
    Failure, Pusher,
    chains::{self, Bench, CHAINS},
    remote::{self, Remote},
};
use crate::{
    clock,
    forge::{Forge, Trouble},
    project::Project,
};

/// Where the cache keeps the tags that are to be copied.
const TAGS: &str = "refs/moving/*";
const BRANCHES_IN_ONE_PUSH: usize = 500;
/// How long a new repository may stay out of sight before the caller is told to ask again.
const SETTLING_LIMIT: Duration = Duration::from_secs(20);
const SETTLING_PAUSE: Duration = Duration::from_secs(2);

impl Pusher {
    /// Copies what can still be had of the old repository, which is left as it is, to the owner's
    /// present account. If that lacks the
    /// project's checkpoints, the machine sends its present state instead.
    pub async fn relocate(&self, id: &ProjectId) -> Result<(), Fault> {
        let moving = self.at_bench(id, async |bench| self.relocate_at(bench, id).await);
        let outcome = self.in_turn(id, moving).await;
        self.signals.changed(id);
        outcome.map_err(|failure| failure.fault(id))
    }

    async fn relocate_at(&self, bench: &mut Bench, id: &ProjectId) -> Result<(), Failure> {
        let (project, cache) = (self.read(id).await?, &bench.cache);
        let account = self.forges.destination(&project.owner, project.saves.account.as_deref()).await??;
        let mut default = None;
        if project.saves.repository.is_some() {
            let read = async {
                let old = self.remote(&project).await?;
                old.fetch(cache).await?;
                old.exchange(cache, "fetch", &format!("+refs/tags/*:{TAGS}")).await?;
                old.default_branch(cache).await
            };
            match read.await {
                Ok(name) => default = name,
                Err(failure) if failure.is_missing() => {}
                Err(Failure::Forge(error)) if error.trouble == Trouble::Disconnected => {}
                // An outage must not cost the history, which the old repository may still have.
                Err(failure) => return Err(failure),
            }
        }
        let mut copies = cache.mirrored().await?;
        let mut whole = true;
        for chain in CHAINS {
            whole &= chains::has_pushed(cache, &project, chain).await?;
            let (branch, Some(pushed)) = (project.chain_branch(chain), &project.saves.chain(chain).pushed)
            else {
                continue;
            };
            match copies.get(&branch) {
                Some(theirs) if whole && cache.reaches(theirs, pushed).await? => {}
                _ => drop(copies.insert(branch, pushed.clone())),
            }
        }
        let resender = project.used_machine().filter(|_| !whole);
        if !whole {
            resender.ok_or_else(nothing_to_move)?;
            for chain in CHAINS {
                copies.remove(&project.chain_branch(chain));
            }
        }

        let new = self.next_remote(&*self.forges.of(account.as_deref()).await??, &project).await?;
        // The first branch that a repository gets becomes its default.
        match copies.remove_entry(default.as_deref().unwrap_or(MAIN_BRANCH)) {
            Some((branch, commit)) => new.push(cache, &branch, &commit).await??,
            None => drop(chains::fetch_begun(cache, &project, &new).await?),
        }
        let copies: Vec<_> = copies.iter().map(|(branch, commit)| (branch.as_str(), commit)).collect();
        for batch in copies.chunks(BRANCHES_IN_ONE_PUSH) {
            new.push_all(cache, batch).await??;
        }
        if !cache.git(&["for-each-ref", "--count=1", TAGS.trim_end_matches('*')]).text(&[]).await?.is_empty()
        {
            new.exchange(cache, "push", &format!("{TAGS}:refs/tags/*")).await?;
        }
        match self.store.relocate(id, account.as_deref(), &new.repository, resender, clock::now()).await? {
            true => Ok(()),
            false => Err(nothing_to_move()),
        }
    }

    /// Creates the repository to move to, and waits for the forge to show it.
    async fn next_remote(&self, forge: &dyn Forge, project: &Project) -> Result<Remote, Failure> {
        let deadline = Instant::now() + SETTLING_LIMIT;
        loop {
            let attempt = async {
                let created = self.create_repository(forge, project, project.saves.relocations + 1).await?;
                let repository = forge.inspect(&created).await?;
                remote::check_writable(&repository)?;
                Ok::<_, Failure>(Remote { credential: forge.credential(&repository).await?, repository })
            };
            match attempt.await {
                Err(failure) if failure.is_missing() && Instant::now() < deadline => {
                    sleep(SETTLING_PAUSE).await
                }
                outcome => return outcome,
            }
        }
    }
}

impl Failure {
    fn is_missing(&self) -> bool {
        matches!(self, Self::Forge(error) if error.trouble == Trouble::Missing)
    }
}

fn nothing_to_move() -> Failure {
    let detail = "The old repository cannot be read, and the project has no running machine that could send its \
                  work again. Restore that repository, or Berth's access to it.";
    Failure::Project(Fault::new("nothing_to_move", detail))
}
