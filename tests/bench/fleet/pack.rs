//! Git packs made without git, which would take the cores that are being measured.

use berth_protocol::{CommitId, history::AUTHOR};
use sha1::{Digest, Sha1};

/// A commit whose one file has 2 KiB of new text.
pub fn checkpoint(parent: Option<&CommitId>) -> (CommitId, Vec<u8>) {
    let mut pack = b"PACK\0\0\0\x02\0\0\0\x03".to_vec();
    let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(2048).collect();
    let blob = add(&mut pack, (3, "blob"), text.as_bytes());
    let tree = hex(&add(&mut pack, (2, "tree"), &[&b"100644 notes.txt\0"[..], &blob].concat()));
    let parent = parent.map(|parent| format!("parent {parent}\n")).unwrap_or_default();
    let who = format!("{AUTHOR} {} +0000", jiff::Timestamp::now().as_second());
    let commit = format!("tree {tree}\n{parent}author {who}\ncommitter {who}\n\nCheckpoint [skip ci]\n");
    let id = hex(&add(&mut pack, (1, "commit"), commit.as_bytes()));
    pack.extend(Sha1::digest(&pack));
    (id.parse().unwrap(), pack)
}

/// Adds an object of 16 bytes to 64 KiB, in one block of zlib that is not compressed.
fn add(pack: &mut Vec<u8>, (code, kind): (u8, &str), content: &[u8]) -> [u8; 20] {
    let size = u16::try_from(content.len()).unwrap();
    pack.extend([0x80 | code << 4 | (size & 15) as u8, 0x80 | (size >> 4) as u8, (size >> 11) as u8]);
    pack.extend([&[0x78, 1, 1][..], &size.to_le_bytes(), &(!size).to_le_bytes(), content].concat());
    let adler =
        |(a, b): (u32, u32), byte: &u8| ((a + u32::from(*byte)) % 65521, (b + a + u32::from(*byte)) % 65521);
    let (a, b) = content.iter().fold((1, 0), adler);
    pack.extend((b << 16 | a).to_be_bytes());
    Sha1::new().chain_update(format!("{kind} {size}\0")).chain_update(content).finalize().into()
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}
