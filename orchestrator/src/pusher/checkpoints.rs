//! Looking back along the chain of checkpoints.

use berth_protocol::{
    CommitId, ProjectId,
    api::{Change, ChangedPath, CheckpointEntry, Fault, Page},
    tunnel::Chain,
};
use jiff::Timestamp;
use tokio::fs::File;

use super::{Failure, Pusher, cache::Cache, chains, source::FIRST_SUBJECT};
use crate::project::Project;

const MOST_CHANGES: usize = 100;
/// Room for that many ordinary paths, and the bound on what a tree of endless paths can cost.
const CHANGES_BYTES: u64 = 64 << 10;

impl Pusher {
    /// Newest first, beginning with `from`.
    pub async fn checkpoints(
        &self,
        id: &ProjectId,
        from: Option<CommitId>,
        limit: usize,
    ) -> Result<Page<CheckpointEntry>, Fault> {
        self.with_checkpoints(id, from, async |cache, project, first| {
            let mut page = Page { items: Vec::new(), next_cursor: None };
            let Some(first) = first else { return Ok(page) };
            let unpushed = cache.count_checkpoints(&first, project.saves.files.pushed.as_ref()).await?;
            let (count, format) = (format!("-{}", limit + 1), "--format=%H %ct %<(40,trunc)%s");
            let log =
                cache.git(&["log", "--first-parent", &count, format, first.as_str(), "--"]).text(&[]).await?;
            for (index, line) in log.lines().enumerate() {
                let mut fields = line.trim_end().splitn(3, ' ');
                let commit: CommitId = fields.next().unwrap_or_default().parse()?;
                if index == limit {
                    page.next_cursor = Some(commit.to_string());
                    break;
                }
                let time = fields.next().and_then(|time| Timestamp::from_second(time.parse().ok()?).ok());
                let (changes, changes_truncated) = cache.changes(&commit).await?;
                let (created_at, pushed) = (time.unwrap_or_default(), index >= unpushed);
                page.items.push(CheckpointEntry { commit, created_at, pushed, changes, changes_truncated });
                if fields.next() == Some(FIRST_SUBJECT) {
                    break;
                }
            }
            Ok(page)
        })
        .await
    }

    /// A pack with one checkpoint and its files.
    pub async fn checkpoint_pack(&self, id: &ProjectId, commit: CommitId) -> Result<File, Fault> {
        self.with_checkpoints(id, Some(commit), async |cache, _, commit| {
            let _turn = self.heavy_runs.acquire().await?;
            cache.pack(&[], commit.as_ref()).await
        })
        .await
    }

    /// Gives `work` a cache with every checkpoint, and `wanted` if it is one, or else the newest.
    async fn with_checkpoints<T>(
        &self,
        id: &ProjectId,
        wanted: Option<CommitId>,
        work: impl AsyncFnOnce(&Cache, &Project, Option<CommitId>) -> anyhow::Result<T>,
    ) -> Result<T, Fault> {
        let outcome = self.at_bench(id, async |bench| {
            let project = self.read(id).await?;
            if !chains::has_pushed(&bench.cache, &project, Chain::Files).await? {
                self.remote(&project).await?.fetch(&bench.cache).await?;
            }
            let (last, _) = self.unpack(bench, &project, Chain::Files).await?;
            let (cache, newest) = (&bench.cache, chains::end(&project, Chain::Files, last.as_ref()));
            let chosen = match (wanted, newest) {
                (None, newest) => newest,
                (Some(wanted), Some(newest))
                    if cache.has_commits([&wanted]).await? && cache.reaches(&newest, &wanted).await? =>
                {
                    Some(wanted)
                }
                (Some(wanted), _) => {
                    let detail =
                        format!("{wanted} is not one of the project's checkpoints. List them to find one.");
                    return Err(Failure::Project(Fault::new("checkpoint_not_found", detail)));
                }
            };
            Ok(work(cache, &project, chosen).await?)
        });
        let outcome = outcome.await.map_err(|failure| failure.fault(id));
        // The pusher's next look clears the cache of a closed project away.
        self.signals.changed(id);
        outcome
    }
}

impl Cache {
    /// How many checkpoints there are from `commit` back to `earlier`, which is not counted.
    async fn count_checkpoints(
        &self,
        commit: &CommitId,
        earlier: Option<&CommitId>,
    ) -> anyhow::Result<usize> {
        let range = earlier.map_or(commit.to_string(), |earlier| format!("{earlier}..{commit}"));
        Ok(self.git(&["rev-list", "--count", "--first-parent", &range, "--"]).text(&[]).await?.parse()?)
    }

    /// Against the first parent, and whether there are more.
    async fn changes(&self, commit: &CommitId) -> anyhow::Result<(Vec<ChangedPath>, bool)> {
        let options = [
            "diff-tree",
            "-r",
            "-z",
            "--root",
            "--diff-merges=first-parent",
            "--no-commit-id",
            "--name-status",
        ];
        let listing =
            self.git(&[&options[..], &[commit.as_str(), "--"]].concat()).beginning(CHANGES_BYTES).await?;
        let mut fields: Vec<_> = listing.split(|&byte| byte == 0).collect();
        // It is empty, or was cut short.
        fields.pop();
        let changes = fields.chunks_exact(2).take(MOST_CHANGES).map(|pair| {
            let change = match pair[0] {
                b"A" => Change::Added,
                b"D" => Change::Deleted,
                _ => Change::Modified,
            };
            ChangedPath { path: String::from_utf8_lossy(pair[1]).into_owned(), change }
        });
        Ok((changes.collect(), fields.len() > 2 * MOST_CHANGES || listing.len() as u64 == CHANGES_BYTES))
    }
}
