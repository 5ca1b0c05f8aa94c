//! Which untracked paths are left out on purpose: ignored, dependencies and secrets.

use std::{
    ffi::OsStr,
    os::{fd::BorrowedFd, unix::ffi::OsStrExt},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use nix::{fcntl::AtFlags, sys::stat::fstatat};

/// The most that is read of a file of ignore patterns.
pub const MAX_PATTERNS_BYTES: u64 = 1 << 20;

/// A `.gitignore` or `.git/info/exclude`.
pub struct Patterns {
    pub source: Vec<u8>,
    matcher: Gitignore,
}

impl Patterns {
    /// A pattern that is not understood ignores nothing, so that doubt means saving.
    pub fn parse(source: Vec<u8>) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        let lines =
            source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&source).split(|&byte| byte == b'\n');
        for line in lines.filter_map(|line| str::from_utf8(line).ok()) {
            let _ = builder.add_line(None, &escape_braces(line.strip_suffix('\r').unwrap_or(line)));
        }
        Self { matcher: builder.build().unwrap_or_else(|_| Gitignore::empty()), source }
    }

    /// Whether a path below the file's directory is ignored, if any pattern speaks of it.
    pub fn ignores(&self, path: &[u8], is_directory: bool) -> Option<bool> {
        let verdict = self.matcher.matched(OsStr::from_bytes(path), is_directory);
        (!verdict.is_none()).then(|| verdict.is_ignore())
    }
}

/// The matcher reads `{a,b}` as a choice, and git as five characters.
fn escape_braces(pattern: &str) -> String {
    let mut escaped = String::with_capacity(pattern.len());
    let (mut in_class, mut quoted) = (false, false);
    for c in pattern.chars() {
        match c {
            _ if quoted => {}
            '[' => in_class = true,
            ']' => in_class = false,
            '{' | '}' if !in_class => escaped.push('\\'),
            _ => {}
        }
        quoted = !quoted && c == '\\';
        escaped.push(c);
    }
    escaped
}

/// Whether the directory `name` in `parent` is one that a package manager or a build fills.
pub fn is_dependency(parent: BorrowedFd, name: &[u8]) -> bool {
    let exists = |path: &[u8]| fstatat(parent, path, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok();
    let holds = |file: &str| exists(&[name, b"/", file.as_bytes()].concat());
    match name {
        b"node_modules" | b".venv" => true,
        b"venv" | b"env" | b".env" => holds("pyvenv.cfg"),
        b"target" => exists(b"Cargo.toml") || holds("CACHEDIR.TAG") || holds(".rustc_info.json"),
        _ => false,
    }
}
