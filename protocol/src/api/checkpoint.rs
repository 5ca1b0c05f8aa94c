//! Checkpoints: the workspace as it was at one moment.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::LeftOut;
use crate::CommitId;

/// A checkpoint that was asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    /// Null if the wait ran out before the machine had made it.
    pub commit: Option<CommitId>,
    /// The forge has confirmed it.
    pub pushed: bool,
    pub left_out: Vec<LeftOut>,
    pub left_out_truncated: bool,
    /// After a restore, the paths that were left alone although they are not as in the old checkpoint.
    #[serde(default)]
    pub left_alone: Vec<String>,
    /// There are more of those than are listed, which is 100 at most.
    #[serde(default)]
    pub left_alone_truncated: bool,
}

impl Checkpoint {
    pub const MOST_LEFT_ALONE: usize = 100;
}

/// A checkpoint in a project's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CheckpointEntry {
    pub commit: CommitId,
    /// By the machine's clock.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// The forge has confirmed it.
    pub pushed: bool,
    /// Since the checkpoint before.
    pub changes: Vec<ChangedPath>,
    /// There are more changes than are listed, which is 100 at most.
    pub changes_truncated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChangedPath {
    /// Relative to the workspace. Bytes that are not UTF-8 become U+FFFD.
    pub path: String,
    pub change: Change,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    Added,
    Modified,
    Deleted,
    /// A change of a later release. No server sends this word.
    #[serde(other)]
    Unknown,
}
