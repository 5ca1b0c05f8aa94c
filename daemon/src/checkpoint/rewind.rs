//! Making the saved files what they were in an earlier checkpoint. Nothing is removed or replaced
//! unless the present checkpoint has it, and no symlink is followed.

use std::{
    collections::BTreeSet,
    fs, io,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use berth_protocol::CommitId;
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat, renameat},
    sys::stat::{Mode, SFlag, fchmod, mkdirat},
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};

use super::{
    disk,
    failure::{Failure, Result},
    files::Files,
    import::{BlobId, EXECUTABLE_MODE, GITLINK_MODE, SYMLINK_MODE, parse_id},
    names::{self, MAX_DEPTH, Special},
    objects::Objects,
    store::Store,
    tree::File,
};

/// A mode and an id.
type Version = (u32, BlobId);

struct Change<'a> {
    path: &'a [u8],
    from: Option<Version>,
    to: Option<Version>,
}

struct Rewind<'a> {
    workspace: &'a Path,
    store: &'a Store,
    files: &'a mut Files,
    objects: Objects,
    left_alone: BTreeSet<Vec<u8>>,
}

/// Gives the paths that it left alone although they are not as in `target`. `files` must be in step
/// with `present`. A path that fails does not hold up the others.
pub fn apply(
    workspace: &Path,
    store: &Store,
    files: &mut Files,
    present: &CommitId,
    target: &CommitId,
) -> Result<BTreeSet<Vec<u8>>> {
    let trees = [store.tree_of(present)?, store.tree_of(target)?];
    let listing = store.git("diff-tree").args(["-r", "-z", "--raw"]).args(trees).run()?;
    let fields: Vec<_> = listing.split(|&byte| byte == 0).collect();
    let mut changes: Vec<_> = fields.chunks_exact(2).filter_map(|pair| change(pair[0], pair[1])).collect();
    let left_alone = files.outdated().into_iter().collect();
    let mut rewind = Rewind { workspace, store, files, objects: Objects::of(store, None)?, left_alone };

    // The files of a submodule that is checked out are not in a checkpoint that has its gitlink.
    let gitlinks = changes.iter().filter(|change| matches!(change.to, Some((GITLINK_MODE, _))));
    let checked_out: Vec<_> = gitlinks
        .map(|change| [change.path, b"/"].concat())
        .filter(|path| rewind.open(path, false).is_ok_and(|(dir, _)| disk::lstat(&dir, ".git").is_ok()))
        .collect();
    changes.retain(|change| !checked_out.iter().any(|submodule| change.path.starts_with(submodule)));

    // Removals come first, to make way.
    changes.sort_by_key(|change| change.to.is_some());
    let mut failures = Vec::new();
    for change in &changes {
        failures.extend(rewind.make(change).err().map(|failure| (change.path, failure)));
    }
    let removed = changes.iter().filter(|change| change.to.is_none()).map(|change| change.path);
    let parents =
        removed.flat_map(|path| (0..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..at]));
    let written: BTreeSet<_> =
        changes.iter().filter(|change| change.to.is_some()).map(|change| change.path).collect();
    for path in parents.collect::<BTreeSet<_>>().difference(&written).collect::<Vec<_>>().into_iter().rev() {
        let _ =
            rewind.open(path, false).and_then(|(dir, name)| unlinkat(dir, name, UnlinkatFlags::RemoveDir));
    }
    match failures.first() {
        None => Ok(rewind.left_alone),
        Some((path, failure)) => {
            let (path, count) = (String::from_utf8_lossy(path), failures.len());
            Err(Failure::Incomplete(format!(
                "{count} of the paths could not be written, such as {path}: {failure}"
            )))
        }
    }
}

/// From `:MODE MODE ID ID STATUS`.
fn change<'a>(record: &[u8], path: &'a [u8]) -> Option<Change<'a>> {
    let fields: Vec<_> = str::from_utf8(record.get(1..)?).ok()?.split(' ').collect();
    let version = |side: usize| {
        let mode = u32::from_str_radix(fields.get(side)?, 8).ok().filter(|&mode| mode != 0)?;
        Some((mode, parse_id(fields.get(side + 2)?)?))
    };
    let is_allowed =
        |name: &[u8]| !matches!(name, b"" | b"." | b"..") && names::special(name) != Some(Special::Git);
    path.split(|&byte| byte == b'/').all(is_allowed).then(|| Change {
        path,
        from: version(0),
        to: version(1),
    })
}

