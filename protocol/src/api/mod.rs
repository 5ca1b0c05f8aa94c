//! The bodies of the public HTTP API.
//!
//! A later release may add a field or an enum's value. So the types are `non_exhaustive` where a
//! program builds or matches them, and each enum reads a value that it does not know as `Unknown`.

mod access;
mod agent;
mod checkpoint;
mod credential;
mod encryption;
mod event;
mod exec;
mod file;
mod forge;
mod machine;
mod overview;
mod pairing;
mod preview;
mod problem;
mod project;
mod records;
mod reservation;
mod terminal;
mod timeline;

pub use access::{
    Actor, ActorKind, Application, CreateApplication, CreateKey, CreateOperatorToken, CreateOwner,
    CreateOwnerToken, CreateProjectToken, CreateTicket, Key, Me, Owner, RedeemTicket, RedeemedTicket, Role,
    Ticket, Token, UpdateOwner,
};
pub use agent::{
    Agent, AgentRequest, AgentRuntime, AgentState, Approval, ApprovalState, Approver, Artifact, Attachment,
    CreateAgent, CreateRequest, Decide, Decision, DetectedRuntime, Permission, RequestState, Rule,
    RuleAction, Subject, ToolKind, UpdateAgent,
};
pub use checkpoint::{Change, ChangedPath, Checkpoint, CheckpointEntry};
pub use credential::{Credential, PutCredential};
pub use encryption::Encryption;
pub use event::{CreateWebhook, Event, Webhook};
pub use exec::{ExecExit, ExecOutput, ExecRequest, ExecResult};
pub use file::{FileEntry, FileKind};
pub use forge::{
    AuthorizeForge, ConfirmForge, ConnectForge, ForgeAccount, ForgeAddress, ForgeAuthorization, ForgeKind,
    OwnerForge,
};
pub use machine::{
    Catalogue, CatalogueImage, CatalogueSize, Freeing, KeptBlocked, MachineDetails, MachineKind, MachineLogs,
    MachineState, Pause, PutPause, RevokeMachine,
};
pub use overview::{
    ForgeHealth, ForgeRate, HistoryBucket, MachineCounts, OperatorForgeKind, Order, Overview, PoolCounts,
    ProjectAtRisk, ProjectCounts, Resources, Risk,
};
pub use pairing::{CreatePairing, Host, PairedDetails, Pairing};
pub use preview::{CreatePreview, Port, Preview};
pub use problem::{Fault, Problem};
pub use project::{
    CloseProject, CreateProject, DesiredState, Force, LeftOut, LeftOutReason, Machine, Project, ProjectState,
    Receipt, Repository, Saved, Source, UpdateProject,
};
pub use records::{AuditEntry, Usage};
pub use reservation::{
    Conflict, ConflictProblem, CreateReservation, RenewReservation, Reservation, Reservations, Waiter,
};
use serde::{Deserialize, Serialize};
pub use terminal::{CreateTerminal, Terminal, TerminalControl, TerminalEvent};
pub use timeline::{Bypass, CommandRun, Diff, Message, Notice, TimelineEvent, ToolCall, ToolState};
use utoipa::ToSchema;

/// One page of a list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `?cursor=` for the next page. Null on the last.
    pub next_cursor: Option<String>,
}
