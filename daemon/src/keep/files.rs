//! Reading `keep` paths from the workspace and writing them back, following no symlink.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    path::Path,
};

use berth_protocol::{
    api::{LeftOut, LeftOutReason},
    tunnel::MAX_KEPT_BYTES,
};
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AtFlags, OFlag, open, openat, readlinkat},
    sys::stat::{Mode, SFlag, fchmod, fstat, fstatat, mkdirat},
    unistd::symlinkat,
};

use super::archive::{self, Entries, Entry, Kind};

const ROOM: usize = MAX_KEPT_BYTES - archive::HEADER_BYTES;
const MAX_DEPTH: usize = 64;
const READ: OFlag = OFlag::O_CLOEXEC.union(OFlag::O_NOFOLLOW).union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY);
const DIRECTORY: OFlag = READ.union(OFlag::O_DIRECTORY);

/// What to keep now. A root that cannot be kept is named, and stays as it was in `earlier`.
pub fn gather(workspace: &Path, roots: &[String], earlier: &Entries) -> (Entries, Vec<LeftOut>) {
    let mut roots: Vec<_> = roots.iter().filter(|root| archive::is_confined(root.as_bytes())).collect();
    roots.sort_by(|a, b| a.split('/').cmp(b.split('/')));
    roots.dedup_by(|inner, outer| archive::is_within(inner.as_bytes(), outer));

    let mut versions: Vec<_> =
        roots.iter().map(|root| (*root, archive::below(earlier, root), read(workspace, root))).collect();
    let mut used: usize = versions.iter().map(|(_, old, _)| archive::size(old)).sum();
    // What has grown least goes first, so that the blame falls on what has grown most.
    versions.sort_by_cached_key(|(_, old, new)| {
        new.as_ref().map_or(0, archive::size).cast_signed() - archive::size(old).cast_signed()
    });
    let (mut entries, mut left_out) = (Entries::new(), Vec::new());
    for (root, old, new) in versions {
        used -= archive::size(&old);
        let fitting = |new| Some(new).filter(|new| used + archive::size(new) <= ROOM);
        let chosen = new.and_then(|new| fitting(new).ok_or(LeftOutReason::TooLarge));
        let chosen = chosen.unwrap_or_else(|reason| {
            left_out.push(LeftOut { path: root.clone(), reason });
            old
        });
        used += archive::size(&chosen);
        entries.extend(chosen);
    }
    (entries, left_out)
}

fn read(workspace: &Path, root: &str) -> Result<Entries, LeftOutReason> {
    let mut reading = Reading { entries: Entries::new(), room: ROOM };
    let read = parent_of(workspace, root.as_bytes(), false)
        .and_then(|(parent, name)| reading.add(parent.as_fd(), name, root.as_bytes(), 0));
    match read {
        Ok(()) | Err(Errno::ENOENT) => Ok(reading.entries),
        Err(Errno::EFBIG) => Err(LeftOutReason::TooLarge),
        Err(_) => Err(LeftOutReason::Unreadable),
    }
}

struct Reading {
    entries: Entries,
    room: usize,
}

