//! The messages between a machine's daemon and the gateway.
//!
//! After [`Hello`] and [`Greeting`], either side opens a stream for each call. The first message on
//! a stream is a [`ToDaemon`] or a [`ToGateway`], which says what follows. A daemon may be older or
//! newer than its orchestrator, so unknown fields are ignored and a new field needs a default.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    CommitId, MachineId,
    api::{Fault, LeftOut},
    history::GitState,
    origin::GitRequest,
    work::Abilities,
};

/// The WebSocket subprotocol, which carries the version.
pub const SUBPROTOCOL: &str = "berth.tunnel.v1";
/// The most entries in an [`Omissions`].
pub const MAX_LEFT_OUT: usize = 200;
/// The longest path in an [`Omissions`], in bytes. A longer one is cut.
pub const MAX_LEFT_OUT_PATH_BYTES: usize = 1024;

/// The largest body of a [`ToGateway::Keep`].
pub const MAX_KEPT_BYTES: usize = 2 << 20;
/// The shortest credential that is masked. A shorter one would match too much by chance.
pub const MIN_SECRET_BYTES: usize = 16;

/// The daemon's first message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub machine: MachineId,
    pub key: String,
}

impl fmt::Debug for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hello").field("machine", &self.machine).finish_non_exhaustive()
    }
}

/// The answer to [`Hello`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Greeting {
    Welcome,
    Refused { detail: String },
}

/// The first message on a stream that the gateway opens.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToDaemon {
    /// Opened once on each connection, and lasts as long. The gateway sends an [`Assignment`] at
    /// once and on each change; the daemon sends a [`Status`] at once and on each change.
    Control,
    /// The daemon answers with [`ExecEvent`]s. The gateway may send a [`Cancel`]. A stream that
    /// merely breaks leaves the command running, so that it outlives a restart of the orchestrator.
    Exec(Exec),
    /// Scan everything and upload what is new. The daemon answers with a [`CheckpointReply`] once
    /// the gateway has accepted the uploads, or one of them has failed.
    Checkpoint {
        /// Present for a close: first refuse every [`Exec`] whose generation is at most this one,
        /// then stop every other process in the machine, and trust no cached file hash. It fails,
        /// stopping nothing, if a command of a later generation has overtaken it.
        seal: Option<i64>,
    },
    /// See [`crate::files`].
    Files(crate::files::FileCall),
    /// Go back to a checkpoint. A pack with that commit and its tree follows as a body. The daemon
    /// checkpoints, makes the saved files what they were then, leaves alone what was never saved,
    /// checkpoints again, and answers with a [`CheckpointReply`].
    Rewind { commit: CommitId },
    /// The daemon answers with [`crate::preview::Listeners`].
    Ports,
    /// A connection to a port on the machine's loopback. The daemon answers with a
    /// [`crate::preview::ConnectReply`].
    Connect { port: u16 },
    /// See [`crate::terminal`].
    Terminal(crate::terminal::Call),
    /// See [`crate::work`].
    Work,
    /// The daemon answers with a [`Load`]. One that is too old for this ends the stream.
    Resources,
}

/// What the machine uses and may use, so far as its daemon can tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub millicores: Option<u64>,
    pub limit_millicores: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub disk_limit_bytes: Option<u64>,
}

/// What the machine is for.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    /// The project's. A command or a seal waits until an assignment of its generation has arrived,
    /// so that a credential is known to be a secret before anything can write it down.
    pub generation: i64,
    /// The environment of `setup`. It never applies to the daemon's own use of git.
    pub env: BTreeMap<String, String>,
    /// Run once in the machine's life, after the workspace is restored.
    pub setup: Option<Vec<String>>,
    /// Masked in all that is saved. Each has at least [`MIN_SECRET_BYTES`].
    pub secrets: Vec<String>,
    /// Files and directories, relative to the workspace, that go from machine to machine through
    /// [`ToGateway::Keep`] and are never in a checkpoint unless git tracks them.
    pub keep: Vec<String>,
    /// What the forge would not take.
    pub refused: Vec<RefusedFile>,
    /// Grows whenever the gateway has moved a chain's end by itself. The daemon then offers its own
    /// ends again, with or without an edit.
    pub moves: i64,
}

/// One version of a file that must stay out of checkpoints. Any other version may go in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedFile {
    pub path: String,
    /// The id of its blob.
    pub blob: String,
    /// The id of the blob that the forge has at this path, which stands in for it.
    pub instead: Option<String>,
}

/// How far the machine is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    /// A command runs, or did within the last second.
    #[serde(default)]
    pub busy: bool,
    /// Why a restore waits (`Restoring`), why setup failed (`Ready`) or what is broken (`Broken`).
    pub trouble: Option<Fault>,
    /// Why checkpoints fail, while they do.
    pub save_error: Option<Fault>,
    /// As of the last scan. Absent until this daemon has made one.
    pub omissions: Option<Omissions>,
    /// The latest [`Assignment::generation`] that the machine knew of when it connected.
    #[serde(default)]
    pub generation: i64,
    #[serde(default)]
    pub abilities: Option<Abilities>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// No assignment has arrived since the daemon started.
    #[default]
    Blank,
    Restoring,
    SettingUp,
    /// Takes commands. A failed setup ends here too, so that someone can look into it.
    Ready,
    /// The workspace could not be restored, and trying again would not help.
    Broken,
    /// A phase of a later release.
    #[serde(other)]
    Unknown,
}

/// What a checkpoint lacks. Entries that block a close come first, so that cutting never hides them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omissions {
    pub left_out: Vec<LeftOut>,
    pub truncated: bool,
}

