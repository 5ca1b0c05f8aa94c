//! A gateway that keeps each chain in a repository of its own, so that neither can lean on the
//! other, and checks every pack as the orchestrator does.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, Read, Seek},
    sync::{Arc, Mutex, MutexGuard},
};

use berth_protocol::{
    CommitId,
    api::Fault,
    history::GitState,
    tunnel::{Chain, Restore, Upload, UploadReply},
};
use tempfile::TempDir;

use super::{Snapshot, command, sh};
use crate::checkpoint::{Failure, Gateway, Result};

#[derive(Clone)]
pub struct TestGateway {
    dir: Arc<TempDir>,
    first_commit: CommitId,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub tips: HashMap<Chain, CommitId>,
    pub offline: bool,
    pub refused: Vec<Chain>,
    pub loses_answers: bool,
    /// What a restore offers in place of the checkpoint.
    pub newer_files: Option<CommitId>,
    /// Happens in the middle of the save that asks for a restore.
    pub during_restore: Option<Box<dyn FnOnce() + Send>>,
}

impl TestGateway {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let script = "for name in Files History All; do git init -q --bare --template= $name; done
            printf '%s\\n' ../../Files/objects ../../History/objects > All/objects/info/alternates
            cd All; git -c user.name=a -c user.email=a@b commit-tree -m Start $(git mktree < /dev/null)";
        let first_commit = sh(dir.path(), script).parse().unwrap();
        Self { dir: Arc::new(dir), first_commit, state: Arc::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn tip(&self, chain: Chain) -> Option<CommitId> {
        self.state().tips.get(&chain).cloned()
    }

    /// Runs a script in the chain's repository, with its tip in `$TIP`.
    #[track_caller]
    pub fn sh(&self, chain: Chain, script: &str) -> String {
        let tip = self.tip(chain).map(|tip| tip.to_string()).unwrap_or_default();
        sh(&self.dir.path().join(format!("{chain:?}")), &format!("TIP={tip}; {script}"))
    }

    pub fn length(&self, chain: Chain) -> usize {
        self.sh(chain, "git rev-list --count --first-parent $TIP").parse().unwrap()
    }

    pub fn git_state(&self) -> GitState {
        serde_json::from_str(&self.sh(Chain::History, "git cat-file blob $TIP:state.json")).unwrap()
    }

    /// The files of the checkpoint, read from git's objects.
    pub fn files(&self) -> Snapshot {
        let tip = self.tip(Chain::Files).unwrap();
        let run = |script: String| command(&self.dir.path().join("Files"), &script).output().unwrap().stdout;
        let listing = run(format!("git ls-tree -rz {tip}"));
        let blobs = run(format!("git ls-tree -r --object-only {tip} | git cat-file --batch='%(objectsize)'"));
        let mut blobs = &blobs[..];
        let records = listing.split(|&byte| byte == 0).filter(|record| !record.is_empty());
        let file = |record: &[u8]| {
            let kind = match &record[..6] {
                b"100644" => '-',
                b"100755" => 'x',
                b"120000" => 'l',
                _ => panic!("{} is no file", record.escape_ascii()),
            };
            let mut size = String::new();
            blobs.read_line(&mut size).unwrap();
            let mut content = vec![0; size.trim().parse().unwrap()];
            blobs.read_exact(&mut content).unwrap();
            blobs.consume(1);
            (record.splitn(2, |&byte| byte == b'\t').nth(1).unwrap().to_vec(), (kind, content))
        };
        records.map(file).collect()
    }
}

impl Gateway for TestGateway {
    fn check_connection(&self) -> Result<()> {
        if self.state().offline { Err(Failure::Gateway(Fault::new("offline", ""))) } else { Ok(()) }
    }

    fn upload(&self, upload: &Upload, mut pack: &File) -> Result<UploadReply> {
        let Upload { chain, parent, commit, bytes } = upload;
        let tip = self.tip(*chain);
        if tip.as_ref() == Some(commit) {
            return Ok(UploadReply::Accepted);
        } else if tip != *parent {
            return Ok(UploadReply::Stale { tip });
        } else if self.state().refused.contains(chain) {
            return Ok(UploadReply::Refused { fault: Fault::new("outbox_full", "") });
        }
        assert_eq!(pack.metadata()?.len(), *bytes);
        pack.rewind()?;
        let script = format!(
            "git index-pack --strict --fix-thin --stdin
            git rev-list --objects --quiet {commit}
            git log -1 --format=%B {commit} | grep -q '\\[skip ci\\]$'
            [ -z '{0}' ] || git rev-list --first-parent {commit} | grep -q '{0}'",
            parent.as_ref().map_or("", CommitId::as_str)
        );
        let output = command(&self.dir.path().join(format!("{chain:?}")), &script)
            .stdin(pack.try_clone()?)
            .output()?;
        assert!(output.status.success(), "{upload:?}: {}", String::from_utf8_lossy(&output.stderr));
        let mut state = self.state();
        state.tips.insert(*chain, commit.clone());
        if state.loses_answers {
            Err(Failure::Gateway(Fault::new("offline", "")))
        } else {
            Ok(UploadReply::Accepted)
        }
    }

    fn restore(&self, pack: &File) -> Result<Restore> {
        self.state().during_restore.take().into_iter().for_each(|event| event());
        let (checkpoint, history) = (self.tip(Chain::Files), self.tip(Chain::History));
        let state = match history {
            Some(_) => self.git_state(),
            None => GitState::on_branch("main", self.first_commit.clone()),
        };
        let newer = self.state().newer_files.clone();
        let files = newer.or(checkpoint.clone()).unwrap_or(self.first_commit.clone());
        let mut wanted: Vec<_> = checkpoint.iter().map(|commit| format!("--shallow {commit}")).collect();
        wanted.extend(
            state.commits().chain(&checkpoint).chain(&history).chain([&files]).map(ToString::to_string),
        );
        let script = format!("echo '{}' | git pack-objects --revs --stdout -q", wanted.join("\n"));
        assert!(command(&self.dir.path().join("All"), &script).stdout(pack.try_clone()?).status()?.success());
        Ok(Restore { checkpoint, history, files, state, tracking: Default::default(), root: None })
    }
}
