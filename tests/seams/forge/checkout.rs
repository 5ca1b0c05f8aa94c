//! A work tree that talks to one repository, and reports failures as the pusher would.

use std::{env, fs, process::Command};

use berth_orchestrator::forge::{ForgeError, refusal::classify};
use tempfile::TempDir;

pub struct Checkout {
    directory: TempDir,
    url: String,
    env: Vec<(String, String)>,
}

impl Checkout {
    pub fn new(url: &str, env: Vec<(String, String)>) -> Self {
        let checkout = Self { directory: tempfile::tempdir().unwrap(), url: url.to_owned(), env };
        checkout.git(&["init", "--initial-branch=main"]).unwrap();
        checkout
    }

    pub fn commit(&self, path: &str, content: impl AsRef<[u8]>) {
        let file = self.directory.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
        self.git(&["add", "--", path]).unwrap();
        self.git(&["commit", "--message", "Change a file"]).unwrap();
    }

    /// Commits a `.gitmodules` that `git add` accepts and fsck does not.
    pub fn commit_malformed(&self) {
        self.commit(".gitmodules", "[submodule \"x\"]\n\tpath = x\n\turl = -x\n");
    }

    pub fn push(&self, refspec: &str) -> Result<String, ForgeError> {
        self.git(&["push", "--porcelain", &self.url, refspec])
    }

    pub fn remote_refs(&self) -> Result<String, ForgeError> {
        self.git(&["ls-remote", &self.url])
    }

    /// A file as a plain clone has it.
    pub fn read_from_clone(&self, path: &str) -> String {
        let clone = tempfile::tempdir().unwrap();
        self.git(&["clone", &self.url, clone.path().to_str().unwrap()]).unwrap();
        fs::read_to_string(clone.path().join(path)).unwrap()
    }

    pub fn git(&self, arguments: &[&str]) -> Result<String, ForgeError> {
        let output = Command::new("git")
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
            .args(arguments)
            .current_dir(self.directory.path())
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name == "PATH"))
            .envs([("LC_ALL", "C"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0")])
            .envs(self.env.iter().cloned())
            .output()
            .unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if output.status.success() { Ok(stdout.into_owned()) } else { Err(classify(&(stderr + stdout))) }
    }
}
