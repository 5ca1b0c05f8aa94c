//! The empty commit that a project starts from. It can be made again at any time, so a machine need
//! not wait for the forge, and the two still agree on where `main` began.
//!
//! Every new project waits for its pack, so that is made here: git would take four processes.

use anyhow::Context;
use berth_protocol::CommitId;
use sha1::{Digest, Sha1};

use super::cache::{Cache, Commit};
use crate::project::Project;

const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
/// The signature, version 2, and two objects.
const PACK_HEADER: &[u8] = b"PACK\0\0\0\x02\0\0\0\x02";
const COMMIT: u8 = 1;
const TREE: u8 = 2;
const ADLER_MODULUS: u32 = 65521;

/// The commit, and a pack of it with its tree.
pub fn packed(project: &Project) -> anyhow::Result<(CommitId, Vec<u8>)> {
    let message = format!("Start the project\n\nBerth-Project: {}", project.id);
    let text =
        Commit { tree: EMPTY_TREE, parents: &[], time: project.created_at.as_second(), message: &message }
            .text();
    let id = Sha1::digest(format!("commit {}\0{text}", text.len()));
    let mut pack = [PACK_HEADER, &entry(COMMIT, text.as_bytes())?, &entry(TREE, &[])?].concat();
    pack.extend(Sha1::digest(&pack));
    Ok((hex::encode(id).parse()?, pack))
}

/// The commit, which the cache then has.
pub async fn stored(cache: &Cache, project: &Project) -> anyhow::Result<CommitId> {
    let (commit, pack) = packed(project)?;
    cache.git(&["unpack-objects", "-q"]).text(&pack).await?;
    Ok(commit)
}

/// Its kind and size, and then its content as one block of zlib that is not compressed.
fn entry(kind: u8, content: &[u8]) -> anyhow::Result<Vec<u8>> {
    let size = u16::try_from(content.len()).context("an object is too long for one block")?;
    let (mut bytes, mut byte, mut rest) = (Vec::new(), kind << 4 | (size & 0xf) as u8, size >> 4);
    while rest > 0 {
        bytes.push(byte | 0x80);
        (byte, rest) = ((rest & 0x7f) as u8, rest >> 7);
    }
    let (a, b) = content.iter().fold((1, 0), |(a, b), &byte| {
        let a = (a + u32::from(byte)) % ADLER_MODULUS;
        (a, (b + a) % ADLER_MODULUS)
    });
    let (stored, checksum) = ([byte, 0x78, 1, 1], (b << 16 | a).to_be_bytes());
    Ok([&bytes[..], &stored, &size.to_le_bytes(), &(!size).to_le_bytes(), content, &checksum].concat())
}

#[cfg(test)]
mod tests {
    use berth_protocol::ProjectId;
    use jiff::Timestamp;

    use super::*;
    use crate::project::Spec;

    #[tokio::test]
    async fn it_is_the_commit_that_git_would_make() {
        let (id, time) = (ProjectId::from_bytes([7; 10]), 1_700_000_000);
        let created_at = Timestamp::from_second(time).unwrap();
        let project = Project::new(id.clone(), "owner".into(), "canvas".into(), Spec::default(), created_at);
        let (scratch, (root, pack)) = (tempfile::tempdir().unwrap(), packed(&project).unwrap());
        let cache = Cache::create(scratch.path()).await.unwrap();
        assert_eq!(cache.index(&pack[..], 0).await.unwrap(), Ok(()));
        assert!(cache.has_commits([&root]).await.unwrap());

        let tree = cache.git(&["mktree"]).text(&[]).await.unwrap();
        let message = format!("Start the project\n\nBerth-Project: {id}");
        assert_eq!(
            cache.commit(Commit { tree: &tree, parents: &[], time, message: &message }).await.unwrap(),
            root
        );
    }
}
