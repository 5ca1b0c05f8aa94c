//! A chain that the forge will not take as it is. Only what the forge has confirmed is append-only,
//! so one new commit on the forge's tip stands in for the rest.

use std::time::Duration;

use berth_protocol::{
    CommitId,
    api::ProjectState,
    tunnel::{Chain, MAX_LEFT_OUT, RefusedFile},
};

use super::{
    Failure, Pusher,
    cache::{Cache, Commit},
    chains::{self, Bench},
    remote::{Branches, Refusal, Remote},
};
use crate::{
    clock,
    forge::{ForgeError, Trouble, refusal},
    project::{Project, Refusals},
    store::{Adoption, Entry},
};

/// A forge may name only one file at a time. What is left after these waits for the next attempt.
const PUSHES_IN_ONE_ATTEMPT: usize = 5;
const SUPERSEDES: &str = "Berth-Supersedes: ";
/// After this long, refused files are offered again, in case the forge has changed its mind.
const REFUSAL_LIFE: Duration = Duration::from_secs(15 * 60);

/// The commit that stands in for a chain's unconfirmed part.
struct StandIn<'a> {
    cache: &'a Cache,
    /// The forge's tip.
    base: Option<&'a CommitId>,
    /// What else has to stay reachable.
    others: Vec<CommitId>,
    tree: String,
    time: i64,
    /// The uploads that it stands for, oldest first.
    superseded: Vec<CommitId>,
    /// What has been taken out of the tree.
    refused: Vec<RefusedFile>,
    /// The forge's latest refusal.
    cause: ForgeError,
}

impl Pusher {
    /// Without a `refusal`, someone else has pushed to the chain's branch, and the two are joined. With
    /// one, or if that is refused, its checkpoints become one, less the files that are refused.
    pub(super) async fn rebuild(
        &self,
        bench: &mut Bench,
        project: &Project,
        remote: &Remote,
        chain: Chain,
        branches: &mut Branches,
        refusal: Option<ForgeError>,
    ) -> Result<(), Failure> {
        // A history may be refused again and again, and checkpoints must not wait each time.
        let _shut = match chain {
            Chain::Files => Some(self.gate(&project.id).lock_owned().await),
            Chain::History => None,
        };
        let (last, _) = self.unpack(bench, project, chain).await?;
        let Some(tip) = chains::end(project, chain, last.as_ref()) else { return Ok(()) };
        let (cache, branch) = (&bench.cache, project.chain_branch(chain));
        let (tree, time) = cache.describe(&tip).await?;
        let mut entries = self.store.entries(&project.id, chain).await?;
        entries.retain(|entry| last.as_ref().is_some_and(|last| entry.position <= last.position));
        if chain == Chain::Files
            && refusal.is_some()
            && let Some(taken) = self.push_beginning(cache, project, remote, &entries).await?
        {
            branches.insert(branch.clone(), taken.commit.clone());
            let position = taken.position;
            entries.retain(|entry| entry.position > position);
        }
        let base = branches.get(&branch).cloned();

        let cause = match refusal {
            Some(refusal) => refusal,
            None => {
                let parents: Vec<_> = [&tip].into_iter().chain(&base).collect();
                let message = "Join what someone else pushed [skip ci]";
                let join = cache.commit(Commit { tree: &tree, parents: &parents, time, message }).await?;
                let Err(refusal) = try_push(remote, cache, &branch, &join).await? else {
                    branches.insert(branch, join.clone());
                    let adoption = Adoption { chain, from: Some(&tip), to: Some(&join), holder: None };
                    return Ok(self.adopt(project, adoption).await?);
                };
                refusal
            }
        };
        let superseded = entries.into_iter().map(|entry| entry.commit).collect();
        let (others, refused) = (Vec::new(), Vec::new());
        let mut stand_in =
            StandIn { cache, base: base.as_ref(), others, tree, time, superseded, refused, cause };
        match chain {
            Chain::Files => stand_in.take_out_again(project).await?,
            Chain::History => {
                stand_in
                    .others
                    .extend(cache.state(&tip).await?.iter().flat_map(|state| state.commits()).cloned());
            }
        }
        let outcome = stand_in.push(remote, &branch, chain).await;
        let StandIn { refused, cause, .. } = stand_in;
        let project = self.read(&project.id).await?;
        self.remember(&project, &refused, &cause).await?;
        let landed = outcome?;
        branches.insert(branch, landed.clone());

        // The outbox has the only other copy of a refused file, and keeps it unless a machine has one
        // and is not about to be given up.
        let forced = project.lifecycle.close.as_ref().is_some_and(|close| close.force.is_some());
        let holder = project.used_machine().filter(|_| !refused.is_empty() && !forced);
        if !refused.is_empty() && holder.is_none() {
            let detail = format!(
                "All but these files is on {}. The outbox keeps them: open the project to mend or fetch them. {cause}",
                project.chain_branch(chain)
            );
            let paths = refused.into_iter().map(|file| file.path).collect();
            return Err(ForgeError { paths, ..ForgeError::new(Trouble::ContentRefused, detail) }.into());
        }
        Ok(self.adopt(&project, Adoption { chain, from: Some(&tip), to: Some(&landed), holder }).await?)
    }

