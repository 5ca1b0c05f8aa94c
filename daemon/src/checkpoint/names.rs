//! The names that `git index-pack --strict` refuses or treats specially.
//!
//! Git guards against every spelling that macOS or Windows would take for `.git`, `.gitmodules` or
//! `.gitattributes`, also on Linux. One such entry would have the whole checkpoint refused.

/// The most directories above a file. Git's own limit depends on its version and platform.
pub const MAX_DEPTH: usize = 200;
/// The longest path, in bytes. With the workspace in front, git can still write it.
pub const MAX_PATH_BYTES: usize = 4000;
/// The largest `.gitmodules` or `.gitattributes`, in bytes.
pub const MAX_SPECIAL_BYTES: u64 = 1 << 20;
const MAX_ATTRIBUTE_LINE_BYTES: usize = 2047;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Special {
    /// Never allowed.
    Git,
    /// Must be a regular file that names no dangerous submodule.
    Modules,
    /// Must not be a directory or have very long lines.
    Attributes,
}

pub fn special(name: &[u8]) -> Option<Special> {
    // Spares the work for nearly every name.
    if name.first().is_some_and(u8::is_ascii_alphanumeric) && !name.iter().any(|byte| b"~\\".contains(byte)) {
        return None;
    }
    let on_macos = as_on_macos(name);
    let on_windows: Vec<_> = name.split(|&byte| byte == b'\\').map(as_on_windows).collect();
    let spells = |long: &str, is_short: fn(&[u8]) -> bool| {
        on_macos == long || on_windows.iter().any(|part| part == long.as_bytes() || is_short(part))
    };
    if spells(".git", |part| part == b"git~1") {
        Some(Special::Git)
    } else if spells(".gitmodules", |part| is_short_name(part, b"gitmod", b"gi7eba")) {
        Some(Special::Modules)
    } else if spells(".gitattributes", |part| is_short_name(part, b"gitatt", b"gi7d29")) {
        Some(Special::Attributes)
    } else {
        None
    }
}

pub fn attributes_are_acceptable(content: &[u8]) -> bool {
    content.split(|&byte| byte == b'\n').all(|line| line.len() <= MAX_ATTRIBUTE_LINE_BYTES)
}

/// HFS+ ignores case and some invisible characters, and git reads up to the first invalid one.
fn as_on_macos(name: &[u8]) -> String {
    let valid = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    valid
        .chars()
        .take_while(|c| !matches!(c, '\u{fffe}' | '\u{ffff}'))
        .filter(|c| !matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}'))
        .map(|c| c.to_ascii_lowercase())
        .collect()
}

/// NTFS ignores case, a stream's name after a colon, and dots and spaces at the end.
fn as_on_windows(part: &[u8]) -> Vec<u8> {
    let file = part.split(|&byte| byte == b':').next().unwrap_or_default();
    let length = file.iter().rposition(|byte| !b". ".contains(byte)).map_or(0, |last| last + 1);
    file[..length].to_ascii_lowercase()
}

/// The 8.3 names that Windows gives a long one: its start, or failing that the start of a hash.
fn is_short_name(part: &[u8], start: &[u8], hash: &[u8]) -> bool {
    let Some(tilde) = part.iter().position(|&byte| byte == b'~') else { return false };
    let (stem, number) = (&part[..tilde], &part[tilde + 1..]);
    let numbered =
        part.len() == 8 && matches!(number, [b'1'..=b'9', ..]) && number.iter().all(u8::is_ascii_digit);
    numbered && (hash.starts_with(stem) || (stem == start && number <= b"4".as_slice()))
}
