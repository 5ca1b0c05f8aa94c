//! The form in which `keep` paths are stored. A later daemon must read what an earlier one wrote.
//!
//! After [`MAGIC`] and a byte of version, each entry is a byte of kind, two of mode, and its path
//! and its content, each behind four bytes of length. Numbers are big-endian.

use std::collections::BTreeMap;

const MAGIC: &[u8] = b"berth-keep";
const VERSION: u8 = 1;
pub const HEADER_BYTES: usize = MAGIC.len() + 1;
const ENTRY_BYTES: usize = 1 + 2 + 4 + 4;

/// By path in the workspace, so a directory comes before what is in it.
pub type Entries = BTreeMap<Vec<u8>, Entry>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u16,
    /// A file's bytes, or a symlink's target.
    pub content: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    File = b'f',
    Directory = b'd',
    Symlink = b'l',
}

/// What one entry adds to an archive, less its content.
pub fn overhead(path: &[u8]) -> usize {
    ENTRY_BYTES + path.len()
}

pub fn size(entries: &Entries) -> usize {
    entries.iter().map(|(path, entry)| overhead(path) + entry.content.len()).sum()
}

/// The entries at or below `root`.
pub fn below(entries: &Entries, root: &str) -> Entries {
    let inside = entries.iter().filter(|(path, _)| is_within(path, root));
    inside.map(|(path, entry)| (path.clone(), entry.clone())).collect()
}

pub fn is_within(path: &[u8], root: &str) -> bool {
    path.strip_prefix(root.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Whether the path stays inside the workspace, and outside its repository.
pub fn is_confined(path: &[u8]) -> bool {
    !is_within(path, ".git")
        && !path.contains(&0)
        && path.split(|&byte| byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."))
}

pub fn encode(entries: &Entries) -> Vec<u8> {
    if entries.is_empty() {
        return Vec::new();
    }
    let mut bytes = [MAGIC, &[VERSION]].concat();
    for (path, entry) in entries {
        bytes.push(entry.kind as u8);
        bytes.extend(entry.mode.to_be_bytes());
        for field in [path, &entry.content] {
            bytes.extend((field.len() as u32).to_be_bytes());
            bytes.extend(field);
        }
    }
    bytes
}

/// Gives nothing for an archive that is damaged, or of a later version.
pub fn decode(bytes: &[u8]) -> Option<Entries> {
    let mut entries = Entries::new();
    if bytes.is_empty() {
        return Some(entries);
    }
    let mut rest = bytes.strip_prefix(MAGIC)?.strip_prefix(&[VERSION])?;
    while !rest.is_empty() {
        let [kind, high, low] = *rest.split_off(..3)?.first_chunk()?;
        let kind = [Kind::File, Kind::Directory, Kind::Symlink].into_iter().find(|&it| it as u8 == kind)?;
        let (path, content) = (field(&mut rest).filter(|path| is_confined(path))?, field(&mut rest)?);
        entries.insert(path, Entry { kind, mode: u16::from_be_bytes([high, low]) & 0o777, content });
    }
    Some(entries)
}

fn field(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let length = u32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?);
    Some(rest.split_off(..length as usize)?.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_VERSION: &[u8] = b"berth-keep\x01f\x01\x80\0\0\0\x04.env\0\0\0\x03A=1";

    fn one(path: &[u8]) -> Entries {
        [(path.to_vec(), Entry { kind: Kind::File, mode: 0o600, content: b"A=1".into() })].into()
    }

    #[test]
    fn the_first_version_stays_readable() {
        assert_eq!(decode(FIRST_VERSION), Some(one(b".env")));
        assert_eq!(encode(&one(b".env")), FIRST_VERSION);
        assert_eq!(HEADER_BYTES + size(&one(b".env")), FIRST_VERSION.len());
    }

    #[test]
    fn an_archive_that_is_cut_short_newer_or_leads_out_of_the_workspace_is_refused() {
        for length in HEADER_BYTES + 1..FIRST_VERSION.len() {
            assert_eq!(decode(&FIRST_VERSION[..length]), None);
        }
        assert_eq!(decode(b"berth-keep\x02"), None);
        for path in ["", "/etc/x", "../x", "a/../../x", "a//b", ".git/config", "a\0b"] {
            assert_eq!(decode(&encode(&one(path.as_bytes()))), None, "{path:?}");
        }
    }
}
