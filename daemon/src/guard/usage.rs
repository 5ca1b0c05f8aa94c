//! How much disk a machine takes: exactly by a walk, and at most by what its file systems say.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{sys::statvfs::statvfs, unistd::Pid};

/// Counts each file once, by the blocks that it has.
#[derive(Default)]
pub struct Tally {
    devices: HashSet<u64>,
    counted: HashSet<(u64, u64)>,
}

impl Tally {
    /// Follows no symlink. What cannot be listed counts as empty.
    pub fn tree(&mut self, root: &Path) -> u64 {
        self.devices.extend(fs::metadata(root).map(|found| found.dev()));
        let (mut total, mut directories) = (0, vec![PathBuf::from(root)]);
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                let Ok(found) = entry.metadata() else { continue };
                if found.is_dir() {
                    directories.push(entry.path());
                }
                total += self.bytes(&found);
            }
        }
        total
    }

    /// The files that were deleted from the trees' file systems, and that `process` holds open.
    pub fn deleted(&mut self, process: Pid) -> u64 {
        let mut total = 0;
        for descriptor in fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten() {
            if let Ok(found) = fs::metadata(descriptor.path())
                && found.nlink() == 0
                && self.devices.contains(&found.dev())
            {
                total += self.bytes(&found);
            }
        }
        total
    }

    fn bytes(&mut self, found: &Metadata) -> u64 {
        let is_new = found.is_dir() || found.nlink() == 1 || self.counted.insert((found.dev(), found.ino()));
        if is_new { found.blocks() * 512 } else { 0 }
    }
}

/// What is in use on the file systems of these directories, by anybody.
pub fn on_file_systems(roots: &[&str]) -> Option<u64> {
    let mut used = BTreeMap::new();
    for &root in roots {
        let system = statvfs(root).ok()?;
        let bytes =
            system.blocks().saturating_sub(system.blocks_free()).saturating_mul(system.fragment_size());
        used.insert(fs::metadata(root).ok()?.dev(), bytes);
    }
    Some(used.into_values().fold(0, u64::saturating_add))
}

#[cfg(test)]
mod tests {
    use std::{fs::File, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn links_and_holes_take_no_room() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::create_dir(path("deep")).unwrap();
        let noise: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
        fs::write(path("deep/file"), noise).unwrap();
        File::open(path("deep/file")).unwrap().sync_all().unwrap();
        fs::hard_link(path("deep/file"), path("again")).unwrap();
        symlink("/usr", path("tools")).unwrap();
        File::create(path("sparse")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(Tally::default().tree(dir.path()) >> 20, 1);
    }
}
