//! Projects and receipts, in words.

use std::iter;

use berth_client::{
    Change, Checkpoint, CheckpointEntry, CommitId, Fault, Force, LeftOut, Project, ProjectState, Receipt,
};
use console::{Alignment, measure_text_width, pad_str};
use jiff::Timestamp;

use super::terminal::clean;

const PATHS_SHOWN: usize = 10;
const WIDEST_COLUMN: usize = 60;
/// The receipt does not say which of these it was.
const SET_ASIDE: [&str; 4] = [
    "The checked-out branch could not take the work: the forge's has commits that it lacks,",
    "the forge refused it (as protected, or for its name), its name is reserved or invalid,",
    "a submodule was dirty, HEAD was detached, or a merge, rebase or the like was under way.",
    "Merge this branch into the one that you want, and push.",
];

/// The state, and the reason for it.
pub fn headline(project: &Project) -> String {
    let reason = project.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{}{reason}", state(project))
}

/// All about a project.
pub fn project(project: &Project) -> Vec<String> {
    let mut lines = vec![state(project)];
    lines.extend(project.reason.iter().flat_map(|reason| fault("reason", reason)));
    lines.extend((project.name != project.canvas_id).then(|| row("name", &project.name)));
    lines.push(row("id", &project.id));
    if let Some(machine) = &project.machine {
        let link = if machine.connected { "connected" } else { "not connected" };
        lines.push(row("machine", format_args!("{} ({}), {link}", machine.id, machine.image)));
    }
    lines.extend(project.closes_at.map(|at| row("closes", relative(at))));
    if !project.cloud {
        lines.push(row("cloud", "none: its work stays on its paired machines"));
        return lines;
    }
    lines.extend(project.repository.as_ref().map(|repository| row("repository", &repository.url)));
    let saved = &project.saved;
    lines.push(row("checkpoint", dated(saved.checkpoint.as_ref(), saved.checkpoint_at)));
    lines.push(row("pushed", dated(saved.pushed.as_ref(), saved.pushed_at)));
    let error = saved
        .error
        .iter()
        .filter(|error| project.reason.as_ref().is_none_or(|reason| reason.code != error.code));
    lines.extend(error.flat_map(|error| fault("not saving", error)));
    match &project.receipt {
        Some(receipt) => lines.extend(self::receipt(receipt, project)),
        None => lines.extend(left_out(&saved.left_out, saved.left_out_truncated)),
    }
    lines
}

/// How a close went: the receipt, or else the project as it is.
pub fn outcome(project: &Project) -> Vec<String> {
    let Some(receipt) = &project.receipt else { return self::project(project) };
    let mut lines = vec![headline(project)];
    lines.extend(project.saved.error.iter().flat_map(|error| fault("not pushed", error)));
    lines.extend(self::receipt(receipt, project));
    lines
}

pub fn why_not_open(project: &Project) -> Option<String> {
    let remedy = match project.state {
        ProjectState::Running => return None,
        ProjectState::Failed => "mend that and open it again; `berth doctor` checks the prerequisites",
        _ => "it was closed while it opened, so open it again",
    };
    Some(format!("{}; {remedy}", headline(project)))
}

pub fn why_not_closed(project: &Project) -> Option<String> {
    let remedy = match project.state {
        ProjectState::Closed => return None,
        ProjectState::Blocked => format!(
            "{}a running server finishes the close once that is mended; `berth close {}` tries again now, \
             and with `--force keep_saved` closes regardless",
            if project.machine.is_some() { "its machine is kept, and " } else { "" },
            quoted(&project.canvas_id)
        ),
        _ => "it was opened again while it closed".to_owned(),
    };
    let lost = ["repository_missing", "repository_public", "repository_archived"];
    let remedy = match &project.reason {
        Some(reason) if project.state == ProjectState::Blocked && lost.contains(&reason.code.as_str()) => {
            format!(
                "`berth move {}` saves to a new repository instead; otherwise {remedy}",
                quoted(&project.canvas_id)
            )
        }
        _ => remedy,
    };
    let code = project.reason.as_ref().map(|reason| format!(" ({})", reason.code)).unwrap_or_default();
    Some(format!("{}{code}; {remedy}", state(project)))
}

/// Whether a forced close has left work that only the store has.
pub fn owes_a_push(project: &Project) -> bool {
    project.saved.checkpoint.is_some()
        && project.receipt.as_ref().is_some_and(|receipt| receipt.commit.is_none())
}

