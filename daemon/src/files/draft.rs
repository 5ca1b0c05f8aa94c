//! What is on its way into or out of the workspace.
//!
//! A rename works only within one mount, so it has to wait in the workspace itself: without a name
//! where that is possible, and otherwise at the top, under a name that checkpoints pass over.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat},
    sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat},
    unistd::{UnlinkatFlags, linkat, unlinkat},
};

use super::place::{Name, Workspace, open_directory};

const PREFIX: &str = ".berth-draft-";
const DIGITS: usize = 32;
const PRIVATE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR);
/// How deep a purge goes at a time, since each level takes stack and a descriptor.
const PURGE_DEPTH: usize = 16;

/// Whether a name at the top of the workspace is a draft's.
pub fn is_draft(name: &[u8]) -> bool {
    let digits = name.strip_prefix(PREFIX.as_bytes());
    digits.is_some_and(|digits| digits.len() == DIGITS && digits.iter().all(u8::is_ascii_hexdigit))
}

fn new_name() -> Name {
    let random = RandomState::new();
    format!("{PREFIX}{:016x}{:016x}", random.hash_one(0), random.hash_one(1)).into_bytes()
}

/// A file that is being uploaded. Dropping it leaves nothing behind.
pub struct Draft {
    pub file: File,
    root: OwnedFd,
    name: Option<Name>,
}

impl Draft {
    pub fn new(workspace: &Workspace) -> nix::Result<Self> {
        let flags = OFlag::O_WRONLY | OFlag::O_CLOEXEC | OFlag::O_TMPFILE;
        let root = open_directory(workspace.root(), b".")?;
        match openat(&root, ".", flags, PRIVATE) {
            Ok(file) => Ok(Self { file: file.into(), root, name: None }),
            Err(_) => Self::named(root),
        }
    }

    /// For a file system that has no files without a name.
    fn named(root: OwnedFd) -> nix::Result<Self> {
        let (name, flags) = (new_name(), OFlag::O_WRONLY | OFlag::O_CLOEXEC | OFlag::O_CREAT | OFlag::O_EXCL);
        Ok(Self { file: openat(&root, &name[..], flags, PRIVATE)?.into(), root, name: Some(name) })
    }

    /// Gives it its real name in one step, in place of whatever has that name.
    pub fn replace(&mut self, parent: impl AsFd, name: &[u8]) -> nix::Result<()> {
        if self.name.is_none() {
            let own = new_name();
            self.link(&self.root, &own)?;
            self.name = Some(own);
        }
        renameat(&self.root, self.name.as_deref().unwrap_or_default(), parent, name)?;
        self.name = None;
        Ok(())
    }

    /// The same, but it fails with `EEXIST` if the name is taken.
    pub fn create(&mut self, parent: impl AsFd, name: &[u8]) -> nix::Result<()> {
        self.link(parent, name)?;
        self.unlink();
        Ok(())
    }

    fn link(&self, parent: impl AsFd, name: &[u8]) -> nix::Result<()> {
        let Some(own) = &self.name else {
            let open = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            return linkat(AT_FDCWD, open.as_str(), parent, name, AtFlags::AT_SYMLINK_FOLLOW);
        };
        linkat(&self.root, &own[..], parent, name, AtFlags::empty())
    }

    fn unlink(&mut self) {
        if let Some(name) = self.name.take() {
            let _ = unlinkat(&self.root, &name[..], UnlinkatFlags::NoRemoveDir);
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.unlink();
    }
}

/// Takes a whole tree out of its place in one step, and gives the name to [`purge`] it by.
pub fn set_aside(workspace: &Workspace, parent: impl AsFd, name: &[u8]) -> nix::Result<Name> {
    let aside = new_name();
    renameat(parent, name, workspace.root(), &aside[..])?;
    Ok(aside)
}

pub fn all(workspace: &Workspace) -> Vec<Name> {
    let Ok(mut root) = open_directory(workspace.root(), b".").and_then(Dir::from_fd) else {
        return Vec::new();
    };
    let names = root.iter().map_while(Result::ok).map(|entry| entry.file_name().to_bytes().to_vec());
    names.filter(|name| is_draft(name)).collect()
}

/// Removes these drafts, however deep they go. It follows no symlink.
pub fn purge(workspace: &Workspace, mut drafts: Vec<Name>) {
    while let Some(name) = drafts.pop() {
        if let Err(error) = remove(workspace, workspace.root(), &name, 0, &mut drafts) {
            tracing::warn!(%error, "some deleted files stay on the disk until the daemon starts again");
        }
    }
}

fn remove(
    workspace: &Workspace,
    parent: BorrowedFd,
    name: &[u8],
    depth: usize,
    later: &mut Vec<Name>,
) -> nix::Result<()> {
    match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => {}
        Err(Errno::ENOENT) => return Ok(()),
        removed => return removed,
    }
    let directory = open_directory(parent, name).or_else(|_| {
        fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink)?;
        open_directory(parent, name)
    })?;
    // Go's module cache, for one, makes its directories read-only.
    fchmod(&directory, Mode::S_IRWXU)?;
    if depth == PURGE_DEPTH {
        later.push(set_aside(workspace, parent, name)?);
        return Ok(());
    }
    for entry in Dir::from_fd(open_directory(&directory, b".")?)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if !matches!(name, b"." | b"..") {
            remove(workspace, directory.as_fd(), name, depth + 1, later)?;
        }
    }
    unlinkat(parent, name, UnlinkatFlags::RemoveDir)
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    #[test]
    fn a_draft_that_needs_a_name_lands_whole_or_leaves_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let workspace = Workspace::open(directory.path()).unwrap();
        let draft = |text: &str| {
            let mut draft = Draft::named(open_directory(workspace.root(), b".").unwrap()).unwrap();
            draft.file.write_all(text.as_bytes()).unwrap();
            assert_eq!(all(&workspace).len(), 1);
            draft
        };
        drop(draft("broken off"));
        draft("first").create(workspace.root(), b"file").unwrap();
        assert_eq!(draft("second").create(workspace.root(), b"file"), Err(Errno::EEXIST));
        draft("third").replace(workspace.root(), b"file").unwrap();
        assert_eq!(fs::read_to_string(directory.path().join("file")).unwrap(), "third");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
