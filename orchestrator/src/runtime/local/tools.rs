//! The directories of `BERTH_TOOLS`, which machines see besides the host's `/usr`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

const MAX_DIRECTORIES: usize = 16;

/// The real path of each directory, unless one would show machines the home or the data directory.
pub fn check(tools: &[PathBuf], data_dir: &Path, home: Option<&Path>) -> anyhow::Result<Vec<PathBuf>> {
    ensure!(tools.len() <= MAX_DIRECTORIES, "BERTH_TOOLS names more than {MAX_DIRECTORIES} directories");
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let (data_dir, home) = (real(data_dir), home.map(real));
    let check = |given: &PathBuf| {
        let named = format!("BERTH_TOOLS names {}", given.display());
        ensure!(given.is_absolute(), "{named}; give an absolute path");
        let tool = given.canonicalize().with_context(|| format!("{named}, which cannot be opened"))?;
        let remedy = "name a directory that holds only tools";
        ensure!(
            !home.as_ref().is_some_and(|home| home.starts_with(&tool)),
            "{named}, which would show machines your home directory; {remedy}"
        );
        ensure!(
            !data_dir.starts_with(&tool) && !tool.starts_with(&data_dir),
            "{named}, which would show machines the data directory; {remedy}"
        );
        ensure!(tool.join("bin").is_dir(), "{named}, which has no `bin`; name the directory above `bin`");
        Ok(tool)
    };
    tools.iter().map(check).collect()
}

/// Where a machine finds one. Its path on the host may lie where a machine has something of its own.
pub fn inside(index: usize) -> String {
    format!("/opt/berth/tools/{index}")
}

/// An empty directory in the machine's, for one to be mounted on.
pub fn mount(index: usize) -> String {
    format!("tools-{index}")
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_directory_of_tools_may_lie_in_the_home_but_never_shows_it_or_the_data() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().canonicalize().unwrap().join(path);
        for made in
            ["bin", "home/bin", "home/.nvm/bin", "home/.ssh", "home/.local/bin", "home/.local/berth/x/bin"]
        {
            fs::create_dir_all(at(made)).unwrap();
        }
        symlink("home", at("link")).unwrap();
        let check = |tools: &[PathBuf]| check(tools, &at("link/.local/berth"), Some(&at("home")));

        assert_eq!(check(&[at("link/.nvm")]).unwrap(), [at("home/.nvm")]);
        for (tools, why) in [
            (vec![at("home")], "your home"),
            (vec![at("link")], "your home"),
            (vec![at("home/.nvm/../..")], "your home"),
            (vec![at("home/.local")], "the data directory"),
            (vec![at("home/.local/berth")], "the data directory"),
            (vec![at("home/.local/berth/x")], "the data directory"),
            (vec![at("home/.ssh")], "no `bin`"),
            (vec![at("missing")], "cannot be opened"),
            (vec!["tools".into()], "absolute"),
            (vec![at("home/.nvm"); 17], "more than 16"),
        ] {
            let error = check(&tools).unwrap_err().to_string();
            assert!(error.contains(why), "{tools:?}: {error}");
        }
    }
}
