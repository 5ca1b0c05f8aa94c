//! A project's cache repository: bare, disposable, and holding only what git has checked.

use std::{os::unix::process::ExitStatusExt, path::Path};

use anyhow::Context;
use berth_protocol::{
    CommitId,
    history::{AUTHOR, GitState, MAX_FILE_BYTES, MAX_STATE_BYTES, STATE_FILE},
};
use nix::sys::{resource::Resource, signal::Signal};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncSeekExt};

use super::git::Git;

/// Each upload arrives as a pack of its own, and git slows down among hundreds.
const PACKS_BEFORE_REPACK: u32 = 50;
/// What checking a pack may cost. The first part is enough for a few GiB of zeros.
const CPU_SECONDS: u64 = 20;
const CPU_SECONDS_PER_MIB: u64 = 3;
/// Room for about two million paths in one checkpoint.
const MOST_PATH_BYTES: u64 = 128 << 20;
/// What `git index-pack` says when the fault is in the pack, not in this computer.
const DAMAGE: &[&str] = &[
    "fsck error",
    "pack signature mismatch",
    "pack version",
    "pack is corrupted",
    "pack has bad object",
    "pack has junk",
    "unresolved delta",
    "early EOF",
    "premature end of pack",
    "did not receive expected object",
    "appears twice in the pack",
    "expected type",
    "Not all child objects",
    "invalid commit",
    "invalid tree",
    "invalid tag",
    "attempting to allocate",
];

/// Dropping it removes it.
pub struct Cache {
    directory: TempDir,
    packs: u32,
}

/// A commit that Berth makes. The same parts always give the same commit, so a retry changes nothing.
pub struct Commit<'a> {
    pub tree: &'a str,
    pub parents: &'a [&'a CommitId],
    /// Seconds since the Unix epoch.
    pub time: i64,
    pub message: &'a str,
}

impl Commit<'_> {
    pub fn text(&self) -> String {
        let Self { tree, parents, time, message } = self;
        let parents: String = parents.iter().map(|parent| format!("parent {parent}\n")).collect();
        format!(
            "tree {tree}\n{parents}author {AUTHOR} {time} +0000\ncommitter {AUTHOR} {time} +0000\n\n{message}\n"
        )
    }
}

impl Cache {
    pub async fn create(parent: &Path) -> anyhow::Result<Self> {
        tokio::fs::create_dir_all(parent).await?;
        let directory =
            TempDir::new_in(parent).with_context(|| format!("cannot write to {}", parent.display()))?;
        let cache = Self { directory, packs: 0 };
        cache.git(&["init", "--quiet", "--bare", "--template=", "--object-format=sha1"]).text(&[]).await?;
        Ok(cache)
    }

