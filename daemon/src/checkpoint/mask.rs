//! Finding the values of connected credentials, and writing over them.
//!
//! A mask is as long as the value, so offsets in a binary file hold and a stream's size is known.

use std::{
    io::{self, Read},
    ops::Range,
};

use berth_protocol::tunnel::MIN_SECRET_BYTES;

const MASK: u8 = b'*';
/// Git allows no `*` in the name of a ref.
const NAME_MASK: u8 = b'x';
/// The beginning of any secret has this many pairs of bytes, so only one pair in as many is looked at.
const STRIDE: usize = MIN_SECRET_BYTES - 1;
const CHUNK_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Secrets {
    values: Vec<String>,
    /// For each pair of bytes, a bit for each offset at which the beginning of a secret has it.
    offsets: Vec<u16>,
}

impl Secrets {
    pub fn new(values: &[String]) -> Self {
        let values: Vec<_> = values.iter().filter(|value| value.len() >= MIN_SECRET_BYTES).cloned().collect();
        let mut offsets = vec![0; 1 << 16];
        for value in &values {
            for offset in 0..STRIDE {
                offsets[pair(value.as_bytes(), offset)] |= 1 << offset;
            }
        }
        Self { values, offsets }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        !self.find(bytes).is_empty()
    }

    /// Tells whether there was anything to mask.
    pub fn mask(&self, bytes: &mut [u8]) -> bool {
        self.cover(bytes, MASK)
    }

    pub fn masked_text(&self, text: &str) -> String {
        self.covered(text, MASK)
    }

    pub fn masked_ref(&self, name: &str) -> String {
        self.covered(name, NAME_MASK)
    }

    pub fn masking<R: Read>(&self, source: R) -> Masking<'_, R> {
        Masking {
            secrets: self,
            source,
            held: Vec::new(),
            covered: 0,
            ready: Default::default(),
            found: false,
        }
    }

    fn covered(&self, text: &str, mask: u8) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.cover(&mut bytes, mask);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn cover(&self, bytes: &mut [u8], mask: u8) -> bool {
        let found = self.find(bytes);
        found.iter().for_each(|place| bytes[place.clone()].fill(mask));
        !found.is_empty()
    }

    /// Every occurrence, also those that overlap.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let (mut found, mut at) = (Vec::new(), 0);
        let end = if self.is_empty() { 0 } else { bytes.len() };
        while at + 1 < end {
            let mut offsets = self.offsets[pair(bytes, at)];
            while offsets != 0 {
                if let Some(start) = at.checked_sub(offsets.trailing_zeros() as usize) {
                    let here =
                        self.values.iter().filter(|value| bytes[start..].starts_with(value.as_bytes()));
                    found.extend(here.map(|value| start..start + value.len()));
                }
                offsets &= offsets - 1;
            }
            at += STRIDE;
        }
        found
    }
}

fn pair(bytes: &[u8], at: usize) -> usize {
    usize::from(bytes[at]) << 8 | usize::from(bytes[at + 1])
}

/// Reads what `source` gives, masked.
pub struct Masking<'a, R> {
    secrets: &'a Secrets,
    source: R,
    /// Not yet masked, because a secret may begin in it and end in what is to come.
    held: Vec<u8>,
    /// How much of `held` belongs to a secret that began before it.
    covered: usize,
    ready: io::Cursor<Vec<u8>>,
    /// Something has been masked.
    pub found: bool,
}

impl<R: Read> Read for Masking<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(longest) = self.secrets.values.iter().map(String::len).max() else {
            return self.source.read(buffer);
        };
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            let wanted = CHUNK_BYTES + longest as u64;
            let ended = (self.source.by_ref().take(wanted).read_to_end(&mut self.held)? as u64) < wanted;
            let settled = self.held.len() - if ended { 0 } else { longest };
            let mut places = self.secrets.find(&self.held);
            self.found |= !places.is_empty();
            places.push(0..self.covered);
            places.retain(|place| place.start < settled);
            let rest = self.held.split_off(settled);
            let mut ready = std::mem::replace(&mut self.held, rest);
            places.iter().for_each(|place| ready[place.start..place.end.min(settled)].fill(MASK));
            self.covered = places.iter().map(|place| place.end.saturating_sub(settled)).max().unwrap_or(0);
            self.ready = io::Cursor::new(ready);
        }
        self.ready.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_at_every_offset_around_the_end_of_a_buffer() {
        let values = ["0123456789abcdef".to_owned(), "cdef-overlaps-the-first".to_owned()];
        let (secrets, both) = (Secrets::new(&values), b"0123456789abcdef-overlaps-the-first");
        for offset in (0..40).chain(CHUNK_BYTES as usize - 40..CHUNK_BYTES as usize + 40) {
            for after in [0, 100] {
                let around = |middle: &[u8]| [&vec![0; offset], middle, &vec![b'0'; after]].concat();
                let (mut bytes, mut streamed) = (around(both), Vec::new());
                secrets.masking(&bytes[..]).read_to_end(&mut streamed).unwrap();
                assert!(secrets.mask(&mut bytes));
                assert!(bytes == around(&[MASK; 35]) && streamed == bytes, "at {offset}");
            }
        }
        assert!(!secrets.are_in(b"0123456789abcde 123456789abcdef"));
    }
}
