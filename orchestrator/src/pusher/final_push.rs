//! The final push: the last checkpoint's files, on a branch that a plain clone shows.
//!
//! The orchestrator makes the commit, not the machine, so a lost machine's work gets there too.

use berth_protocol::{
    CommitId,
    history::{GitState, Head, MAIN_BRANCH},
    tunnel::Chain,
};

use super::{
    Failure,
    cache::{Cache, Commit},
    remote::{Branches, Refusal, Remote},
};
use crate::{
    clock,
    forge::{ForgeError, Trouble},
    lifecycle::{FinalPush, Target},
    project::{Delivery, Project, Tips},
};

/// How far back on a branch Berth looks for its own commits.
const LOOK_BACK: usize = 1000;
/// Room for a thousand submodules, whose paths still fit a command line.
const SUBMODULE_LIST_BYTES: u64 = 96 << 10;

/// Delivers the newest workspace that the forge has confirmed, and reads the refs back.
pub async fn deliver(
    cache: &Cache,
    remote: &Remote,
    project: &Project,
    asked: &FinalPush,
    branches: Branches,
) -> Result<Delivery, Failure> {
    let Some(checkpoint) = project.saves.files.pushed.clone() else {
        let detail = "The forge has no checkpoint of this project, and the outbox none that git accepts.";
        return Err(ForgeError::new(Trouble::ContentRefused, detail).into());
    };
    let tips = Tips { checkpoint, history: project.saves.history.pushed.clone() };
    let (autosave, history) = (project.chain_branch(Chain::Files), project.chain_branch(Chain::History));
    let (branch, commit) = match asked.target {
        Target::Autosave => (autosave.clone(), tips.checkpoint.clone()),
        Target::Branch => Workspace::read(cache, project, &tips).await?.land(remote, &branches).await?,
    };

    let on_forge = remote.fetch(cache).await?;
    let mut expected = vec![(&branch, &commit), (&autosave, &tips.checkpoint)];
    expected.extend(tips.history.iter().map(|tip| (&history, tip)));
    let mut refs = Branches::new();
    for (branch, commit) in expected {
        match on_forge.get(branch) {
            Some(tip) if cache.reaches(tip, commit).await? => {
                refs.insert(format!("refs/heads/{branch}"), tip.clone())
            }
            _ => {
                let detail = format!("The forge took the push, but does not show {commit} on {branch}.");
                return Err(ForgeError::new(Trouble::Unavailable, detail).into());
            }
        };
    }
    let tips = Tips { checkpoint: as_sealed(cache, project, tips.checkpoint).await?, ..tips };
    Ok(Delivery { id: asked.id, target: asked.target, tips, commit, branch, refs, pushed_at: clock::now() })
}

/// A forced close cannot seal again, so a join or a stand-in counts as the checkpoint that it names.
/// Otherwise the receipt would say that work was lost.
async fn as_sealed(cache: &Cache, project: &Project, pushed: CommitId) -> anyhow::Result<CommitId> {
    let forced = project.lifecycle.close.as_ref().filter(|close| close.force.is_some());
    let sealed = forced.and_then(|close| close.sealed.as_ref()).map(|sealed| &sealed.tips.checkpoint);
    let Some(sealed) = sealed.filter(|sealed| **sealed != pushed) else { return Ok(pushed) };
    let named = cache.git(&["log", "-1", "--format=%P %B", pushed.as_str(), "--"]).text(&[]).await?;
    Ok(if named.contains(sealed.as_str()) { sealed.clone() } else { pushed })
}

/// A checkpoint's files, with the refs that were recorded beside them.
pub struct Workspace<'a> {
    cache: &'a Cache,
    project: &'a Project,
    tree: String,
    time: i64,
    history: Option<CommitId>,
    pub state: GitState,
}

/// A commit that the forge's branch has and the workspace's lacks.
struct Ahead {
    commit: CommitId,
    tree: String,
    /// It is the unaltered commit of an earlier final push of this project.
    ours: bool,
}

