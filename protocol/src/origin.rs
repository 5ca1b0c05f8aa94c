//! What the agents' git asks of `origin`. Git's own protocol never crosses the tunnel: the machine
//! says what it wants, and the orchestrator decides. An id here may also be that of a tag.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CommitId, api::Fault};

/// The most refs that `origin` lists, and so the most that a fetch may want.
pub const MAX_REFS: usize = 20_000;
/// The most commits that a fetch may say it has.
pub const MAX_HAVES: usize = 2000;
/// The most refs in one push.
pub const MAX_UPDATES: usize = 100;
/// The longest full name of a ref that is pushed, in bytes: GitHub's limit, applied on every forge.
pub const MAX_REF_BYTES: usize = 255;

/// Any of these may be answered with [`GitReply::Refused`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum GitRequest {
    /// Answered with [`GitReply::Refs`].
    List,
    /// Answered with [`GitReply::Pack`].
    Fetch { wants: Vec<CommitId>, haves: Vec<CommitId> },
    /// Answered with [`GitReply::Send`], and after the pack with [`GitReply::Pushed`].
    Push(Push),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Push {
    /// By full name, where each ref is to be. `None` asks for a deletion.
    pub updates: BTreeMap<String, Option<CommitId>>,
    /// The size of the pack, which may be thin and may leave out what the listed refs reach.
    pub bytes: u64,
    /// Move every ref or none.
    pub atomic: bool,
    /// Check, and move nothing.
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum GitReply {
    Refs {
        /// The full name of the default branch.
        head: Option<String>,
        /// By full name. `NAME^{}` is what an annotated tag points to.
        refs: BTreeMap<String, CommitId>,
    },
    /// A thin pack follows as a body.
    Pack,
    /// Send the pack as a body.
    Send,
    /// The forge has every update but these, each with the reason.
    Pushed {
        refused: BTreeMap<String, String>,
    },
    Refused {
        fault: Fault,
    },
}
