//! The `origin/…` refs that a new machine starts with.

use std::collections::BTreeMap;

use berth_protocol::{CommitId, history::GitState};

use crate::{
    project::Project,
    pusher::{cache::Cache, remote::Branches},
};

/// How many branches may cost a run of git each. The others appear with the first fetch.
const MOST_COMPARED: usize = 100;

/// The forge's branches as far as the workspace has them, like those of a clone that has not fetched
/// lately. So they add nothing to the pack. With no `branches`, the forge has not been asked.
pub async fn tracking(
    cache: &Cache,
    project: &Project,
    state: &GitState,
    branches: &Branches,
) -> anyhow::Result<BTreeMap<String, CommitId>> {
    let mut tracking = BTreeMap::new();
    let Some(head) = state.head_commit() else { return Ok(tracking) };
    let mut first = Branches::new();
    if branches.is_empty() {
        first.insert(project.work_branch(), crate::pusher::root::stored(cache, project).await?);
    }

    let mut compared = 0;
    for (name, theirs) in branches.iter().chain(&first).filter(|(name, _)| project.may_move(name)) {
        let ours = state.branches.get(name);
        let common = if ours.unwrap_or(head) == theirs {
            Some(theirs.clone())
        } else if let Some(ours) = ours.filter(|_| compared < MOST_COMPARED) {
            compared += 1;
            let outcome = cache.git(&["merge-base", ours.as_str(), theirs.as_str()]).run(&[][..]).await?;
            String::from_utf8_lossy(&outcome.stdout).trim().parse().ok()
        } else {
            None
        };
        tracking.extend(common.map(|commit| (name.clone(), commit)));
    }
    Ok(tracking)
}
