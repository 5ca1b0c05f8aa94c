//! Opening a file that an agent has named, without leaving the workspace.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Component, Path},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2},
    sys::stat::Mode,
};

/// Opens a regular file by a relative path with no `..` and no symlink in it.
pub fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    // Opening a FIFO or a terminal must not wait or take it over.
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_NOFOLLOW;
    let root = open(root, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
    let beneath = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
    let file = File::from(match openat2(&root, path, OpenHow::new().flags(flags).resolve(beneath)) {
        // gVisor, an old kernel or an old seccomp profile. One name at a time is as strict.
        Err(Errno::ENOSYS | Errno::EPERM) => {
            path.components().try_fold(root, |parent: OwnedFd, step| match step {
                Component::Normal(name) => openat(&parent, name, flags, Mode::empty()),
                _ => Err(Errno::EXDEV),
            })?
        }
        opened => opened?,
    });
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}
