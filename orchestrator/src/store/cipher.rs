//! Encryption of what the store holds, with XChaCha20-Poly1305. A value is a version byte, the key's
//! id, a hash of the value's place, the nonce and the text.

use anyhow::Context;
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305, XNonce,
    aead::{Aead, Payload},
};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use crate::random;

const VERSION: u8 = 2;
/// The version and the key's id, by which SQL can tell whose a value is.
pub const LABEL_BYTES: usize = 9;
const PLACE_BYTES: usize = 32;
const NONCE_BYTES: usize = 24;
/// No two values begin with the same this many bytes.
pub const HEADER_BYTES: usize = LABEL_BYTES + PLACE_BYTES + NONCE_BYTES;

#[derive(Clone)]
pub struct Cipher {
    pub main: Key,
    /// Only read with.
    pub other: Option<Key>,
}

#[derive(Clone)]
pub struct Key {
    pub label: [u8; LABEL_BYTES],
    aead: XChaCha20Poly1305,
}

impl Key {
    fn new(text: &SecretString) -> Self {
        let derive =
            |purpose| Sha256::new().chain_update(purpose).chain_update(text.expose_secret()).finalize();
        let mut label = [VERSION; LABEL_BYTES];
        label[1..].copy_from_slice(&derive("berth key id 1\0")[..LABEL_BYTES - 1]);
        Self { label, aead: XChaCha20Poly1305::new(&derive("berth store 1\0")) }
    }

    pub fn id(&self) -> String {
        hex::encode(&self.label[1..])
    }
}

impl Cipher {
    pub fn new(main: &SecretString, other: Option<&SecretString>) -> Self {
        let main = Key::new(main);
        Self { other: other.map(Key::new).filter(|other| other.label != main.label), main }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.main).chain(&self.other)
    }

    /// `place` names where the result is kept, so that it cannot be read from anywhere else. The
    /// column must be listed in `encryption.rs`.
    pub fn seal(&self, place: &str, plain: &[u8]) -> Vec<u8> {
        self.encrypt(&Sha256::digest(place), plain)
    }

    pub fn open(&self, place: &str, sealed: &[u8]) -> anyhow::Result<Vec<u8>> {
        let opened = self.decrypt(sealed).filter(|(found, _)| found[..] == Sha256::digest(place)[..]);
        let (_, plain) = opened
            .with_context(|| format!("the store's {place} is damaged, or was written with another key"))?;
        Ok(plain)
    }

    /// The same text for the same place, under the main key. `None` if it cannot be read.
    pub fn reseal(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.decrypt(sealed).map(|(place, plain)| self.encrypt(place, &plain))
    }

    fn encrypt(&self, place: &[u8], plain: &[u8]) -> Vec<u8> {
        let nonce = XNonce::from(random::bytes::<NONCE_BYTES>());
        let sealed = self.main.aead.encrypt(&nonce, Payload { msg: plain, aad: place });
        [&self.main.label[..], place, &nonce[..], &sealed.expect("only a text of 256 GiB is too long")]
            .concat()
    }

    fn decrypt<'a>(&self, sealed: &'a [u8]) -> Option<(&'a [u8], Vec<u8>)> {
        let (key, rest) = self.keys().find_map(|key| Some((key, sealed.strip_prefix(&key.label)?)))?;
        let (place, rest) = rest.split_at_checked(PLACE_BYTES)?;
        let (nonce, msg) = rest.split_first_chunk::<NONCE_BYTES>()?;
        Some((place, key.aead.decrypt(nonce.into(), Payload { msg, aad: place }).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cipher(main: &str, other: Option<&str>) -> Cipher {
        Cipher::new(&main.into(), other.map(SecretString::from).as_ref())
    }

    #[test]
    fn a_text_opens_only_with_its_key_in_its_place() {
        let one = cipher("one", None);
        let sealed = one.seal("here", b"secret");
        assert_eq!(one.open("here", &sealed).unwrap(), b"secret");
        assert!(one.open("there", &sealed).is_err());
        assert!(one.open("here", &sealed[..10]).is_err());
        assert!(cipher("two", None).open("here", &sealed).is_err());

        let mut moved = sealed;
        moved[LABEL_BYTES..][..PLACE_BYTES].copy_from_slice(&Sha256::digest("there"));
        assert!(one.open("there", &moved).is_err() && one.reseal(&moved).is_none());
    }

    #[test]
    fn the_other_key_is_only_read_with_and_resealing_keeps_the_place() {
        let (old, both, new) = (cipher("old", None), cipher("new", Some("old")), cipher("new", None));
        let sealed = old.seal("here", b"secret");
        assert_eq!(both.open("here", &sealed).unwrap(), b"secret");
        for written in [both.seal("here", b"secret"), both.reseal(&sealed).unwrap()] {
            assert_eq!(new.open("here", &written).unwrap(), b"secret");
            assert!(new.open("there", &written).is_err() && old.open("here", &written).is_err());
        }
    }
}
