//! Reads why git's push, fetch or ls-remote failed, from the text that git and the forge wrote.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::{ForgeError, Trouble, excerpt::excerpt};

const MAX_PATHS: usize = 1000;
const MAX_PATH_BYTES: usize = 4096;
const NO_WORKFLOWS: &str =
    "The credential may not push workflow files. Give it the workflow permission, or remove them.";

/// Classifies the standard error and `--porcelain` output of a git command that failed under
/// `LC_ALL=C`. Text that is not understood is [`Trouble::Unavailable`], which means "try again".
pub fn classify(output: &str) -> ForgeError {
    let lines = telling_lines(output);
    let lowercase: Vec<_> = lines.iter().map(|line| line.to_ascii_lowercase()).collect();
    let matched = RULES.iter().find_map(|rule| {
        let first = lowercase.iter().position(|line| rule.signs.iter().any(|sign| line.contains(sign)))?;
        Some((rule, first))
    });
    let (rule, first) = matched.unwrap_or((&UNKNOWN, 0));

    let said = excerpt(&lines[first..].join(" "));
    let detail =
        if said.is_empty() { rule.advice.to_owned() } else { format!("{} Git said: {said}", rule.advice) };
    ForgeError {
        trouble: rule.trouble,
        detail,
        retry_after: (rule.trouble == Trouble::RateLimited).then_some(Duration::from_secs(60)),
        paths: if rule.trouble == Trouble::ContentRefused { paths(&lines) } else { Vec::new() },
    }
}

/// Whether [`classify`] found that the workflow permission is lacking.
pub fn is_of_workflows(error: &ForgeError) -> bool {
    error.detail.starts_with(NO_WORKFLOWS)
}

struct Rule {
    /// In lower case. Each holds a space or a colon, so that no branch's name can pass for one.
    signs: &'static [&'static str],
    trouble: Trouble,
    advice: &'static str,
}

const UNKNOWN: Rule = Rule {
    signs: &[],
    trouble: Trouble::Unavailable,
    advice: "Git could not complete its exchange with the forge. Berth tries again.",
};

/// The first rule that matches decides. Those whose text quotes a file's name come first, so that
/// the name cannot pass for another refusal, and bare HTTP statuses last.
const RULES: &[Rule] = &[
    Rule {
        signs: &["exceeds github's file size limit", "gh001: "],
        trouble: Trouble::ContentRefused,
        advice: "A file is larger than the forge allows. Remove it from every commit, or ignore it.",
    },
    Rule {
        signs: &["push cannot contain secrets", "github push protection"],
        trouble: Trouble::ContentRefused,
        advice: "The forge found a secret. Remove it from every commit, or allow it on the forge.",
    },
    Rule { signs: &["to create or update workflow"], trouble: Trouble::ContentRefused, advice: NO_WORKFLOWS },
    Rule {
        signs: &["protected from changing file"],
        trouble: Trouble::Protected,
        advice: "The branch has protected files. Let the credential change them, or use another branch.",
    },
    Rule {
        signs: &[
            "file path is restricted",
            "file paths are restricted",
            "file extension",
            "file size",
            "path length",
        ],
        trouble: Trouble::ContentRefused,
        advice: "A rule of the repository forbids a file. Remove it from every commit, or relax the rule.",
    },
    Rule {
        signs: &["fsck error", "gitmodulesurl: ", "error: object "],
        trouble: Trouble::ContentRefused,
        advice: "The forge refused a malformed object. Remove the commit or file that git names.",
    },
    Rule {
        signs: &["unable to determine if workflow can be created"],
        trouble: Trouble::Unavailable,
        advice: "The forge timed out while checking for workflow files. Berth tries again.",
    },
    Rule {
        signs: &["pack exceeds maximum allowed size", "http 413", "returned error: 413"],
        trouble: Trouble::ContentRefused,
        advice: "The push is larger than the forge or its proxy allows. Push less at once, or raise the limit.",
    },
    Rule {
        signs: &["gh007: ", "email privacy restrictions"],
        trouble: Trouble::ContentRefused,
        advice: "A commit would publish a private email address. Change its author, or allow such pushes.",
    },
    Rule {
        signs: &["gh008: "],
        trouble: Trouble::ContentRefused,
        advice: "A commit points to Git LFS objects that the forge lacks. Commit the files themselves.",
    },
    Rule {
        signs: &["shallow update not allowed"],
        trouble: Trouble::ContentRefused,
        advice: "The history is shallow. Fetch the rest of it with `git fetch --unshallow`.",
    },
    Rule {
        signs: &["repository was archived", "repo is archived", "repository is archived"],
        trouble: Trouble::Archived,
        advice: "The repository is archived. Unarchive it.",
    },
    Rule {
        signs: &[
            "gh002: ",
            "gh005: ",
            "hidden ref",
            "funny refname",
            "exists; cannot create",
            "refname conflict",
        ],
        trouble: Trouble::Protected,
        advice: "The forge does not accept a branch of this name. Rename it.",
    },
    Rule {
        signs: &["gh003: ", "gh006: ", "gh013: ", "protected branch", "rule violations", " is protected"],
        trouble: Trouble::Protected,
        advice: "The branch is protected. Let the credential push to it, or use another branch.",
    },
    Rule {
        signs: &[
            "] (non-fast-forward)",
            "denying non-fast-forward",
            "(fetch first)",
            "(stale info)",
            "deletion prohibited",
            "denying ref deletion",
            "deletion of the current branch",
            "default branch and cannot be deleted",
        ],
        trouble: Trouble::Protected,
        advice: "The push would drop commits that the forge's branch has. Merge them, or use another branch.",
    },
    Rule {
        signs: &["rate limit", "http 429", "returned error: 429"],
        trouble: Trouble::RateLimited,
        advice: "The forge is limiting Berth's requests. Berth waits and tries again.",
    },
    Rule {
        signs: &[
            "invalid username or ",
            "authentication failed",
            "could not read username",
            "could not read password",
            "http 401",
            "returned error: 401",
        ],
        trouble: Trouble::Unauthorized,
        advice: "The forge's credential is wrong, expired or revoked. Replace it.",
    },
    Rule {
        signs: &[
            "repository not found",
            "/' not found",
            "does not appear to be a git repository",
            "push to create is not enabled",
            "http 404",
            "returned error: 404",
        ],
        trouble: Trouble::Missing,
        advice: "The repository was deleted, is out of the credential's reach, or is too new to be seen.",
    },
    Rule {
        signs: &[
            "access to repository not granted",
            " denied to ",
            "permission denied",
            "insufficient permission",
            "dubious ownership",
            "http 403",
            "returned error: 403",
        ],
        trouble: Trouble::Forbidden,
        advice: "Berth may not use the repository. Give it write access to the contents.",
    },
];

