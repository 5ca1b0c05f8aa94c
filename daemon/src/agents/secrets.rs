//! The credentials that a request may come across: those connected, and those in its environment
//! and in the workspace's `.env` files under names that say so. On a paired machine, any long value counts.

use std::{
    collections::{BTreeSet, VecDeque},
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use berth_protocol::{
    redact::{MIN_KNOWN_BYTES, names_secret},
    tunnel::Assignment,
};
use tokio::sync::watch;

use super::workspace::open_beneath;
use crate::sensitive::is_secret;

/// How far below the workspace `.env` files are looked for, as in `apps/web/.env`.
const NEAR: Search = Search { depth: 2, entries: 2000 };
/// On a paired machine.
const FAR: Search = Search { depth: 16, entries: 50_000 };
const MAX_FILES: usize = 32;
const MAX_FILE_BYTES: u64 = 64 << 10;
/// Of values from files. Each costs a search of all that is masked.
const MAX_VALUES: usize = 500;

/// A shorter value under a name that says nothing is more likely a word, such as `development`.
const MIN_UNNAMED_BYTES: usize = 12;

#[derive(Clone, Copy)]
struct Search {
    depth: usize,
    entries: usize,
}

pub struct Secrets {
    /// A value counts whatever its name.
    wary: bool,
    root: PathBuf,
    assignment: watch::Receiver<Option<Assignment>>,
    files: BTreeSet<PathBuf>,
    /// Only grows: a value that was replaced may still be printed.
    values: BTreeSet<String>,
}

impl Secrets {
    /// For an owner's own computer, with its variables and what else is known. It blocks too.
    pub fn wary(root: &Path, env: impl Iterator<Item = (String, String)>, known: Vec<String>) -> Self {
        let values = env.filter(|(name, value)| is_credential(name, value, true)).map(|(_, value)| value);
        let (files, assignment) = (env_files(root, FAR), watch::channel(None).1);
        let mut secrets =
            Self { wary: true, root: root.into(), assignment, files, values: values.chain(known).collect() };
        secrets.current();
        secrets
    }

    /// It reads directories, so it blocks.
    #[cfg(any(target_os = "linux", test))]
    pub fn find(
        root: &Path,
        env: &std::collections::BTreeMap<String, String>,
        assignment: watch::Receiver<Option<Assignment>>,
    ) -> Self {
        let values =
            env.iter().filter(|(name, value)| is_credential(name, value, false)).map(|(_, it)| it.clone());
        let mut secrets = Self {
            wary: false,
            root: root.into(),
            assignment,
            files: env_files(root, NEAR),
            values: values.collect(),
        };
        secrets.current();
        secrets
    }

    pub fn current(&mut self) -> Vec<String> {
        if let Some(assignment) = &*self.assignment.borrow() {
            self.values.extend(assignment.secrets.iter().cloned());
        }
        for path in self.files.union(&env_files(&self.root, Search { depth: 0, ..NEAR })) {
            let mut bytes = Vec::new();
            let _ =
                open_beneath(&self.root, path).and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
            let room = MAX_VALUES.saturating_sub(self.values.len());
            self.values
                .extend(credentials(&String::from_utf8_lossy(&bytes), self.wary).into_iter().take(room));
        }
        self.values.iter().cloned().collect()
    }
}

/// `TOKEN_FILE` and its like say where a secret is.
fn is_credential(name: &str, value: &str, wary: bool) -> bool {
    let points = ["_FILE", "_PATH", "_DIR", "_SOCK"].iter().any(|end| name.ends_with(end));
    (value.len() >= MIN_KNOWN_BYTES && !points && names_secret(name))
        || (wary && value.len() >= MIN_UNNAMED_BYTES && !is_path(value))
}

/// One value of base64 in 64 begins with a slash too, but not with a directory that is here.
fn is_path(value: &str) -> bool {
    let top = value.strip_prefix('/').and_then(|rest| rest.split(['/', ':']).next());
    top.is_some_and(|top| !top.is_empty() && Path::new("/").join(top).exists())
}

fn env_files(root: &Path, Search { depth, entries }: Search) -> BTreeSet<PathBuf> {
    let (mut files, mut ahead, mut seen) = (BTreeSet::new(), VecDeque::from([(PathBuf::new(), 0)]), 0);
    while let Some((dir, level)) = ahead.pop_front().filter(|_| seen < entries) {
        for entry in fs::read_dir(root.join(&dir)).into_iter().flatten().flatten().take(entries - seen) {
            seen += 1;
            let name = entry.file_name();
            let bytes = name.as_encoded_bytes();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if level < depth && !bytes.starts_with(b".") && !matches!(bytes, b"node_modules" | b"target")
                {
                    ahead.push_back((dir.join(name), level + 1));
                }
            } else if files.len() < MAX_FILES
                && (bytes == b".envrc" || bytes.starts_with(b".env") && is_secret(bytes))
            {
                files.insert(dir.join(name));
            }
        }
    }
    files
}

fn credentials(mut text: &str, wary: bool) -> Vec<String> {
    let mut values = Vec::new();
    while !text.is_empty() {
        let (line, mut rest) = text.split_once('\n').unwrap_or((text, ""));
        if let Some((before, bare)) = line.split_once('=') {
            let after = text[before.len() + 1..].trim_start_matches([' ', '\t']);
            let quoted =
                ['"', '\''].into_iter().find_map(|quote| after.strip_prefix(quote)?.split_once(quote));
            let value = match quoted {
                Some((value, after)) if !before.contains('#') => {
                    rest = after;
                    value
                }
                _ => bare.split(" #").next().unwrap_or(bare).trim().trim_matches(['"', '\'']),
            };
            if before.split_whitespace().last().is_some_and(|name| is_credential(name, value, wary)) {
                values.push(value.to_owned());
                values.extend(value.contains("\\n").then(|| value.replace("\\n", "\n")));
            }
        }
        text = rest;
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_as_dotenv_writes_them() {
        let text = "NODE_ENV=development\nexport A_TOKEN = plain-value # old\r\nB_KEY='two\nlines here'\n\
                    #C_SECRET=\"commented-out\"\nD_TOKEN=short\nTOKEN_FILE=/run/secrets/x\nE_PASSWORD=\"with # in it\"";
        assert_eq!(
            credentials(text, false),
            ["plain-value", "two\nlines here", "commented-out", "with # in it"]
        );
    }

    #[test]
    fn files_below_the_root_count_and_samples_and_pipes_do_not() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("apps/web")).unwrap();
        fs::write(root.path().join("apps/web/.env.local"), "TOKEN=from-the-app").unwrap();
        fs::write(root.path().join(".env.example"), "TOKEN=placeholder").unwrap();
        nix::unistd::mkfifo(&root.path().join(".env.pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let mut secrets = Secrets::find(root.path(), &Default::default(), watch::channel(None).1);
        fs::write(root.path().join(".env"), "TOKEN=written-later").unwrap();
        assert_eq!(secrets.current(), ["from-the-app", "written-later"]);
    }
}
