//! Reading one file of the workspace into the store, while others may be writing it.

use std::{
    collections::HashMap,
    fs,
    io::{Read, Seek},
    os::{fd::BorrowedFd, unix::ffi::OsStringExt},
    time::{Instant, SystemTime},
};

use berth_protocol::history::MAX_FILE_BYTES;
use nix::{
    errno::Errno,
    fcntl::readlinkat,
    sys::stat::{FileStat, SFlag},
};

use super::{
    Effort, disk,
    failure::{Failure, Result},
    import::{self, BlobId, EXECUTABLE_MODE, FILE_MODE, Import, SYMLINK_MODE},
    names::{self, MAX_SPECIAL_BYTES, Special},
    pace::{LARGE_BYTES, Pace},
    rules,
    store::Store,
    tree::{File, Stamp},
};

const MAX_VERDICTS: usize = 1000;

pub enum Content {
    /// Its blob is in the store.
    Read(File),
    /// A large file that was saved a moment ago.
    NotDue,
    TooLarge,
    Unsupported,
    Failed(Errno),
}

/// What reading remembers from one scan to the next.
#[derive(Default)]
pub struct Memory {
    pace: Pace,
    /// Whether git accepts a blob as `.gitmodules`.
    verdicts: HashMap<BlobId, bool>,
}

pub struct Reader<'a> {
    pub import: Import<'a>,
    pub effort: Effort,
    store: &'a Store,
    memory: &'a mut Memory,
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a Store, memory: &'a mut Memory, effort: Effort) -> Self {
        Self { import: Import::new(store), effort, store, memory }
    }

    /// Reads the regular file or symlink at `path`, which is in `parent` and was saved as `known`.
    pub fn read(
        &mut self,
        parent: BorrowedFd,
        path: &[u8],
        stat: &FileStat,
        known: Option<File>,
    ) -> Result<Content> {
        if let Some(known) = known
            && known.stamp == Some(Stamp::of(stat))
            && self.effort < Effort::Final
        {
            return Ok(Content::Read(known));
        }
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        let saved = known.map(|known| known.blob);
        let now = SystemTime::now();
        let file = |mode, blob, stat: &FileStat, private_key| {
            let stamp = Stamp::of(stat).settled(now);
            Content::Read(File { mode, blob, stamp, private_key, inherited: false })
        };

        if disk::kind(stat) == SFlag::S_IFLNK {
            return match readlinkat(parent, name) {
                Ok(target) => Ok(file(SYMLINK_MODE, self.keep(&target.into_vec(), saved)?, stat, false)),
                Err(error) => Ok(Content::Failed(error)),
            };
        }
        let (source, stat) = match disk::open_file(parent, name) {
            Ok(opened) => opened,
            Err(error) => return Ok(Content::Failed(error)),
        };
        let mode = if stat.st_mode & 0o100 == 0 { FILE_MODE } else { EXECUTABLE_MODE };
        let size = stat.st_size.unsigned_abs();
        let special = names::special(name);
        if size > MAX_FILE_BYTES {
            Ok(Content::TooLarge)
        } else if special.is_some() && size > MAX_SPECIAL_BYTES {
            Ok(Content::Unsupported)
        } else if size <= LARGE_BYTES || special.is_some() {
            let mut bytes = Vec::with_capacity(size as usize);
            if source.take(size).read_to_end(&mut bytes).is_err() {
                return Ok(Content::Failed(Errno::EIO));
            }
            if !self.is_acceptable(special, &bytes)? {
                return Ok(Content::Unsupported);
            }
            Ok(file(mode, self.keep(&bytes, saved)?, &stat, rules::is_private_key(name, &bytes)))
        } else if self.effort < Effort::Requested && !self.memory.pace.is_due(path, Instant::now()) {
            Ok(Content::NotDue)
        } else {
            let blob = self.keep_large(&source, path, size, saved)?;
            Ok(blob.map_or(Content::Failed(Errno::EIO), |blob| file(mode, blob, &stat, false)))
        }
    }

    fn keep(&mut self, bytes: &[u8], saved: Option<BlobId>) -> Result<BlobId> {
        let blob = import::hash(bytes);
        if saved != Some(blob) {
            self.import.blob(bytes)?;
        }
        Ok(blob)
    }

    /// Gives nothing if the file cannot be read to its end, even at the size that it has shrunk to.
    fn keep_large(
        &mut self,
        mut source: &fs::File,
        path: &[u8],
        mut size: u64,
        saved: Option<BlobId>,
    ) -> Result<Option<BlobId>> {
        // Hashing costs far less than compressing.
        if saved.is_some() && import::hash_stream(source, size)? == saved {
            return Ok(saved);
        }
        self.memory.pace.note_saved(path, size, Instant::now());
        for _ in 0..3 {
            source.rewind()?;
            if let Some(blob) = self.import.stream(source, size)? {
                return Ok(Some(blob));
            }
            size = size.min(source.metadata()?.len());
        }
        Ok(None)
    }

    fn is_acceptable(&mut self, special: Option<Special>, bytes: &[u8]) -> Result<bool> {
        match special {
            None => Ok(true),
            Some(Special::Git) => Ok(false),
            Some(Special::Attributes) => Ok(names::attributes_are_acceptable(bytes)),
            Some(Special::Modules) => {
                let blob = import::hash(bytes);
                if let Some(&verdict) = self.memory.verdicts.get(&blob) {
                    return Ok(verdict);
                }
                let verdict = git_accepts_modules(self.store, bytes)?;
                if self.memory.verdicts.len() == MAX_VERDICTS {
                    self.memory.verdicts.clear();
                }
                self.memory.verdicts.insert(blob, verdict);
                Ok(verdict)
            }
        }
    }
}

/// The rules for `.gitmodules` are many and grow with git, so git itself is asked.
fn git_accepts_modules(store: &Store, bytes: &[u8]) -> Result<bool> {
    let (_dir, scratch) = store.scratch_store()?;
    let mut import = Import::new(&scratch);
    import.put_bytes(b".gitmodules", bytes)?;
    let commit = import.commit("Trial", None, &[])?;
    match scratch.add_strictly(scratch.pack(&commit, None, None)?) {
        Ok(()) => Ok(true),
        Err(Failure::Damaged(_)) => Ok(false),
        Err(failure) => Err(failure),
    }
}
