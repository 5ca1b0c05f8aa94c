//! Where agents can write, and so which paths they could make lead elsewhere.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{config::Config, profile::Profile};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

pub struct Reach(Vec<PathBuf>);

impl Reach {
    pub fn of(profile: &Profile, config: &Config) -> Self {
        let open = config.write.iter().chain(config.logins.values().flatten()).map(PathBuf::as_path);
        let open = open.chain([config.directory.as_path(), profile.all()]);
        Self(open.filter_map(|place| place.canonicalize().ok()).collect())
    }

    /// Whether any step on the way to `path`, through whatever links, is a name that an agent can replace.
    pub fn steers(&self, path: &Path) -> bool {
        self.resolve(path).is_none()
    }

    /// Whether an agent can decide what is in `directory`.
    pub fn fills(&self, directory: &Path) -> bool {
        self.resolve(directory).is_none_or(|real| self.has(&real))
    }

    fn has(&self, real: &Path) -> bool {
        self.0.iter().any(|open| real.starts_with(open))
    }

    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let steps = |path: &Path| path.iter().rev().map(PathBuf::from).collect::<Vec<_>>();
        let (mut real, mut ahead, mut links) = (PathBuf::new(), steps(&std::path::absolute(path).ok()?), 0);
        while let Some(step) = ahead.pop() {
            if step == Path::new("..") {
                real.pop();
            } else if step.is_absolute() {
                real = step;
            } else if self.has(&real) || links > MAX_LINKS {
                return None;
            } else if let Ok(target) = fs::read_link(real.join(&step)) {
                links += 1;
                ahead.extend(steps(&target));
            } else {
                real.push(step);
            }
        }
        Some(real)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_steered_if_any_step_of_it_is_in_reach() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for directory in ["work/bin", "tools/bin"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        for (link, target) in [
            ("into", "work"),
            ("work/out", "../tools"),
            ("via", "work/out"),
            ("safe", "./tools"),
            ("loop", "loop"),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        let reach = Reach(vec![root.join("work")]);
        for (path, steers, fills) in [
            ("tools/bin", false, false),
            ("safe/bin", false, false),
            ("work", false, true),
            ("into", false, true),
            ("into/bin", true, true),
            ("work/out/bin", true, true),
            ("via/bin", true, true),
            ("tools/../work/missing", true, true),
            ("loop", true, true),
        ] {
            assert_eq!(
                (reach.steers(&root.join(path)), reach.fills(&root.join(path))),
                (steers, fills),
                "{path}"
            );
        }
    }
}
