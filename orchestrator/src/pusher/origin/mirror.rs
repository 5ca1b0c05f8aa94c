//! A copy of the forge's branches and tags, less Berth's chains. Nothing from a machine gets into it.

use std::{collections::BTreeMap, path::Path};

use berth_protocol::{
    CommitId,
    api::Fault,
    history::{AUTOSAVE_BRANCH, HISTORY_BRANCH},
    origin::MAX_REFS,
};
use tokio::{fs::File, io::AsyncSeekExt};

use crate::pusher::{
    Failure,
    cache::Cache,
    remote::{self, Remote},
};

/// The chains, also of other projects in the same repository, would fill every fetch with checkpoints.
const HIDDEN: [&str; 4] = [AUTOSAVE_BRANCH, HISTORY_BRANCH, "berth/*/autosave", "berth/*/history"];
/// It is never repacked or pruned, but replaced after this many refreshes.
const WEAR_LIMIT: u32 = 1000;
/// So that the listing fits in one frame.
const MAX_LISTING_BYTES: usize = 4 << 20;

pub struct Mirror {
    pub cache: Cache,
    /// The full name of the default branch.
    pub head: Option<String>,
    refreshes: u32,
}

impl Mirror {
    pub async fn new(caches: &Path) -> anyhow::Result<Self> {
        Ok(Self { cache: Cache::create(caches).await?, head: None, refreshes: 0 })
    }

    pub fn is_new(&self) -> bool {
        self.refreshes == 0
    }

    pub fn is_worn(&self) -> bool {
        self.refreshes >= WEAR_LIMIT
    }

    pub async fn is_empty(&self) -> anyhow::Result<bool> {
        Ok(self.cache.git(&["for-each-ref", "--count=1", "refs/heads/"]).text(&[]).await?.is_empty())
    }

    pub async fn refresh(&mut self, remote: &Remote) -> Result<(), Failure> {
        let url = remote.repository.clone_url.as_str();
        let hidden = HIDDEN.map(|branch| format!("^refs/heads/{branch}"));
        let mut fetch = vec!["fetch", "--quiet", "--prune", "--no-tags", "--no-write-fetch-head", "--", url];
        fetch.extend(["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]);
        fetch.extend(hidden.iter().map(String::as_str));
        remote.download(&self.cache, &fetch).await?;
        self.refreshes += 1;

        let known = match &self.head {
            Some(head) => self.cache.git(&["show-ref", "--quiet", "--verify", head]).answer().await?,
            None => false,
        };
        if !known {
            let listing = self.ask(remote, &["ls-remote", "--symref", "--", url, "HEAD"]).await?;
            let head = listing.lines().find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD"));
            self.head = head.filter(|head| head.starts_with("refs/heads/")).map(str::to_owned);
        }
        Ok(())
    }

    async fn ask(&self, remote: &Remote, arguments: &[&str]) -> Result<String, Failure> {
        let outcome = remote.git(&self.cache, arguments).run(&[][..]).await?;
        if !outcome.status.success() {
            return Err(remote::classify(&outcome).into());
        }
        Ok(String::from_utf8_lossy(&outcome.stdout).into_owned())
    }

    /// By full name, and as `NAME^{}` what each annotated tag points to.
    pub async fn refs(&self) -> Result<BTreeMap<String, CommitId>, Failure> {
        let git = self.cache.git(&["show-ref", "--dereference"]);
        let listing = git.beginning(MAX_LISTING_BYTES as u64).await?;
        let text = String::from_utf8_lossy(&listing);
        let refs: BTreeMap<_, _> = text
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter_map(|(id, name)| Some((name.to_owned(), id.parse().ok()?)))
            .collect();
        if listing.len() == MAX_LISTING_BYTES
            || refs.keys().filter(|name| !name.ends_with("^{}")).count() > MAX_REFS
        {
            let detail = format!(
                "The repository has over {MAX_REFS} branches and tags, or over 4 MiB of their names. Delete some."
            );
            return Err(Failure::Project(Fault::new("too_many_refs", detail)));
        }
        Ok(refs)
    }

    pub async fn pack(&self, wants: &[CommitId], haves: &[CommitId]) -> Result<File, Failure> {
        let mut range = String::new();
        for (want, kind) in wants.iter().zip(kinds(&self.cache, wants).await?) {
            if kind.is_none() {
                let detail = format!("No branch or tag of the repository has {want}.");
                return Err(Failure::Project(Fault::new("object_missing", detail)));
            }
            range += &format!("{want}\n");
        }
        for (have, kind) in haves.iter().zip(kinds(&self.cache, haves).await?) {
            if kind.as_deref() == Some("commit") {
                range += &format!("^{have}\n");
            }
        }
        let pack = async {
            let file = tempfile::tempfile_in(self.cache.path())?;
            let options = ["--quiet", "--revs", "--stdout", "--thin", "--include-tag", "--delta-base-offset"];
            let git = self.cache.git(&[&["pack-objects"], &options[..]].concat());
            git.output_to(file.try_clone()?).text(range.as_bytes()).await?;
            let mut file = File::from_std(file);
            file.rewind().await?;
            anyhow::Ok(file)
        };
        Ok(pack.await?)
    }
}

/// The type of each object, if the cache has it.
pub async fn kinds(cache: &Cache, ids: &[CommitId]) -> anyhow::Result<Vec<Option<String>>> {
    let questions: String = ids.iter().map(|id| format!("{id}\n")).collect();
    let answers = cache.git(&["cat-file", "--batch-check=%(objecttype)"]).text(questions.as_bytes()).await?;
    Ok(answers.lines().map(|kind| (!kind.ends_with(" missing")).then(|| kind.to_owned())).collect())
}
