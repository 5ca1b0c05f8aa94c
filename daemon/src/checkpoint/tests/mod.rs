//! The engine in temporary directories, judged by what real git makes of its uploads.

mod assignment;
mod files;
mod gateway;
mod history;
mod property;
mod recovery;
mod rewind;
mod sparse;
mod submodules;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use berth_protocol::{CommitId, tunnel::Chain};
use tempfile::TempDir;

use self::gateway::TestGateway;
use super::{Effort, Engine, Report};
use crate::markers::Markers;

/// Each file's kind (`-`, `x` or `l`) and bytes, by path.
type Snapshot = BTreeMap<Vec<u8>, (char, Vec<u8>)>;

/// A workspace with its engine.
struct Machine {
    dir: TempDir,
    engine: Engine,
    gateway: TestGateway,
}

impl Machine {
    /// The first machine of a new project, after its first checkpoint.
    fn new() -> Self {
        let mut machine = Self::blank(TestGateway::new());
        machine.engine.restore().unwrap();
        machine.save(Effort::Full);
        machine
    }

    fn blank(gateway: TestGateway) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("workspace")).unwrap();
        Self { engine: engine(dir.path(), &gateway), dir, gateway }
    }

    /// The project's next machine.
    fn reopen(&self) -> Self {
        let mut machine = Self::blank(self.gateway.clone());
        machine.engine.restore().unwrap();
        machine
    }

    fn restart(&mut self) {
        self.engine = engine(self.dir.path(), &self.gateway);
        self.engine.restore().unwrap();
    }

    fn workspace(&self) -> PathBuf {
        self.dir.path().join("workspace")
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        sh(&self.workspace(), script)
    }

    /// Gives what is left out, as `PATH: REASON`.
    #[track_caller]
    fn save(&mut self, effort: Effort) -> Vec<String> {
        let report = self.engine.save(effort);
        assert!(report.failure().is_none(), "{:?}", report.failure());
        assert_eq!(report.checkpoint.as_ref().ok(), self.gateway.tip(Chain::Files).as_ref());
        assert_eq!(report.history, self.gateway.tip(Chain::History));
        left_out(&report)
    }

    fn checkpoint(&self) -> CommitId {
        self.gateway.tip(Chain::Files).unwrap()
    }

    /// The paths of the workspace that the gateway's checkpoint lacks. All else must be the same.
    #[track_caller]
    fn unsaved(&self) -> Vec<String> {
        let mut on_disk = snapshot(&self.workspace());
        for (path, saved) in self.gateway.files() {
            assert!(on_disk.remove(&path) == Some(saved), "{} differs", path.escape_ascii());
        }
        on_disk.keys().map(|path| String::from_utf8_lossy(path).into_owned()).collect()
    }

    #[track_caller]
    fn assert_all_saved(&self) {
        assert_eq!(self.unsaved(), [""; 0]);
    }
}

fn engine(dir: &Path, gateway: &TestGateway) -> Engine {
    let markers = Arc::new(Markers::load(dir.join("state")));
    Engine::new(dir.join("workspace"), dir.join("state"), markers, Box::new(gateway.clone()))
}

fn left_out(report: &Report) -> Vec<String> {
    let entries = &report.omissions.as_ref().unwrap().left_out;
    entries.iter().map(|entry| format!("{}: {}", entry.path, entry.reason.as_str())).collect()
}

fn command(dir: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap());
    command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")]);
    command.env("GIT_CONFIG_PARAMETERS", "'user.name=Berth agent' 'user.email=agent@berth.invalid'");
    command
}

#[track_caller]
fn sh(dir: &Path, script: &str) -> String {
    let output = command(dir, script).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{script}\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout.trim_end().to_owned()
}

/// All below `root` but what is named `.git`.
fn snapshot(root: &Path) -> Snapshot {
    let mut files = Snapshot::new();
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        for entry in
            fs::read_dir(dir).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != ".git")
        {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let content = if metadata.is_dir() {
                pending.push(path);
                continue;
            } else if metadata.is_symlink() {
                ('l', fs::read_link(&path).unwrap().into_os_string().into_vec())
            } else if !metadata.is_file() {
                ('?', Vec::new())
            } else {
                (if metadata.permissions().mode() & 0o100 == 0 { '-' } else { 'x' }, fs::read(&path).unwrap())
            };
            files.insert(path.strip_prefix(root).unwrap().as_os_str().to_owned().into_vec(), content);
        }
    }
    files
}
