//! Keeping a secret in the store so that only whoever holds another one can find and read it.

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305, XNonce,
    aead::{Aead, Payload},
};
use sha2::{Digest, Sha256};

use crate::random;

const NONCE_BYTES: usize = 24;

pub struct Envelope {
    /// What to store it under. It tells nothing of the key.
    pub id: [u8; 32],
    cipher: XChaCha20Poly1305,
}

impl Envelope {
    /// `secret` has too many random bits to be guessed.
    pub fn new(purpose: &str, secret: &str) -> Self {
        let derive = |part: &str| Sha256::digest(format!("berth {purpose} {part}\n{secret}"));
        Self { id: derive("id").into(), cipher: XChaCha20Poly1305::new(&derive("key")) }
    }

    /// It opens only with the same `context`.
    pub fn seal(&self, context: &[u8], plain: &[u8]) -> Option<Vec<u8>> {
        let nonce = random::bytes::<NONCE_BYTES>();
        let sealed = self.cipher.encrypt(&XNonce::from(nonce), Payload { msg: plain, aad: context }).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(nonce.into(), Payload { msg, aad: context }).ok()
    }
}
