//! The files that a tool's paths lead to.

use std::{
    ffi::OsString,
    fs,
    path::{Component, Path, PathBuf},
};

use berth_protocol::arbiter::{InvalidPath, normalize};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// Where `path` leads, whether or not anything is there yet. That is two places if it has `..` after a
/// link: the kernel follows the link first, and Node.js programs tidy the path first.
pub fn resolve(workspace: &Path, path: &Path) -> Vec<PathBuf> {
    let path = workspace.join(path);
    let mut places = vec![walk(&path, MAX_LINKS), walk(&walk(&path, 0), MAX_LINKS)];
    places.dedup();
    places
}

/// Relative to the workspace, or absolute if outside it.
pub fn shown(workspace: &Path, path: &Path) -> String {
    match path.strip_prefix(workspace) {
        Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
        Ok(inside) => inside.to_string_lossy().into_owned(),
        Err(_) => path.to_string_lossy().into_owned(),
    }
}

/// A place that [`resolve`] gave, as the arbiter spells it. One that is a directory counts as one.
pub fn reservable(place: &Path, directory: bool) -> Result<String, InvalidPath> {
    normalize(&format!("{}{}", place.display(), if directory || place.is_dir() { "/" } else { "" }))
}

fn walk(path: &Path, mut links: usize) -> PathBuf {
    let reversed = |path: &Path| -> Vec<OsString> {
        let parts = path.components().rev().filter(|part| *part != Component::CurDir);
        parts.map(|part| part.as_os_str().to_owned()).collect()
    };
    let (mut reached, mut ahead) = (PathBuf::from("/"), reversed(path));
    while let Some(part) = ahead.pop() {
        if part == ".." {
            reached.pop();
            continue;
        }
        reached.push(part);
        // The links in /proc would be the daemon's own.
        if links > 0
            && !reached.starts_with("/proc")
            && let Ok(target) = fs::read_link(&reached)
        {
            links -= 1;
            reached.pop();
            ahead.extend(reversed(&target));
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_shown_as_the_file_that_it_leads_to() {
        let root = tempfile::tempdir().unwrap();
        let workspace = root.path().canonicalize().unwrap();
        fs::create_dir_all(workspace.join("a/b")).unwrap();
        for (link, target) in
            [("deep", "a/b"), ("a/out", "/nowhere/x"), ("new", "a/../later"), ("loop", "loop")]
        {
            symlink(target, workspace.join(link)).unwrap();
        }
        for (path, expected) in [
            ("./a//b/../c", &["a/c"][..]),
            ("", &["."]),
            ("deep/file", &["a/b/file"]),
            ("deep/../file", &["a/file", "file"]),
            ("a/out/y", &["/nowhere/x/y"]),
            ("new", &["later"]),
            ("loop/x", &["loop/x"]),
            ("/../../nowhere", &["/nowhere"]),
            ("/proc/self/cwd/x", &["/proc/self/cwd/x"]),
        ] {
            let places = resolve(&workspace, Path::new(path));
            assert_eq!(places.iter().map(|it| shown(&workspace, it)).collect::<Vec<_>>(), expected, "{path}");
        }
    }
}