impl Omissions {
    /// Orders the entries and cuts them to the limits.
    pub fn new(mut left_out: Vec<LeftOut>) -> Self {
        left_out.sort_by(|a, b| (!a.reason.blocks(), &a.path).cmp(&(!b.reason.blocks(), &b.path)));
        let truncated = left_out.len() > MAX_LEFT_OUT;
        left_out.truncate(MAX_LEFT_OUT);
        for entry in &mut left_out {
            entry.path.truncate(entry.path.floor_char_boundary(MAX_LEFT_OUT_PATH_BYTES));
        }
        Self { left_out, truncated }
    }

    /// The entries that the owner would miss.
    pub fn blocking(&self) -> impl Iterator<Item = &LeftOut> {
        self.left_out.iter().filter(|entry| entry.reason.blocks())
    }
}

/// A command to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exec {
    /// The project's generation when the API admitted the command.
    pub generation: i64,
    pub command: Vec<String>,
    /// Relative to the workspace, unless absolute.
    pub cwd: Option<String>,
    /// The project's and the request's. It travels with each command, so it is never out of date.
    pub env: BTreeMap<String, String>,
    pub stdin: Option<String>,
    /// After this long, the command's process group is killed.
    pub timeout_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ExecEvent {
    /// First, if the command runs. A program that is missing or not executable counts as run: it
    /// says so on standard error and exits with 127 or 126, as in a shell.
    Started,
    /// First and last, if it does not: `project_not_running`, `invalid_cwd` or `too_many_commands`.
    Rejected { fault: Fault },
    /// One frame of bytes follows.
    Stdout,
    /// One frame of bytes follows.
    Stderr,
    /// Last. A command that a signal ended has the code 128 + the signal's number.
    Exited { exit_code: i32, timed_out: bool },
}

/// Kills the command's process group.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Cancel {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CheckpointReply {
    /// The files are in the outbox. A history that could not be saved is among the omissions.
    Saved {
        checkpoint: CommitId,
        history: Option<CommitId>,
        omissions: Omissions,
    },
    /// What a rewind answers in place of `Saved`.
    Rewound {
        checkpoint: CommitId,
        omissions: Omissions,
        /// Paths that are not as in the earlier checkpoint: one more than the API lists, at most.
        left_alone: Vec<String>,
    },
    Failed {
        fault: Fault,
    },
}

/// The first message on a stream that the daemon opens.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToGateway {
    /// The gateway answers with an [`UploadReply`]. After [`UploadReply::Send`] the daemon sends
    /// the pack as a body, and the gateway answers once more. One upload runs at a time.
    Upload(Upload),
    /// The gateway answers with a [`RestoreReply`]. Asking changes nothing, so it may be repeated.
    Restore,
    /// The `keep` paths follow as a body, in a format that only the daemon knows, and replace what
    /// was kept before. The gateway answers with an [`UploadReply`].
    Keep,
    /// The gateway answers with the body of the last [`ToGateway::Keep`], which is empty if there was none.
    Kept,
    /// The agents' git is calling `origin`. The gateway answers with [`crate::origin::GitReply`]s.
    Git(GitRequest),
    /// The gateway answers with a [`crate::arbiter::Reply`]. Ending the stream ends a wait.
    Arbiter { call: crate::arbiter::Call },
}

/// The two chains that a machine appends to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chain {
    /// Becomes [`crate::history::AUTOSAVE_BRANCH`].
    Files,
    /// Becomes [`crate::history::HISTORY_BRANCH`].
    History,
}

/// Moves a chain from `parent` to `commit`, which descends from it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    pub chain: Chain,
    pub parent: Option<CommitId>,
    pub commit: CommitId,
    /// The size of the pack, which may be thin and may leave out what `parent` reaches. It must not
    /// lean on the other chain, whose uploads the forge may refuse.
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum UploadReply {
    Send,
    /// The chain ends in `commit`, now or already.
    Accepted,
    /// The chain ends in `tip`, not in `parent`: commit the present state on `tip` and upload that.
    Stale {
        tip: Option<CommitId>,
    },
    /// Try again later.
    Refused {
        fault: Fault,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RestoreReply {
    /// A pack follows as a body. It holds all that `history` and `state` reach, and `checkpoint`
    /// and `files` with their trees but perhaps without their ancestors.
    Pack(Restore),
    /// Try again later.
    Unavailable { fault: Fault },
}

/// The workspace that a new machine starts with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restore {
    /// The end of [`Chain::Files`].
    pub checkpoint: Option<CommitId>,
    /// The end of [`Chain::History`].
    pub history: Option<CommitId>,
    /// The commit whose tree is to be the workspace: the checkpoint, or something newer.
    pub files: CommitId,
    /// The refs of the workspace's repository, whose index is to match its HEAD.
    pub state: GitState,
    /// By branch, where `origin/…` is to stand. Each is a commit that `state` reaches.
    #[serde(default)]
    pub tracking: BTreeMap<String, CommitId>,
    /// The text of `files`, if that is a first commit with no files, and all that the pack holds.
    #[serde(default)]
    pub root: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::LeftOutReason;

    #[test]
    fn cutting_the_omissions_never_hides_one_that_blocks() {
        let entry = |path: String, reason| LeftOut { path, reason };
        let mut all: Vec<_> = (0..500).map(|n| entry(format!("{n}.log"), LeftOutReason::Ignored)).collect();
        all.push(entry("語".repeat(1000), LeftOutReason::TooLarge));
        let omissions = Omissions::new(all);
        assert!(omissions.truncated);
        assert_eq!(omissions.left_out.len(), MAX_LEFT_OUT);
        let blocking: Vec<_> = omissions.blocking().collect();
        assert_eq!(blocking, [&entry("語".repeat(341), LeftOutReason::TooLarge)]);
    }
}
