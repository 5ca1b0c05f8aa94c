//! Git packs made without git, which would take the cores that are being measured.

use berth_protocol::{
    CommitId,
    history::AUTHOR,
    objects::{self, Kind},
};
use sha1::{Digest, Sha1};

/// A commit whose one file has 2 KiB of new text.
pub fn checkpoint(parent: Option<&CommitId>) -> (CommitId, Vec<u8>) {
    let id = |kind, content: &[u8]| Sha1::digest(objects::with_header(kind, content));
    let name = |kind, content: &[u8]| CommitId::from_bytes(id(kind, content).into());
    let blob: Vec<_> = std::iter::repeat_with(|| fastrand::alphanumeric() as u8).take(2048).collect();
    let tree = [&b"100644 notes.txt\0"[..], &id(Kind::Blob, &blob)].concat();
    let parent = parent.map(|parent| format!("parent {parent}\n")).unwrap_or_default();
    let (who, root) =
        (format!("{AUTHOR} {} +0000", jiff::Timestamp::now().as_second()), name(Kind::Tree, &tree));
    let commit =
        format!("tree {root}\n{parent}author {who}\ncommitter {who}\n\nCheckpoint [skip ci]\n").into_bytes();
    let mut pack =
        objects::pack(&[(Kind::Blob, &blob), (Kind::Tree, &tree), (Kind::Commit, &commit)]).unwrap();
    pack.extend(Sha1::digest(&pack));
    (name(Kind::Commit, &commit), pack)
}
