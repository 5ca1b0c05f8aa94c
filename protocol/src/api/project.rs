//! Projects, and what they report about their machine, repository and saving.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Fault;
use crate::{CommitId, MachineId, ProjectId};

/// A canvas's work: a repository for good, and a machine while it is open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Project {
    pub id: ProjectId,
    pub canvas_id: String,
    pub name: String,
    /// The owner's id.
    pub owner: String,
    /// False if it does without a cloud machine and a repository, and has only agents on paired machines.
    #[serde(default = "yes")]
    #[schema(required)]
    pub cloud: bool,
    /// The name of its next machine's image in the catalogue.
    pub image: String,
    /// The name of its next machine's size in the catalogue.
    pub size: String,
    pub state: ProjectState,
    pub desired_state: DesiredState,
    /// Why it waits, failed, is blocked or closed by itself; or that its `setup` failed.
    pub reason: Option<Fault>,
    /// When the idle timeout, the maximum lifetime or the limit on being blocked closes it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub closes_at: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// The limit in force, be it the project's or the operator's. 0 is none.
    pub idle_timeout_seconds: u64,
    /// The limit in force, be it the project's or the operator's. 0 is none.
    pub max_lifetime_seconds: u64,
    pub machine: Option<Machine>,
    /// Null until the forge has created it.
    pub repository: Option<Repository>,
    pub saved: Saved,
    /// Present from the moment that a close can no longer be cancelled until the next open.
    pub receipt: Option<Receipt>,
}

fn yes() -> bool {
    true
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProjectState {
    Starting,
    Running,
    Closing,
    /// The close cannot finish yet. The machine is kept and usable.
    Blocked,
    Closed,
    /// No machine could be started. Opening tries again.
    Failed,
    /// A state of a later release. No server sends this word.
    #[serde(other)]
    Unknown,
}

impl ProjectState {
    /// Every state that a server reports.
    pub const ALL: &[Self] =
        &[Self::Starting, Self::Running, Self::Closing, Self::Blocked, Self::Closed, Self::Failed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Closing => "closing",
            Self::Blocked => "blocked",
            Self::Closed => "closed",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }

    /// The state that this word names.
    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|state| state.as_str() == word)
    }
}

impl fmt::Display for ProjectState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What was last asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DesiredState {
    Running,
    Closed,
    /// A value of a later release. No server sends this word.
    #[serde(other)]
    Unknown,
}

/// One incarnation of a project.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Machine {
    pub id: MachineId,
    /// The image's reference, or `host` on the embedded runtime.
    pub image: String,
    /// The name of its size in the catalogue.
    pub size: String,
    /// The image that it really runs, once the cluster has said. Null on the embedded runtime.
    pub digest: Option<String>,
    /// When it first took commands.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    /// Its daemon's tunnel is up.
    pub connected: bool,
    /// The version of Landlock that keeps its agents apart, or 0 if its kernel has none. Null while it is
    /// not connected.
    pub landlock: Option<u32>,
    /// The agent runtimes that it has, while it is connected.
    #[serde(default)]
    pub runtimes: Vec<super::DetectedRuntime>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Repository {
    pub full_name: String,
    /// Its page on the forge.
    pub url: String,
    pub clone_url: String,
    pub private: bool,
    /// The branch that the project started on.
    pub branch: String,
    pub autosave_branch: String,
}

/// How much of the work is safe, and where.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Saved {
    /// The newest checkpoint that is off the machine.
    pub checkpoint: Option<CommitId>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub checkpoint_at: Option<Timestamp>,
    /// The newest checkpoint that the forge has confirmed.
    pub pushed: Option<CommitId>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub pushed_at: Option<Timestamp>,
    /// Why checkpoints or pushes fail, while they do.
    pub error: Option<Fault>,
    pub left_out: Vec<LeftOut>,
    /// There are more than the 200 entries listed.
    pub left_out_truncated: bool,
}

/// A path that is not saved as it is on disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LeftOut {
    /// Relative to the workspace. A directory stands for all that is in it.
    pub path: String,
    pub reason: LeftOutReason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LeftOutReason {
    Ignored,
    Dependency,
    Secret,
    Masked,
    Unsupported,
    TooLarge,
    Unreadable,
    Refused,
    /// A reason of a later release.
    #[serde(other)]
    Unknown,
}

impl LeftOutReason {
    /// Whether the owner would miss such a path, so that it blocks an unforced close.
    pub fn blocks(self) -> bool {
        matches!(self, Self::TooLarge | Self::Unreadable | Self::Refused | Self::Unknown)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ignored => "ignored",
            Self::Dependency => "dependency",
            Self::Secret => "secret",
            Self::Masked => "masked",
            Self::Unsupported => "unsupported",
            Self::TooLarge => "too_large",
            Self::Unreadable => "unreadable",
            Self::Refused => "refused",
            Self::Unknown => "unknown",
        }
    }
}

/// Where a closed project's work is. After a forced close, `commit`, `branch`, `refs` and
/// `pushed_at` stay empty until the forge has confirmed; for a project that never ran, for good.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    pub commit: Option<CommitId>,
    /// The branch to clone.
    pub branch: Option<String>,
    /// The refs that hold the work, by full name, as they were read back from the forge.
    pub refs: BTreeMap<String, CommitId>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub pushed_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub destroyed_at: Option<Timestamp>,
    pub forced: Option<Force>,
    /// The machine was gone before its last scan, so its last seconds of edits may be missing.
    pub lost: bool,
    pub left_out: Vec<LeftOut>,
    /// There are more than the 200 entries listed.
    pub left_out_truncated: bool,
}

/// How to free a machine without waiting for the forge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Force {
    /// Once its last checkpoint is in the outbox, which keeps draining.
    KeepSaved,
    /// At once. What was not yet checkpointed is lost.
    Discard,
}

/// Creates the project of a canvas, or finds it again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateProject {
    /// The caller's name for the canvas, unique for the owner. 1 to 200 characters.
    pub canvas_id: String,
    /// An owner's id. An application must give it; the default is the key's owner, or `default` for the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// 1 to 500 characters in any script; the canvas id by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// With false it never has a cloud machine or a repository, and takes none of the next six fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<bool>,
    /// A name from `GET /v1/catalogue`; `default` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// A name from `GET /v1/catalogue`; `default` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// The environment of every command. Stored encrypted and never read back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    /// A program and its arguments, run on each new machine before the project is `running`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Vec<String>>,
    /// Small files or directories, such as `.env`, to carry from machine to machine in the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Vec<String>>,
    /// Start from this repository rather than a new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Source>,
    /// Close after this long without activity. 0 is never; the default is the operator's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout_seconds: Option<u64>,
    /// Close this long after opening. 0 is never; the default is the operator's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lifetime_seconds: Option<u64>,
}

impl CreateProject {
    pub fn new(canvas_id: impl Into<String>) -> Self {
        Self { canvas_id: canvas_id.into(), ..Self::default() }
    }
}

/// An existing private repository on the operator's forge.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Source {
    /// `OWNER/NAME`.
    pub full_name: String,
    /// The branch to work on, made from the default one if it does not exist. By default, one of Berth's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
}

impl Source {
    pub fn new(full_name: impl Into<String>) -> Self {
        Self { full_name: full_name.into(), branch: None }
    }
}

/// Changes the fields that are given, and leaves the others.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UpdateProject {
    /// The repository keeps its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// For the next machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// For the next machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// Replaces the whole environment, for the commands that start from now on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    /// For the next machine. An empty list removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Vec<String>>,
    /// Replaces the whole list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lifetime_seconds: Option<u64>,
}

/// How to close.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CloseProject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<Force>,
}
