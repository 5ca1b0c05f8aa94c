//! What the agents' index says about the paths in it.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Bound,
    time::SystemTime,
};

use nix::fcntl::AT_FDCWD;

use super::{
    disk,
    failure::{Failure, Result},
    import::{BlobId, GITLINK_MODE, parse_id},
    repository::Repository,
    tree::{Name, Stamp},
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

/// The mode and id of each entry that is `skip-worktree`.
type Skipped = BTreeMap<Name, (u32, BlobId)>;

#[derive(Default)]
pub struct Tracked {
    skipped: Skipped,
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

    /// The mode and id of a path that git does not expect on disk.
    pub fn skipped(&self, path: &[u8]) -> Option<(u32, BlobId)> {
        self.skipped.get(path).copied()
    }

    /// The names in a directory that are such paths, or lead to one.
    pub fn skipped_in(&self, directory: &[u8]) -> BTreeSet<Name> {
        let prefix = if directory.is_empty() { Vec::new() } else { [directory, b"/"].concat() };
        let after = self.skipped.range::<[u8], _>((Bound::Included(prefix.as_slice()), Bound::Unbounded));
        let below = after.map_while(|(path, _)| path.strip_prefix(prefix.as_slice()));
        let names = below.filter_map(|rest| rest.split(|&byte| byte == b'/').next());
        names.filter(|name| !matches!(*name, b"" | b"." | b"..")).map(Name::from).collect()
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
        let (paths, skipped) = match self.read(repository) {
            Err(Failure::Damaged(_)) => return Ok(()),
            outcome => outcome?,
        };
        for (path, entry) in self.paths.iter().chain(&paths) {
            if self.paths.get(path) != paths.get(path) {
                changed(path, matches!(entry, Entry::Text(_)));
            }
        }
        for path in self.skipped.keys().chain(skipped.keys()) {
            if self.skipped.get(path) != skipped.get(path) {
                changed(path, false);
            }
        }
        (self.paths, self.skipped, self.stamp) = (paths, skipped, stamp.settled(now));
        Ok(())
    }

    fn read(&mut self, repository: &Repository) -> Result<(BTreeMap<Name, Entry>, Skipped)> {
        // Git lists the files in the trees of a sparse index. Without the setting, the flag that it shows
        // would depend on what is on disk at the moment.
        let list = |pathspecs: &[&str]| {
            let git = repository.git("ls-files").args(["-stz", "--"]).args(pathspecs);
            git.env("GIT_CONFIG_PARAMETERS", "'sparse.expectFilesOutsideOfPatterns=true'").run()
        };
        let (mut paths, mut skipped) = (BTreeMap::<Name, _>::new(), Skipped::new());
        for (is_skipped, mode, id, path) in records(&list(&[])?) {
            paths.insert(path.into(), if mode == GITLINK_MODE { Entry::Gitlink(id) } else { Entry::Plain });
            skipped.extend(is_skipped.then(|| (path.into(), (mode, id))));
        }
        let has_attributes = paths.keys().any(|path| path.ends_with(b".gitattributes"));
        self.head = has_attributes.then(|| repository.head()).transpose()?;
        let Some(Some(head)) = &self.head else { return Ok((paths, skipped)) };
        let compare = repository.git("diff-index").args(["--cached", "--name-only", "-z", head, "--"]);
        match compare.run().and_then(|staged| Ok((staged, list(&TEXT)?))) {
            Ok((staged, text)) => {
                let staged: HashSet<_> = staged.split(|&byte| byte == 0).collect();
                for (.., blob, path) in records(&text).filter(|(.., path)| !staged.contains(path)) {
                    if let Some(entry @ Entry::Plain) = paths.get_mut(path) {
                        *entry = Entry::Text(blob);
                    }
                }
            }
            // Every file then keeps its bytes.
            Err(Failure::Damaged(_)) => {}
            Err(failure) => return Err(failure),
        }
        Ok((paths, skipped))
    }
}

/// From `TAG MODE ID STAGE<tab>PATH`: whether it is `skip-worktree`, the mode, the id and the path.
fn records(listing: &[u8]) -> impl Iterator<Item = (bool, u32, BlobId, &[u8])> {
    listing.split(|&byte| byte == 0).filter_map(|record| {
        let mode = u32::from_str_radix(str::from_utf8(record.get(2..8)?).ok()?, 8).ok()?;
        Some((record.starts_with(b"S"), mode, parse_id(record.get(9..49)?)?, record.get(52..)?))
    })
}
