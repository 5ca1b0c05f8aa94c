//! The last checkpoint's tree, in memory, with what spares the next scan from reading each file.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use berth_protocol::{CommitId, api::LeftOutReason};
use nix::sys::stat::FileStat;

use super::{
    failure::{Failure, Result},
    git::Git,
    import::{BlobId, GITLINK_MODE},
    rules::Patterns,
    store::Store,
};

pub type Name = Box<[u8]>;

pub enum Node {
    File(File),
    Directory(Directory),
}

#[derive(Default)]
pub struct Directory {
    pub entries: BTreeMap<Name, Node>,
    /// The directory's `.gitignore` and exclusion at the last scan. When either changes, every
    /// entry has to be judged again.
    pub patterns: Option<Arc<Patterns>>,
    pub excluded: Option<LeftOutReason>,
}

/// A regular file, a symlink or a gitlink.
#[derive(Clone, Copy)]
pub struct File {
    pub mode: u32,
    pub blob: BlobId,
    /// While the file on disk has this stamp, it has this blob.
    pub stamp: Option<Stamp>,
    pub private_key: bool,
    /// Why the blob is not all that is on disk: it is masked, or stands in for what is refused.
    pub altered: Option<LeftOutReason>,
    /// An earlier daemon saved the file, and nothing explains why: it may have been tracked in an
    /// index that did not come along. It stays saved, whatever the rules say.
    pub inherited: bool,
}

/// What changes whenever a file does. Unlike the mtime, the ctime cannot be set back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    changed: (i64, i64),
    inode: u64,
    size: i64,
}

impl Stamp {
    pub fn of(stat: &FileStat) -> Self {
        Self { changed: (stat.st_ctime, stat.st_ctime_nsec), inode: stat.st_ino, size: stat.st_size }
    }

    /// The stamp, unless a write after `now` could fall in the same tick of the file system's
    /// clock and so leave it unchanged. `now` must be from before the file is read.
    pub fn settled(self, now: SystemTime) -> Option<Self> {
        let (seconds, nanoseconds) = self.changed;
        let tick = if nanoseconds == 0 { Duration::from_secs(2) } else { Duration::from_millis(50) };
        let changed = Duration::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?);
        (changed + tick < now.duration_since(UNIX_EPOCH).ok()?).then_some(self)
    }
}

impl File {
    pub fn unread(mode: u32, blob: BlobId) -> Self {
        Self { mode, blob, stamp: None, private_key: false, altered: None, inherited: false }
    }
}

impl Node {
    pub fn gitlink(&self) -> Option<BlobId> {
        match self {
            Self::File(file) if file.mode == GITLINK_MODE => Some(file.blob),
            _ => None,
        }
    }

    pub fn has_files(&self) -> bool {
        match self {
            Self::File(_) => true,
            Self::Directory(directory) => directory.entries.values().any(Self::has_files),
        }
    }
}

impl Directory {
    /// The tree of `commit`, with every file inherited.
    pub fn load(store: &Store, commit: &CommitId) -> Result<Self> {
        Self::list(store.git("ls-tree"), commit.as_str())
    }

    /// The same, from the repository in which `ls_tree` runs.
    pub fn list(ls_tree: Git, commit: &str) -> Result<Self> {
        let listing = ls_tree.args(["-r", "-z", "--full-tree", commit]).run()?;
        let mut root = Self::default();
        for record in listing.split(|&byte| byte == 0).filter(|record| !record.is_empty()) {
            root.insert(record).ok_or_else(|| Failure::Damaged(format!("{commit} has a malformed tree")))?;
        }
        Ok(root)
    }

    pub fn file(&mut self, path: &[u8]) -> Option<&mut File> {
        let mut names = path.splitn(2, |&byte| byte == b'/');
        match (self.entries.get_mut(names.next()?)?, names.next()) {
            (Node::File(file), None) => Some(file),
            (Node::Directory(directory), Some(rest)) => directory.file(rest),
            _ => None,
        }
    }

    /// Has the next scan of this file read it.
    pub fn doubt(&mut self, path: &[u8]) {
        if let Some(file) = self.file(path) {
            file.stamp = None;
        }
    }

    pub fn doubt_all(&mut self) {
        for node in self.entries.values_mut() {
            match node {
                Node::File(file) => file.stamp = None,
                Node::Directory(directory) => directory.doubt_all(),
            }
        }
    }

    /// Takes over what `earlier` knew of the same files.
    pub fn recall(&mut self, earlier: Option<&Self>) {
        for (name, node) in &mut self.entries {
            match (node, earlier.and_then(|earlier| earlier.entries.get(name))) {
                (Node::Directory(directory), Some(Node::Directory(known))) => directory.recall(Some(known)),
                (Node::Directory(directory), _) => directory.recall(None),
                (Node::File(file), Some(Node::File(known))) => {
                    file.inherited = known.inherited;
                    if (file.mode, file.blob) == (known.mode, known.blob) {
                        *file = *known;
                    }
                }
                (Node::File(file), _) => file.inherited = false,
            }
        }
    }

    /// Adds a record of `git ls-tree`: `MODE TYPE ID<tab>PATH`.
    fn insert(&mut self, record: &[u8]) -> Option<()> {
        let tab = record.iter().position(|&byte| byte == b'\t')?;
        let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
        let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
        let mut blob = BlobId::default();
        hex::decode_to_slice(fields.nth(1)?, &mut blob).ok()?;

        let mut names = record[tab + 1..].split(|&byte| byte == b'/');
        let last = names.next_back()?;
        let mut directory = self;
        for name in names {
            match directory.entries.entry(name.into()).or_insert_with(|| Node::Directory(Self::default())) {
                Node::Directory(child) => directory = child,
                Node::File(_) => return None,
            }
        }
        let file = File { inherited: true, ..File::unread(mode, blob) };
        directory.entries.insert(last.into(), Node::File(file));
        Some(())
    }
}

/// The part of a directory that a scan has to look at.
pub enum Dirty {
    All,
    Only(BTreeMap<Name, Dirty>),
}

impl Default for Dirty {
    fn default() -> Self {
        Self::Only(BTreeMap::new())
    }
}

impl Dirty {
    /// Adds a path, with all that is below it.
    pub fn mark(&mut self, path: &[u8]) {
        let mut dirty = self;
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            match dirty {
                Self::All => return,
                Self::Only(names) => dirty = names.entry(name.into()).or_default(),
            }
        }
        *dirty = Self::All;
    }
}