    /// Pushes the checkpoints before the first that the forge refuses, which is found by halving, and
    /// gives the last of them. So a refusal never costs one that came before its cause.
    async fn push_beginning<'e>(
        &self,
        cache: &Cache,
        project: &Project,
        remote: &Remote,
        entries: &'e [Entry],
    ) -> Result<Option<&'e Entry>, Failure> {
        let branch = project.chain_branch(Chain::Files);
        let (mut taken, mut untried) = (None, entries.split_last().map_or(entries, |(_, earlier)| earlier));
        while let (before, [entry, after @ ..]) = untried.split_at(untried.len() / 2) {
            untried = before;
            if try_push(remote, cache, &branch, &entry.commit).await?.is_ok() {
                self.store.confirm(&project.id, Chain::Files, entry, clock::now()).await?;
                (taken, untried) = (Some(entry), after);
            }
        }
        Ok(taken)
    }

    /// Tells the machine to leave these out from now on.
    async fn remember(
        &self,
        project: &Project,
        refused: &[RefusedFile],
        cause: &ForgeError,
    ) -> anyhow::Result<()> {
        if refused.is_empty() {
            return Ok(());
        }
        let earlier = known_refusals(project).iter().filter(|file| !refused.contains(file));
        let files = refused.iter().chain(earlier).take(MAX_LEFT_OUT).cloned().collect();
        let refusals = Refusals { files, detail: cause.detail.clone(), at: clock::now() };
        self.store.record_refusals(&project.id, Some(&refusals)).await
    }

    /// Not during a close, which would take it for a cause that has cleared, and stop what runs.
    pub(super) async fn expire_refusals(&self, project: &Project) -> anyhow::Result<()> {
        let old = |refusals: &Refusals| clock::between(refusals.at, clock::now()) >= REFUSAL_LIFE;
        if project.lifecycle.state == ProjectState::Running
            && project.saves.refusals.as_ref().is_some_and(old)
        {
            self.store.record_refusals(&project.id, None).await?;
            self.signals.changed(&project.id);
        }
        Ok(())
    }
}

