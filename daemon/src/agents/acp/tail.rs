//! The end of a stream of output.

use std::borrow::Cow;

/// Far more than is ever shown, so that a secret which the cut splits is not.
const KEPT_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Tail {
    bytes: Vec<u8>,
    cut: bool,
}

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        let kept = &bytes[bytes.len().saturating_sub(KEPT_BYTES)..];
        self.cut |= kept.len() < bytes.len();
        if kept.len() < bytes.len() {
            self.bytes.clear();
        } else if self.bytes.len() > KEPT_BYTES {
            self.bytes.drain(..self.bytes.len() - KEPT_BYTES);
            self.cut = true;
        }
        self.bytes.extend(kept);
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    pub fn is_cut(&self) -> bool {
        self.cut
    }
}
