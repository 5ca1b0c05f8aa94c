//! Finding where a path leads, without ever leaving the workspace.
//!
//! The kernel is never asked to follow a symlink or `..`: they are worked out here, as text. So a
//! link that a command swaps in meanwhile makes the call fail, and cannot redirect it.

use std::{
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, open, openat, openat2, readlinkat},
    sys::stat::{FileStat, Mode, SFlag, fstatat},
};

use super::{draft::is_draft, refusal::Refusal};

/// The limits of what a checkpoint saves.
const MAX_DEPTH: usize = 200;
const MAX_PATH_BYTES: usize = 4000;
const MAX_NAME_BYTES: usize = 255;
/// How many symlinks and `..` one path may go through.
const MAX_DETOURS: usize = 100;
/// Opening a FIFO or a terminal that was swapped in must not wait or take it over.
const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_CLOEXEC).union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY);

pub type Name = Vec<u8>;

pub struct Workspace {
    path: PathBuf,
    root: OwnedFd,
}

/// Where a path leads.
pub struct Place {
    /// The deepest directory on the way that exists.
    pub parent: OwnedFd,
    /// The directories that are yet to be made below it.
    pub missing: Vec<Name>,
    /// `.` for the workspace itself.
    pub name: Name,
    /// What is there.
    pub found: Option<FileStat>,
    /// All of it, from the root and through no symlink.
    pub path: Name,
}

/// What to do when the path ends in a symlink.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Follow,
    Keep,
}

impl Workspace {
    pub fn open(path: &Path) -> nix::Result<Self> {
        Ok(Self { path: path.to_owned(), root: open(path, READ | OFlag::O_DIRECTORY, Mode::empty())? })
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    pub fn locate(&self, path: &str, link: Link) -> Result<Place, Refusal> {
        // Real directories, from the root to `parent`; and the names that are left, the next one last.
        let (mut behind, mut ahead) = (Vec::<Name>::new(), Vec::new());
        self.turn_to(path.as_bytes(), &mut behind, &mut ahead)?;
        let (mut parent, mut detours) = (self.descend(&behind)?, 0);
        loop {
            let name = ahead.pop().or_else(|| behind.is_empty().then(|| b".".to_vec()));
            let Some(name) = name else {
                // It ends in a directory that has been entered, which is to be named from above.
                ahead.extend(behind.pop());
                parent = self.descend(&behind)?;
                detours = counted(detours)?;
                continue;
            };
            if name == b".." {
                behind.pop().ok_or_else(Refusal::outside)?;
                (parent, detours) = (self.descend(&behind)?, counted(detours)?);
                continue;
            }
            if behind.is_empty() && is_draft(&name) {
                return Err(Refusal::new(
                    "invalid_path",
                    "That name is of the kind that uploads use. Choose another.",
                ));
            }
            check_length(behind.iter().chain([&name]))?;
            let found = match lstat(&parent, &name) {
                Err(Errno::ENOENT) if !ahead.iter().any(|name| name == b"..") => {
                    let mut missing: Vec<_> = [name].into_iter().chain(ahead.into_iter().rev()).collect();
                    check_length(behind.iter().chain(&missing))?;
                    let path = [&behind[..], &missing[..]].concat().join(&b'/');
                    let name = missing.pop().unwrap_or_default();
                    return Ok(Place { parent, missing, name, found: None, path });
                }
                found => found?,
            };
            if kind(&found) == SFlag::S_IFLNK && (link == Link::Follow || !ahead.is_empty()) {
                let target = readlinkat(&parent, &name[..])?.into_vec();
                self.turn_to(&target, &mut behind, &mut ahead)?;
                (parent, detours) = (self.descend(&behind)?, counted(detours)?);
            } else if ahead.is_empty() {
                behind.push(name.clone());
                let path = behind.join(&b'/');
                return Ok(Place { parent, missing: Vec::new(), name, found: Some(found), path });
            } else {
                parent = open_directory(&parent, &name)?;
                behind.push(name);
            }
        }
    }

    /// Puts `path` in front of what is left to walk.
    fn turn_to(&self, path: &[u8], behind: &mut Vec<Name>, ahead: &mut Vec<Name>) -> Result<(), Refusal> {
        let relative = match path.strip_prefix(self.path.as_os_str().as_bytes()) {
            Some(rest @ ([] | [b'/', ..])) => {
                behind.clear();
                rest
            }
            _ if path.starts_with(b"/") => return Err(Refusal::outside()),
            _ => path,
        };
        let names = relative.rsplit(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        ahead.extend(names.map(<[u8]>::to_vec));
        Ok(())
    }

    fn descend(&self, names: &[Name]) -> nix::Result<OwnedFd> {
        names.iter().try_fold(open_directory(&self.root, b".")?, |parent, name| open_directory(parent, name))
    }
}

fn counted(detours: usize) -> nix::Result<usize> {
    if detours < MAX_DETOURS { Ok(detours + 1) } else { Err(Errno::ELOOP) }
}

fn check_length<'a>(names: impl Iterator<Item = &'a Name>) -> nix::Result<()> {
    let mut bytes = 0;
    for (depth, name) in names.enumerate() {
        bytes += name.len() + usize::from(depth > 0);
        if depth > MAX_DEPTH || bytes > MAX_PATH_BYTES || name.len() > MAX_NAME_BYTES {
            return Err(Errno::ENAMETOOLONG);
        }
    }
    Ok(())
}

pub fn open_directory(parent: impl AsFd, name: &[u8]) -> nix::Result<OwnedFd> {
    open_in(parent, name, OFlag::O_DIRECTORY)
}

/// Opens one name for reading, unless it is a symlink.
pub fn open_in(parent: impl AsFd, name: &[u8], flags: OFlag) -> nix::Result<OwnedFd> {
    let flags = READ | OFlag::O_NOFOLLOW | flags;
    let beneath = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
    match openat2(&parent, name, OpenHow::new().flags(flags).resolve(beneath)) {
        // gVisor, an old kernel or an old seccomp profile. For a single name this is as strict.
        Err(Errno::ENOSYS | Errno::EPERM) if name != b".." && !name.contains(&b'/') => {
            openat(&parent, name, flags, Mode::empty())
        }
        opened => opened,
    }
}

pub fn lstat(parent: impl AsFd, name: &[u8]) -> nix::Result<FileStat> {
    fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW)
}

