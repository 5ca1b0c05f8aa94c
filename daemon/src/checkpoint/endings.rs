//! Reading a file as git would store it under the `text` attribute.

use std::io::{self, BufRead, BufReader, Read};

/// Gives what `source` does, with LF for each CRLF.
pub struct Normalized<R>(BufReader<R>);

impl<R: Read> Normalized<R> {
    pub fn new(source: R) -> Self {
        Self(BufReader::new(source))
    }
}

impl<R: Read> Read for Normalized<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = 0;
        while length < buffer.len() {
            let available = self.0.fill_buf()?;
            let available = &available[..available.len().min(buffer.len() - length)];
            if available.is_empty() {
                break;
            }
            let run = available.iter().position(|&byte| byte == b'\r').map_or(available.len(), |at| at + 1);
            buffer[length..length + run].copy_from_slice(&available[..run]);
            self.0.consume(run);
            length += run;
            if buffer[length - 1] == b'\r' && self.0.fill_buf()?.starts_with(b"\n") {
                length -= 1;
            }
        }
        Ok(length)
    }
}
