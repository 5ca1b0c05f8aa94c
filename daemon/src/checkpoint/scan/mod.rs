//! The walk that brings the tree in memory up to date with the workspace, and decides for each
//! path whether it is saved.

mod sparse;
mod submodule;

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    sync::Arc,
};

use berth_protocol::api::LeftOutReason;
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::AT_FDCWD,
    sys::stat::{FileStat, SFlag},
};

pub use self::submodule::Submodules;
use super::{
    Effort,
    content::{Content, Reader},
    disk,
    failure::Result,
    import::GITLINK_MODE,
    names::{self, MAX_DEPTH, MAX_PATH_BYTES, Special},
    objects::Objects,
    rules::{self, MAX_PATTERNS_BYTES, Patterns},
    tracked::Tracked,
    tree::{Directory, Dirty, File, Name, Node},
    watch::Watcher,
};

/// How the workspace itself is named among the paths that are left out.
const ROOT: &[u8] = b".";

pub type LeftOutPaths = BTreeMap<Vec<u8>, LeftOutReason>;

pub struct Scan<'a> {
    pub workspace: &'a Path,
    pub reader: Reader<'a>,
    pub submodules: &'a mut Submodules,
    pub tracked: &'a Tracked,
    pub watcher: &'a mut Watcher,
    pub left_out: &'a mut LeftOutPaths,
    /// Gets the paths that the next scan must look at even if no event names them.
    pub again: &'a mut Vec<Vec<u8>>,
    /// The ignore patterns in force, outermost first, each with where in `path` its part begins.
    pub patterns: Vec<(usize, Arc<Patterns>)>,
    /// This is a trial of a submodule in which git writes CRLF for LF.
    pub expects_crlf: bool,
    /// Reads the agents' objects, once one is needed.
    pub objects: Option<Objects>,
    /// The entry at hand.
    pub path: Vec<u8>,
}

/// Why the untracked files at and below a path are left out.
#[derive(Clone, Copy)]
struct Exclusion {
    reason: LeftOutReason,
    /// The length of the path that is named for them all.
    top: usize,
}

/// An entry of a directory that is open.
#[derive(Clone, Copy)]
struct Entry<'a> {
    parent: BorrowedFd<'a>,
    name: &'a [u8],
    depth: usize,
    /// That of a directory above.
    exclusion: Option<Exclusion>,
}