pub fn kind(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use nix::sys::stat::fstat;

    use super::*;

    #[test]
    fn any_path_through_any_symlinks_leads_where_the_kernel_says_it_does() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut path = |longest| {
            let names =
                (0..random.usize(1..=longest)).map(|_| ["a", "b", "f", "l", "m", ".."][random.usize(..6)]);
            names.collect::<Vec<_>>().join("/")
        };
        let (mut inside, mut outside) = (0, 0);
        for _ in 0..50 {
            let scratch = tempfile::tempdir().unwrap();
            for directory in ["", "a", "b", "a/b"].map(|name| scratch.path().join(name)) {
                fs::create_dir_all(&directory).unwrap();
                fs::write(directory.join("f"), "").unwrap();
                ["l", "m"].iter().for_each(|link| symlink(path(2), directory.join(link)).unwrap());
            }
            let workspace = Workspace::open(scratch.path()).unwrap();
            for path in (0..200).map(|_| path(4)) {
                let how = OpenHow::new().flags(READ).resolve(ResolveFlag::RESOLVE_BENEATH);
                let expected = openat2(workspace.root(), path.as_str(), how).and_then(fstat);
                let found = workspace.locate(&path, Link::Follow).map(|place| place.found);
                match (expected, found) {
                    // The kernel gives up on `..` while anything on the host is being renamed.
                    (Err(Errno::EAGAIN), _) => {}
                    (Ok(expected), Ok(Some(found))) if found.st_ino == expected.st_ino => inside += 1,
                    (Err(Errno::EXDEV), Err(Refusal::Fault(it))) if it.code == "outside_workspace" => {
                        outside += 1
                    }
                    (Err(error), Ok(None) | Err(_)) if error != Errno::EXDEV => {}
                    differing => panic!("{path}: {differing:?}"),
                }
            }
        }
        assert!(inside > 500 && outside > 500, "{inside} {outside}");
    }
}
