//! Making one commit through `git fast-import`, which needs no index and rewrites only the trees
//! along the paths that changed.

use std::{
    io::{self, BufWriter, Read, Write},
    path::Path,
    process::ChildStdin,
};

use berth_protocol::{CommitId, history::AUTHOR};
use jiff::Timestamp;
use sha1::{Digest, Sha1};

use super::{
    failure::{Failure, Result},
    git::{Running, commit_id},
    store::Store,
};

pub const FILE_MODE: u32 = 0o100644;
pub const EXECUTABLE_MODE: u32 = 0o100755;
pub const SYMLINK_MODE: u32 = 0o120000;
pub const GITLINK_MODE: u32 = 0o160000;
const BUFFER_BYTES: usize = 64 << 10;

pub type BlobId = [u8; 20];

/// A commit in the making. Git starts only when there is something to store.
pub struct Import<'a> {
    store: &'a Store,
    borrowed: Option<&'a Path>,
    git: Option<(Running, BufWriter<ChildStdin>)>,
    /// Held back until the end, because no blob may come between a commit's changes.
    changes: Vec<u8>,
    /// The first of those that the changes are to.
    pub paths: Vec<Vec<u8>>,
    trial: bool,
}

impl<'a> Import<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, borrowed: None, git: None, changes: Vec::new(), paths: Vec::new(), trial: false }
    }

    /// Stores nothing, and only tells whether there would be changes.
    pub fn trial(store: &'a Store) -> Self {
        Self { trial: true, ..Self::new(store) }
    }

    pub fn is_trial(&self) -> bool {
        self.trial
    }

    /// Gives the commit up, and clears away what git has begun.
    pub fn abandon(mut self) {
        if self.git.take().is_some() {
            self.store.sweep();
        }
    }

    /// For a commit whose parents are among the `objects` of another repository.
    pub fn borrowing(store: &'a Store, objects: Option<&'a Path>) -> Self {
        Self { borrowed: objects, ..Self::new(store) }
    }

    pub fn blob(&mut self, bytes: &[u8]) -> Result<()> {
        self.write(format!("blob\ndata {}\n", bytes.len()).as_bytes())?;
        self.write(bytes)
    }

    /// Stores the first `size` bytes of `source`. Gives nothing if it cannot read that many.
    pub fn stream(&mut self, source: impl Read, size: u64) -> Result<Option<BlobId>> {
        self.write(format!("blob\ndata {size}\n").as_bytes())?;
        let mut missing = size;
        let id = hash_while(source, size, |chunk| {
            missing -= chunk.len() as u64;
            self.write(chunk)
        })?;
        // Git was promised the size. No tree will name the padded blob.
        while missing > 0 {
            let length = missing.min(4096);
            self.write(&[0; 4096][..length as usize])?;
            missing -= length;
        }
        Ok(id)
    }

    pub fn put(&mut self, path: &[u8], mode: u32, blob: &BlobId) {
        self.changes.extend(format!("M {mode:o} {} ", hex::encode(blob)).bytes());
        self.name(path);
    }

    pub fn put_bytes(&mut self, path: &[u8], bytes: &[u8]) -> Result<()> {
        self.put(path, FILE_MODE, &hash(bytes));
        self.blob(bytes)
    }

    /// Replaces everything with the tree that has this id.
    pub fn put_root(&mut self, tree: &str) {
        self.changes.extend(format!("M 040000 {tree} \"\"\n").bytes());
    }

    /// Removes a file, or a directory with all that is in it.
    pub fn remove(&mut self, path: &[u8]) {
        self.changes.extend(b"D ");
        self.name(path);
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Commits the changes to the tree of `parent`. The trees of the `merged` parents play no part.
    pub fn commit(
        mut self,
        subject: &str,
        parent: Option<&CommitId>,
        merged: &[&CommitId],
    ) -> Result<CommitId> {
        let message = format!("{subject} [skip ci]\n");
        let now = Timestamp::now().as_second();
        let mut header = format!("commit refs/import\nmark :1\ncommitter {AUTHOR} {now} +0000\n");
        header += &format!("data {}\n{message}", message.len());
        header.extend(parent.map(|commit| format!("from {commit}\n")));
        header.extend(merged.iter().map(|commit| format!("merge {commit}\n")));
        self.write(header.as_bytes())?;
        let changes = std::mem::take(&mut self.changes);
        self.write(&changes)?;
        // The reset keeps git from writing the ref.
        self.write(b"\nget-mark :1\nreset refs/import\n\ndone\n")?;
        commit_id(&String::from_utf8_lossy(&self.finish()?))
    }

    fn name(&mut self, path: &[u8]) {
        if self.paths.len() < crate::witness::MAX_FOUND {
            self.paths.push(path.to_vec());
        }
        self.changes.push(b'"');
        for &byte in path {
            match byte {
                b'"' | b'\\' => self.changes.extend([b'\\', byte]),
                b'\n' => self.changes.extend(b"\\n"),
                _ => self.changes.push(byte),
            }
        }
        self.changes.extend(b"\"\n");
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.trial {
            return Ok(());
        }
        let (_, input) = match &mut self.git {
            Some(git) => git,
            absent => {
                // Without a depth of 0, git tries each file as a delta of the unrelated one before.
                let git = self.store.git("fast-import").args(["--quiet", "--done", "--depth=0"]);
                let (running, stdin) = git.borrowing(self.borrowed).feed()?;
                absent.insert((running, BufWriter::with_capacity(BUFFER_BYTES, stdin)))
            }
        };
        // Git knows why it stopped reading.
        input.write_all(bytes).map_err(|error| self.finish().err().unwrap_or_else(|| error.into()))
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        let (running, input) =
            self.git.take().ok_or_else(|| Failure::Damaged("git is not running".into()))?;
        // Flushes. If that fails, git misses the `done` and fails too.
        drop(input);
        running.finish()
    }
}

/// The id that git gives these bytes.
pub fn hash(bytes: &[u8]) -> BlobId {
    hash_object("blob", bytes)
}

pub fn hash_object(kind: &str, bytes: &[u8]) -> BlobId {
    hasher(kind, bytes.len() as u64).chain_update(bytes).finalize().into()
}

/// Reads an id in hexadecimal.
pub fn parse_id(digits: &(impl AsRef<[u8]> + ?Sized)) -> Option<BlobId> {
    let mut id = BlobId::default();
    hex::decode_to_slice(digits, &mut id).ok().map(|()| id)
}

/// The id of the first `size` bytes of `source`, if it can read that many.
pub fn hash_stream(source: impl Read, size: u64) -> Result<Option<BlobId>> {
    hash_while(source, size, |_| Ok(()))
}

fn hash_while(
    source: impl Read,
    size: u64,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Option<BlobId>> {
    let mut hasher = hasher("blob", size);
    let mut source = source.take(size);
    let mut buffer = vec![0; BUFFER_BYTES];
    while source.limit() > 0 {
        match source.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Ok(None),
            Ok(length) => {
                hasher.update(&buffer[..length]);
                each(&buffer[..length])?;
            }
        }
    }
    Ok(Some(hasher.finalize().into()))
}

fn hasher(kind: &str, size: u64) -> Sha1 {
    Sha1::new().chain_update(format!("{kind} {size}\0"))
}