pub fn table(projects: &[Project]) -> Vec<String> {
    let cells = projects.iter().map(|project| {
        let pushed = project.saved.pushed_at.map_or("-".to_owned(), relative);
        let repository = project.repository.as_ref().map_or("-", |repository| &repository.full_name);
        let trouble =
            project.saved.error.as_ref().or(project.reason.as_ref()).map_or("", |fault| &fault.code);
        [&project.canvas_id, project.state.as_str(), &pushed, repository, trouble].map(clean)
    });
    let heading = ["CANVAS", "STATE", "PUSHED", "REPOSITORY", "REASON"].map(str::to_owned);
    let rows: Vec<_> = [heading].into_iter().chain(cells).collect();
    let widths: [usize; 5] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0).min(WIDEST_COLUMN)
    });
    let line = |row: &[String; 5]| {
        let padded = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn checkpoint(entry: &CheckpointEntry) -> Vec<String> {
    let place = if entry.pushed { "" } else { ", not pushed yet" };
    let changes = entry.changes.iter().map(|changed| {
        let letter = match changed.change {
            Change::Added => 'A',
            Change::Deleted => 'D',
            _ => 'M',
        };
        format!("{letter} {}", changed.path)
    });
    let heading = dated(Some(&entry.commit), Some(entry.created_at)) + place;
    iter::once(heading).chain(listed("", changes.collect(), entry.changes_truncated)).collect()
}

pub fn restored(canvas: &str, commit: &CommitId, restored: &Checkpoint) -> Vec<String> {
    let but = if restored.left_alone.is_empty() { "" } else { ", except where it was left alone" };
    let heading = format!(
        "{canvas} has the files of {commit:.12} again{but}; those from before are in the checkpoint before the newest"
    );
    let paths = listed("left alone", restored.left_alone.clone(), restored.left_alone_truncated);
    iter::once(heading).chain(paths).collect()
}

/// One word of a shell command.
pub fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@%+".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn state(project: &Project) -> String {
    let verb = if project.state == ProjectState::Failed { "has" } else { "is" };
    format!("{} {verb} {}", project.canvas_id, project.state)
}

fn receipt(receipt: &Receipt, project: &Project) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(receipt.forced.map(|force| match force {
        Force::KeepSaved => row("forced", "keep_saved: the machine was freed without waiting for the forge"),
        _ => row("forced", "discard: what was not checkpointed is gone"),
    }));
    lines.extend(
        receipt.lost.then(|| row("lost", "the machine died first, and its last seconds of edits with it")),
    );
    lines.extend(left_out(&receipt.left_out, receipt.left_out_truncated));
    match (&receipt.commit, &receipt.branch, &project.repository) {
        (Some(commit), Some(branch), Some(repository)) => {
            let option =
                if *branch == repository.branch { String::new() } else { format!("-b {} ", quoted(branch)) };
            lines.push(row("commit", format_args!("{commit} on {branch}")));
            lines.push(row("clone", format_args!("git clone {option}{}", quoted(&repository.clone_url))));
            if branch.starts_with("berth/closed-") {
                lines.extend(SET_ASIDE.map(|line| row("", line)));
            }
        }
        _ if !project.cloud => {}
        _ if owes_a_push(project) => {
            lines.push(row(
                "commit",
                "not pushed yet: only the store has the work, until a running server pushes it",
            ));
        }
        _ => lines.push(row("commit", "none has been pushed for this close")),
    }
    lines
}

fn left_out(entries: &[LeftOut], truncated: bool) -> Vec<String> {
    let paths = entries.iter().map(|entry| format!("{} ({})", entry.path, entry.reason.as_str()));
    listed("left out", paths.collect(), truncated)
}

fn fault(label: &str, fault: &Fault) -> Vec<String> {
    let text = fault.to_string();
    let mut lines: Vec<_> = text
        .lines()
        .zip(iter::once(label).chain(iter::repeat("")))
        .map(|(line, label)| row(label, line))
        .collect();
    lines.extend(listed("", fault.paths.clone(), false));
    lines.extend(fault.retry_at.map(|at| row("", format_args!("next try {}", relative(at)))));
    lines
}

fn listed(label: &str, mut items: Vec<String>, truncated: bool) -> Vec<String> {
    if truncated || items.len() > PATHS_SHOWN {
        items.truncate(PATHS_SHOWN);
        items.push("and more, which --json lists".to_owned());
    }
    items.iter().enumerate().map(|(index, item)| row(if index == 0 { label } else { "" }, item)).collect()
}

fn row(label: &str, value: impl std::fmt::Display) -> String {
    format!("  {label:<10}  {value}")
}

fn dated(commit: Option<&CommitId>, at: Option<Timestamp>) -> String {
    match commit.zip(at) {
        Some((commit, at)) => format!("{commit:.12}, {}", relative(at)),
        None => "nothing yet".to_owned(),
    }
}

fn relative(at: Timestamp) -> String {
    let ahead = at.duration_since(Timestamp::now()).as_secs();
    if ahead == 0 {
        return "now".to_owned();
    }
    let length = match ahead.unsigned_abs() {
        seconds @ 0..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    if ahead > 0 { format!("in {length}") } else { format!("{length} ago") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_back_as_it_was() {
        for word in ["main", "", "two words", "it's", "$(id)`id`;*", "語"] {
            let script = format!("printf %s {}", quoted(word));
            let said = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(String::from_utf8(said).unwrap(), word);
        }
    }
}
