//! Reading every object that a push would bring to the forge, for secrets and for size.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    os::fd::OwnedFd,
};

use anyhow::{Context, ensure};
use berth_protocol::{CommitId, history::MAX_FILE_BYTES};
use nix::sys::resource::Resource;

use crate::pusher::cache::Cache;

/// What all new objects may add up to.
const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// The list of new objects with their paths, which deep trees can make far larger than the pack.
const MAX_LIST_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: u64 = 8 << 10;
const CPU_SECONDS: u64 = 60;
const CPU_SECONDS_PER_MIB: u64 = 3;
const CHUNK_BYTES: u64 = 256 << 10;
const TOO_MUCH: &str = "The push unpacks to more than Berth checks at once. Push fewer commits at a time.";

/// Looks at all that `tips` reach and `known` do not. The inner error says why it may not be pushed.
pub async fn check(
    cache: &Cache,
    tips: impl Iterator<Item = &CommitId>,
    known: impl Iterator<Item = &CommitId>,
    pack_bytes: u64,
    secrets: Vec<String>,
) -> anyhow::Result<Result<(), String>> {
    let git = |arguments: &[&str]| {
        let git = cache.git(arguments).limit(Resource::RLIMIT_FSIZE, MAX_LIST_BYTES);
        git.limit(Resource::RLIMIT_CPU, CPU_SECONDS + CPU_SECONDS_PER_MIB * (pack_bytes >> 20))
    };
    let range: String =
        tips.map(|tip| format!("{tip}\n")).chain(known.map(|id| format!("^{id}\n"))).collect();
    let mut list = tempfile::tempfile_in(cache.path())?;
    let listed =
        git(&["rev-list", "--objects", "--stdin"]).output_to(list.try_clone()?).run(range.as_bytes()).await?;
    match listed.status.code() {
        Some(0) => list.rewind()?,
        Some(_) => return Ok(Err(format!("Git cannot walk the push: {}", first_line(&listed.stderr)))),
        None => return Ok(Err(TOO_MUCH.into())),
    }

    let (objects, sink) = io::pipe()?;
    let scan = tokio::task::spawn_blocking(move || scan(BufReader::new(objects), &secrets));
    let print = git(&["cat-file", "--buffer", "--batch=%(objectsize) %(objecttype) %(objectname) %(rest)"]);
    let printed =
        print.output_to(File::from(OwnedFd::from(sink))).run(tokio::fs::File::from_std(list)).await?;
    // A scan that has found something stops reading, which ends git.
    match scan.await? {
        Ok(Err(reason)) => Ok(Err(reason)),
        _ if printed.status.code().is_none() => Ok(Err(TOO_MUCH.into())),
        scanned => {
            ensure!(printed.status.success(), "git cat-file failed: {}", first_line(&printed.stderr));
            scanned
        }
    }
}

/// Reads objects, each after a line with its size, type, id and path.
fn scan(mut objects: impl BufRead, secrets: &[String]) -> anyhow::Result<Result<(), String>> {
    let mut total = 0;
    loop {
        let mut line = Vec::new();
        if (&mut objects).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Ok(Ok(()));
        }
        let line = String::from_utf8_lossy(&line);
        let Some(line) = line.strip_suffix('\n') else {
            return Ok(Err("The push holds a path of over 8,000 bytes. Remove it from every commit.".into()));
        };
        let mut fields = line.splitn(4, ' ');
        let size: u64 =
            fields.next().and_then(|size| size.parse().ok()).context("git lacks a listed object")?;
        let (kind, id, path) =
            (fields.next(), fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
        let place = || match kind {
            _ if holds(path, secrets) => "A path".to_owned(),
            Some("blob") if !path.is_empty() => format!("The file {path}"),
            Some("tree") => "A file's name".to_owned(),
            _ => format!("The {} {id}", kind.unwrap_or("object")),
        };
        total += size;
        if size > MAX_FILE_BYTES {
            return Ok(Err(format!("{} is over 100 MiB. Remove it from every commit.", place())));
        } else if total > MAX_UNPACKED_BYTES {
            return Ok(Err(TOO_MUCH.into()));
        } else if holds(path, secrets) || stream_holds((&mut objects).take(size + 1), secrets)? {
            return Ok(Err(format!(
                "{} holds a connected credential. Remove it from every commit.",
                place()
            )));
        }
    }
}

fn stream_holds(mut content: impl Read, secrets: &[String]) -> io::Result<bool> {
    let Some(overlap) = secrets.iter().map(String::len).max() else {
        return io::copy(&mut content, &mut io::sink()).map(|_| false);
    };
    let mut window = Vec::new();
    while (&mut content).take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
        // A secret is valid UTF-8, so it comes through the conversion whatever is around it.
        if holds(&String::from_utf8_lossy(&window), secrets) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(overlap));
    }
    Ok(false)
}

fn holds(text: &str, secrets: &[String]) -> bool {
    secrets.iter().any(|secret| text.contains(secret))
}

fn first_line(complaint: &str) -> &str {
    complaint.lines().next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_among_any_bytes_wherever_a_chunk_cuts_it() {
        let secrets = ["é-0123456789abcdef-語".to_owned()];
        let secret = secrets[0].as_bytes();
        for before in 0..=secret.len() {
            let padding = [vec![0; CHUNK_BYTES as usize - before - 1], vec![0xe8]].concat();
            assert!(stream_holds(&[&padding, secret, &[0x80]].concat()[..], &secrets).unwrap(), "{before}");
        }
        assert!(!stream_holds(&secret[1..], &secrets).unwrap());
    }
}
