//! Choosing a request's artifacts: the files that it made or changed, and that its reply names.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use berth_protocol::{
    redact::MIN_KNOWN_BYTES,
    work::{MAX_ARTIFACT_BYTES, MAX_ARTIFACTS, MAX_LINE_BYTES},
};

use super::{Fresh, workspace::open_beneath};
use crate::sensitive::{is_private_key, is_secret};

/// How many words of a reply are tried as paths, from its end.
const MAX_CANDIDATES: usize = 5000;
/// Of files that are left out for a reason of their own.
const MAX_NOTICES: usize = 10;

/// By the file system's clock, which lags the precise one.
pub type Stamp = (i64, i64);

pub fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// What is known of a request's doings.
#[derive(Default)]
pub struct Evidence {
    pub reply: String,
    /// What its tools say that they wrote.
    pub made: BTreeSet<PathBuf>,
    /// It ran a command, which may have written anything.
    pub ran_commands: bool,
}

#[derive(Debug, PartialEq)]
pub enum Found {
    Artifact { path: String, content: Vec<u8> },
    LeftOut { detail: String },
}

pub fn collect(
    root: &Path,
    evidence: &Evidence,
    since: Stamp,
    fresh: Option<&Fresh>,
    secrets: &[String],
    mut take: impl FnMut(Found),
) {
    let made: BTreeSet<_> = evidence.made.iter().filter_map(|path| relative(root, path)).collect();
    let (mut seen, mut taken, mut left_out) = (HashSet::new(), 0, 0);
    for name in names(&evidence.reply) {
        let Some(named) = relative(root, Path::new(name)) else { continue };
        // A reply often gives only the end of the path that a tool wrote.
        let written = made.get(&named).or_else(|| made.iter().find(|path| path.ends_with(&named)));
        let paths = written.cloned().into_iter().chain(evidence.ran_commands.then_some(named));
        for path in paths.filter(|path| seen.insert(path.clone())) {
            let Ok(file) = open_beneath(root, &path) else { continue };
            let counts = |metadata| {
                stamp(&metadata) >= since && fresh.is_none_or(|fresh| fresh.has(&path, &metadata, since))
            };
            if !file.metadata().is_ok_and(counts) {
                continue;
            }
            let shown = path.display();
            if taken == MAX_ARTIFACTS {
                let detail = format!("{shown} and any further files: a request has at most {MAX_ARTIFACTS}.");
                return take(Found::LeftOut { detail });
            }
            match read(file, &path) {
                Ok(mut content) => {
                    mask(&mut content, secrets);
                    taken += 1;
                    take(Found::Artifact { path: shown.to_string(), content });
                }
                Err(why) if left_out < MAX_NOTICES => {
                    left_out += 1;
                    take(Found::LeftOut { detail: format!("{shown}: {why}.") });
                }
                Err(_) => {}
            }
        }
    }
}

fn read(file: File, path: &Path) -> io::Result<Vec<u8>> {
    let (name, mut content) = (path.file_name().unwrap_or_default().as_encoded_bytes(), Vec::new());
    file.take(MAX_ARTIFACT_BYTES as u64 + 1).read_to_end(&mut content)?;
    if is_secret(name) || name == b".envrc" || is_private_key(name, &content) {
        return Err(io::Error::other("it is a file of secrets"));
    }
    if content.len() > MAX_ARTIFACT_BYTES {
        let limit = MAX_ARTIFACT_BYTES >> 20;
        return Err(io::Error::other(format!("it is over {limit} MiB; fetch it from the workspace")));
    }
    Ok(content)
}

