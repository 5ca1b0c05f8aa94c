//! A repository as its owner sees it: through a plain `git clone`.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Command, Stdio},
};

use berth_client::{LeftOut, Project};
use tempfile::TempDir;

/// Prints each file's kind and content hash with its path in hexadecimal. The same text runs in a
/// machine and in a clone, and owes nothing to git or to Berth.
pub const LIST_FILES: &str = r#"perl -MFile::Find -MDigest::SHA=sha1_hex -e 'find({no_chdir => 1, wanted => sub {
    return $File::Find::prune = 1 if m{/\.git\z};
    my ($path, @stat) = (unpack("H*", substr($_, 2)), lstat);
    if (-l _) { print "$path link ", sha1_hex(readlink), "\n" }
    elsif (-f _ && open(my $file, "<", $_)) {
        print "$path ", ($stat[2] & 0100 ? "executable " : "file "), Digest::SHA->new(1)->addfile($file)->hexdigest, "\n" }
}}, ".")'"#;

/// For each path, its kind and the hash of its content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Files(BTreeMap<Vec<u8>, String>);

impl Files {
    /// From the output of [`LIST_FILES`].
    pub fn read(listing: &str) -> Self {
        let files = listing.lines().map(|line| {
            let (path, what) = line.split_once(' ').expect("a path and what it is");
            (hex::decode(path).expect("a path in hexadecimal"), what.to_owned())
        });
        Self(files.collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Less these paths and all that is under them.
    pub fn without(mut self, left_out: &[LeftOut]) -> Self {
        self.0.retain(|path, _| {
            let path = String::from_utf8_lossy(path);
            !left_out.iter().any(|entry| Path::new(&*path).starts_with(&entry.path))
        });
        self
    }

    pub fn only(mut self, wanted: impl Fn(&[u8]) -> bool) -> Self {
        self.0.retain(|path, _| wanted(path));
        self
    }

    /// Panics with the first paths that differ.
    #[track_caller]
    pub fn assert_same(&self, expected: &Self) {
        if let Err(differences) = self.compare(expected) {
            panic!("{differences}");
        }
    }

    /// The error has the first paths that differ.
    pub fn compare(&self, expected: &Self) -> Result<(), String> {
        let paths = self.0.keys().chain(expected.0.keys().filter(|path| !self.0.contains_key(*path)));
        let differences: Vec<_> = paths
            .filter(|path| self.0.get(*path) != expected.0.get(*path))
            .map(|path| (String::from_utf8_lossy(path), self.0.get(path), expected.0.get(path)))
            .take(20)
            .collect();
        if differences.is_empty() {
            Ok(())
        } else {
            Err(format!("(path, found, expected): {differences:#?}"))
        }
    }
}

/// A clone, removed when this is dropped.
pub struct Checkout {
    directory: TempDir,
    env: Vec<(String, String)>,
}

impl Checkout {
    /// Clones `branch`, or else the default one. `env` is what git needs to be let in.
    pub fn try_clone(
        project: &Project,
        branch: Option<&str>,
        env: &[(String, String)],
    ) -> Result<Self, String> {
        let url = &project.repository.as_ref().ok_or("the project has no repository")?.clone_url;
        Self::of_url(url, branch, env)
    }

    pub fn of_url(url: &str, branch: Option<&str>, env: &[(String, String)]) -> Result<Self, String> {
        let checkout =
            Self { directory: TempDir::with_prefix("berth-clone-").expect("a directory"), env: env.into() };
        let mut clone = checkout.command("git");
        clone
            .args(["clone", "--quiet"])
            .args(branch.map(|branch| format!("--branch={branch}")))
            .args([url, "."]);
        run(clone).map(|_| checkout)
    }

    /// A clone of the branch that the project's receipt names, which must be at the receipt's commit.
    pub fn of_receipt(project: &Project, env: &[(String, String)]) -> Self {
        let receipt = project.receipt.as_ref().expect("a receipt");
        let branch = receipt.branch.as_deref().expect("a branch in the receipt");
        let checkout = Self::try_clone(project, Some(branch), env).unwrap_or_else(|error| panic!("{error}"));
        let commit = receipt.commit.as_ref().expect("a commit in the receipt");
        assert_eq!(checkout.bash("git rev-parse HEAD").trim(), commit.as_str());
        checkout
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.directory.path().join(path)).ok()
    }

    pub fn files(&self) -> Files {
        Files::read(&self.bash(LIST_FILES))
    }

    /// The output of a script that must succeed in the clone.
    pub fn bash(&self, script: &str) -> String {
        self.try_bash(script).unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    /// The error is what the script complained of.
    pub fn try_bash(&self, script: &str) -> Result<String, String> {
        let mut bash = self.command("bash");
        bash.args(["-ec", script]);
        run(bash)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).stdin(Stdio::null()).envs([
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_AUTHOR_NAME", "Owner"),
            ("GIT_AUTHOR_EMAIL", "owner@example.invalid"),
            ("GIT_COMMITTER_NAME", "Owner"),
            ("GIT_COMMITTER_EMAIL", "owner@example.invalid"),
        ]);
        command.envs(self.env.iter().cloned());
        command
    }
}

fn run(mut command: Command) -> Result<String, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
    }
}
