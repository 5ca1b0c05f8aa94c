//! Who holds which files of a project, as the arbiter says.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Actor, Problem};
use crate::{ProjectId, RequestId, ReservationId};

/// Paths that one holder has to itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    pub id: ReservationId,
    pub project_id: ProjectId,
    pub holder: Actor,
    /// The agent's request, with which it is renewed and released.
    pub request_id: Option<RequestId>,
    /// Relative to the workspace, and sorted. A directory ends in `/`, and `./` is the whole workspace.
    pub paths: Vec<String>,
    /// Greater than that of every earlier reservation in the project.
    pub fence: u64,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// Reserves all of the paths, or none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateReservation {
    /// 1 to 100, of up to 4,096 bytes each. A trailing `/` covers a directory with all that is in it.
    pub paths: Vec<String>,
    /// 1 to 86,400; 300 by default. It counts from the grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
    /// How long to queue for them: 0 to 600; 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<u64>,
}

impl CreateReservation {
    pub fn new(paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { paths: paths.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn ttl_seconds(self, seconds: u64) -> Self {
        Self { ttl_seconds: Some(seconds), ..self }
    }

    pub fn wait_seconds(self, seconds: u64) -> Self {
        Self { wait_seconds: Some(seconds), ..self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RenewReservation {
    /// 1 to 86,400, from now. The default is the time that it was last given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

/// A [`Problem`] that says what is in the way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ConflictProblem {
    #[serde(flatten)]
    pub problem: Problem,
    /// The first 20. It is empty if the problem is of another kind.
    #[serde(default)]
    pub conflicts: Vec<Conflict>,
}

impl ConflictProblem {
    pub fn new(problem: Problem, conflicts: Vec<Conflict>) -> Self {
        Self { problem, conflicts }
    }
}

/// A reservation that is in the way, or someone who is ahead in the queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Conflict {
    /// Null for someone who waits.
    pub reservation_id: Option<ReservationId>,
    pub holder: Actor,
    /// Those of its paths that overlap the wanted ones.
    pub paths: Vec<String>,
    /// When the reservation ends unless it is renewed, or when the wait does.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// Each event of the stream: all that is held and waited for in the project.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reservations {
    /// By fence.
    pub items: Vec<Reservation>,
    /// In the queue's order.
    pub waiting: Vec<Waiter>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiter {
    pub holder: Actor,
    pub paths: Vec<String>,
    /// When it gives up.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
