//! What is on offer, the machines that there are, and the operator's pause.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Fault, Force, PairedDetails};
use crate::{MachineId, ProjectId};

/// The names that a project's `image` and `size` may have. Each list begins with `default`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Catalogue {
    pub images: Vec<CatalogueImage>,
    pub sizes: Vec<CatalogueSize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CatalogueImage {
    pub name: String,
    /// The image's reference, or `host` on the embedded runtime.
    pub image: String,
    pub description: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CatalogueSize {
    pub name: String,
    /// A Kubernetes quantity. Null on the embedded runtime.
    pub cpu: Option<String>,
    /// A Kubernetes quantity. Null on the embedded runtime.
    pub memory: Option<String>,
    pub disk_bytes: u64,
}

/// A machine as the operator sees it, or a paired one as its owner does too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MachineDetails {
    pub id: MachineId,
    pub kind: MachineKind,
    pub state: MachineState,
    /// Its daemon's tunnel is up.
    pub connected: bool,
    /// Null for one that never left the pool, and for a paired one that has had no agent.
    pub project: Option<ProjectId>,
    pub owner: Option<String>,
    /// The image's reference, or `host` on the embedded runtime and for a paired machine.
    pub image: String,
    /// The name of its size in the catalogue, or `host` for a paired machine.
    pub size: String,
    /// The image that it really ran, once the cluster has said.
    pub digest: Option<String>,
    pub pod: Option<String>,
    pub node: Option<String>,
    /// How its daemon last ended, if it ever has.
    pub last_termination: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When its project took it from the pool. Null after a cold start.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub claimed_at: Option<Timestamp>,
    /// When it first took commands.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub destroyed_at: Option<Timestamp>,
    /// When it was revoked. For a project's cloud machine, that took the force `discard`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub revoked_at: Option<Timestamp>,
    /// Null for a cloud machine.
    #[serde(default)]
    pub paired: Option<PairedDetails>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RevokeMachine {
    /// `discard`, which a project's cloud machine needs: what it has not checkpointed is lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<Force>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MachineKind {
    /// Made by Berth's runtime.
    Cloud,
    /// An owner's own computer.
    Paired,
    /// A kind of a later release. No server sends this word.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MachineState {
    /// In the warm pool.
    Blank,
    /// A project's.
    Claimed,
    /// Its key is revoked, and it is being destroyed.
    Retired,
    Destroyed,
    /// Paired, and given nothing until its owner confirms it.
    AwaitingApproval,
    /// Paired and confirmed.
    Approved,
    /// Paired once. Its key no longer counts.
    Revoked,
    /// A state of a later release. No server sends this word.
    #[serde(other)]
    Unknown,
}

/// The end of what a machine's daemon has logged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MachineLogs {
    /// Written on the machine, and so not to be trusted.
    pub text: String,
}

/// Whether projects may be opened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pause {
    pub paused: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    pub note: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PutPause {
    /// Shown to whoever is refused. 1 to 500 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// What became of the projects that were blocked.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Freeing {
    /// They close with `keep_saved`.
    pub freeing: Vec<ProjectId>,
    /// They keep their machines, since freeing those could lose work.
    pub kept: Vec<KeptBlocked>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KeptBlocked {
    pub project: ProjectId,
    pub reason: Option<Fault>,
}
