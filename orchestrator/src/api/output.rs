//! A command's bytes as the text that JSON can carry.

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_protocol::api::ExecOutput;

const CAPTURE_LIMIT: usize = 1 << 20;

/// The first MiB of an output.
#[derive(Default)]
pub struct Capture {
    bytes: Vec<u8>,
    truncated: bool,
}

impl Capture {
    pub fn add(&mut self, bytes: &[u8]) {
        let room = CAPTURE_LIMIT - self.bytes.len();
        self.truncated |= bytes.len() > room;
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    pub fn truncated(&self) -> bool {
        self.truncated
    }

    pub fn text(&self) -> String {
        let length = if self.truncated { whole_characters(&self.bytes) } else { self.bytes.len() };
        String::from_utf8_lossy(&self.bytes[..length]).into_owned()
    }
}

/// Cuts an output into events, holding back a character until all of it has arrived.
#[derive(Default)]
pub struct Decoder {
    held: Vec<u8>,
}

impl Decoder {
    pub fn add(&mut self, bytes: &[u8]) -> Option<ExecOutput> {
        self.held.extend_from_slice(bytes);
        let rest = self.held.split_off(whole_characters(&self.held));
        output(std::mem::replace(&mut self.held, rest))
    }

    pub fn finish(self) -> Option<ExecOutput> {
        output(self.held)
    }
}

fn output(bytes: Vec<u8>) -> Option<ExecOutput> {
    match String::from_utf8(bytes) {
        Ok(text) if text.is_empty() => None,
        Ok(text) => Some(ExecOutput { text, base64: None }),
        Err(error) => {
            let bytes = error.as_bytes();
            Some(ExecOutput {
                text: String::from_utf8_lossy(bytes).into_owned(),
                base64: Some(STANDARD.encode(bytes)),
            })
        }
    }
}

/// The length without a last character that is begun but not complete.
fn whole_characters(bytes: &[u8]) -> usize {
    let begun = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(begun).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8], size: usize) -> Vec<ExecOutput> {
        let mut decoder = Decoder::default();
        let mut outputs: Vec<_> = bytes.chunks(size).filter_map(|chunk| decoder.add(chunk)).collect();
        outputs.extend(decoder.finish());
        outputs
    }

    #[test]
    fn no_character_is_split_wherever_the_bytes_are() {
        let text = "aé語🦀z🦀";
        for size in 1..6 {
            let outputs = decode(text.as_bytes(), size);
            assert!(outputs.iter().all(|output| output.base64.is_none()));
            assert_eq!(outputs.into_iter().map(|output| output.text).collect::<String>(), text);
        }
    }

    #[test]
    fn bytes_that_are_not_text_arrive_exactly() {
        let bytes = b"\xff\xe8ok\xf0\x9f";
        for size in 1..6 {
            let exact = |output: ExecOutput| {
                output.base64.map_or(output.text.into(), |code| STANDARD.decode(code).unwrap())
            };
            assert_eq!(decode(bytes, size).into_iter().flat_map(exact).collect::<Vec<u8>>(), bytes);
        }
    }

    #[test]
    fn a_capture_is_cut_between_characters() {
        let mut capture = Capture::default();
        capture.add("語".repeat(CAPTURE_LIMIT).as_bytes());
        assert!(capture.truncated());
        assert!(capture.text() == "語".repeat(CAPTURE_LIMIT / 3));
    }
}