impl StandIn<'_> {
    /// Gives the commit that landed. Files that the forge names are taken out of a checkpoint.
    async fn push(&mut self, remote: &Remote, branch: &str, chain: Chain) -> Result<CommitId, Failure> {
        let trailers: String =
            self.superseded.iter().map(|commit| format!("\n{SUPERSEDES}{commit}")).collect();
        let message = format!("Stand in for what the forge refused [skip ci]\n{trailers}");
        for _ in 0..PUSHES_IN_ONE_ATTEMPT {
            if let Some(base) = self.base
                && self.is(base).await?
            {
                return Ok(base.clone());
            }
            let mut parents: Vec<_> = self.others.iter().filter(|other| Some(*other) != self.base).collect();
            parents.sort_unstable();
            parents.dedup();
            parents.splice(0..0, self.base);
            let commit = Commit { tree: &self.tree, parents: &parents, time: self.time, message: &message };
            let commit = self.cache.commit(commit).await?;
            let Err(refusal) = try_push(remote, self.cache, branch, &commit).await? else {
                return Ok(commit);
            };
            self.cause = refusal;
            if chain == Chain::History || !self.take_out(&self.culprits().await?).await? {
                return Err(self.cause.clone().into());
            }
        }
        Err(ForgeError { retry_after: Some(Duration::ZERO), ..self.cause.clone() }.into())
    }

    /// The files that the latest refusal is about. GitHub names one workflow, and means them all.
    async fn culprits(&self) -> anyhow::Result<Vec<String>> {
        let mut paths = self.cause.paths.clone();
        if refusal::is_of_workflows(&self.cause) {
            let list = ["ls-tree", "-z", "--name-only", &self.tree, "--", ".github/workflows/"];
            let listing = self.cache.git(&list).text(&[]).await?;
            let workflows =
                listing.split('\0').filter(|path| path.ends_with(".yml") || path.ends_with(".yaml"));
            paths.extend(workflows.take(MAX_LEFT_OUT).map(str::to_owned));
            paths.sort_unstable();
            paths.dedup();
        }
        Ok(paths)
    }

    /// Whether an earlier attempt has pushed this stand-in as `commit`.
    async fn is(&self, commit: &CommitId) -> anyhow::Result<bool> {
        if self.cache.describe(commit).await?.0 != self.tree {
            return Ok(false);
        }
        let message = self.cache.git(&["log", "-1", "--format=%B", commit.as_str(), "--"]).text(&[]).await?;
        Ok(self.superseded.last().is_none_or(|newest| message.ends_with(&format!("{SUPERSEDES}{newest}"))))
    }

    /// Takes out what earlier attempts found, so that this one gets further.
    async fn take_out_again(&mut self, project: &Project) -> anyhow::Result<()> {
        let mut paths = Vec::new();
        for known in known_refusals(project) {
            let present = self.file(&self.tree, &known.path).await?;
            if present.is_some_and(|(_, blob)| blob == known.blob) && !paths.contains(&known.path) {
                paths.push(known.path.clone());
            }
        }
        self.take_out(&paths).await.map(drop)
    }

    /// Makes each of these files what it is on the forge, and says whether any differed.
    async fn take_out(&mut self, paths: &[String]) -> anyhow::Result<bool> {
        let mut updates = String::new();
        for path in paths {
            let Some((_, blob)) = self.file(&self.tree, path).await? else { continue };
            let instead = match self.base {
                Some(base) => self.file(base.as_str(), path).await?,
                None => None,
            };
            if instead.as_ref().is_some_and(|(_, theirs)| *theirs == blob) {
                continue;
            }
            let (mode, id) = instead.as_ref().map_or(("0", &blob), |(mode, id)| (mode, id));
            updates += &format!("{mode} {id}\t{path}\0");
            self.refused.push(RefusedFile { path: path.clone(), blob, instead: instead.map(|(_, id)| id) });
        }
        if !updates.is_empty() {
            let scratch = tempfile::tempdir_in(self.cache.path())?;
            let git = |arguments: &[&str]| {
                self.cache.git(arguments).env("GIT_INDEX_FILE", scratch.path().join("index"))
            };
            git(&["read-tree", &self.tree]).text(&[]).await?;
            git(&["update-index", "-z", "--index-info"]).text(updates.as_bytes()).await?;
            self.tree = git(&["write-tree"]).text(&[]).await?;
        }
        Ok(!updates.is_empty())
    }

    /// The mode and id of a file. The forge's text, which the path is from, may name anything.
    async fn file(&self, tree: &str, path: &str) -> anyhow::Result<Option<(String, String)>> {
        let listing = self.cache.git(&["ls-tree", "-z", tree, "--", path]).beginning(8192).await?;
        let listing = String::from_utf8_lossy(&listing);
        let entry = listing.strip_suffix(&format!("\t{path}\0")).and_then(|entry| entry.split_once(" blob "));
        Ok(entry.map(|(mode, id)| (mode.to_owned(), id.to_owned())))
    }
}

fn known_refusals(project: &Project) -> &[RefusedFile] {
    project.saves.refusals.as_ref().map_or(&[], |refusals| &refusals.files)
}

/// The inner error is a refusal of what the commit holds.
async fn try_push(
    remote: &Remote,
    cache: &Cache,
    branch: &str,
    commit: &CommitId,
) -> Result<Result<(), ForgeError>, Failure> {
    match remote.push(cache, branch, commit).await? {
        Err(Refusal { error, .. }) if error.trouble != Trouble::ContentRefused => Err(error.into()),
        outcome => Ok(outcome.map_err(|refusal| refusal.error)),
    }
}
