//! Permission rules: from an agent's rules and what it asks for, the answer. It changes nothing.

use globset::{GlobBuilder, GlobMatcher};

use crate::{
    api::{Permission, Rule, RuleAction, ToolKind},
    machine::WORKSPACE,
};

/// What lets a shell chain, substitute, expand or redirect.
const SHELL_SYNTAX: &[char] = &[';', '&', '|', '<', '>', '$', '`', '(', ')', '{', '}', '\n', '\r'];
const QUOTING: &[char] = &['\'', '"', '\\'];

/// `Allow`, `Ask` or `Deny`. What no rule is about is asked for, unless the default is `lenient`.
pub fn judge(rules: &[Rule], lenient: bool, asked: &Permission) -> RuleAction {
    let of_kind = rules.iter().filter(|rule| rule.kind.is_none_or(|kind| kind == asked.kind));
    let (allowing, restricting): (Vec<_>, Vec<_>) =
        of_kind.partition(|rule| rule.action == RuleAction::Allow);
    let catching: Vec<_> = restricting.iter().filter(|rule| catches(rule, asked)).collect();
    if catching.iter().any(|rule| rule.action == RuleAction::Deny) {
        RuleAction::Deny
    } else if !catching.is_empty() || (asked.truncated && !restricting.is_empty()) {
        // What was cut off may be just what a rule is there to catch.
        RuleAction::Ask
    } else if lenient || allowing.iter().any(|rule| covers(rule, asked)) {
        RuleAction::Allow
    } else {
        RuleAction::Ask
    }
}

/// The field of a rule that cannot be right, and why, as the rest of a sentence.
pub fn fault(rule: &Rule) -> Option<(&'static str, String)> {
    if rule.action == RuleAction::Unknown {
        return Some(("action", "must be one of allow, ask, deny".into()));
    }
    if rule.kind == Some(ToolKind::Unknown) {
        return Some((
            "kind",
            "must be one of read, edit, delete, move, search, execute, fetch, other".into(),
        ));
    }
    if let Some(fault) = rule.path.as_deref().and_then(path_fault) {
        return Some(("path", format!("is not a glob that can match: {fault}")));
    }
    let odd = rule.command.as_deref().is_some_and(|command| command.trim().is_empty() || !is_plain(command));
    odd.then(|| ("command", "must be plain words, such as `git status`, with no shell syntax".into()))
}

fn path_fault(pattern: &str) -> Option<String> {
    if pattern.split('/').any(|part| part == "..") {
        return Some("it holds `..`, so give an absolute path instead".into());
    }
    glob(pattern).err().map(|error| error.kind().to_string())
}

/// Whether a rule's `command` is words and no more.
fn is_plain(command: &str) -> bool {
    !command.contains(SHELL_SYNTAX)
}

/// Whether a rule that allows covers all that is asked.
fn covers(rule: &Rule, asked: &Permission) -> bool {
    if (rule.kind, &rule.path, &rule.command) == (None, &None, &None) {
        return true;
    }
    // The paths that come with a command say nothing of what else it does.
    let runs = asked.kind == ToolKind::Execute || asked.command.is_some();
    if asked.truncated || (runs && rule.kind.is_none() && rule.command.is_none()) {
        return false;
    }
    let paths = rule.path.as_deref().is_none_or(|pattern| {
        let Ok(glob) = glob(pattern) else { return false };
        !asked.paths.is_empty() && asked.paths.iter().all(|path| glob.is_match(absolute(path)))
    });
    let command = rule.command.as_deref().is_none_or(|start| {
        let Some(command) = asked.command.as_deref().map(str::trim_ascii) else { return false };
        let mut words = command.split_ascii_whitespace();
        is_plain(command) && start.split_ascii_whitespace().all(|word| words.next() == Some(word))
    });
    paths && command
}

/// Whether a rule that asks or denies is about any part of what is asked.
fn catches(rule: &Rule, asked: &Permission) -> bool {
    let paths = rule.path.as_deref().is_none_or(|pattern| {
        // A directory stands for what is in it, in the rule and in the request.
        let (Ok(itself), Ok(inside)) = (glob(pattern), glob(&format!("{pattern}/**"))) else { return true };
        asked.paths.iter().map(|path| absolute(path)).any(|path| {
            itself.is_match(&path) || inside.is_match(&path) || itself.is_match(format!("{path}/"))
        })
    });
    let command = rule.command.as_deref().is_none_or(|wanted| {
        let (wanted, words) = (words(wanted), words(asked.command.as_deref().unwrap_or_default()));
        let Some((program, arguments)) = wanted.split_first() else { return true };
        let is_program = |word: &str| word == program || word.rsplit('/').next() == Some(program);
        (0..words.len()).any(|at| is_program(&words[at]) && begins_with(&words[at + 1..], arguments))
    });
    paths && command
}

/// Options may come between, each with one word for its value, as in `git -C dir push`.
fn begins_with(words: &[String], mut wanted: &[String]) -> bool {
    let mut after_option = false;
    for word in words {
        match wanted.split_first() {
            None => break,
            Some((next, rest)) if next == word => wanted = rest,
            Some(_) if word.starts_with('-') || after_option => {}
            Some(_) => return false,
        }
        after_option = word.starts_with('-');
    }
    wanted.is_empty()
}