    pub fn git(&self, arguments: &[&str]) -> Git {
        Git::new(self.directory.path(), arguments)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Takes in a machine's pack of `bytes`, which is to lead from `parent` to `commit`. The inner error says
    /// how the pack is damaged; the outer one that it could not be judged.
    pub async fn unpack(
        &mut self,
        pack: impl AsyncRead + Unpin,
        bytes: u64,
        parent: Option<&CommitId>,
        commit: &CommitId,
    ) -> anyhow::Result<Result<(), String>> {
        if let Err(damage) = self.index(pack, bytes).await? {
            return Ok(Err(damage));
        }
        self.packs += 1;
        if self.packs.is_multiple_of(PACKS_BEFORE_REPACK) {
            self.git(&["repack", "--quiet", "-d", "-n", "--geometric=2", "--no-write-bitmap-index"])
                .text(&[])
                .await?;
        }
        // One run says both what it is and what its first parent is, which is nearly always `parent`.
        let question = self.git(&["cat-file", "--batch-check=%(objecttype) %(objectname)"]);
        let answers = question.text(format!("{commit}\n{commit}^\n").as_bytes()).await?;
        let is = |line, id: &CommitId| answers.lines().nth(line) == Some(&format!("commit {id}"));
        if !is(0, commit) {
            return Ok(Err(format!("it lacks the commit {commit}")));
        }
        Ok(match parent {
            Some(parent) if !is(1, parent) && !self.reaches(commit, parent).await? => {
                Err(format!("{commit} does not follow {parent}"))
            }
            _ if self.brings_large_file(commit, parent).await? => Err("it holds a file over 100 MiB".into()),
            _ if self.has_endless_tree(commit).await? => {
                Err("the names of its files take over 128 MiB".into())
            }
            _ => Ok(()),
        })
    }

    /// Has git check and store the objects of a pack. The errors are those of [`Self::unpack`].
    pub async fn index(
        &self,
        pack: impl AsyncRead + Unpin,
        bytes: u64,
    ) -> anyhow::Result<Result<(), String>> {
        // `--strict` also refuses an object that names a missing one, so the cache is always whole.
        let git = self.git(&["index-pack", "--stdin", "--strict", "--fix-thin"]);
        let git = git.env("GIT_ALLOC_LIMIT", (2 * MAX_FILE_BYTES).to_string());
        let outcome = git
            .limit(Resource::RLIMIT_CPU, CPU_SECONDS + CPU_SECONDS_PER_MIB * (bytes >> 20))
            .run(pack)
            .await?;
        if outcome.status.signal() == Some(Signal::SIGXCPU as i32) {
            return Ok(Err("it unpacks to far more than its size".into()));
        }
        if !outcome.status.success() {
            let complaint = outcome.stderr.lines().take(3).collect::<Vec<_>>().join("; ");
            let complaint = complaint[..complaint.floor_char_boundary(500)].to_owned();
            return match DAMAGE.iter().any(|sign| outcome.stderr.contains(sign)) {
                true => Ok(Err(complaint)),
                false => anyhow::bail!("git index-pack failed ({}): {complaint}", outcome.status),
            };
        }
        Ok(Ok(()))
    }

    /// Whether `commit` brings a file over the limit that `parent` lacks.
    async fn brings_large_file(&self, commit: &CommitId, parent: Option<&CommitId>) -> anyhow::Result<bool> {
        let filter = format!("--filter=blob:limit={}", MAX_FILE_BYTES + 1);
        let range = parent.map_or(commit.to_string(), |parent| format!("{parent}..{commit}"));
        let list = ["rev-list", "--quiet", "--objects", &filter, "--filter-print-omitted", &range, "--"];
        Ok(!self.git(&list).beginning(1).await?.is_empty())
    }

    /// A few small trees that name each other many times over stand for billions of files.
    async fn has_endless_tree(&self, commit: &CommitId) -> anyhow::Result<bool> {
        // `diff-tree` would gather them all in memory before it printed the first.
        let list = ["ls-tree", "-r", "-t", "-z", "--name-only", commit.as_str()];
        self.git(&list).prints_more_than(MOST_PATH_BYTES).await
    }

    pub async fn has_commits(&self, commits: impl IntoIterator<Item = &CommitId>) -> anyhow::Result<bool> {
        let types =
            self.git(&["cat-file", "--batch-check=%(objecttype)"]).text(lines(commits).as_bytes()).await?;
        Ok(types.lines().all(|kind| kind == "commit"))
    }

    /// Whether `ancestor` is `commit` or comes before it. Both must be here.
    pub async fn reaches(&self, commit: &CommitId, ancestor: &CommitId) -> anyhow::Result<bool> {
        let question = ["merge-base", "--is-ancestor", ancestor.as_str(), commit.as_str()];
        Ok(commit == ancestor || self.git(&question).answer().await?)
    }

    /// How many commits `tip` reaches that none of `others` does.
    pub async fn count(
        &self,
        tip: &CommitId,
        others: impl IntoIterator<Item = &CommitId>,
    ) -> anyhow::Result<u64> {
        let range =
            others.into_iter().fold(format!("{tip}\n"), |range, other| range + &format!("^{other}\n"));
        Ok(self.git(&["rev-list", "--count", "--stdin"]).text(range.as_bytes()).await?.parse()?)
    }

    /// A commit's tree, and its time in seconds since the Unix epoch.
    pub async fn describe(&self, commit: &CommitId) -> anyhow::Result<(String, i64)> {
        let line = self.git(&["log", "-1", "--format=%T %ct", commit.as_str(), "--"]).text(&[]).await?;
        let (tree, time) = line.split_once(' ').unwrap_or((&line, ""));
        Ok((tree.to_owned(), time.parse().unwrap_or_default()))
    }

    pub async fn commit(&self, commit: Commit<'_>) -> anyhow::Result<CommitId> {
        let write = self.git(&["hash-object", "-t", "commit", "-w", "--stdin"]);
        Ok(write.text(commit.text().as_bytes()).await?.parse()?)
    }

    /// The refs that a commit of the history chain records, if it records them soundly.
    pub async fn state(&self, history: &CommitId) -> anyhow::Result<Option<GitState>> {
        let file = format!("{history}:{STATE_FILE}");
        let size = self
            .git(&["cat-file", "--batch-check=%(objecttype) %(objectsize)"])
            .text(file.as_bytes())
            .await?;
        let size = size.strip_prefix("blob ").and_then(|size| size.parse::<usize>().ok());
        if size.is_none_or(|size| size > MAX_STATE_BYTES) {
            return Ok(None);
        }
        let text = self.git(&["cat-file", "blob", &file]).text(&[]).await?;
        let Ok(state) = serde_json::from_str::<GitState>(&text) else { return Ok(None) };
        Ok(self.has_commits(state.commits()).await?.then_some(state))
    }

    /// A pack of all that `whole` reach, and of `alone` with its tree but without its ancestors.
    pub async fn pack(
        &self,
        whole: &[&CommitId],
        alone: Option<&CommitId>,
    ) -> anyhow::Result<tokio::fs::File> {
        let mut alone = alone;
        // Cutting off a commit that is part of the whole would cut the whole short.
        if let Some(commit) = alone
            && self.count(commit, whole.iter().copied()).await? == 0
        {
            alone = None;
        }
        let cut = alone.map(|commit| format!("--shallow {commit}\n{commit}\n")).unwrap_or_default();
        let file = tempfile::tempfile_in(self.directory.path())?;
        let git = self.git(&["pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"]);
        git.output_to(file.try_clone()?).text((cut + &lines(whole.iter().copied())).as_bytes()).await?;
        let mut file = tokio::fs::File::from_std(file);
        file.rewind().await?;
        Ok(file)
    }
}

fn lines<'a>(commits: impl IntoIterator<Item = &'a CommitId>) -> String {
    commits.into_iter().map(|commit| format!("{commit}\n")).collect()
}
