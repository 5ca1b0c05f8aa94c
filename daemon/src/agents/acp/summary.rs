//! What may be shown of a tool's command, output and edits.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;
use serde_json::Value;
use similar::{DiffTag, TextDiff};

/// After this the count is of a longer way from the one text to the other.
const DIFF_PATIENCE: Duration = Duration::from_millis(100);

static HEREDOC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:^|[^<])<<-?\s*(?:'([^']+)'|"([^"]+)"|\\?([A-Za-z_][\w.-]*))"#).expect("a valid pattern")
});

/// The command in a tool's raw input.
pub fn command(input: &Value) -> Option<String> {
    let given = input.get("command").or_else(|| input.get("cmd"))?;
    if let Some(line) = given.as_str() {
        return Some(line.to_owned());
    }
    let words: Vec<_> = given.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?;
    if let ["sh" | "bash" | "/bin/sh" | "/bin/bash", "-c" | "-lc", script] = words[..] {
        return Some(script.to_owned());
    }
    Some(quoted(&words))
}

/// As a shell would take them.
pub fn quoted(words: &[impl AsRef<str>]) -> String {
    let quoted = words.iter().map(AsRef::as_ref).map(|word| {
        let plain =
            !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "-_./=:@,+".contains(it));
        if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// The command without the bodies of its here-documents and patches, which are files' content.
pub fn without_documents(command: &str) -> String {
    let (mut kept, mut lines) = (Vec::new(), command.split('\n'));
    while let Some(line) = lines.next() {
        kept.push(line.to_owned());
        let words = HEREDOC.captures_iter(line).filter_map(|found| found.iter().skip(1).flatten().next());
        let mut ends: Vec<_> = words.map(|word| word.as_str()).collect();
        let patch = ends.is_empty() && line.contains("*** Begin Patch");
        ends.extend(patch.then_some("*** End Patch"));
        for end in ends {
            let mut left_out = 0;
            let last = lines.find(|line| {
                let is_end = if patch { line.starts_with(end) } else { line.trim_start_matches('\t') == end };
                left_out += usize::from(!is_end);
                is_end
            });
            kept.extend((left_out > 0).then(|| format!("[lines left out: {left_out}]")));
            kept.extend(last.map(str::to_owned));
        }
    }
    kept.join("\n")
}

/// A command's output without the Markdown fence around it.
pub fn unfenced(text: &str) -> &str {
    let inside = || {
        let (first, rest) = text.split_once('\n')?;
        let fence = &first[..first.len() - first.trim_start_matches('`').len()];
        rest.trim_end().strip_suffix(fence).filter(|_| fence.len() >= 3)
    };
    inside().unwrap_or(text)
}

/// The lines added and removed.
pub fn count(old: &str, new: &str) -> (u32, u32) {
    // Without their ends, since some agents send hunks whose last line has none.
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_slices(&old, &new);
    let changes = diff.ops().iter().filter(|change| change.tag() != DiffTag::Equal);
    let (added, removed) = changes
        .fold((0, 0), |(added, removed), it| (added + it.new_range().len(), removed + it.old_range().len()));
    (added.try_into().unwrap_or(u32::MAX), removed.try_into().unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_command_is_shown_without_the_files_that_it_quotes() {
        for (command, expected) in [
            ("ls\npwd\n", "ls\npwd\n"),
            ("cat <<<word\necho $((1 << 2))\nls", "cat <<<word\necho $((1 << 2))\nls"),
            ("cat >a <<EOF\nx\n EOF\nEOF\nrm b", "cat >a <<EOF\n[lines left out: 2]\nEOF\nrm b"),
            ("cat <<-'THE END' >a\n\tx\n\tTHE END", "cat <<-'THE END' >a\n[lines left out: 1]\n\tTHE END"),
            ("f <<A <<\"B\"\nx\nA\ny\nB", "f <<A <<\"B\"\n[lines left out: 1]\nA\n[lines left out: 1]\nB"),
            ("cat <<\\EOF\nnever\nends", "cat <<\\EOF\n[lines left out: 2]"),
            (
                "p '*** Begin Patch\n+x\n*** End Patch'",
                "p '*** Begin Patch\n[lines left out: 1]\n*** End Patch'",
            ),
        ] {
            assert_eq!(without_documents(command), expected);
        }
    }

    #[test]
    fn a_command_that_comes_as_words_is_shown_as_a_shell_would_take_it() {
        for (input, expected) in [
            (json!({ "command": ["bash", "-lc", "ls | wc"] }), Some("ls | wc")),
            (json!({ "command": ["git status", "it's", "-v"] }), Some(r"'git status' 'it'\''s' -v")),
            (json!({ "cmd": "ls" }), Some("ls")),
            (json!({ "command": [1] }), None),
        ] {
            assert_eq!(command(&input).as_deref(), expected);
        }
    }

    #[test]
    fn only_changed_lines_count() {
        assert_eq!(count("", "a\nb\n"), (2, 0));
        assert_eq!(count("a\nb\nc", "a\n2\n22\nc\n"), (2, 1));
        assert_eq!(count("a\n", ""), (0, 1));
    }
}
