//! What Berth has promised about one project, and the check of that with plain git.

use std::{collections::BTreeSet, path::Path};

use berth_client::{CommitId, Project};

use crate::checkout::{Checkout, Files, LIST_FILES};

#[derive(Default)]
pub struct Ledger {
    /// Every checkpoint that an answer of the API has named.
    pub checkpoints: BTreeSet<String>,
    /// Commits that the owner, an agent or a close has put on the forge. Nothing may supersede them.
    pub commits: BTreeSet<String>,
    /// How many of `checkpoints` the last audit found only as superseded.
    pub superseded: usize,
}

impl Ledger {
    pub fn acknowledge(&mut self, checkpoint: Option<&CommitId>) {
        self.checkpoints.extend(checkpoint.map(CommitId::to_string));
    }

    /// Says what the forge lacks of a project that is closed, and whose workspace had these files.
    pub fn audit(&mut self, closed: &Project, files: &Files, bare: &Path) -> Result<(), String> {
        self.acknowledge(closed.saved.checkpoint.as_ref());
        let receipt = closed.receipt.as_ref().ok_or("it is closed without a receipt")?;
        let (Some(branch), Some(commit)) = (&receipt.branch, &receipt.commit) else {
            return Err("its machine is gone, and the forge has not confirmed the final push".into());
        };
        if receipt.forced.is_none() && receipt.pushed_at > receipt.destroyed_at {
            return Err("its machine was destroyed before the final push".into());
        }
        self.commits.insert(commit.to_string());

        let clone = Checkout::of_url(&bare.to_string_lossy(), Some(branch), &[])?;
        let log = clone.bash(
            "git log --remotes --format='%H %(trailers:key=Berth-Supersedes,valueonly,separator=%x20)'",
        );
        let reachable: BTreeSet<_> = log.lines().filter_map(|line| line.split(' ').next()).collect();
        if let Some(commit) = self.commits.iter().find(|commit| !reachable.contains(commit.as_str())) {
            return Err(format!("no branch on the forge reaches the commit {commit}"));
        }
        let absent: Vec<_> =
            self.checkpoints.iter().filter(|commit| !reachable.contains(commit.as_str())).collect();
        if let Some(checkpoint) = absent.iter().find(|checkpoint| !log.contains(checkpoint.as_str())) {
            return Err(format!("the forge neither has nor supersedes the checkpoint {checkpoint}"));
        }
        self.superseded = absent.len();

        // The soak writes nothing that may be left out, so `left_out` excuses nothing.
        let found = Files::read(&clone.bash(&format!("git checkout -q {commit}; {LIST_FILES}")));
        found.compare(files).map_err(|difference| format!("{branch} is not the workspace: {difference}"))
    }
}
