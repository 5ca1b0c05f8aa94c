//! One request's entries, from when they happen until the store has them.
//!
//! They are sent from memory. The file is for the next daemon, so a full disk does not stop them.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use berth_protocol::work::{Dated, Ending, Entry, MAX_BATCH, MAX_ENTRIES, MAX_ENTRY_BYTES};
use jiff::Timestamp;
use tokio::sync::watch;

const ENTRIES: &str = "entries";
/// A link to the directory of the request's attachments.
const ATTACHMENTS: &str = "attachments";
/// Kept free for the ending.
const RESERVED_BYTES: u64 = 256 << 10;
/// Well within a frame.
const BATCH_BYTES: usize = 1 << 20;

pub struct Journal {
    dir: PathBuf,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// None after a write has failed, so that the file is always a prefix of the entries.
    file: Option<File>,
    /// Each with its size as JSON.
    unrecorded: VecDeque<(Dated, usize)>,
    count: u64,
    bytes: u64,
    ended: bool,
}

impl Journal {
    pub fn create(dir: PathBuf, changed: watch::Sender<()>) -> Self {
        let file = fs::create_dir_all(&dir).and_then(|()| File::create(dir.join(ENTRIES))).ok();
        Self { dir, state: Mutex::new(State { file, ..State::default() }), changed }
    }

