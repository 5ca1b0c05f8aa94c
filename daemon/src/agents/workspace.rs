//! Opening a file that an agent has named, without leaving the workspace.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Component, Path},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open, openat},
    sys::stat::Mode,
};

/// Opens a regular file by a relative path with no `..` and no symlink in it.
pub fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    // Opening a FIFO or a terminal must not wait or take it over.
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_NOFOLLOW;
    let root = open(root, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
    let by_steps = |root| {
        path.components().try_fold(root, |parent: OwnedFd, step| match step {
            Component::Normal(name) => openat(&parent, name, flags, Mode::empty()),
            _ => Err(Errno::EXDEV),
        })
    };
    #[cfg(target_os = "linux")]
    let file = {
        use nix::fcntl::{OpenHow, ResolveFlag, openat2};
        let beneath = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
        File::from(match openat2(&root, path, OpenHow::new().flags(flags).resolve(beneath)) {
            // gVisor, an old kernel or an old seccomp profile. One name at a time is as strict.
            Err(Errno::ENOSYS | Errno::EPERM) => by_steps(root)?,
            opened => opened?,
        })
    };
    #[cfg(not(target_os = "linux"))]
    let file = File::from(by_steps(root)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}
