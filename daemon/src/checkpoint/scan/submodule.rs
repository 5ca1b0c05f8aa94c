//! Submodules. One is saved as a gitlink while its own remote has all that is in it, and as ordinary
//! files otherwise.

use std::{collections::HashMap, ffi::OsStr, mem, os::unix::ffi::OsStrExt};

use nix::fcntl::AT_FDCWD;

use super::{Entry, Scan};
use crate::checkpoint::{
    Effort, disk,
    failure::{Failure, Result},
    import::{BlobId, GITLINK_MODE, Import, parse_id},
    names::MAX_SPECIAL_BYTES,
    repository::Repository,
    tree::{Directory, Dirty, File, Node},
};

/// By path, the commit that a clean submodule has checked out, if any, and its files.
pub type Submodules = HashMap<Vec<u8>, (Option<BlobId>, Directory)>;

impl Scan<'_> {
    /// Tells whether the directory is saved as a gitlink. If not, it remains to be walked.
    pub(super) fn visit_submodule(
        &mut self,
        entry: Entry,
        slot: &mut Option<Node>,
        dirty: &Dirty,
    ) -> Result<bool> {
        let saved = slot.as_ref().and_then(Node::gitlink);
        let Some(pinned) = self.tracked.gitlink(&self.path).or(saved) else { return Ok(false) };
        // Finding out that it is clean again means reading all of it.
        if saved.is_none() && slot.as_ref().is_some_and(Node::has_files) && self.reader.effort < Effort::Full
        {
            return Ok(false);
        }
        let Ok(dir) = disk::open_directory(entry.parent, entry.name) else { return Ok(false) };
        let repository = Repository::locate(&self.workspace.join(OsStr::from_bytes(&self.path)));
        // Half way through a checkout, it would pass for dirty and be copied whole.
        if saved.is_some() && self.reader.effort < Effort::Requested && repository.is_checking_out() {
            self.submodules.remove(&self.path);
            self.again.push(self.path.clone());
            return Ok(true);
        }
        let head = repository.exists().then(|| repository.head()).transpose()?.flatten();
        if head.is_some() && saved.is_none() && !self.is_registered() {
            return Ok(false);
        }
        let committed = || match &head {
            Some(head) => match Directory::list(repository.git("ls-tree"), head) {
                Err(Failure::Damaged(_)) => Ok(Directory::default()),
                outcome => outcome,
            },
            None => Ok(Directory::default()),
        };

        let checked_out = head.as_deref().and_then(parse_id);
        let known = self
            .submodules
            .remove(&self.path)
            .filter(|(commit, _)| saved.is_some() && *commit == checked_out);
        if known.is_some() || head.as_deref().map_or(Ok(true), |head| repository.is_published(head))? {
            let (mut files, dirty) = match known {
                Some((_, files)) => (files, dirty),
                None => (committed()?, &Dirty::All),
            };
            let trial = Import::trial(self.reader.store);
            let import = mem::replace(&mut self.reader.import, trial);
            let attributes = disk::read_start(&dir, ".gitattributes", MAX_SPECIAL_BYTES).unwrap_or_default();
            let has_crlf = String::from_utf8_lossy(&attributes).contains("eol=crlf");
            let outer = mem::replace(&mut self.expects_crlf, has_crlf);
            let walked = self.walk(dir, &mut files, dirty, None, entry.depth + 1);
            let changed = mem::replace(&mut self.reader.import, import).has_changes();
            self.expects_crlf = outer;
            walked?;
            if !changed {
                let commit = checked_out.unwrap_or(pinned);
                if saved != Some(commit) {
                    self.reader.import.put(&self.path, GITLINK_MODE, &commit);
                }
                *slot = Some(Node::File(File::unread(GITLINK_MODE, commit)));
                self.submodules.insert(self.path.clone(), (checked_out, files));
                return Ok(true);
            }
        }
        if !matches!(slot, Some(Node::Directory(_))) {
            // Starting from the files that it tracks saves them whatever the ignore rules say.
            self.remove(slot);
            let mut files = committed()?;
            unsave(&mut files, &self.path, &mut self.reader.import);
            *slot = Some(Node::Directory(files));
        }
        Ok(false)
    }

    /// Whether `.gitmodules` names the path. Without that, nothing would say where to get its commit.
    fn is_registered(&self) -> bool {
        let modules = disk::read_start(AT_FDCWD, &self.workspace.join(".gitmodules"), MAX_SPECIAL_BYTES);
        let quoted = [b"\"", &self.path[..], b"\""].concat();
        modules.unwrap_or_default().split(|&byte| byte == b'\n').any(|line| {
            let value =
                line.trim_ascii().strip_prefix(b"path").and_then(|rest| rest.trim_ascii().strip_prefix(b"="));
            value.map(<[u8]>::trim_ascii).is_some_and(|value| value == self.path || value == quoted)
        })
    }
}

/// Makes a tree from another repository one whose files the next walk stores.
fn unsave(directory: &mut Directory, path: &[u8], import: &mut Import) {
    for (name, node) in &mut directory.entries {
        let path = [path, b"/", name].concat();
        match node {
            Node::Directory(directory) => unsave(directory, &path, import),
            Node::File(file) if file.mode == GITLINK_MODE => import.put(&path, file.mode, &file.blob),
            Node::File(file) => file.blob = BlobId::default(),
        }
    }
}
