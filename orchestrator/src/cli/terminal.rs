//! All that the command line prints. Names, paths and reasons come from users and machines, so
//! nothing reaches a terminal that could move its cursor or reorder its text.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::Context;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

/// A wait that is shorter than this is not worth a line of a log.
const QUIET: Duration = Duration::from_secs(2);

/// Standard error, shared between spinners and notes.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// How results are printed.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the result on standard output: `value` for a program, or `lines` for a person.
    pub fn show(self, value: &impl Serialize, lines: impl FnOnce() -> Vec<String>) -> anyhow::Result<()> {
        print(&self.render(value, lines)?)
    }

    /// What [`Self::show`] prints.
    pub fn render(
        self,
        value: &impl Serialize,
        lines: impl FnOnce() -> Vec<String>,
    ) -> anyhow::Result<String> {
        if self.json {
            Ok(escape(&serde_json::to_string(value)?) + "\n")
        } else {
            Ok(lines().iter().map(|line| clean(line) + "\n").collect())
        }
    }
}

/// Prints Berth's own text as it is. A reader that has left, as `head` does, is no failure.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints the next piece of a long output, and says whether anyone still reads it. A reader that
/// stalls does not keep signals from being handled.
pub async fn stream(text: &str) -> anyhow::Result<bool> {
    let mut stdout = tokio::io::stdout();
    match stdout.write_all(text.as_bytes()).await.and(stdout.flush().await) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Prints Berth's own question on standard error, and leaves the cursor after it.
pub fn ask(question: &'static str) {
    let _ = io::stderr().write_all(question.as_bytes());
}

/// Tells the user something, on standard error.
pub fn note(message: impl Display) {
    aside(&[format!("berth: {message}")]);
}

/// Prints lines on standard error, if anyone still reads it.
pub fn aside(lines: &[String]) {
    let text: String = lines.iter().map(|line| clean(line) + "\n").collect();
    let _ = SCREEN.suspend(|| io::stderr().write_all(text.as_bytes()));
}

/// One line of harmless text.
pub fn clean(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_whitespace() && c.is_control() { ' ' } else { c })
        .filter(|&c| !steers(c))
        .collect()
}

/// Harmless text that keeps its lines and tabs.
pub fn clean_lines(text: &str) -> String {
    text.chars().filter(|&c| matches!(c, '\n' | '\t') || !steers(c)).collect()
}

/// JSON that means the same, with the characters that `serde_json` lets through escaped too.
fn escape(json: &str) -> String {
    json.chars().fold(String::with_capacity(json.len()), |mut text, c| {
        if steers(c) {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
        text
    })
}

fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Says what a wait is for: with a spinner on a terminal, and otherwise a line for each change.
pub struct Progress {
    spinner: ProgressBar,
    began: Instant,
    said: String,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {msg}").expect("a valid template");
        let spinner = SCREEN.add(ProgressBar::new_spinner().with_style(style));
        Self { spinner, began: Instant::now(), said: String::new() }
    }

    pub fn say(&mut self, message: impl Display) {
        let message = clean(&message.to_string());
        if message == self.said {
            return;
        }
        if !SCREEN.is_hidden() {
            self.spinner.set_message(message.clone());
            self.spinner.enable_steady_tick(Duration::from_millis(100));
        } else if self.began.elapsed() >= QUIET {
            note(&message);
        } else {
            return;
        }
        self.said = message;
    }

    /// Shows `message` for as long as `work` takes.
    pub async fn during<T>(message: &str, work: impl Future<Output = T>) -> T {
        let show = async {
            let mut progress = Self::new();
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                progress.say(message);
            }
        };
        tokio::select! {
            done = work => done,
            never = show => never,
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
        SCREEN.remove(&self.spinner);
    }
}

/// A log's writer that prints each event as a note.
pub struct Notes;

impl Write for Notes {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        note(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}b\r\nc\u{202e}語";

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(clean(HOSTILE), "a[2Jb  c語");
        assert_eq!(clean_lines(HOSTILE), "a[2Jb\nc語");
    }

    #[test]
    fn json_cannot_either_and_still_reads_back_exactly() {
        let json = escape(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!json.contains(steers));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
