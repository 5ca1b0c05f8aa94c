//! What the agents' index says about the paths in it.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Bound,
    time::SystemTime,
};

use nix::fcntl::AT_FDCWD;

use super::{
    disk,
    failure::{Failure, Result},
    import::{BlobId, parse_id},
    repository::Repository,
    tree::Stamp,
};

/// The files whose line endings git converts.
const TEXT: [&str; 5] =
    [":(attr:text)", ":(attr:text=auto)", ":(attr:eol=crlf)", ":(attr:eol=lf)", ":(exclude,attr:-text)"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Plain,
    /// Git converts its line endings, and it is committed as this blob.
    Text(BlobId),
    Gitlink(BlobId),
}

#[derive(Default)]
pub struct Tracked {
    paths: BTreeMap<Box<[u8]>, Entry>,
    stamp: Option<Stamp>,
    /// HEAD when the index was read, if there are attributes that make it matter.
    head: Option<Option<String>>,
}

impl Tracked {
    pub fn has(&self, path: &[u8]) -> bool {
        self.paths.contains_key(path)
    }

    pub fn has_below(&self, directory: &[u8]) -> bool {
        let prefix = [directory, b"/"].concat();
        let mut after = self.paths.range::<[u8], _>((Bound::Included(prefix.as_slice()), Bound::Unbounded));
        after.next().is_some_and(|(path, _)| path.starts_with(&prefix))
    }

    /// The committed version of a file whose line endings git converts.
    pub fn text(&self, path: &[u8]) -> Option<BlobId> {
        if let Entry::Text(blob) = self.paths.get(path)? { Some(*blob) } else { None }
    }

    pub fn gitlink(&self, path: &[u8]) -> Option<BlobId> {
        if let Entry::Gitlink(commit) = self.paths.get(path)? { Some(*commit) } else { None }
    }

    /// Has the next refresh read the index, which an edit of the attributes alone does not.
    pub fn doubt(&mut self) {
        self.stamp = None;
    }

    /// Reads the index if it changed. Gives `changed` each path of which it now says something else,
    /// and whether that bears on what is saved of its content. An index that is missing or damaged
    /// changes nothing.
    pub fn refresh(&mut self, repository: &Repository, mut changed: impl FnMut(&[u8], bool)) -> Result<()> {
        let now = SystemTime::now();
        let Ok(stat) = disk::lstat(AT_FDCWD, &repository.git_dir.join("index")) else { return Ok(()) };
        let stamp = Stamp::of(&stat);
        if self.stamp == Some(stamp) && (self.head.is_none() || self.head == Some(repository.head()?)) {
            return Ok(());
        }
        let paths = match self.read(repository) {
            Err(Failure::Damaged(_)) => return Ok(()),
            outcome => outcome?,
        };
        for (path, entry) in self.paths.iter().chain(&paths) {
            if self.paths.get(path) != paths.get(path) {
                changed(path, matches!(entry, Entry::Text(_)));
            }
        }
        (self.paths, self.stamp) = (paths, stamp.settled(now));
        Ok(())
    }

    fn read(&mut self, repository: &Repository) -> Result<BTreeMap<Box<[u8]>, Entry>> {
        let list = |pathspecs: &[&str]| repository.git("ls-files").args(["-sz", "--"]).args(pathspecs).run();
        let mut paths: BTreeMap<Box<[u8]>, _> = records(&list(&[])?)
            .map(|(is_gitlink, id, path)| {
                (path.into(), if is_gitlink { Entry::Gitlink(id) } else { Entry::Plain })
            })
            .collect();
        let has_attributes = paths.keys().any(|path| path.ends_with(b".gitattributes"));
        self.head = has_attributes.then(|| repository.head()).transpose()?;
        let Some(Some(head)) = &self.head else { return Ok(paths) };
        let compare = repository.git("diff-index").args(["--cached", "--name-only", "-z", head, "--"]);
        match compare.run().and_then(|staged| Ok((staged, list(&TEXT)?))) {
            Ok((staged, text)) => {
                let staged: HashSet<_> = staged.split(|&byte| byte == 0).collect();
                for (_, blob, path) in records(&text).filter(|(.., path)| !staged.contains(path)) {
                    if let Some(entry @ Entry::Plain) = paths.get_mut(path) {
                        *entry = Entry::Text(blob);
                    }
                }
            }
            // Every file then keeps its bytes.
            Err(Failure::Damaged(_)) => {}
            Err(failure) => return Err(failure),
        }
        Ok(paths)
    }
}

/// From `MODE ID STAGE<tab>PATH`: whether it is a gitlink, the id and the path.
fn records(listing: &[u8]) -> impl Iterator<Item = (bool, BlobId, &[u8])> {
    listing.split(|&byte| byte == 0).filter_map(|record| {
        Some((record.starts_with(b"16"), parse_id(record.get(7..47)?)?, record.get(50..)?))
    })
}
