//! Masking an entry, and only then cutting it to size: half a credential could not be recognised.

use berth_protocol::{
    api::{CommandRun, Diff, Fault, Message, Notice, Permission, ToolCall},
    redact::redact,
    work::{Ending, Entry, MAX_COMMAND_BYTES, MAX_LINE_BYTES, MAX_OUTPUT_LINES, MAX_PATHS, MAX_TEXT_BYTES},
};

pub fn fit(entry: Entry, secrets: &[String]) -> Entry {
    let text = |text: &str, limit| head(redact(text, secrets), limit);
    let short = |it: &str| text(it, MAX_LINE_BYTES);
    let line = |it: &str| short(it).trim_start().lines().next().unwrap_or_default().to_owned();
    let paths = |paths: &[String]| paths.iter().take(MAX_PATHS).map(|path| short(path)).collect::<Vec<_>>();
    match entry {
        Entry::Message(message) => Entry::Message(Message { text: text(&message.text, MAX_TEXT_BYTES) }),
        Entry::ToolCall(call) => {
            Entry::ToolCall(ToolCall { title: line(&call.title), paths: paths(&call.paths), ..call })
        }
        Entry::Diff(diff) => Entry::Diff(Diff { path: short(&diff.path), ..diff }),
        Entry::Command(run) => {
            let whole = redact(&without_colours(&run.output), secrets);
            let output = tail(&whole).to_owned();
            let truncated = run.truncated || output.len() < whole.len();
            Entry::Command(CommandRun { command: line(&run.command), output, truncated, ..run })
        }
        Entry::Notice(notice) => Entry::Notice(Notice { detail: short(&notice.detail), ..notice }),
        Entry::Permission(asked) => {
            let command = asked.command.as_deref().map(|command| text(command, MAX_COMMAND_BYTES));
            let paths = paths(&asked.paths);
            // A mask can hide what a rule must see, just as a cut can.
            let truncated = asked.truncated || command != asked.command || paths != asked.paths;
            Entry::Permission(Permission { title: line(&asked.title), paths, command, truncated, ..asked })
        }
        Entry::Artifact { path } => Entry::Artifact { path: short(&path) },
        Entry::Ended(ending) => Entry::Ended(fit_ending(ending, secrets)),
        Entry::Decided { .. } | Entry::Unknown => entry,
    }
}

pub fn fit_ending(mut ending: Ending, secrets: &[String]) -> Ending {
    if let Ending::Failed { fault, .. } | Ending::Cancelled { fault } = &mut ending {
        *fault = Fault::new(&fault.code, head(redact(&fault.detail, secrets), MAX_COMMAND_BYTES));
    }
    ending
}

fn head(mut text: String, limit: usize) -> String {
    text.truncate(text.floor_char_boundary(limit));
    text
}

fn tail(text: &str) -> &str {
    let bytes: usize = text.split_inclusive('\n').rev().take(MAX_OUTPUT_LINES).map(str::len).sum();
    &text[text.ceil_char_boundary(text.len() - bytes.min(MAX_TEXT_BYTES))..]
}

/// A match that `grep` has coloured would split a credential in two.
fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c| ('0'..='?').contains(&c));
        plain += rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest);
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "a-known-credential";

    fn output(printed: &str) -> (String, bool) {
        let run =
            CommandRun { command: "x".into(), exit_code: None, output: printed.into(), truncated: false };
        let Entry::Command(run) = fit(Entry::Command(run), &[SECRET.into()]) else { unreachable!() };
        (run.output, run.truncated)
    }

    #[test]
    fn output_is_masked_before_it_is_cut() {
        let lines = |numbers: std::ops::Range<u32>| numbers.map(|n| format!("{n}\n")).collect::<String>();
        assert_eq!(output(&lines(0..40)), (lines(0..40), false));
        assert_eq!(output(&lines(0..41)), (lines(1..41), true));
        let rest = ".".repeat(MAX_TEXT_BYTES - 8);
        assert!(output(&format!("語{SECRET}{rest}")) == (format!("[masked]{rest}"), true));
        assert_eq!(output("a-\x1b[01;31m\x1b[Kknown\x1b[m-credential"), ("[masked]".into(), false));
    }

    #[test]
    fn a_command_that_is_not_shown_whole_says_so() {
        let long = "x ".repeat(MAX_COMMAND_BYTES);
        for (command, truncated) in [("ls -l", false), ("ls TOKEN=abcd;reboot", true), (&long, true)] {
            let asked = Permission { command: Some(command.into()), ..Permission::default() };
            let Entry::Permission(shown) = fit(Entry::Permission(asked), &[]) else { unreachable!() };
            assert_eq!(shown.truncated, truncated, "{command}");
        }
    }
}