    /// As an earlier daemon left it, without a line that it did not finish.
    pub fn load(dir: PathBuf, changed: watch::Sender<()>) -> Self {
        let (path, mut state) = (dir.join(ENTRIES), State::default());
        for line in fs::read(&path).unwrap_or_default().split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\n").map(serde_json::from_slice) {
                Some(Ok(dated)) => state.add(dated, line.len()),
                _ => break,
            }
        }
        let file = File::options().create(true).append(true).open(path);
        state.file = file.ok().filter(|file| file.set_len(state.bytes).is_ok());
        Self { dir, state: Mutex::new(state), changed }
    }

    /// Gives the entry's index, or none if the request has ended or has no room for more.
    pub fn append(&self, entry: Entry) -> Option<u64> {
        self.write(&mut self.lock(), entry)
    }

    pub fn append_artifact(&self, path: String, content: &[u8]) -> io::Result<Option<u64>> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.dir)?;
        draft.write_all(content)?;
        let mut state = self.lock();
        draft.persist(self.artifact(state.count + 1))?;
        Ok(self.write(&mut state, Entry::Artifact { path }))
    }

    /// Where the content of the artifact with this index is.
    pub fn artifact(&self, index: u64) -> PathBuf {
        self.dir.join(index.to_string())
    }

    /// Removes the attachments first.
    pub fn end(&self, ending: Ending) {
        if let Ok(attachments) = fs::read_link(self.dir.join(ATTACHMENTS)) {
            let _ = fs::remove_dir_all(attachments);
        }
        self.append(Entry::Ended(ending));
    }

    pub fn note_attachments(&self, dir: &Path) -> io::Result<()> {
        symlink(dir, self.dir.join(ATTACHMENTS))
    }

    pub fn has_ended(&self) -> bool {
        self.lock().ended
    }

    /// Whether there is, or will be, an entry that follows the one with this index.
    pub fn goes_on_from(&self, recorded: u64) -> bool {
        let state = self.lock();
        (state.dropped()..state.count + u64::from(!state.ended)).contains(&recorded)
    }

    /// The next entries, of which only the last may be an artifact, and the index of the first.
    pub fn after(&self, index: u64) -> (u64, Vec<Dated>) {
        let state = self.lock();
        let (index, mut batch, mut bytes) = (index.max(state.dropped()), Vec::new(), 0);
        for (dated, size) in state.unrecorded.iter().skip((index - state.dropped()) as usize).take(MAX_BATCH)
        {
            batch.push(dated.clone());
            bytes += size;
            if bytes > BATCH_BYTES || matches!(dated.entry, Entry::Artifact { .. }) {
                break;
            }
        }
        (index + 1, batch)
    }

    pub fn recorded(&self, index: u64) {
        let mut state = self.lock();
        let surplus = index.min(state.count).saturating_sub(state.dropped());
        state.unrecorded.drain(..surplus as usize);
    }

    pub fn remove(&self) {
        self.lock().file = None;
        let _ = fs::remove_dir_all(&self.dir);
    }

    fn write(&self, state: &mut State, entry: Entry) -> Option<u64> {
        let dated = Dated { at: Timestamp::now(), entry };
        let mut line = serde_json::to_vec(&dated).ok()?;
        line.push(b'\n');
        let full = state.count + 1 >= MAX_ENTRIES
            || state.bytes + line.len() as u64 + RESERVED_BYTES > MAX_ENTRY_BYTES;
        if state.ended || full && !matches!(dated.entry, Entry::Ended(_)) {
            return None;
        }
        state.file.take_if(|file| file.write_all(&line).is_err());
        state.add(dated, line.len());
        self.changed.send_replace(());
        Some(state.count)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn add(&mut self, dated: Dated, bytes: usize) {
        self.ended |= matches!(dated.entry, Entry::Ended(_));
        self.unrecorded.push_back((dated, bytes));
        self.count += 1;
        self.bytes += bytes as u64;
    }

    fn dropped(&self) -> u64 {
        self.count - self.unrecorded.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::api::Message;

    use super::*;

    const DONE: Ending = Ending::Completed { exit_code: None };

    fn say(text: &str) -> Entry {
        Entry::Message(Message { text: text.into() })
    }

    fn entries(journal: &Journal) -> Vec<Entry> {
        journal.after(0).1.into_iter().map(|dated| dated.entry).collect()
    }

    #[test]
    fn a_file_that_is_cut_anywhere_loads_as_a_prefix_and_goes_on() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::create(dir.path().into(), Default::default());
        let said = [say("one"), say("two\n語")];
        said.iter().for_each(|entry| _ = journal.append(entry.clone()));
        let whole = fs::read(dir.path().join(ENTRIES)).unwrap();
        for length in 0..=whole.len() {
            fs::write(dir.path().join(ENTRIES), &whole[..length]).unwrap();
            Journal::load(dir.path().into(), Default::default()).end(DONE);
            let lines = whole[..length].iter().filter(|&&byte| byte == b'\n').count();
            let expected = [&said[..lines], &[Entry::Ended(DONE)]].concat();
            assert_eq!(entries(&Journal::load(dir.path().into(), Default::default())), expected);
        }
    }

    #[test]
    fn a_full_disk_keeps_no_request_from_ending() {
        let dir = tempfile::tempdir().unwrap();
        symlink("/dev/full", dir.path().join(ENTRIES)).unwrap();
        let journal = Journal::create(dir.path().into(), Default::default());
        journal.append(say("one"));
        journal.end(DONE);
        assert_eq!(entries(&journal), [say("one"), Entry::Ended(DONE)]);
    }

    #[test]
    fn it_goes_on_only_from_what_it_still_has() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::create(dir.path().into(), Default::default());
        (0..3).for_each(|_| _ = journal.append(say("x")));
        journal.recorded(2);
        let possible = || (0..6).filter(|&index| journal.goes_on_from(index)).collect::<Vec<_>>();
        assert_eq!(possible(), [2, 3]);
        journal.end(DONE);
        assert_eq!((possible(), journal.after(0).0, journal.after(3).0), (vec![2, 3], 3, 4));
        assert_eq!(journal.append(say("late")), None);
    }

    #[test]
    fn one_that_is_full_still_has_room_for_its_ending() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::create(dir.path().into(), Default::default());
        while journal.append(say("x")).is_some() {}
        assert_eq!(journal.append(Entry::Ended(DONE)), Some(MAX_ENTRIES));
    }
}
