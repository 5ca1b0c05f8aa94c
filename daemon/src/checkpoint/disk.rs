//! Opening what someone else may swap at any moment for a symlink, a FIFO or nothing.

use std::{collections::BTreeSet, fs::File, io::Read, os::fd::AsFd};

use nix::{
    NixPath,
    dir::Dir,
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat},
    sys::stat::{FileStat, Mode, SFlag, fstat, fstatat},
};

const READ: OFlag = OFlag::O_RDONLY
    .union(OFlag::O_CLOEXEC)
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_NONBLOCK)
    .union(OFlag::O_NOCTTY);

pub fn lstat(parent: impl AsFd, name: &(impl NixPath + ?Sized)) -> nix::Result<FileStat> {
    fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW)
}

pub fn kind(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

pub fn open_directory(parent: impl AsFd, name: &(impl NixPath + ?Sized)) -> nix::Result<Dir> {
    Dir::openat(parent, name, READ | OFlag::O_DIRECTORY, Mode::empty())
}

pub fn list(dir: &mut Dir) -> nix::Result<BTreeSet<Box<[u8]>>> {
    let names = dir.iter().map(|entry| Ok(Box::<[u8]>::from(entry?.file_name().to_bytes())));
    names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))).collect()
}

/// Opens what was a regular file when the caller looked.
pub fn open_file(parent: impl AsFd, name: &(impl NixPath + ?Sized)) -> nix::Result<(File, FileStat)> {
    let file = openat(parent, name, READ, Mode::empty())?;
    let stat = fstat(&file)?;
    if kind(&stat) == SFlag::S_IFREG { Ok((file.into(), stat)) } else { Err(Errno::EINVAL) }
}

/// The start of a regular file, if there is one and it can be read.
pub fn read_start(parent: impl AsFd, name: &(impl NixPath + ?Sized), limit: u64) -> Option<Vec<u8>> {
    lstat(&parent, name).ok().filter(|stat| kind(stat) == SFlag::S_IFREG)?;
    let mut bytes = Vec::new();
    open_file(parent, name).ok()?.0.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Whether the error means that the entry went, or became another kind, after the caller looked.
pub fn was_replaced(error: Errno) -> bool {
    matches!(error, Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENXIO | Errno::EINVAL)
}
