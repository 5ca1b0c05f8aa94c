//! A project's repository on the forge, as git sees it. No push is ever forced.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_protocol::CommitId;
use secrecy::ExposeSecret;

use super::{Failure, cache::Cache, git::Git, git::Outcome};
use crate::forge::{Credential, ForgeError, Repository, refusal};

/// Where the cache keeps the forge's branches.
const MIRROR: &str = "refs/forge/";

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
        let outcome = self.git(cache, &fetch).run(&[][..]).await?;
        if !outcome.status.success() {
            return Err(classify(&outcome).into());
        }
        let listing =
            cache.git(&["for-each-ref", "--format=%(objectname) %(refname)", MIRROR]).text(&[]).await?;
        let branches = listing.lines().filter_map(|line| {
            let (commit, name) = line.split_once(' ')?;
            Some((name.strip_prefix(MIRROR)?.to_owned(), commit.parse().ok()?))
        });
        Ok(branches.collect())
    }

    /// Creates the branch at `commit`, or fast-forwards it to there.
    pub async fn push(
        &self,
        cache: &Cache,
        branch: &str,
        commit: &CommitId,
    ) -> anyhow::Result<Result<(), Refusal>> {
        let (url, update) = (&self.repository.clone_url, format!("{commit}:refs/heads/{branch}"));
        let outcome = self.git(cache, &["push", "--porcelain", "--", url, &update]).run(&[][..]).await?;
        if outcome.status.success() {
            return Ok(Ok(()));
        }
        let report = String::from_utf8_lossy(&outcome.stdout);
        let of_the_branch = report.lines().any(|line| line.starts_with('!') && line.contains("rejected]"));
        Ok(Err(Refusal { error: classify(&outcome), of_the_branch }))
    }

    fn git(&self, cache: &Cache, arguments: &[&str]) -> Git {
        let git = cache.git(arguments);
        let Some(Credential { user, password }) = &self.credential else { return git };
        let basic = STANDARD.encode(format!("{user}:{}", password.expose_secret()));
        git.config("http.extraHeader", &format!("Authorization: Basic {basic}"))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.error.into()
    }
}

fn classify(outcome: &Outcome) -> ForgeError {
    refusal::classify(&format!("{}\n{}", outcome.stderr, String::from_utf8_lossy(&outcome.stdout)))
}
