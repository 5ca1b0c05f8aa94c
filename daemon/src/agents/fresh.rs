//! Telling a document that a request has made from the working tree that was there before.
//!
//! Times alone cannot: an editor replaces a file with a new one. So the names are listed beforehand.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use super::artifacts::Stamp;

/// The directories that are left after this many entries are not listed, and give no artifacts.
const MAX_ENTRIES: usize = 200_000;

pub struct Fresh {
    extensions: Vec<String>,
    /// The files with such an extension, and the directories that were not listed.
    old: HashSet<PathBuf>,
}

impl Fresh {
    /// It reads directories, so it blocks.
    pub fn after_now(root: &Path, extensions: Vec<String>) -> Self {
        let mut fresh = Self { extensions, old: HashSet::new() };
        let (mut ahead, mut seen) = (VecDeque::from([PathBuf::new()]), 0);
        while let Some(dir) = ahead.pop_front() {
            let wanted = seen < MAX_ENTRIES && !fresh.extensions.is_empty() && !is_off_limits(&dir);
            let Some(entries) = wanted.then(|| fs::read_dir(root.join(&dir)).ok()).flatten() else {
                fresh.old.insert(dir);
                continue;
            };
            for entry in entries.flatten() {
                let path = dir.join(entry.file_name());
                seen += 1;
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    ahead.push_back(path);
                } else if fresh.is_document(&path) {
                    fresh.old.insert(path);
                }
            }
        }
        fresh
    }

    /// An old file that is renamed, or linked, is not new either.
    pub fn has(&self, path: &Path, file: &Metadata, since: Stamp) -> bool {
        let born = file
            .created()
            .or_else(|_| file.modified())
            .ok()
            .and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        self.is_document(path)
            && !path.ancestors().any(|part| self.old.contains(part) || is_off_limits(part))
            && file.nlink() == 1
            && born.is_some_and(|born| (born.as_secs().cast_signed(), born.subsec_nanos().into()) >= since)
    }

    fn is_document(&self, path: &Path) -> bool {
        path.extension()
            .is_some_and(|its| self.extensions.iter().any(|listed| its.eq_ignore_ascii_case(listed)))
    }
}

fn is_off_limits(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b".") || matches!(name, b"node_modules" | b"target")
}