/// With as many `*` as bytes, as in a checkpoint, so that offsets in a binary file hold.
fn mask(content: &mut [u8], secrets: &[String]) {
    let secrets: Vec<_> =
        secrets.iter().map(|it| it.trim()).filter(|it| it.len() >= MIN_KNOWN_BYTES).collect();
    let (mut places, mut offset) = (Vec::new(), 0);
    for chunk in content.utf8_chunks() {
        for secret in secrets.iter().filter(|secret| secret.len() <= chunk.valid().len()) {
            places.extend(
                chunk.valid().match_indices(secret).map(|(at, _)| offset + at..offset + at + secret.len()),
            );
        }
        offset += chunk.valid().len() + chunk.invalid().len();
    }
    places.into_iter().for_each(|place| content[place].fill(b'*'));
}

/// What could be a path: each line, each quoted or bracketed span, and each word.
fn names(reply: &str) -> Vec<&str> {
    let encloses = |c| "`\"'()[]<>*|".contains(c);
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for line in reply.lines().rev() {
        let words = line.split(|c: char| c.is_whitespace() || encloses(c) || ",;=".contains(c));
        let bare =
            words.flat_map(|word| [word.strip_prefix("file://").unwrap_or(word), before_line_number(word)]);
        let all = [line].into_iter().chain(line.split(encloses)).chain(line.split_whitespace()).chain(bare);
        let all = all.map(|name| name.trim().trim_end_matches(['.', ',', ':', '!', '?']));
        let new = all.filter(|name| (1..=MAX_LINE_BYTES).contains(&name.len()) && seen.insert(*name));
        let new: Vec<_> = new.take(MAX_CANDIDATES - names.len()).collect();
        names.extend(new.into_iter().rev());
    }
    names.reverse();
    names
}

fn before_line_number(word: &str) -> &str {
    word.split([':', '#']).next().unwrap_or(word)
}

/// None for a path outside the workspace, or among git's own files.
fn relative(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut inside = PathBuf::new();
    for step in path.strip_prefix(root).unwrap_or(path).components() {
        match step {
            Component::Normal(name) if name != ".git" => inside.push(name),
            Component::CurDir => {}
            _ => return None,
        }
    }
    inside.file_name().is_some().then_some(inside)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn found(root: &Path, evidence: &Evidence) -> Vec<String> {
        let mut paths = Vec::new();
        collect(root, evidence, (0, 0), None, &[], |found| match found {
            Found::Artifact { path, .. } => paths.push(path),
            Found::LeftOut { detail } => paths.push(detail),
        });
        paths
    }

    #[test]
    fn a_path_is_recognised_as_replies_write_it() {
        let root = tempfile::tempdir().unwrap();
        for name in ["a.md", "b c.md"] {
            fs::write(root.path().join(name), "").unwrap();
        }
        let absolute = format!("See [it](file://{}/a.md).", root.path().display());
        for (reply, expected) in [
            ("I wrote a.md.", &["a.md"][..]),
            ("In **./a.md:12**, and a.md again", &["a.md"]),
            (&absolute, &["a.md"]),
            ("Saved as `b c.md`!", &["b c.md"]),
            ("data.md ../a.md /a.md . /", &[]),
        ] {
            let evidence = Evidence { reply: reply.into(), ran_commands: true, ..Evidence::default() };
            assert_eq!(found(root.path(), &evidence), expected, "{reply}");
        }
    }

    #[test]
    fn without_a_command_only_what_a_tool_wrote_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("docs")).unwrap();
        for name in ["docs/plan.md", "anothers.md", "unnamed.md"] {
            fs::write(root.path().join(name), "").unwrap();
        }
        let made = ["docs/plan.md", "unnamed.md"].map(|name| root.path().join(name)).into();
        let evidence = Evidence { reply: "plan.md is like anothers.md".into(), made, ran_commands: false };
        assert_eq!(found(root.path(), &evidence), ["docs/plan.md"]);
    }

    #[test]
    fn a_credential_is_masked_in_a_binary_file() {
        let mut content = b"\xff\xfecredential\xc3credential".to_vec();
        mask(&mut content, &["credential\n".into()]);
        assert_eq!(content, b"\xff\xfe**********\xc3**********");
    }
}