impl Reading {
    fn add(&mut self, parent: BorrowedFd, name: &[u8], path: &[u8], depth: usize) -> nix::Result<()> {
        let stat = fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        let (kind, content) = match format(stat.st_mode) {
            SFlag::S_IFREG => (Kind::File, self.content(parent, name)?),
            SFlag::S_IFLNK => (Kind::Symlink, readlinkat(parent, name)?.into_vec()),
            SFlag::S_IFDIR if depth == MAX_DEPTH => return Err(Errno::EFBIG),
            SFlag::S_IFDIR => (Kind::Directory, Vec::new()),
            // A socket or a FIFO means nothing on another machine.
            _ => return Ok(()),
        };
        self.room = self.room.checked_sub(archive::overhead(path) + content.len()).ok_or(Errno::EFBIG)?;
        self.entries.insert(path.to_vec(), Entry { kind, mode: (stat.st_mode & 0o777) as u16, content });
        if kind != Kind::Directory {
            return Ok(());
        }
        let directory = openat(parent, name, DIRECTORY, Mode::empty())?;
        for child in Dir::openat(&directory, ".", DIRECTORY, Mode::empty())?.iter() {
            let child = child?;
            let name = child.file_name().to_bytes();
            if !matches!(name, b"." | b"..") {
                match self.add(directory.as_fd(), name, &[path, b"/", name].concat(), depth + 1) {
                    Ok(()) | Err(Errno::ENOENT) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn content(&self, parent: BorrowedFd, name: &[u8]) -> nix::Result<Vec<u8>> {
        let file = openat(parent, name, READ, Mode::empty())?;
        let stat = fstat(&file)?;
        if format(stat.st_mode) != SFlag::S_IFREG {
            return Err(Errno::EINVAL);
        }
        if stat.st_size.unsigned_abs() > self.room as u64 {
            return Err(Errno::EFBIG);
        }
        let mut content = Vec::new();
        File::from(file).take(self.room as u64 + 1).read_to_end(&mut content).map_err(|_| Errno::EIO)?;
        Ok(content)
    }
}

/// Writes the entries where nothing is yet. What the repository has at such a path is tracked, and
/// may be the owner's newer work.
pub fn put_back(workspace: &Path, entries: &Entries) -> io::Result<()> {
    let mut directories = Vec::new();
    for (path, entry) in entries {
        match put(workspace, path, entry) {
            Ok(()) if entry.kind == Kind::Directory => directories.push((path, entry.mode)),
            Ok(()) => {}
            Err(error) if is_taken(&error) => {}
            Err(error) => return Err(error),
        }
    }
    // Last, and from the inside out, since a mode may forbid writing.
    for (path, mode) in directories.into_iter().rev() {
        let (parent, name) = parent_of(workspace, path, false)?;
        let directory = openat(parent, name, DIRECTORY, Mode::empty())?;
        // On a Kubernetes volume every directory inherits this bit.
        let inherited = Mode::from_bits_truncate(fstat(&directory)?.st_mode) & Mode::S_ISGID;
        fchmod(directory, Mode::from_bits_truncate(mode.into()) | inherited)?;
    }
    Ok(())
}

fn put(workspace: &Path, path: &[u8], entry: &Entry) -> io::Result<()> {
    let (parent, name) = parent_of(workspace, path, true)?;
    match entry.kind {
        Kind::Directory => mkdirat(parent, name, Mode::S_IRWXU)?,
        Kind::Symlink => symlinkat(&entry.content[..], parent, name)?,
        Kind::File => {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut file = File::from(openat(parent, name, flags, Mode::S_IRUSR)?);
            file.write_all(&entry.content)?;
            fchmod(file, Mode::from_bits_truncate(entry.mode.into()))?;
        }
    }
    Ok(())
}

fn is_taken(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EEXIST | Errno::ENOTDIR | Errno::ELOOP))
}

/// The directory that holds `path`, and its name there.
fn parent_of<'a>(workspace: &Path, path: &'a [u8], create: bool) -> nix::Result<(OwnedFd, &'a [u8])> {
    let mut parts = path.split(|&byte| byte == b'/');
    let name = parts.next_back().unwrap_or_default();
    let mut parent = open(workspace, DIRECTORY, Mode::empty())?;
    for part in parts {
        if create {
            match mkdirat(&parent, part, Mode::from_bits_truncate(0o755)) {
                Ok(()) | Err(Errno::EEXIST) => {}
                Err(error) => return Err(error),
            }
        }
        parent = openat(&parent, part, DIRECTORY, Mode::empty())?;
    }
    Ok((parent, name))
}

fn format(mode: u32) -> SFlag {
    SFlag::from_bits_truncate(mode) & SFlag::S_IFMT
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn roots(roots: &[&str]) -> Vec<String> {
        roots.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn no_symlink_is_followed_in_reading_or_writing() {
        let [old, new, outside] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        fs::write(outside.path().join("secret"), "outside").unwrap();
        symlink(outside.path(), old.path().join("link")).unwrap();
        symlink(outside.path(), old.path().join("through")).unwrap();
        fs::create_dir(old.path().join("config")).unwrap();
        fs::write(old.path().join("config/local"), "inside").unwrap();

        let wanted = roots(&["link", "through/secret", "config/local", "absent/file"]);
        let (entries, left_out) = gather(old.path(), &wanted, &Entries::new());
        assert_eq!(entries.keys().collect::<Vec<_>>(), [&b"config/local"[..], b"link"]);
        assert_eq!(left_out, [LeftOut { path: "through/secret".into(), reason: LeftOutReason::Unreadable }]);

        symlink(outside.path(), new.path().join("config")).unwrap();
        put_back(new.path(), &entries).unwrap();
        assert_eq!(fs::read_link(new.path().join("link")).unwrap(), outside.path());
        assert!(!outside.path().join("local").exists());
    }

    #[test]
    fn the_path_that_outgrows_the_limit_keeps_its_earlier_copy_and_the_others_go_on() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, length| fs::write(dir.path().join(name), vec![b'x'; length]).unwrap();
        let wanted = roots(&["a", "b", "b/nested", "a"]);
        write("a", 1);
        write("b", 1 << 20);
        let (earlier, _) = gather(dir.path(), &wanted, &Entries::new());

        let exactly = ROOM - 2 * archive::overhead(b"a") - (1 << 20) - 1;
        write("b", (1 << 20) + 1);
        write("a", exactly);
        let (entries, left_out) = gather(dir.path(), &wanted, &earlier);
        assert_eq!((archive::encode(&entries).len(), left_out), (MAX_KEPT_BYTES, Vec::new()));

        write("a", exactly + 1);
        let (entries, left_out) = gather(dir.path(), &wanted, &earlier);
        assert_eq!(left_out, [LeftOut { path: "a".into(), reason: LeftOutReason::TooLarge }]);
        let lengths: Vec<_> = entries.values().map(|entry| entry.content.len()).collect();
        assert_eq!(lengths, [1, (1 << 20) + 1]);
    }
}
