//! The user's own terminal, while `berth shell` lends it to a machine's.

use std::{
    fmt::Display,
    io::{self, Read, Write},
    thread,
};

use anyhow::Context;
use berth_protocol::terminal::MAX_SIDE;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::cli::terminal;

/// Leaves the alternate screen, shows the cursor, and ends mouse reports, bracketed paste and colours.
const RESET: &[u8] =
    b"\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[0m\r\n";
/// Reads that wait while the server is away. After these, not even the keys that detach are seen.
const UNSENT_READS: usize = 1024;

/// Raw mode, for as long as this lives.
pub struct Raw {
    before: Termios,
    /// The machine's program has had the chance to undo what it did to the screen.
    pub tidy: bool,
}

impl Raw {
    pub fn enter() -> anyhow::Result<Self> {
        let before = tcgetattr(io::stdin()).context("cannot read the terminal's modes")?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).context("cannot put the terminal in raw mode")?;
        Ok(Self { before, tidy: false })
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        if !self.tidy {
            let _ = io::stderr().write_all(RESET);
        }
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before);
    }
}

/// A note on a line of its own, in raw mode.
pub fn note(message: impl Display) {
    let _ = write!(io::stderr(), "\r\nberth: {}\r\n", terminal::clean(&message.to_string()));
}

/// Columns and rows, if the terminal has a size.
pub fn size() -> Option<(u16, u16)> {
    let (rows, columns) = console::Term::stdout().size_checked().or(console::Term::stderr().size_checked())?;
    Some((columns.clamp(1, MAX_SIDE), rows.clamp(1, MAX_SIDE)))
}

/// What the user types. `detach` is cancelled at Enter `~` `.`, and when the terminal is gone.
pub fn keys(detach: CancellationToken) -> mpsc::Receiver<Vec<u8>> {
    let (sender, keys) = mpsc::channel(UNSENT_READS);
    thread::spawn(move || {
        let _detach = detach.drop_guard();
        let (mut buffer, mut escape) = ([0; 4096], Escape::LineStart);
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
            && let Some(bytes) = escape.filter(&buffer[..length])
            && sender.blocking_send(bytes).is_ok()
        {}
    });
    keys
}

/// How much of the keys that detach, which are ssh's, has been typed.
#[derive(Clone, Copy)]
enum Escape {
    Nothing,
    LineStart,
    Tilde,
}

impl Escape {
    /// What to pass on, or `None` to detach.
    fn filter(&mut self, typed: &[u8]) -> Option<Vec<u8>> {
        let mut passed = Vec::new();
        for &byte in typed {
            match (*self, byte) {
                (Self::LineStart, b'~') => {
                    *self = Self::Tilde;
                    continue;
                }
                (Self::Tilde, b'.') => return None,
                (Self::Tilde, b'~') | (Self::Nothing | Self::LineStart, _) => passed.push(byte),
                (Self::Tilde, _) => passed.extend([b'~', byte]),
            }
            *self = if matches!(byte, b'\r' | b'\n') { Self::LineStart } else { Self::Nothing };
        }
        Some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_a_dot_at_the_start_of_a_line_detach() {
        for (typed, passed) in [
            ("~.", None),
            ("ls\r~.", None),
            ("ls ~.", Some("ls ~.")),
            ("~/bin/x\r", Some("~/bin/x\r")),
            ("~~.", Some("~.")),
        ] {
            let mut escape = Escape::LineStart;
            let reads: Option<Vec<_>> = typed.bytes().map(|byte| escape.filter(&[byte])).collect();
            assert_eq!(reads.map(|reads| reads.concat()), passed.map(Vec::from), "{typed:?}");
        }
    }
}
