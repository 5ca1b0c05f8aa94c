//! Encryption of what the store holds: XChaCha20-Poly1305, as a version byte, the nonce and the text.

use anyhow::Context;
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305, XNonce,
    aead::{Aead, Payload},
};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use crate::random;

const VERSION: u8 = 1;
const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct Cipher(XChaCha20Poly1305);

impl Cipher {
    pub fn new(key: &SecretString) -> Self {
        let key = Sha256::new().chain_update("berth store 1\0").chain_update(key.expose_secret()).finalize();
        Self(XChaCha20Poly1305::new(&key))
    }

    /// `place` names where the result is kept, so that it cannot be read from anywhere else.
    pub fn seal(&self, place: &str, plain: &[u8]) -> Vec<u8> {
        let nonce = XNonce::from(random::bytes::<NONCE_BYTES>());
        let sealed = self.0.encrypt(&nonce, Payload { msg: plain, aad: place.as_bytes() });
        [&[VERSION], &nonce[..], &sealed.expect("only a text of 256 GiB is too long")].concat()
    }

    pub fn open(&self, place: &str, sealed: &[u8]) -> anyhow::Result<Vec<u8>> {
        let parts = sealed.strip_prefix(&[VERSION]).and_then(<[u8]>::split_first_chunk::<NONCE_BYTES>);
        parts
            .and_then(|(nonce, msg)| {
                self.0.decrypt(nonce.into(), Payload { msg, aad: place.as_bytes() }).ok()
            })
            .with_context(|| format!("the store's {place} is damaged, or was written with another key"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_opens_only_with_its_key_in_its_place() {
        let cipher = Cipher::new(&"one".into());
        let sealed = cipher.seal("here", b"secret");
        assert_eq!(cipher.open("here", &sealed).unwrap(), b"secret");
        assert!(cipher.open("there", &sealed).is_err());
        assert!(cipher.open("here", &sealed[..10]).is_err());
        assert!(Cipher::new(&"two".into()).open("here", &sealed).is_err());
    }
}
