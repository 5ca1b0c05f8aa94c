//! Learning from inotify which paths a scan has to look at. It only saves time: whatever it
//! misses, the next full scan finds.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor},
};

use super::{names::MAX_DEPTH, tree::Dirty};

const CHANGES: Flags = Flags::IN_MODIFY
    .union(Flags::IN_CLOSE_WRITE)
    .union(Flags::IN_ATTRIB)
    .union(Flags::IN_CREATE)
    .union(Flags::IN_DELETE)
    .union(Flags::IN_MOVE)
    .union(Flags::IN_ONLYDIR)
    .union(Flags::IN_DONT_FOLLOW);
/// A writer can fill the queue as fast as it is read. Past this many events, scan everything.
const MAX_EVENTS: usize = 50_000;

pub struct Watcher {
    workspace: PathBuf,
    inotify: Option<Inotify>,
    places: HashMap<WatchDescriptor, Place>,
    /// During a full scan, the places that it has not come to yet.
    unvisited: HashMap<WatchDescriptor, Place>,
    exhausted: bool,
}

enum Place {
    /// By its path in the workspace.
    Directory(Vec<u8>),
    Repository,
}

impl Watcher {
    pub fn new(workspace: PathBuf) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        Self { workspace, inotify, places: HashMap::new(), unvisited: HashMap::new(), exhausted: false }
    }

    /// Is readable while events wait.
    pub fn descriptor(&self) -> Option<OwnedFd> {
        self.inotify.as_ref()?.as_fd().try_clone_to_owned().ok()
    }

    /// Whether some changes go unnoticed, because the kernel grants no more watches.
    pub fn is_blind(&self) -> bool {
        self.inotify.is_none() || self.exhausted
    }

    /// Marks what has changed in the workspace, and tells whether its repository has.
    pub fn drain(&mut self, dirty: &mut Dirty) -> bool {
        let Some(inotify) = &self.inotify else { return true };
        let mut repository = false;
        let events = std::iter::from_fn(|| inotify.read_events().ok()).flatten();
        for (count, event) in events.enumerate() {
            if count == MAX_EVENTS || event.mask.contains(Flags::IN_Q_OVERFLOW) {
                *dirty = Dirty::All;
                return true;
            }
            let name = event.name.as_deref().unwrap_or_default().as_bytes();
            match self.places.get(&event.wd) {
                Some(_) if event.mask.contains(Flags::IN_IGNORED) => drop(self.places.remove(&event.wd)),
                Some(Place::Directory(path)) if name == b".git" => repository |= path.is_empty(),
                Some(Place::Directory(path)) => dirty.mark(&[path, b"/".as_slice(), name].concat()),
                Some(Place::Repository) => repository |= !name.ends_with(b".lock"),
                None => {}
            }
        }
        repository
    }

    /// Call before listing the directory, so that no change falls in between.
    pub fn watch_directory(&mut self, path: &[u8]) {
        self.watch(&self.workspace.join(OsStr::from_bytes(path)), Place::Directory(path.to_vec()));
    }

    /// Watches where git keeps the index, the refs and the marks of an unfinished operation.
    pub fn watch_repository(&mut self, git_dir: &Path) {
        for (place, depth) in [
            ("", 0),
            ("info", 0),
            ("logs/refs", 0),
            ("refs", 0),
            ("refs/heads", MAX_DEPTH),
            ("refs/tags", MAX_DEPTH),
            ("reftable", 0),
            ("rebase-merge", 0),
            ("rebase-apply", 0),
            ("worktrees", 2),
        ] {
            self.watch_below(&git_dir.join(place), depth);
        }
    }

    pub fn begin_full_scan(&mut self) {
        self.exhausted = false;
        self.unvisited.extend(self.places.extract_if(|_, place| matches!(place, Place::Directory(_))));
    }

    /// Gives up the watches on directories that have been moved away or are now left out.
    pub fn end_full_scan(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        for (watch, _) in self.unvisited.drain() {
            let _ = inotify.rm_watch(watch);
        }
    }

    fn watch_below(&mut self, dir: &Path, depth: usize) {
        self.watch(dir, Place::Repository);
        let Some(depth) = depth.checked_sub(1) else { return };
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.watch_below(&entry.path(), depth);
            }
        }
    }

    fn watch(&mut self, dir: &Path, place: Place) {
        match self.inotify.as_ref().map(|inotify| inotify.add_watch(dir, CHANGES)) {
            // A directory that was renamed keeps its descriptor, and gets its new path here.
            Some(Ok(watch)) => {
                self.unvisited.remove(&watch);
                self.places.insert(watch, place);
            }
            Some(Err(Errno::ENOSPC | Errno::ENOMEM)) => self.exhausted = true,
            _ => {}
        }
    }
}