impl<'a> Workspace<'a> {
    pub async fn read(cache: &'a Cache, project: &'a Project, tips: &Tips) -> anyhow::Result<Self> {
        let (tree, time) = cache.describe(&tips.checkpoint).await?;
        let recorded = match &tips.history {
            Some(history) => cache.state(history).await?,
            None => None,
        };
        let state = match (recorded, &project.saves.delivery) {
            (Some(state), _) => state,
            (None, Some(last)) if cache.has_commits([&last.commit]).await? => {
                GitState::on_branch(&last.branch, last.commit.clone())
            }
            (None, _) => GitState::on_branch(MAIN_BRANCH, super::root::stored(cache, project).await?),
        };
        Ok(Self { cache, project, tree, time, history: tips.history.clone(), state })
    }

    /// The branch that is checked out, if it is one that Berth may move.
    pub fn branch(&self) -> Option<&str> {
        match &self.state.head {
            Head::Branch(name) if !self.state.unfinished && self.project.may_move(name) => Some(name),
            _ => None,
        }
    }

    /// The commit on the way from HEAD to `tip` that holds exactly these files. If there is one, the
    /// workspace has nothing that `tip` lacks.
    pub async fn found_in(&self, tip: &CommitId) -> anyhow::Result<Option<CommitId>> {
        if !self.leads_to(tip).await? {
            return Ok(None);
        }
        let same = self.ahead(tip).await?.into_iter().find(|ahead| ahead.tree == self.tree);
        let found = match same {
            Some(ahead) => Some(ahead.commit),
            None => self.head_if_clean().await?.cloned(),
        };
        Ok(match found {
            Some(found) if !self.went_back(tip, &found).await? => Some(found),
            _ => None,
        })
    }

    /// Whether `tip` is ahead of `found` by commits that the agents once had, and have given up.
    async fn went_back(&self, tip: &CommitId, found: &CommitId) -> anyhow::Result<bool> {
        let Some(history) = self.history.as_ref().filter(|_| tip != found) else { return Ok(false) };
        let present = || self.state.commits().chain([found]);
        Ok(self.cache.count(tip, present()).await?
            != self.cache.count(tip, present().chain([history])).await?)
    }

    /// Gives the branch and the commit that hold the files.
    async fn land(&self, remote: &Remote, branches: &Branches) -> Result<(String, CommitId), Failure> {
        let work = match self.head_if_clean().await? {
            Some(head) => head.clone(),
            None => self.commit_on(self.state.head_commit().as_slice()).await?,
        };
        if let Some(branch) = self.branch()
            && self.cache.git(&["check-ref-format", &format!("refs/heads/{branch}")]).answer().await?
            && !self.has_dirty_submodule().await?
            && let Some(commit) = self.commit_for(branches.get(branch), &work).await?
        {
            let landed = match branches.get(branch) {
                Some(tip) if self.cache.reaches(tip, &commit).await? => Ok(()),
                _ => remote.push(self.cache, branch, &commit).await?,
            };
            match landed {
                Ok(()) => return Ok((branch.to_owned(), commit)),
                Err(Refusal { of_the_branch: true, .. }) => {}
                Err(refusal) => return Err(refusal.into()),
            }
        }
        // An earlier close may have made this branch, and the owner have moved it since.
        let name = format!("berth/closed-{}", &work.as_str()[..12]);
        let (mut branch, mut number) = (name.clone(), 1);
        while let Some(tip) = branches.get(&branch) {
            if self.cache.reaches(tip, &work).await? {
                return Ok((branch, work));
            }
            number += 1;
            branch = format!("{name}-{number}");
        }
        remote.push(self.cache, &branch, &work).await??;
        Ok((branch, work))
    }

