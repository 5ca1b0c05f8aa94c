//! Reading one file of the workspace into the store, while others may be writing it.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read, Seek},
    os::{fd::BorrowedFd, unix::ffi::OsStringExt},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use berth_protocol::{api::LeftOutReason, history::MAX_FILE_BYTES};
use nix::{
    errno::Errno,
    fcntl::readlinkat,
    sys::stat::{FileStat, SFlag},
};

use super::{
    Effort, disk,
    endings::Normalized,
    failure::{Failure, Result},
    import::{self, BlobId, EXECUTABLE_MODE, FILE_MODE, Import, SYMLINK_MODE},
    mask::Secrets,
    names::{self, MAX_SPECIAL_BYTES, Special},
    pace::{LARGE_BYTES, Pace},
    policy::Policy,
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
    /// The forge refuses this version, and has no other.
    Refused,
    /// The forge refuses this version, and the store lacks the one that it has.
    Withheld,
    Unsupported,
    Failed(Errno),
}

/// What reading remembers from one scan to the next.
#[derive(Default)]
pub struct Memory {
    pace: Pace,
    /// Whether git accepts a blob as `.gitmodules`.
    verdicts: HashMap<BlobId, bool>,
    /// By path, the version that a checkpoint had when a secret was first found there.
    unmasked: HashMap<Vec<u8>, BlobId>,
}

