//! The installation at a glance, and what a project's machine uses.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Fault;
use crate::ProjectId;

/// The whole installation, over all replicas.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// When it was read.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// Closes that are blocked.
    pub blocked: Risk,
    /// Machines that hold work, and are out of touch, cannot checkpoint, or have a file that cannot be saved.
    pub unsaved: Risk,
    /// Checkpoints that the forge has not confirmed. Up to `push_interval_seconds` is normal.
    pub unpushed: Risk,
    pub outbox_bytes: u64,
    pub push_interval_seconds: f64,
    pub forge: ForgeHealth,
    pub projects: ProjectCounts,
    pub machines: MachineCounts,
    pub pool: PoolCounts,
    pub replicas: u64,
    /// Whether the arbiter answered this replica's last call. Null without an arbiter.
    pub arbiter_reachable: Option<bool>,
    /// Up to 120 equal buckets, oldest first. The last is still filling.
    pub history: Vec<HistoryBucket>,
}

/// The projects whose work is at risk in one way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Risk {
    pub count: u64,
    /// The 10 oldest, oldest first.
    pub items: Vec<ProjectAtRisk>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProjectAtRisk {
    pub project_id: ProjectId,
    pub name: String,
    pub owner: String,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// Null while nothing has failed.
    pub reason: Option<Fault>,
}

/// The operator's forge, by what it has answered. Owners' own accounts are not in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForgeHealth {
    pub kind: OperatorForgeKind,
    /// The latest failure that is the forge's or the credential's, while it holds up a project.
    pub error: Option<Fault>,
    /// How many projects cannot push to it, for any reason.
    pub failing_projects: u64,
    /// Null if the forge has named no rate limit in the present window.
    pub rate: Option<ForgeRate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OperatorForgeKind {
    Local,
    GitHub,
    Gitea,
    /// A kind of a later release. No server sends this word.
    #[serde(other)]
    Unknown,
}

/// In requests to the forge's API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForgeRate {
    pub limit: u32,
    pub remaining: u32,
    #[schema(value_type = String, format = DateTime)]
    pub resets_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProjectCounts {
    pub starting: u64,
    pub running: u64,
    pub closing: u64,
    pub blocked: u64,
    pub closed: u64,
    pub failed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MachineCounts {
    pub blank: u64,
    pub claimed: u64,
    pub retired: u64,
    /// Of the blank and the claimed, those whose tunnel is up.
    pub connected: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PoolCounts {
    /// Blank machines that are connected.
    pub ready: u64,
    pub target: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HistoryBucket {
    /// When it begins.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// Projects that got a machine and became `running`.
    pub opens: u64,
    pub open_seconds_mean: Option<f64>,
    pub open_seconds_max: Option<f64>,
    /// Attempts to push that succeeded.
    pub pushes: u64,
    pub failed_pushes: u64,
}

/// What a machine says that it uses. A figure is null if it is not known, and a limit if there is none.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// In use.
    pub cpu_cores: Option<f64>,
    pub cpu_limit_cores: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub disk_limit_bytes: Option<u64>,
}

/// The order of a list, by when each item was created.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}