impl Rewind<'_> {
    fn make(&mut self, change: &Change) -> Result<()> {
        let skipped = self.files.is_skipped(change.path);
        let (dir, name) = match self.open(change.path, change.to.is_some()) {
            // What is in the way was never saved.
            Err(error) if disk::was_replaced(error) => {
                return self.leave(change, change.to.is_some() || skipped);
            }
            opened => opened?,
        };
        let dir = dir.as_fd();
        let mut permissions = None;
        match disk::lstat(dir, name) {
            Err(Errno::ENOENT) if change.to.is_none() => return self.leave(change, skipped),
            Err(Errno::ENOENT) => {}
            Err(error) => return Err(error.into()),
            Ok(stat) if disk::kind(&stat) == SFlag::S_IFDIR => {
                if matches!(change.to, Some((GITLINK_MODE, _))) {
                    let checked_out = disk::lstat(dir, &[name, b"/.git"].concat()[..]).is_ok();
                    return self.leave(change, checked_out || change.from.is_some());
                }
                if !remove_if_hollow(dir, name, 0) {
                    return self.leave(change, change.to.is_some());
                }
            }
            Ok(stat) if !self.files.is_saved(self.store, dir, change.path, &stat)? => {
                let same = match change.to {
                    Some((mode, blob)) if [SFlag::S_IFREG, SFlag::S_IFLNK].contains(&disk::kind(&stat)) => {
                        self.files.has_content(
                            self.store,
                            dir,
                            change.path,
                            &stat,
                            File::unread(mode, blob),
                        )?
                    }
                    _ => false,
                };
                return self.leave(change, !same);
            }
            Ok(stat) => match change.to {
                None | Some((GITLINK_MODE, _)) => unlinkat(dir, name, UnlinkatFlags::NoRemoveDir)?,
                Some((mode, blob)) if disk::kind(&stat) == SFlag::S_IFREG && mode != SYMLINK_MODE => {
                    let bits = with_mode(stat.st_mode, mode);
                    // The live file may hold a credential that the saved one lacks.
                    if change.from.is_some_and(|(_, saved)| saved == blob) {
                        return Ok(fchmod(disk::open_file(dir, name)?.0, bits)?);
                    }
                    permissions = Some(bits);
                }
                Some(_) => {}
            },
        }
        match change.to {
            None => Ok(()),
            Some((GITLINK_MODE, _)) => Ok(mkdirat(dir, name, Mode::from_bits_truncate(0o777))?),
            Some(version) => self.write(dir, name, version, permissions),
        }
    }

    /// Makes no change, and notes the path if it `differs` from the target's.
    fn leave(&mut self, change: &Change, differs: bool) -> Result<()> {
        self.left_alone.extend(differs.then(|| change.path.to_vec()));
        Ok(())
    }

    /// Through a draft, so that a full disk leaves the file as it was and a hard link is not written through.
    fn write(
        &mut self,
        dir: BorrowedFd,
        name: &[u8],
        (mode, blob): Version,
        permissions: Option<Mode>,
    ) -> Result<()> {
        let draft = format!(".berth-{}-{}", std::process::id(), hex::encode(blob));
        let draft = draft.as_str();
        let written = if mode == SYMLINK_MODE {
            symlinkat(self.objects.read(&blob)?.as_slice(), dir, draft)?;
            Ok(())
        } else {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut file =
                fs::File::from(openat(dir, draft, flags, permissions.unwrap_or(with_mode(0o666, mode)))?);
            self.objects.stream(&blob, |content, _| {
                io::copy(content, &mut file)?;
                Ok(permissions.map_or(Ok(()), |bits| fchmod(&file, bits))?)
            })
        };
        let written = written.and_then(|()| Ok(renameat(dir, draft, dir, name)?));
        if written.is_err() {
            let _ = unlinkat(dir, draft, UnlinkatFlags::NoRemoveDir);
        }
        written
    }

    /// The directory that `path` is in, and its name there.
    fn open<'p>(&self, path: &'p [u8], create: bool) -> nix::Result<(Dir, &'p [u8])> {
        let mut names = path.split(|&byte| byte == b'/');
        let last = names.next_back().unwrap_or_default();
        let mut dir = disk::open_directory(AT_FDCWD, self.workspace)?;
        for name in names {
            if create && disk::lstat(&dir, name) == Err(Errno::ENOENT) {
                mkdirat(&dir, name, Mode::from_bits_truncate(0o777))?;
            }
            dir = disk::open_directory(&dir, name)?;
        }
        Ok((dir, last))
    }
}

/// `bits`, executable for those who may read or for nobody, as git's `mode` says.
fn with_mode(bits: u32, mode: u32) -> Mode {
    let executable = if mode == EXECUTABLE_MODE { (bits & 0o444) >> 2 | 0o100 } else { 0 };
    Mode::from_bits_truncate(bits & 0o666 | executable)
}

/// Removes a directory that holds nothing but directories, and tells whether it is gone.
fn remove_if_hollow(parent: BorrowedFd, name: &[u8], depth: usize) -> bool {
    let Ok(mut dir) = disk::open_directory(parent, name) else { return false };
    depth < MAX_DEPTH
        && name != b".git"
        && disk::list(&mut dir)
            .is_ok_and(|names| names.iter().all(|name| remove_if_hollow(dir.as_fd(), name, depth + 1)))
        && unlinkat(parent, name, UnlinkatFlags::RemoveDir).is_ok()
}