impl Scan<'_> {
    pub fn run(&mut self, root: &mut Directory, dirty: &Dirty) -> Result<()> {
        let dirty = if self.left_out.remove(ROOT).is_some() { &Dirty::All } else { dirty };
        match disk::open_directory(AT_FDCWD, self.workspace) {
            Ok(dir) => self.walk(dir, root, dirty, None, 0),
            Err(_) => {
                self.leave_out(LeftOutReason::Unreadable);
                Ok(())
            }
        }
    }

    fn walk(
        &mut self,
        mut dir: Dir,
        node: &mut Directory,
        dirty: &Dirty,
        exclusion: Option<Exclusion>,
        depth: usize,
    ) -> Result<()> {
        let rules_changed = refresh_rules(&dir, node, exclusion);
        let names: Vec<(Name, &Dirty)> = match dirty {
            Dirty::Only(names) if !rules_changed => {
                names.iter().map(|(name, dirty)| (name.clone(), dirty)).collect()
            }
            _ => {
                self.watcher.watch_directory(&self.path);
                self.forget_below();
                let Ok(mut names) = disk::list(&mut dir) else {
                    self.leave_out(LeftOutReason::Unreadable);
                    return Ok(());
                };
                names.extend(node.entries.keys().cloned());
                names.extend(self.tracked.skipped_in(&self.path));
                names.into_iter().map(|name| (name, &Dirty::All)).collect()
            }
        };

        let (own_length, outer_patterns) = (self.path.len(), self.patterns.len());
        if own_length > 0 {
            self.path.push(b'/');
        }
        let start = self.path.len();
        self.patterns.extend(node.patterns.clone().map(|patterns| (start, patterns)));
        let is_work = |name: &[u8]| depth > 0 || (name != b".git" && !crate::files::is_draft(name));
        for (name, dirty) in names.into_iter().filter(|(name, _)| is_work(name)) {
            self.path.truncate(start);
            self.path.extend(&name);
            let mut slot = node.entries.remove(&name);
            let visited =
                self.visit(Entry { parent: dir.as_fd(), name: &name, depth, exclusion }, &mut slot, dirty);
            node.entries.extend(slot.map(|child| (name, child)));
            visited?;
        }
        self.path.truncate(own_length);
        self.patterns.truncate(outer_patterns);
        Ok(())
    }

    /// `slot` holds what is saved of the entry, before and after.
    fn visit(&mut self, entry: Entry, slot: &mut Option<Node>, dirty: &Dirty) -> Result<()> {
        // Only a look at all of a path can tell whether it is still left out.
        let dirty = if self.left_out.remove(&self.path).is_some() { &Dirty::All } else { dirty };
        match disk::lstat(entry.parent, entry.name) {
            // A nested repository's commits are not saved. A `.git` file only points elsewhere.
            Ok(stat) if entry.name == b".git" => {
                if disk::kind(&stat) == SFlag::S_IFDIR {
                    self.leave_out(LeftOutReason::Unsupported);
                }
                Ok(())
            }
            Ok(_) if self.reader.policy.secrets.are_in(&self.path) => {
                self.exclude(slot, Exclusion { reason: LeftOutReason::Secret, top: self.path.len() });
                Ok(())
            }
            Ok(stat) if disk::kind(&stat) == SFlag::S_IFDIR => self.visit_directory(entry, slot, dirty),
            Ok(stat) => self.visit_file(entry, slot, &stat),
            Err(Errno::ENOENT) => self.visit_absent(entry.name, entry.depth, slot),
            Err(error) => {
                self.failed_to_read(error);
                Ok(())
            }
        }
    }

    fn visit_directory(&mut self, entry: Entry, slot: &mut Option<Node>, dirty: &Dirty) -> Result<()> {
        let exclusion = self.exclusion(entry, SFlag::S_IFDIR);
        if let Some(exclusion) = exclusion
            && !self.tracked.has_below(&self.path)
            && self.tracked.gitlink(&self.path).is_none()
            && !matches!(slot, Some(node @ Node::Directory(_)) if node.has_files())
        {
            self.exclude(slot, exclusion);
            return Ok(());
        }
        if names::special(entry.name).is_some()
            || entry.depth >= MAX_DEPTH
            || self.path.len() > MAX_PATH_BYTES
        {
            self.refuse(slot);
            return Ok(());
        }
        let was_directory = matches!(slot, Some(Node::Directory(_)));
        if self.visit_submodule(entry, slot, dirty)? {
            return Ok(());
        }
        let dir = match disk::open_directory(entry.parent, entry.name) {
            Ok(dir) => dir,
            Err(error) => {
                self.failed_to_read(error);
                return Ok(());
            }
        };
        if !matches!(slot, Some(Node::Directory(_))) {
            self.remove(slot);
        }
        let dirty = if was_directory { dirty } else { &Dirty::All };
        match slot.get_or_insert_with(|| Node::Directory(Directory::default())) {
            Node::Directory(node) => self.walk(dir, node, dirty, exclusion, entry.depth + 1),
            Node::File(_) => unreachable!("a file in the slot was removed above"),
        }
    }

    fn visit_file(&mut self, entry: Entry, slot: &mut Option<Node>, stat: &FileStat) -> Result<()> {
        let known = match slot {
            Some(Node::File(file)) if file.mode != GITLINK_MODE => Some(*file),
            _ => None,
        };
        let kind = disk::kind(stat);
        let tracked = self.tracked.has(&self.path);
        let inherited =
            !tracked && known.is_some_and(|file| file.inherited) && !self.reader.policy.keeps(&self.path);
        let exclusion = self.exclusion(entry, kind);
        if let Some(exclusion) = exclusion.filter(|_| !tracked && !inherited) {
            self.exclude(slot, exclusion);
            return Ok(());
        }
        let storable = match names::special(entry.name) {
            Some(Special::Git) => false,
            Some(Special::Modules) => kind == SFlag::S_IFREG,
            _ => kind == SFlag::S_IFREG || kind == SFlag::S_IFLNK,
        };
        if !storable || self.path.len() > MAX_PATH_BYTES {
            self.refuse(slot);
            return Ok(());
        }

        let text =
            if self.expects_crlf { known.map(|file| file.blob) } else { self.tracked.text(&self.path) };
        match self.reader.read(entry.parent, &self.path, stat, known, text)? {
            Content::Read(file) if file.private_key && !tracked && !inherited => {
                self.exclude(slot, Exclusion { reason: LeftOutReason::Secret, top: self.path.len() });
            }
            Content::Read(file) => {
                if known.is_none() {
                    self.remove(slot);
                }
                if known.is_none_or(|known| (known.mode, known.blob) != (file.mode, file.blob)) {
                    self.reader.import.put(&self.path, file.mode, &file.blob);
                }
                let inherited = inherited && (exclusion.is_some() || file.private_key);
                *slot = Some(Node::File(File { inherited, ..file }));
                self.left_out.extend(file.altered.map(|reason| (self.path.clone(), reason)));
            }
            Content::Unsupported => self.refuse(slot),
            Content::Refused => {
                self.exclude(slot, Exclusion { reason: LeftOutReason::Refused, top: self.path.len() })
            }
            // In the remaining cases the version that was saved last stays.
            Content::Withheld => self.leave_out(LeftOutReason::Refused),
            Content::TooLarge => self.leave_out(LeftOutReason::TooLarge),
            Content::Failed(error) => self.failed_to_read(error),
            Content::NotDue => self.again.push(self.path.clone()),
        }
        Ok(())
    }

    fn exclusion(&self, entry: Entry, kind: SFlag) -> Option<Exclusion> {
        entry.exclusion.or_else(|| {
            let is_directory = kind == SFlag::S_IFDIR;
            let mut innermost_first = self.patterns.iter().rev();
            let ignored = innermost_first
                .find_map(|(start, patterns)| patterns.ignores(&self.path[*start..], is_directory));
            let reason = if ignored == Some(true) {
                LeftOutReason::Ignored
            } else if is_directory && rules::is_dependency(entry.parent, entry.name) {
                LeftOutReason::Dependency
            } else if (kind == SFlag::S_IFREG && crate::sensitive::is_secret(entry.name))
                || self.reader.policy.keeps(&self.path)
            {
                LeftOutReason::Secret
            } else {
                return None;
            };
            Some(Exclusion { reason, top: self.path.len() })
        })
    }

    fn failed_to_read(&mut self, error: Errno) {
        // The final scan has no writer to blame, and no later scan to leave the path to.
        if disk::was_replaced(error) && self.reader.effort < Effort::Final {
            self.again.push(self.path.clone());
        } else {
            self.leave_out(LeftOutReason::Unreadable);
        }
    }

    fn exclude(&mut self, slot: &mut Option<Node>, exclusion: Exclusion) {
        self.remove(slot);
        self.left_out.insert(self.path[..exclusion.top].to_vec(), exclusion.reason);
    }

    fn refuse(&mut self, slot: &mut Option<Node>) {
        self.remove(slot);
        self.leave_out(LeftOutReason::Unsupported);
    }

    fn leave_out(&mut self, reason: LeftOutReason) {
        self.forget_below();
        self.left_out.insert(if self.path.is_empty() { ROOT.to_vec() } else { self.path.clone() }, reason);
    }

    fn remove(&mut self, slot: &mut Option<Node>) {
        let Some(node) = slot.take() else { return };
        self.forget_below();
        if node.has_files() {
            self.reader.import.remove(&self.path);
        }
    }

    /// Forgets what was left out below the entry at hand.
    fn forget_below(&mut self) {
        if self.path.is_empty() {
            return self.left_out.clear();
        }
        // `0` is the byte after `/`.
        let below = [&self.path, b"/".as_slice()].concat()..[&self.path, b"0".as_slice()].concat();
        self.left_out.extract_if(below, |_, _| true).for_each(drop);
    }
}

/// Brings the rules that `node` remembers up to date, and tells whether they changed.
fn refresh_rules(dir: &Dir, node: &mut Directory, exclusion: Option<Exclusion>) -> bool {
    let source = disk::read_start(dir, ".gitignore", MAX_PATTERNS_BYTES);
    let new_patterns = source.as_ref() != node.patterns.as_ref().map(|patterns| &patterns.source);
    if new_patterns {
        node.patterns = source.map(|source| Arc::new(Patterns::parse(source)));
    }
    let excluded = exclusion.map(|exclusion| exclusion.reason);
    std::mem::replace(&mut node.excluded, excluded) != excluded || new_patterns
}
