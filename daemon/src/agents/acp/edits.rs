//! An agent's edits: reserving their files, and refusing one that would undo what another has written.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use berth_protocol::{
    api::{CreateReservation, Fault, Notice},
    arbiter::{InvalidPath, MAX_PATHS, MAX_WAIT_SECONDS},
    machine::WORKSPACE,
    work::Entry,
};

use super::paths;
use crate::agents::{Site, Turn};

/// Of one call's paths together.
const MAX_FOOTPRINT_BYTES: usize = 128 << 10;
/// Of the files that a request has read or written. One that is not remembered counts as not read.
const MAX_KNOWN: usize = 2000;

/// A file's inode, time of change and size, if it is there.
type Version = Option<(u64, i64, i64, u64)>;
/// No file's.
const OUTDATED: Version = Some((0, 0, 0, 0));

/// All of a call's files in a cloud machine's workspace, however few of them are shown.
#[derive(Default, Clone)]
pub struct Footprint {
    files: BTreeMap<String, Mark>,
    bytes: usize,
    incomplete: bool,
    /// The agent looks for the text that it replaces once it is allowed, and fails if that has gone.
    pub replaces_text: bool,
}

#[derive(Clone)]
struct Mark {
    /// The arbiter's name is in NFC, which the file's need not be.
    place: PathBuf,
    /// When the agent first spoke of it.
    version: Version,
    /// Whether its diff is of hunks that the agent applies once it is allowed. Absent with no diff.
    patched: Option<bool>,
}

impl Footprint {
    pub fn add(&mut self, path: &Path, patched: Option<bool>) {
        if self.bytes > MAX_FOOTPRINT_BYTES
            || path.as_os_str().len() > berth_protocol::arbiter::MAX_PATH_BYTES
        {
            self.incomplete = true;
            return;
        }
        for place in paths::resolve(Path::new(WORKSPACE), path) {
            match paths::reservable(&place, false) {
                Ok(name) => {
                    let mark = self.files.entry(name).or_insert_with_key(|name| {
                        self.bytes += name.len();
                        Mark { version: version(&place), place, patched }
                    });
                    mark.patched = patched.or(mark.patched);
                }
                Err(why) => self.incomplete |= why != InvalidPath::Outside,
            }
        }
    }

    pub fn paths(&self) -> Vec<String> {
        self.files.keys().cloned().collect()
    }

    /// Reserves them for the request, and tells whether that took a wait.
    pub async fn reserve(&self, site: &dyn Site, turn: &Turn, may_wait: bool) -> Result<bool, Fault> {
        let Some(reserver) = site.reserver() else { return Ok(false) };
        if self.incomplete {
            let detail = "Its paths are too many or too long to be reserved. Edit fewer files at once.";
            return Err(Fault::new("too_many_paths", detail));
        }
        let (job, began, mut waited) = (turn.job(), tokio::time::Instant::now(), false);
        // In order, so that two large edits do not each get a part and wait for the other's.
        for part in self.paths().chunks(MAX_PATHS) {
            let left = if may_wait { MAX_WAIT_SECONDS.saturating_sub(began.elapsed().as_secs()) } else { 0 };
            let wanted = CreateReservation::new(part).wait_seconds(left);
            let mut waiting = |why: &Fault| {
                waited = true;
                notice(turn, "edit_waiting", format!("An edit waits up to {left} s. {}", why.detail));
            };
            reserver.reserve(job, wanted, &mut waiting).await?;
        }
        Ok(waited)
    }
}

/// The version of each file that the agent has last read or written in this request.
#[derive(Default)]
pub struct Knowledge(HashMap<String, Known>);

struct Known {
    version: Version,
    place: PathBuf,
}

impl Knowledge {
    pub fn read(&mut self, footprint: &Footprint) {
        footprint.files.iter().for_each(|(name, mark)| self.note(name, mark, mark.version));
    }

    pub fn wrote(&mut self, footprint: &Footprint) {
        footprint.files.iter().for_each(|(name, mark)| self.note(name, mark, version(&mark.place)));
    }

    /// One that names a file is taken to have read or changed it, since some agents read in no other way.
    pub fn ran(&mut self, command: &str) {
        for known in self.0.values_mut() {
            if known.place.file_name().is_some_and(|name| command.contains(&*name.to_string_lossy())) {
                known.version = version(&known.place);
            }
        }
    }

    /// Refuses an edit that replaces a version which the agent has not seen. Its files are reserved by now.
    pub fn check(&mut self, footprint: &Footprint, waited: bool) -> Result<(), Fault> {
        // A file with no diff may be moved onto one that has, which is then replaced whole.
        let may_move = footprint.files.values().any(|mark| mark.patched.is_none());
        let is_outdated = |name: &str, mark: &Mark| {
            let now = version(&mark.place);
            match self.0.get(name) {
                _ if footprint.replaces_text || (mark.patched == Some(true) && !may_move) => false,
                // A directory does not show what has changed deep in it.
                _ if waited && name.ends_with('/') => true,
                Some(known) => known.version != now,
                // The holder may have written before this agent asked.
                None if waited && now.is_some() => true,
                None => mark.version != now,
            }
        };
        let outdated: Vec<_> =
            footprint.files.iter().filter(|(name, mark)| is_outdated(name, mark)).map(|it| it.0).collect();
        let Some(first) = outdated.first() else {
            footprint.files.keys().for_each(|name| _ = self.0.remove(name));
            return Ok(());
        };
        outdated.iter().for_each(|name| self.note(name, &footprint.files[*name], OUTDATED));
        let others =
            if outdated.len() > 1 { format!(" and {} more", outdated.len() - 1) } else { String::new() };
        let detail = format!(
            "Another may have changed `{first}`{others} since this agent read it, and the edit would undo that. \
             Read it again, and make the edit anew."
        );
        Err(Fault::new("file_changed", detail))
    }

    fn note(&mut self, name: &str, mark: &Mark, version: Version) {
        if self.0.len() < MAX_KNOWN || self.0.contains_key(name) {
            self.0.insert(name.to_owned(), Known { version, place: mark.place.clone() });
        }
    }
}

pub fn notice(turn: &Turn, code: &str, detail: String) {
    turn.record(Entry::Notice(Notice { code: code.into(), detail }));
}

fn version(place: &Path) -> Version {
    let file = fs::symlink_metadata(place).ok()?;
    Some((file.ino(), file.ctime(), file.ctime_nsec(), file.len()))
}
