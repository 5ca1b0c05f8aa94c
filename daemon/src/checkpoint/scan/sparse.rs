//! Paths that are not on disk. One that git leaves out on purpose, as in a sparse checkout, is saved
//! as the index has it.

use std::{
    ffi::OsStr,
    fs, io,
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
};

use berth_protocol::{api::LeftOutReason, history::MAX_FILE_BYTES};
use nix::{fcntl::AT_FDCWD, unistd::symlinkat};

use super::{Entry, Scan};
use crate::checkpoint::{
    disk,
    failure::{Failure, Result},
    import::{BlobId, GITLINK_MODE, SYMLINK_MODE},
    names::{self, MAX_DEPTH, MAX_PATH_BYTES},
    objects::Objects,
    repository::Repository,
    tree::{Directory, File, Node},
};

impl Scan<'_> {
    pub(super) fn visit_absent(&mut self, name: &[u8], depth: usize, slot: &mut Option<Node>) -> Result<()> {
        let skipped = self.tracked.skipped(&self.path);
        let mut below = self.tracked.skipped_in(&self.path);
        if skipped.is_none() && below.is_empty() {
            self.remove(slot);
            return Ok(());
        }
        if let Some((mode, blob)) = skipped.filter(|(mode, _)| *mode != GITLINK_MODE) {
            return self.visit_skipped(name, depth, slot, mode, blob);
        }
        if names::special(name).is_some() || depth >= MAX_DEPTH || self.path.len() > MAX_PATH_BYTES {
            self.refuse(slot);
            return Ok(());
        }
        if let Some((mode, commit)) = skipped {
            if slot.as_ref().and_then(Node::gitlink) != Some(commit) {
                self.remove(slot);
                self.reader.import.put(&self.path, mode, &commit);
                *slot = Some(Node::File(File::unread(mode, commit)));
            }
            return Ok(());
        }
        if !matches!(slot, Some(Node::Directory(_))) {
            self.remove(slot);
        }
        self.forget_below();
        if let Node::Directory(node) = slot.get_or_insert_with(|| Node::Directory(Directory::default())) {
            below.extend(node.entries.keys().cloned());
            let length = self.path.len();
            for name in below {
                self.path.push(b'/');
                self.path.extend(&name);
                let mut slot = node.entries.remove(&name);
                let visited = self.visit_absent(&name, depth + 1, &mut slot);
                node.entries.extend(slot.map(|child| (name, child)));
                self.path.truncate(length);
                visited?;
            }
        }
        Ok(())
    }

    /// Goes through a copy on disk, so that masks, refusals and limits hold as for any other file.
    fn visit_skipped(
        &mut self,
        name: &[u8],
        depth: usize,
        slot: &mut Option<Node>,
        mode: u32,
        blob: BlobId,
    ) -> Result<()> {
        if matches!(slot, Some(Node::File(file)) if (file.mode, file.blob, file.altered) == (mode, blob, None))
            && self.reader.policy.refusal(&self.path, &blob).is_none()
        {
            return Ok(());
        }
        if self.reader.policy.secrets.are_in(&self.path) {
            self.remove(slot);
            self.leave_out(LeftOutReason::Secret);
            return Ok(());
        }
        let scratch = self.reader.store.scratch_directory()?;
        let copy = scratch.path().join(OsStr::from_bytes(name));
        let objects = match &mut self.objects {
            Some(objects) => objects,
            absent => {
                let borrowed = Repository::locate(self.workspace).objects();
                absent.insert(Objects::of(self.reader.store, Some(&borrowed))?)
            }
        };
        let copied = if mode == SYMLINK_MODE {
            objects.read(&blob).and_then(|target| Ok(symlinkat(target.as_slice(), AT_FDCWD, &copy)?))
        } else {
            objects.stream(&blob, |content, size| {
                let mut file =
                    fs::File::options().write(true).create_new(true).mode(mode & 0o777).open(&copy)?;
                // Its size is all that is looked at.
                if size > MAX_FILE_BYTES {
                    file.set_len(size)?
                } else {
                    io::copy(content, &mut file).map(drop)?
                }
                Ok(())
            })
        };
        match copied {
            Err(Failure::Damaged(_)) => {
                self.leave_out(LeftOutReason::Unreadable);
                return Ok(());
            }
            outcome => outcome?,
        }
        let dir = disk::open_directory(AT_FDCWD, scratch.path())?;
        let entry = Entry { parent: dir.as_fd(), name, depth, exclusion: None };
        self.visit_file(entry, slot, &disk::lstat(&dir, name)?)
    }
}