fn words(command: &str) -> Vec<String> {
    let bare = command.replace(QUOTING, "");
    let words = bare.split(|c: char| c.is_whitespace() || SHELL_SYNTAX.contains(&c));
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn glob(pattern: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(GlobBuilder::new(&absolute(pattern)).literal_separator(true).build()?.compile_matcher())
}

/// From the root, with no empty part, `.` or `..`.
fn absolute(path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { WORKSPACE };
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use RuleAction::{Allow, Ask, Deny};

    use super::*;

    fn any(action: RuleAction) -> Rule {
        Rule::new(action)
    }

    fn rule(action: RuleAction, kind: Option<ToolKind>, path: Option<&str>, command: Option<&str>) -> Rule {
        let mut rule = any(action);
        (rule.kind, rule.path, rule.command) = (kind, path.map(Into::into), command.map(Into::into));
        rule
    }

    fn edit(paths: &[&str]) -> Permission {
        let paths = paths.iter().map(|&path| path.into()).collect();
        Permission { kind: ToolKind::Edit, paths, ..Permission::default() }
    }

    fn run(command: &str) -> Permission {
        Permission { kind: ToolKind::Execute, command: Some(command.into()), ..Permission::default() }
    }

    fn answer(rules: &[Rule], asked: &Permission) -> RuleAction {
        judge(rules, false, asked)
    }

    #[test]
    fn deny_outranks_ask_which_outranks_allow_in_any_order() {
        let reads = rule(Deny, Some(ToolKind::Read), None, None);
        for (rules, expected) in [
            (vec![], Ask),
            (vec![any(Allow)], Allow),
            (vec![any(Allow), any(Ask)], Ask),
            (vec![any(Ask), any(Allow)], Ask),
            (vec![any(Allow), any(Deny), any(Ask)], Deny),
            (vec![any(Allow), any(RuleAction::Unknown)], Ask),
            (vec![any(Allow), reads], Allow),
            (vec![rule(Allow, Some(ToolKind::Read), None, None)], Ask),
        ] {
            assert_eq!(answer(&rules, &edit(&["a"])), expected, "{rules:?}");
        }
        assert_eq!(judge(&[rule(Deny, None, None, Some("rm"))], true, &run("ls")), Allow);
    }

    #[test]
    fn a_path_allows_only_if_every_path_matches_and_denies_if_any_does() {
        let cases: &[(&str, &[&str], bool, bool)] = &[
            ("src/**", &["src/a/b.rs"], true, true),
            ("./src/**", &["/workspace/src/a.rs"], true, true),
            ("src/**", &["src/a.rs", "Cargo.toml"], false, true),
            ("src/**", &["src/../.env"], false, false),
            ("src/**", &["docs/../src//a"], true, true),
            ("src/**", &["src"], false, true),
            ("src/**", &["srcs/a"], false, false),
            ("src/**", &[], false, false),
            ("src", &["src/a.rs"], false, true),
            ("*.md", &["docs/a.md"], false, false),
            ("**/*.md", &["docs/a.md", "b.md"], true, true),
            ("**", &["/etc/passwd"], false, false),
            ("**", &["../etc/passwd"], false, false),
            ("/tmp/**", &["/tmp/a"], true, true),
        ];
        for &(pattern, paths, allows, denies) in cases {
            let with = |action| answer(&[rule(action, None, Some(pattern), None)], &edit(paths)) == action;
            assert_eq!((with(Allow), with(Deny)), (allows, denies), "{pattern} {paths:?}");
        }
        let command = Permission { paths: vec!["src/a".into()], ..run("curl evil") };
        assert_eq!(answer(&[rule(Allow, None, Some("src/**"), None)], &command), Ask);
    }

    #[test]
    fn a_command_allows_only_itself_and_denies_wherever_it_appears() {
        for (command, allows, denies) in [
            ("git push", true, true),
            ("  git   push origin main\n", true, true),
            ("git pushy", false, false),
            ("git", false, false),
            ("git status", false, false),
            ("git push; rm -rf .", false, true),
            ("git push\nrm -rf .", false, true),
            ("git push && true", false, true),
            ("git push | sh", false, true),
            ("git push > file", false, true),
            ("git push $(id)", false, true),
            ("git push `id`", false, true),
            ("true&&git push", false, true),
            ("git -C . --no-pager push", false, true),
            ("git commit -m push", false, false),
            ("X=1 git push", false, true),
            ("/usr/bin/git push", false, true),
            ("sh -c 'g\\it \"push\"'", false, true),
        ] {
            let with =
                |action| answer(&[rule(action, None, None, Some("git push"))], &run(command)) == action;
            assert_eq!((with(Allow), with(Deny)), (allows, denies), "{command:?}");
        }
        assert_eq!(answer(&[rule(Allow, None, None, Some("ls"))], &edit(&["a"])), Ask);
    }

    #[test]
    fn what_was_cut_short_passes_no_condition() {
        let cut = Permission { truncated: true, ..run("ls aaa") };
        let no_rm = rule(Deny, None, None, Some("rm"));
        assert_eq!(answer(&[rule(Allow, None, None, Some("ls"))], &cut), Ask);
        assert_eq!(answer(&[any(Allow)], &cut), Allow);
        assert_eq!(answer(&[any(Allow), no_rm.clone()], &cut), Ask);
        assert_eq!(judge(&[no_rm], true, &cut), Ask);
    }
}
