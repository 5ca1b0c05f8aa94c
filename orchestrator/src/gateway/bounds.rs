//! A machine's entries, cut to the limits that an honest daemon keeps by itself.

use berth_protocol::{
    api::Fault,
    work::{Ending, Entry, MAX_COMMAND_BYTES, MAX_LINE_BYTES, MAX_OUTPUT_LINES, MAX_PATHS, MAX_TEXT_BYTES},
};

const MAX_CODE_BYTES: usize = 64;

pub fn bound(entry: &mut Entry) {
    match entry {
        Entry::Message(message) => _ = cut(&mut message.text, MAX_TEXT_BYTES),
        Entry::ToolCall(call) => {
            line(&mut call.title);
            paths(&mut call.paths);
        }
        Entry::Diff(diff) => _ = cut(&mut diff.path, MAX_LINE_BYTES),
        Entry::Command(run) => {
            line(&mut run.command);
            run.truncated |= tail(&mut run.output);
        }
        Entry::Notice(notice) => {
            cut(&mut notice.code, MAX_CODE_BYTES);
            cut(&mut notice.detail, MAX_LINE_BYTES);
        }
        Entry::Permission(permission) => {
            line(&mut permission.title);
            permission.truncated |= paths(&mut permission.paths);
            permission.truncated |=
                permission.command.as_mut().is_some_and(|text| cut(text, MAX_COMMAND_BYTES));
        }
        Entry::Artifact { path } => _ = cut(path, MAX_LINE_BYTES),
        Entry::Ended(Ending::Failed { fault, .. } | Ending::Cancelled { fault }) => {
            *fault = reason(fault.clone())
        }
        Entry::Ended(Ending::Completed { .. }) | Entry::Decided { .. } | Entry::Unknown => {}
    }
}

/// Why a request ended. It is never tried again.
pub fn reason(fault: Fault) -> Fault {
    Fault { retry_at: None, ..super::bounded_fault(fault) }
}

/// Like those below, it says whether anything was cut off.
fn cut(text: &mut String, bytes: usize) -> bool {
    let longer = text.len() > bytes;
    text.truncate(text.floor_char_boundary(bytes));
    longer
}

fn paths(paths: &mut Vec<String>) -> bool {
    let mut longer = paths.len() > MAX_PATHS;
    paths.truncate(MAX_PATHS);
    for path in paths {
        longer |= cut(path, MAX_LINE_BYTES);
    }
    longer
}

fn tail(output: &mut String) -> bool {
    let lines: usize = output.split_inclusive('\n').rev().take(MAX_OUTPUT_LINES).map(str::len).sum();
    let start = output.ceil_char_boundary(output.len() - lines.min(MAX_TEXT_BYTES));
    output.drain(..start);
    start > 0
}

fn line(text: &mut String) {
    cut(text, text.find('\n').unwrap_or(usize::MAX).min(MAX_LINE_BYTES));
}