    /// The commit with these files that a branch at `tip` has already or can fast-forward to.
    async fn commit_for(&self, tip: Option<&CommitId>, work: &CommitId) -> anyhow::Result<Option<CommitId>> {
        let Some(tip) = tip else { return Ok(Some(work.clone())) };
        if self.cache.reaches(work, tip).await? {
            return Ok(Some(work.clone()));
        }
        let ahead = self.ahead(tip).await?;
        if ahead.len() == LOOK_BACK || !ahead.iter().all(|ahead| ahead.ours) {
            return self.found_in(tip).await;
        }
        // Only a close that was blocked or cancelled has moved the branch, and this one follows it.
        Ok(Some(match (self.leads_to(tip).await?, self.state.head_commit()) {
            (false, Some(head)) => self.commit_on(&[head, tip]).await?,
            _ if self.cache.describe(tip).await?.0 == self.tree => tip.clone(),
            _ => self.commit_on(&[tip]).await?,
        }))
    }

    /// Its files are saved in place of its gitlink, which on the branch would be the end of the submodule.
    async fn has_dirty_submodule(&self) -> anyhow::Result<bool> {
        let Some(head) = self.state.head_commit() else { return Ok(false) };
        let registry = format!("--blob={}:.gitmodules", self.tree);
        let ask = ["config", &registry, "--no-includes", "-z", "--get-regexp", r"^submodule\..*\.path$"];
        let listing = self.cache.git(&ask).beginning(SUBMODULE_LIST_BYTES).await?;
        let listing = String::from_utf8_lossy(&listing);
        let paths: Vec<_> = listing.split('\0').filter_map(|entry| Some(entry.split_once('\n')?.1)).collect();
        if paths.is_empty() {
            return Ok(false);
        }
        let options = ["diff-tree", "-r", "-t", "-z", "--diff-filter=AD", head.as_str(), &self.tree, "--"];
        let changes = self.cache.git(&[&options[..], &paths].concat()).beginning(16 << 20).await?;
        let changes = String::from_utf8_lossy(&changes);
        let fields: Vec<_> = changes.split('\0').collect();
        let with = |modes| fields.chunks_exact(2).filter(move |pair| pair[0].starts_with(modes));
        Ok(with(":160000 000000").any(|gone| with(":000000 040000").any(|new| new[1] == gone[1])))
    }

    async fn head_if_clean(&self) -> anyhow::Result<Option<&CommitId>> {
        let Some(head) = self.state.head_commit() else { return Ok(None) };
        Ok((self.cache.describe(head).await?.0 == self.tree).then_some(head))
    }

    async fn leads_to(&self, tip: &CommitId) -> anyhow::Result<bool> {
        match self.state.head_commit() {
            Some(head) => self.cache.reaches(tip, head).await,
            None => Ok(true),
        }
    }

    /// Newest first.
    async fn ahead(&self, tip: &CommitId) -> anyhow::Result<Vec<Ahead>> {
        let range = self.state.head_commit().map_or(tip.to_string(), |head| format!("{head}..{tip}"));
        let format = "--format=%H %T %(trailers:key=Berth-Close,valueonly,unfold,separator=%x2C)";
        let log = self.cache.git(&["log", &format!("-{LOOK_BACK}"), format, &range, "--"]).text(&[]).await?;
        let commits = log.lines().filter_map(|line| {
            let mut fields = line.splitn(3, ' ');
            let (commit, tree) = (fields.next()?.parse().ok()?, fields.next()?);
            Some(Ahead { commit, tree: tree.to_owned(), ours: fields.next() == Some(&self.signature(tree)) })
        });
        Ok(commits.collect())
    }

    async fn commit_on(&self, parents: &[&CommitId]) -> anyhow::Result<CommitId> {
        let message = format!("Save the workspace at close\n\nBerth-Close: {}", self.signature(&self.tree));
        self.cache.commit(Commit { tree: &self.tree, parents, time: self.time, message: &message }).await
    }

    /// It names the tree, so that a commit which someone has amended no longer passes for Berth's.
    fn signature(&self, tree: &str) -> String {
        format!("{} {tree}", self.project.id)
    }
}
