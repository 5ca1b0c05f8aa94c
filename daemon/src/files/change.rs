//! The changes to the workspace. Each takes effect in one step, or not at all.

use std::{os::fd::OwnedFd, time::SystemTime};

use berth_protocol::files::{FileReply, Versions};
use nix::{
    errno::Errno,
    sys::stat::{Mode, SFlag, fchmod, fstat, mkdirat},
    unistd::{UnlinkatFlags, fsync, unlinkat},
};

use super::{
    Target,
    draft::{self, Draft},
    place::{Link, Name, Place, kind, open_directory},
    refusal::Refusal,
    version,
};

/// Says what a change would be to, so that the gateway can reserve that.
pub fn locate(target: &Target, follow: bool) -> Result<FileReply, Refusal> {
    let place = target.workspace.locate(&target.path, if follow { Link::Follow } else { Link::Keep })?;
    let slash = if place.found.as_ref().map(kind) == Some(SFlag::S_IFDIR) { "/" } else { "" };
    Ok(FileReply::Located { path: format!("{}{slash}", String::from_utf8_lossy(&place.path)) })
}

/// Refuses early what [`write`] would refuse after the whole upload.
pub fn begin(target: &Target) -> Result<Draft, Refusal> {
    writable(target)?;
    Ok(Draft::new(&target.workspace)?)
}

fn writable(target: &Target) -> Result<Place, Refusal> {
    let place = target.workspace.locate(&target.path, Link::Follow)?;
    match place.found.as_ref().map(kind) {
        None | Some(SFlag::S_IFREG) => {}
        Some(SFlag::S_IFDIR) => return Err(Errno::EISDIR.into()),
        Some(_) => return Err(Refusal::not_a_file()),
    }
    version::check(&target.conditions, place.found.as_ref())?;
    Ok(place)
}

pub fn write(target: &Target, mut draft: Draft, executable: Option<bool>) -> Result<FileReply, Refusal> {
    let Place { parent, missing, name, found, .. } = writable(target)?;
    let mode = found.map_or(0o644, |found| found.st_mode & 0o777);
    let mode = match executable {
        None => mode,
        Some(true) => mode | 0o100 | (mode & 0o044) >> 2,
        Some(false) => mode & 0o666,
    };
    fchmod(&draft.file, Mode::from_bits_truncate(mode))?;
    // The kernel's own stamp is coarse and inodes are used again, so two quick writes could share a tag.
    draft.file.set_modified(SystemTime::now())?;
    let written = fstat(&draft.file)?;
    let parent = make_all(parent, &missing)?;
    if target.conditions.none_of == Some(Versions::Any) {
        let created = draft.create(&parent, &name);
        created.map_err(|error| if error == Errno::EEXIST { Refusal::unmet() } else { error.into() })?;
    } else {
        draft.replace(&parent, &name)?;
    }
    // If a command has already edited it, the caller must not be given the tag of that edit.
    let landed = fstat(&draft.file).ok();
    let landed =
        landed.filter(|now| (now.st_mtime, now.st_mtime_nsec) == (written.st_mtime, written.st_mtime_nsec));
    let tag = Some(version::tag(&landed.unwrap_or(written)));
    let _ = fsync(&parent);
    Ok(FileReply::Written { entry: version::entry(&name, &written), tag, created: found.is_none() })
}

pub fn make_directory(target: &Target) -> Result<FileReply, Refusal> {
    let Place { parent, mut missing, name, found, .. } =
        target.workspace.locate(&target.path, Link::Follow)?;
    version::check(&target.conditions, found.as_ref())?;
    missing.push(name.clone());
    let entry = version::entry(&name, &fstat(make_all(parent, &missing)?)?);
    Ok(FileReply::Written { entry, tag: None, created: found.is_none() })
}

fn make_all(parent: OwnedFd, names: &[Name]) -> nix::Result<OwnedFd> {
    names.iter().try_fold(parent, |parent, name| {
        match mkdirat(&parent, &name[..], Mode::from_bits_truncate(0o777)) {
            Ok(()) | Err(Errno::EEXIST) => open_directory(parent, name),
            Err(error) => Err(error),
        }
    })
}

/// A symlink goes, not what it points to. Gives the tree that is left to [`draft::purge`].
pub fn delete(target: &Target, recursive: bool) -> Result<Option<Name>, Refusal> {
    let Target { workspace, path, conditions } = target;
    let Place { parent, name, found, .. } = workspace.locate(path, Link::Keep)?;
    let found = found.ok_or(Errno::ENOENT)?;
    if name == b"." {
        return Err(Refusal::new(
            "invalid_path",
            "The workspace itself cannot be deleted. Name something in it.",
        ));
    }
    // The tag that the caller has is of what a read gives.
    let read = workspace.locate(path, Link::Follow).ok().and_then(|place| place.found);
    version::check(conditions, Some(&read.unwrap_or(found)))?;
    let how = match kind(&found) {
        SFlag::S_IFDIR if recursive => return Ok(Some(draft::set_aside(workspace, parent, &name)?)),
        SFlag::S_IFDIR => UnlinkatFlags::RemoveDir,
        _ => UnlinkatFlags::NoRemoveDir,
    };
    unlinkat(parent, &name[..], how)?;
    Ok(None)
}
