//! Sending a file, or a page of a directory.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, SeekFrom},
    os::fd::OwnedFd,
    thread,
    time::Duration,
};

use berth_protocol::{
    api::{FileEntry, FileKind, Page},
    files::{CHUNK_BYTES, Conditions, FileReply},
};
use berth_tunnel::Stream;
use jiff::Timestamp;
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{OFlag, readlinkat},
    sys::stat::{FileStat, SFlag, fstat},
};
use tokio::io::{AsyncReadExt, AsyncSeekExt, BufReader};
use twox_hash::XxHash3_128;

use super::{
    Target,
    draft::is_draft,
    patiently,
    place::{self, Link, Name, Place, kind},
    refusal::Refusal,
    version,
};

/// Longer than a tick of the clock that stamps files. Two edits within one tick get the same stamp.
const TICK: Duration = Duration::from_millis(12);
/// A page ends early once its symlinks' targets take this much, so that it fits in a frame.
const TARGETS_BYTES: usize = 256 << 10;
/// Each read of the disk is a trip to another thread.
const READ_BYTES: u64 = 512 << 10;

pub enum Found {
    File(Box<Download>),
    Reply(FileReply),
}

pub struct Download {
    file: File,
    stat: FileStat,
}

pub fn find(target: &Target, cursor: Option<&str>, limit: usize) -> Result<Found, Refusal> {
    let Place { parent, name, found, .. } = target.workspace.locate(&target.path, Link::Follow)?;
    match kind(&found.ok_or(Errno::ENOENT)?) {
        SFlag::S_IFREG => {}
        SFlag::S_IFDIR => {
            let page = list(place::open_directory(parent, &name)?, name == b".", cursor, limit)?;
            return Ok(Found::Reply(FileReply::Directory(page)));
        }
        _ => return Err(Refusal::not_a_file()),
    }
    let file = File::from(place::open_in(parent, &name, OFlag::empty())?);
    let mut stat = fstat(&file)?;
    if kind(&stat) != SFlag::S_IFREG {
        return Err(Refusal::not_a_file());
    }
    // Let the last edit's tick pass, so that the next edit gets another tag.
    if Timestamp::now().duration_since(version::time(stat.st_ctime, stat.st_ctime_nsec)).unsigned_abs() < TICK
    {
        thread::sleep(TICK);
        stat = fstat(&file)?;
    }
    let Conditions { one_of, none_of } = &target.conditions;
    if one_of.as_ref().is_some_and(|versions| !version::is_among(Some(&stat), versions)) {
        return Err(Refusal::unmet());
    }
    Ok(match none_of.as_ref().is_some_and(|versions| version::is_among(Some(&stat), versions)) {
        true => Found::Reply(FileReply::Unchanged { tag: version::tag(&stat) }),
        false => Found::File(Box::new(Download { file, stat })),
    })
}

impl Download {
    pub async fn send(self, stream: &mut Stream) -> Result<(), Refusal> {
        let Self { file, stat } = self;
        let (tag, size) = (version::tag(&stat), stat.st_size.unsigned_abs());
        let reply = FileReply::File { tag: tag.clone(), size, executable: version::is_executable(&stat) };
        patiently(stream.send(&reply)).await?;
        let mut reading = Reading::new(tokio::fs::File::from_std(file), size);
        while reading.left > 0 {
            let chunk = patiently(reading.next()).await?;
            // A log that has only grown is still good to send. A file that was written over is not.
            if reading.left == 0
                && !fstat(reading.file.get_ref()).is_ok_and(|now| version::tag(&now) == tag)
                && !reading.reads_the_same_again(size).await.unwrap_or(false)
            {
                return Err(Refusal::BrokenOff);
            }
            patiently(stream.send_bytes(&chunk)).await?;
        }
        Ok(())
    }
}

struct Reading {
    file: BufReader<tokio::fs::File>,
    left: u64,
    hash: XxHash3_128,
}

impl Reading {
    fn new(file: tokio::fs::File, size: u64) -> Self {
        let file = BufReader::with_capacity(size.clamp(1, READ_BYTES) as usize, file);
        Self { file, left: size, hash: XxHash3_128::new() }
    }

    async fn next(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = vec![0; self.left.min(CHUNK_BYTES as u64) as usize];
        self.file.read_exact(&mut chunk).await?;
        self.hash.write(&chunk);
        self.left -= chunk.len() as u64;
        Ok(chunk)
    }

    async fn reads_the_same_again(&mut self, size: u64) -> io::Result<bool> {
        let first = std::mem::take(&mut self.hash).finish_128();
        self.file.seek(SeekFrom::Start(0)).await?;
        self.left = size;
        while self.left > 0 {
            self.next().await?;
        }
        Ok(self.hash.finish_128() == first)
    }
}

/// In the order of the names' bytes. It holds one page in memory, however large the directory is.
fn list(
    directory: OwnedFd,
    is_root: bool,
    cursor: Option<&str>,
    limit: usize,
) -> Result<Page<FileEntry>, Refusal> {
    let after = hex::decode(cursor.unwrap_or_default()).map_err(|_| {
        Refusal::new("invalid_request", "`cursor` must be the `next_cursor` of an earlier page.")
    })?;
    let mut directory = Dir::from_fd(directory)?;
    let mut names = BTreeSet::<Name>::new();
    for entry in directory.iter() {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let hidden = matches!(name, b"." | b"..") || (is_root && is_draft(name));
        if name > &after[..] && !hidden {
            names.insert(name.to_vec());
            if names.len() - 1 > limit {
                names.pop_last();
            }
        }
    }
    let (mut items, mut last, mut targets) = (Vec::new(), None, 0);
    for (index, name) in names.iter().enumerate() {
        if index == limit || targets > TARGETS_BYTES {
            return Ok(Page { items, next_cursor: last.map(hex::encode) });
        }
        last = Some(name);
        let mut entry = match place::lstat(&directory, name) {
            Err(Errno::ENOENT) => continue,
            stat => version::entry(name, &stat?),
        };
        if entry.kind == FileKind::Symlink {
            let target = readlinkat(&directory, &name[..]).unwrap_or_default();
            targets += target.len();
            entry.target = Some(target.to_string_lossy().into_owned());
        }
        items.push(entry);
    }
    Ok(Page { items, next_cursor: None })
}