/// The lines that may say why, without git's prefixes. A warning is not one: GitHub warns of a
/// large file in the words with which it refuses a huge one.
fn telling_lines(output: &str) -> Vec<&str> {
    const NOISE: [&str; 11] = [
        "warning:",
        "hint:",
        "To ",
        "error: failed to push some refs",
        "Enumerating objects",
        "Counting objects",
        "Compressing objects",
        "Writing objects",
        "Resolving deltas",
        "Delta compression",
        "Total ",
    ];
    output
        .split(['\n', '\r'])
        .map(|line| line.strip_prefix("remote:").unwrap_or(line).trim())
        .filter(|line| line.chars().any(char::is_alphanumeric) && *line != "Done")
        .filter(|line| !NOISE.iter().any(|noise| line.starts_with(noise)))
        .collect()
}

fn paths(lines: &[&str]) -> Vec<String> {
    let mut paths: Vec<_> =
        lines.iter().filter_map(|line| path(line)).filter(|path| path.len() <= MAX_PATH_BYTES).collect();
    paths.sort_unstable();
    paths.dedup();
    paths.into_iter().take(MAX_PATHS).map(str::to_owned).collect()
}

/// Splits from the right wherever a path could hold the separator.
fn path(line: &str) -> Option<&str> {
    if let Some(rest) = line.strip_prefix("error: File ") {
        let (path, _size) = rest.rsplit_once("; this exceeds")?.0.rsplit_once(" is ")?;
        // GitHub names the blob when it has no path to hand.
        let is_blob = path.len() == 40 && path.bytes().all(|byte| byte.is_ascii_hexdigit());
        return (!is_blob).then_some(path);
    }
    if let Some(place) = line.strip_prefix("path: ") {
        let numbered = place.rsplit_once(':').filter(|(_, line)| line.parse::<u64>().is_ok());
        return Some(numbered.map_or(place, |(path, _)| path));
    }
    if let Some((_, rest)) = line.split_once("to create or update workflow `") {
        return Some(rest.rsplit_once("` without `")?.0);
    }
    // fsck names only the object, but its checks of this file are all called `gitmodules…`.
    (line.starts_with("error: object ") && line.contains(": gitmodules")).then_some(".gitmodules")
}