pub struct Reader<'a> {
    pub import: Import<'a>,
    pub effort: Effort,
    pub store: &'a Store,
    pub policy: &'a Policy,
    memory: &'a mut Memory,
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a Store, policy: &'a Policy, memory: &'a mut Memory, effort: Effort) -> Self {
        Self { import: Import::new(store), effort, store, policy, memory }
    }

    /// Reads the regular file or symlink at `path`, which is in `parent` and was saved as `known`.
    /// If only its line endings set it apart from the blob `text`, that is what is saved.
    pub fn read(
        &mut self,
        parent: BorrowedFd,
        path: &[u8],
        stat: &FileStat,
        known: Option<File>,
        text: Option<BlobId>,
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
        let policy = self.policy;
        let file = |mode, (blob, masked): (BlobId, bool), stat: &FileStat, private_key| {
            let (blob, altered) = match policy.refusal(path, &blob) {
                None => (blob, masked.then_some(LeftOutReason::Masked)),
                Some(refusal) => match refusal.instead {
                    Some(instead) if refusal.at_hand => (instead, Some(LeftOutReason::Refused)),
                    Some(_) => return Content::Withheld,
                    None => return Content::Refused,
                },
            };
            let stamp = Stamp::of(stat).settled(now);
            Content::Read(File { mode, blob, stamp, private_key, altered, inherited: false })
        };

        if disk::kind(stat) == SFlag::S_IFLNK {
            let mut target = match readlinkat(parent, name) {
                Ok(target) => target.into_vec(),
                Err(error) => return Ok(Content::Failed(error)),
            };
            let masked = self.mask(path, &mut target, saved, None)?;
            return Ok(file(SYMLINK_MODE, (self.keep(path, &target, saved)?, masked), stat, false));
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
            let private_key = crate::sensitive::is_private_key(name, &bytes);
            let masked = self.mask(path, &mut bytes, saved, text)?;
            if text.is_some() && bytes.contains(&b'\r') {
                let mut normalized = Vec::new();
                policy.secrets.masking(Normalized::new(&bytes[..])).read_to_end(&mut normalized)?;
                if text == Some(import::hash(&normalized)) {
                    bytes = normalized;
                }
            }
            if !self.is_acceptable(special, &bytes)? {
                return Ok(Content::Unsupported);
            }
            Ok(file(mode, (self.keep(path, &bytes, saved)?, masked), &stat, private_key))
        } else if self.effort < Effort::Requested
            && !self.memory.pace.is_due(path, quiet(&stat), Instant::now())
        {
            Ok(Content::NotDue)
        } else {
            let kept = match self.keep_unmasked(&source, path, size, saved, text)? {
                Some(blob) => Some((blob, false)),
                None => self.keep_large(&source, path, size, saved, text)?,
            };
            Ok(kept.map_or(Content::Failed(Errno::EIO), |kept| file(mode, kept, &stat, false)))
        }
    }

    /// The versions of `path` that checkpoints have already. Masking one would hide nothing, and damage
    /// a file that nobody has changed.
    fn exempt(&mut self, path: &[u8], saved: Option<BlobId>) -> [Option<BlobId>; 2] {
        // In a trial, `saved` may be from a submodule's repository.
        if let Some(saved) = saved.filter(|_| !self.import.is_trial()) {
            self.memory.unmasked.entry(path.to_vec()).or_insert(saved);
        }
        [saved, self.memory.unmasked.get(path).copied()]
    }

    /// Masks `bytes` unless they are exempt, and tells whether it did.
    fn mask(
        &mut self,
        path: &[u8],
        bytes: &mut Vec<u8>,
        saved: Option<BlobId>,
        text: Option<BlobId>,
    ) -> Result<bool> {
        if !self.policy.secrets.are_in(bytes) {
            return Ok(false);
        }
        let exempt = self.exempt(path, saved);
        if text.is_some() && exempt.contains(&text) {
            let mut normalized = Vec::new();
            Normalized::new(&bytes[..]).read_to_end(&mut normalized)?;
            if text == Some(import::hash(&normalized)) {
                *bytes = normalized;
            }
        }
        Ok(!exempt.contains(&Some(import::hash(bytes))) && self.policy.secrets.mask(bytes))
    }

    /// Gives the blob of a large file that is exempt from masking.
    fn keep_unmasked(
        &mut self,
        mut source: &fs::File,
        path: &[u8],
        size: u64,
        saved: Option<BlobId>,
        text: Option<BlobId>,
    ) -> Result<Option<BlobId>> {
        if self.policy.secrets.is_empty() {
            return Ok(None);
        }
        let exempt = self.exempt(path, saved);
        if exempt == [None; 2] {
            return Ok(None);
        }
        if let Some(text) = text.filter(|_| exempt.contains(&text))
            && self.keep_normalized(source, size, text, saved, &Secrets::default())?
        {
            return Ok(Some(text));
        }
        source.rewind()?;
        let blob = import::hash_stream(source, size)?.filter(|&blob| exempt.contains(&Some(blob)));
        if blob.is_none() || blob == saved {
            return Ok(blob);
        }
        source.rewind()?;
        Ok(self.import.stream(source, size)?.filter(|&stored| Some(stored) == blob))
    }

    fn keep(&mut self, path: &[u8], bytes: &[u8], saved: Option<BlobId>) -> Result<BlobId> {
        let blob = import::hash(bytes);
        if saved != Some(blob) && self.policy.refusal(path, &blob).is_none() {
            self.import.blob(bytes)?;
        }
        Ok(blob)
    }

    /// Gives the blob and whether it is masked, or nothing if the file cannot be read to its end,
    /// even at the size that it has shrunk to.
    fn keep_large(
        &mut self,
        mut source: &fs::File,
        path: &[u8],
        mut size: u64,
        saved: Option<BlobId>,
        text: Option<BlobId>,
    ) -> Result<Option<(BlobId, bool)>> {
        let Policy { secrets, refusals, .. } = self.policy;
        if let Some(text) = text
            && self.keep_normalized(source, size, text, saved, secrets)?
        {
            return Ok(Some((text, false)));
        }
        // Hashing costs far less than compressing.
        if saved.is_some() || refusals.iter().any(|refusal| refusal.path == path) {
            source.rewind()?;
            let mut masking = secrets.masking(source);
            if let Some(blob) = import::hash_stream(&mut masking, size)?
                && (saved == Some(blob) || self.policy.refusal(path, &blob).is_some())
            {
                return Ok(Some((blob, masking.found)));
            }
        }
        self.memory.pace.note_saved(path, size, Instant::now());
        for _ in 0..3 {
            source.rewind()?;
            let mut masking = secrets.masking(source);
            if let Some(blob) = self.import.stream(&mut masking, size)? {
                return Ok(Some((blob, masking.found)));
            }
            size = size.min(source.metadata()?.len());
        }
        Ok(None)
    }

    /// Stores `text` if that is what the file becomes without its CRLFs, and tells whether it is.
    fn keep_normalized(
        &mut self,
        mut source: &fs::File,
        size: u64,
        text: BlobId,
        saved: Option<BlobId>,
        secrets: &Secrets,
    ) -> Result<bool> {
        let mut normalized = || source.rewind().map(|()| secrets.masking(Normalized::new(source.take(size))));
        let length = io::copy(&mut normalized()?, &mut io::sink()).unwrap_or(size);
        Ok(length < size
            && import::hash_stream(normalized()?, length)? == Some(text)
            && (saved == Some(text) || self.import.stream(normalized()?, length)? == Some(text)))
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

/// How long ago the file last changed.
fn quiet(stat: &FileStat) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    now.saturating_sub(Duration::from_secs(stat.st_ctime.unsigned_abs()))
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
