//! The end of a terminal's output, addressed by offsets from its very first byte.

pub struct Ring {
    bytes: Box<[u8]>,
    end: u64,
}

impl Ring {
    pub fn new(capacity: usize) -> Self {
        Self { bytes: vec![0; capacity].into(), end: 0 }
    }

    /// The offset of the oldest byte that is kept.
    pub fn start(&self) -> u64 {
        self.end.saturating_sub(self.bytes.len() as u64)
    }

    /// The offset of the next byte to be pushed.
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let at = self.place(self.end);
            let (now, later) = bytes.split_at(bytes.len().min(self.bytes.len() - at));
            self.bytes[at..at + now.len()].copy_from_slice(now);
            self.end += now.len() as u64;
            bytes = later;
        }
    }

    /// Up to `most` bytes from `offset` on, and none only at the end. `None` if the offset is not kept.
    pub fn read(&self, offset: u64, most: usize) -> Option<&[u8]> {
        let left = self.end.checked_sub(offset).filter(|_| offset >= self.start())?;
        let rest = &self.bytes[self.place(offset)..];
        Some(&rest[..rest.len().min(most).min(left as usize)])
    }

    fn place(&self, offset: u64) -> usize {
        (offset % self.bytes.len() as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offset_that_is_kept_reads_back_what_was_pushed_there() {
        let (mut ring, mut all) = (Ring::new(16), Vec::new());
        for length in (0..40).chain([16, 16, 1, 15]) {
            let bytes: Vec<_> = (all.len()..all.len() + length).map(|n| (n % 251) as u8).collect();
            ring.push(&bytes);
            all.extend(bytes);
            assert_eq!((ring.start(), ring.end()), (all.len().saturating_sub(16) as u64, all.len() as u64));
            for offset in ring.start()..=ring.end() {
                let mut read = Vec::new();
                while let bytes @ [_, ..] = ring.read(offset + read.len() as u64, 5).unwrap() {
                    assert!(bytes.len() <= 5);
                    read.extend_from_slice(bytes);
                }
                assert_eq!(read, all[offset as usize..]);
            }
            assert_eq!(ring.read(ring.end() + 1, 5), None);
            assert_eq!(ring.start().checked_sub(1).and_then(|lost| ring.read(lost, 5)), None);
        }
    }
}
