//! As much of git's object formats as a new project's first commit needs. An open waits for that
//! commit, and running git for it would be much of the wait.

pub const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
const ADLER_MODULUS: u32 = 65521;

#[derive(Clone, Copy)]
pub enum Kind {
    Commit = 1,
    Tree = 2,
    Blob = 3,
}

/// What an object's id is the SHA-1 of, and what its loose file holds as [`zlib`].
pub fn with_header(kind: Kind, content: &[u8]) -> Vec<u8> {
    let name = ["commit", "tree", "blob"][kind as usize - 1];
    [format!("{name} {}\0", content.len()).as_bytes(), content].concat()
}

/// A pack, less the SHA-1 of all this that ends it. `None` as for [`zlib`].
pub fn pack(objects: &[(Kind, &[u8])]) -> Option<Vec<u8>> {
    let mut pack = [&b"PACK\0\0\0\x02"[..], &u32::try_from(objects.len()).ok()?.to_be_bytes()].concat();
    for &(kind, content) in objects {
        let (mut byte, mut rest) = ((kind as u8) << 4 | (content.len() & 0xf) as u8, content.len() >> 4);
        while rest > 0 {
            pack.push(byte | 0x80);
            (byte, rest) = ((rest & 0x7f) as u8, rest >> 7);
        }
        pack.push(byte);
        pack.extend(zlib(content)?);
    }
    Some(pack)
}

/// One block that is not compressed. `None` from 64 KiB on.
pub fn zlib(bytes: &[u8]) -> Option<Vec<u8>> {
    let size = u16::try_from(bytes.len()).ok()?;
    let (a, b) = bytes.iter().fold((1, 0), |(a, b), &byte| {
        let a = (a + u32::from(byte)) % ADLER_MODULUS;
        (a, (b + a) % ADLER_MODULUS)
    });
    Some(
        [&[0x78, 1, 1][..], &size.to_le_bytes(), &(!size).to_le_bytes(), bytes, &(b << 16 | a).to_be_bytes()]
            .concat(),
    )
}
