//! The daemon's engine, in this process, beside git's own way to save an edit.

use std::{
    fs::{self, File},
    io::{self, Seek},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Instant,
};

use berth_daemon::engine::{
    Effort::{Changes, Full},
    Engine, Gateway, Markers, Result,
};
use berth_protocol::{
    CommitId,
    history::GitState,
    tunnel::{Restore, Upload, UploadReply},
};
use tempfile::TempDir;

use crate::{
    Effort, host,
    report::{Bound, Row, milliseconds_since},
};

const FILES_IN_A_DIRECTORY: usize = 100;
const GIT: &str = "git add -A && git commit -qm edit && git push -q ../remote main";

pub fn run(effort: Effort) -> Row {
    let (mut small, mut large) = (Workspace::with(20_000), Workspace::with(200_000));
    small.sh(&format!("env -u GIT_DIR -u GIT_WORK_TREE git init -q --bare ../remote && {GIT} && git gc -q"));
    let (mut peer, mut ours, mut ours_large) = (Vec::new(), Vec::new(), Vec::new());
    let time = |samples: &mut Vec<f64>, work: &mut dyn FnMut()| {
        let start = Instant::now();
        work();
        samples.push(milliseconds_since(start));
    };
    let mut random = fastrand::Rng::with_seed(1);
    for edit in 0..effort.of(100) {
        for workspace in [&small, &large] {
            workspace.write(random.usize(..workspace.files), edit + 1);
        }
        time(&mut peer, &mut || drop(small.sh(GIT)));
        time(&mut ours, &mut || small.save());
        time(&mut ours_large, &mut || large.save());
    }
    let mut row = Row::new("Building a checkpoint of one edit");
    let peer = row.measure("git add, commit and push, 20,000 files", "ms", peer);
    let ours = row.measure("Berth, 20,000 files", "ms", ours);
    let large = row.measure("Berth, 200,000 files", "ms", ours_large);
    row.target("times faster, at p50", peer.p50 / ours.p50, Bound::AtLeast(4.0));
    row.target("times its own cost at 20,000, at p50", large.p50 / ours.p50, Bound::AtMost(3.0));
    row
}

struct Workspace {
    root: TempDir,
    files: usize,
    engine: Engine,
    saved: Option<CommitId>,
}

impl Workspace {
    fn with(files: usize) -> Self {
        let root = TempDir::with_prefix("berth-bench-").unwrap();
        let (directory, state) = (root.path().join("workspace"), root.path().join("state"));
        fs::create_dir(&directory).unwrap();
        sh(root.path(), "git init -qb main && git commit -qm root --allow-empty");
        let (markers, gateway) =
            (Arc::new(Markers::load(state.clone())), Box::new(Outbox(root.path().into())));
        let engine = Engine::new(directory, state, markers, gateway);
        let mut workspace = Self { root, files, engine, saved: None };
        workspace.engine.restore().unwrap();
        (0..files).for_each(|number| workspace.write(number, 0));
        workspace.engine.save(Full).checkpoint.unwrap();
        assert!(!workspace.engine.is_blind(), "raise fs.inotify.max_user_watches");
        workspace
    }

    fn write(&self, number: usize, version: usize) {
        let directory = number / FILES_IN_A_DIRECTORY;
        let directory = self.root.path().join(format!("workspace/{}/{}", directory / 20, directory % 20));
        fs::create_dir_all(&directory).unwrap();
        let text = format!("file {number}, version {version}\n").repeat(20);
        fs::write(directory.join(format!("{number}.txt")), text).unwrap();
    }

    /// All that the daemon does for an edit, with the upkeep of its store.
    fn save(&mut self) {
        let checkpoint = Some(self.engine.save(Changes).checkpoint.unwrap());
        self.engine.tidy();
        assert_ne!(std::mem::replace(&mut self.saved, checkpoint), self.saved);
    }

    fn sh(&self, script: &str) -> String {
        sh(self.root.path(), script)
    }
}

/// The peer's repository is beside the workspace, so that neither sees the other's work.
fn sh(root: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).envs([("GIT_DIR", "../peer"), ("GIT_WORK_TREE", ".")]);
    command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")]);
    command.env("GIT_CONFIG_PARAMETERS", "'user.name=Berth' 'user.email=berth@berth.invalid' 'gc.auto=0'");
    host::output(command.current_dir(root.join("workspace")))
}

/// Takes each pack onto the disk, as the peer's remote does.
struct Outbox(PathBuf);

impl Gateway for Outbox {
    fn check_connection(&self) -> Result<()> {
        Ok(())
    }

    fn upload(&self, upload: &Upload, mut pack: &File) -> Result<UploadReply> {
        let mut kept = File::create(self.0.join(upload.commit.as_str()))?;
        pack.rewind()?;
        io::copy(&mut pack, &mut kept)?;
        kept.sync_all()?;
        Ok(UploadReply::Accepted)
    }

    fn restore(&self, mut pack: &File) -> Result<Restore> {
        let root =
            sh(&self.0, "echo main | git pack-objects -q --revs --stdout >../root; git rev-parse main");
        io::copy(&mut File::open(self.0.join("root"))?, &mut pack)?;
        let files: CommitId = root.parse().unwrap();
        let state = GitState::on_branch("main", files.clone());
        Ok(Restore {
            checkpoint: None,
            history: None,
            files,
            state,
            tracking: Default::default(),
            root: None,
        })
    }
}
