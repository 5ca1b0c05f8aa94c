//! A project's repository on the forge, as git sees it. No push is ever forced.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_protocol::CommitId;
use secrecy::ExposeSecret;

use super::{Failure, cache::Cache, git::Git, git::Outcome};
use crate::{
    crash,
    forge::{Credential, ForgeError, Repository, Trouble, refusal},
};

/// Where the cache keeps the forge's branches.
const MIRROR: &str = "refs/forge/";

const PACKING_SECONDS: &str = "1200";

/// The forge's branches, by name.
pub type Branches = BTreeMap<String, CommitId>;

pub struct Remote {
    pub repository: Repository,
    pub credential: Option<Credential>,
}

/// A push that did not land.
pub struct Refusal {
    pub error: ForgeError,
    /// The forge was reached, and would not have this branch moved.
    pub of_the_branch: bool,
}

impl Remote {
    /// Reads the forge's branches, and brings what they hold into the cache.
    pub async fn fetch(&self, cache: &Cache) -> Result<Branches, Failure> {
        let (url, everything) = (&self.repository.clone_url, format!("+refs/heads/*:{MIRROR}*"));
        let fetch =
            ["fetch", "--quiet", "--prune", "--no-tags", "--no-write-fetch-head", "--", url, &everything];
        self.download(cache, &fetch).await?;
        Ok(cache.mirrored().await?)
    }

    /// A forge may say nothing for minutes while it packs a large repository, and would begin again with
    /// each attempt. So one that falls silent, but still answers another question, gets more time.
    pub async fn download(&self, cache: &Cache, fetch: &[&str]) -> Result<(), Failure> {
        let mut outcome = self.git(cache, fetch).run(&[][..]).await?;
        if outcome.stderr.contains("Operation too slow") {
            self.default_branch(cache).await?;
            outcome =
                self.git(cache, fetch).config("http.lowSpeedTime", PACKING_SECONDS).run(&[][..]).await?;
        }
        if outcome.status.success() { Ok(()) } else { Err(classify(&outcome).into()) }
    }

    /// Runs `fetch` or `push` for refs that are not branches.
    pub async fn exchange(&self, cache: &Cache, command: &str, refspec: &str) -> Result<(), Failure> {
        let arguments = [command, "--quiet", "--", &self.repository.clone_url, refspec];
        let outcome = self.git(cache, &arguments).run(&[][..]).await?;
        if outcome.status.success() { Ok(()) } else { Err(classify(&outcome).into()) }
    }

    /// The branch that a plain clone shows, if there is one.
    pub async fn default_branch(&self, cache: &Cache) -> Result<Option<String>, Failure> {
        let question = ["ls-remote", "--symref", "--", &self.repository.clone_url, "HEAD"];
        let outcome = self.git(cache, &question).run(&[][..]).await?;
        if !outcome.status.success() {
            return Err(classify(&outcome).into());
        }
        let listing = String::from_utf8_lossy(&outcome.stdout);
        let name =
            listing.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        Ok(name.map(str::to_owned))
    }

    /// Creates the branch at `commit`, or fast-forwards it to there.
    pub async fn push(
        &self,
        cache: &Cache,
        branch: &str,
        commit: &CommitId,
    ) -> anyhow::Result<Result<(), Refusal>> {
        self.push_all(cache, &[(branch, commit)]).await
    }

    /// [`Self::push`] for several branches at once. Some may land although others are refused.
    pub async fn push_all(
        &self,
        cache: &Cache,
        branches: &[(&str, &CommitId)],
    ) -> anyhow::Result<Result<(), Refusal>> {
        let updates: Vec<_> =
            branches.iter().map(|(branch, commit)| format!("{commit}:refs/heads/{branch}")).collect();
        let mut push = vec!["push", "--porcelain", "--", &self.repository.clone_url];
        push.extend(updates.iter().map(String::as_str));
        let outcome = crash::step("pushing", self.git(cache, &push).run(&[][..])).await?;
        if outcome.status.success() {
            return Ok(Ok(()));
        }
        let report = String::from_utf8_lossy(&outcome.stdout);
        let of_the_branch = report.lines().any(|line| line.starts_with('!') && line.contains("rejected]"));
        Ok(Err(Refusal { error: classify(&outcome), of_the_branch }))
    }

    pub fn git(&self, cache: &Cache, arguments: &[&str]) -> Git {
        let git = cache.git(arguments);
        let Some(Credential { user, password }) = &self.credential else { return git };
        let basic = STANDARD.encode(format!("{user}:{}", password.expose_secret()));
        git.config("http.extraHeader", &format!("Authorization: Basic {basic}"))
    }
}

impl Cache {
    /// The forge's branches as they were last fetched.
    pub async fn mirrored(&self) -> anyhow::Result<Branches> {
        let listing =
            self.git(&["for-each-ref", "--format=%(objectname) %(refname)", MIRROR]).text(&[]).await?;
        let branches = listing.lines().filter_map(|line| {
            let (commit, name) = line.split_once(' ')?;
            Some((name.strip_prefix(MIRROR)?.to_owned(), commit.parse().ok()?))
        });
        Ok(branches.collect())
    }
}

/// Fails unless work may be pushed to the repository.
pub fn check_writable(repository: &Repository) -> Result<(), ForgeError> {
    let name = &repository.full_name;
    if !repository.private {
        let detail = format!("{name} is public, so nothing is pushed to it. Make it private.");
        return Err(ForgeError::new(Trouble::Public, detail));
    }
    if repository.archived {
        let detail = format!("{name} is archived, so nothing can be pushed to it. Unarchive it.");
        return Err(ForgeError::new(Trouble::Archived, detail));
    }
    Ok(())
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.error.into()
    }
}

pub fn classify(outcome: &Outcome) -> ForgeError {
    refusal::classify(&format!("{}\n{}", outcome.stderr, String::from_utf8_lossy(&outcome.stdout)))
}
