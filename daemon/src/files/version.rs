//! Telling one version of a file from another, and describing it.

use berth_protocol::{
    api::{FileEntry, FileKind},
    files::{Conditions, Versions},
};
use jiff::Timestamp;
use nix::sys::stat::{FileStat, SFlag};
use sha1::{Digest, Sha1};

use super::{place::kind, refusal::Refusal};

/// It changes with the content and with the mode, and costs no read.
pub fn tag(stat: &FileStat) -> String {
    let FileStat { st_ino, st_mode, st_size, st_mtime, st_mtime_nsec, st_ctime, st_ctime_nsec, .. } = stat;
    let facts = format!("{st_ino} {st_mode} {st_size} {st_mtime} {st_mtime_nsec} {st_ctime} {st_ctime_nsec}");
    hex::encode(&Sha1::digest(facts)[..16])
}

pub fn is_among(found: Option<&FileStat>, versions: &Versions) -> bool {
    found.is_some_and(|found| match versions {
        Versions::Any => true,
        Versions::Tagged(tags) => tags.contains(&tag(found)),
    })
}

pub fn check(conditions: &Conditions, found: Option<&FileStat>) -> Result<(), Refusal> {
    let Conditions { one_of, none_of } = conditions;
    let met = one_of.as_ref().is_none_or(|versions| is_among(found, versions))
        && none_of.as_ref().is_none_or(|versions| !is_among(found, versions));
    if met { Ok(()) } else { Err(Refusal::unmet()) }
}

pub fn entry(name: &[u8], stat: &FileStat) -> FileEntry {
    let kind = match kind(stat) {
        _ if str::from_utf8(name).is_err() => FileKind::Other,
        SFlag::S_IFREG => FileKind::File,
        SFlag::S_IFDIR => FileKind::Directory,
        SFlag::S_IFLNK => FileKind::Symlink,
        _ => FileKind::Other,
    };
    FileEntry {
        name: String::from_utf8_lossy(name).into_owned(),
        kind,
        size: if kind == FileKind::File { stat.st_size.unsigned_abs() } else { 0 },
        executable: kind == FileKind::File && is_executable(stat),
        modified_at: time(stat.st_mtime, stat.st_mtime_nsec),
        target: None,
    }
}

pub fn is_executable(stat: &FileStat) -> bool {
    stat.st_mode & 0o100 != 0
}

/// A file can be given any time at all. One before 1970 or after 9999 counts as 1970.
pub fn time(seconds: i64, nanoseconds: i64) -> Timestamp {
    let time = Timestamp::new(seconds, nanoseconds as i32).unwrap_or_default();
    time.max(Timestamp::UNIX_EPOCH)
}
