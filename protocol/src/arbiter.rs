//! What the arbiter, the orchestrator and the daemon agree on: paths, a token's claims, and the calls between them.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::{
    AgentId, ProjectId, RequestId, ReservationId,
    api::{Actor, ActorKind, Conflict, CreateReservation, Fault, Page, Reservation, Role},
    machine::WORKSPACE,
};

pub const MAX_PATHS: usize = 100;
pub const MAX_PATH_BYTES: usize = 4096;
pub const DEFAULT_TTL_SECONDS: u64 = 300;
pub const MAX_TTL_SECONDS: u64 = 24 * 3600;
pub const MAX_WAIT_SECONDS: u64 = 600;
/// The directory that covers every path.
pub const EVERYTHING: &str = "./";

/// In a [`Call::Changed`].
pub const MAX_CHANGES: usize = 100;
/// How far the orchestrator's clock may be ahead of the arbiter's.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_millis(250);

pub const AUDIENCE: &str = "berth-arbiter";
/// Takes an [`Upkeep`] from a token of [`Standing::Orchestrator`], and answers 204.
pub const UPKEEP_ROUTE: &str = "/internal/upkeep";
/// Of each list in an [`Upkeep`].
pub const MAX_UPKEEP: usize = 500;
/// The least time that a request's reservation gets, at its grant and at each renewal. It is long, to outlast
/// an outage, and costs nothing, since a request's end is told to the arbiter whatever fails meanwhile.
pub const LEASE_SECONDS: u64 = 3600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPath {
    #[error("is empty; the whole workspace is `./`")]
    Empty,
    #[error("is outside the workspace; give a path in {WORKSPACE}, or relative to it")]
    Outside,
    #[error("is over the limit of {MAX_PATH_BYTES} bytes")]
    TooLong,
    #[error("holds a NUL, which no file's name can")]
    Nul,
}

/// The one spelling of a path: relative to the workspace, in NFC, with no `.`, `..` or empty part, and
/// with a trailing `/` for a directory. It is worked out as text, so a symlink is a path of its own.
pub fn normalize(path: &str) -> Result<String, InvalidPath> {
    match path {
        "" => return Err(InvalidPath::Empty),
        _ if path.len() > MAX_PATH_BYTES => return Err(InvalidPath::TooLong),
        _ if path.contains('\0') => return Err(InvalidPath::Nul),
        _ => {}
    }
    let path: String = path.nfc().collect();
    let root = WORKSPACE.trim_start_matches('/');
    let mut names = if path.starts_with('/') { Vec::new() } else { vec![root] };
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop().ok_or(InvalidPath::Outside)?,
            name => names.push(name),
        }
    }
    let directory = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
    let normal = match names.strip_prefix(&[root]).ok_or(InvalidPath::Outside)? {
        [] => EVERYTHING.to_owned(),
        names => names.join("/") + if directory { "/" } else { "" },
    };
    Some(normal).filter(|normal| normal.len() <= MAX_PATH_BYTES).ok_or(InvalidPath::TooLong)
}

/// Whether holding `held` includes `path`. Both are normalized. `src/` covers `src`, which is its own name.
pub fn covers(held: &str, path: &str) -> bool {
    held == path
        || held == EVERYTHING
        || held.strip_suffix('/').is_some_and(|name| path == name || path.starts_with(held))
}

/// Whether two holders may not have these normalized paths at once.
pub fn overlap(one: &str, other: &str) -> bool {
    covers(one, other) || covers(other, one)
}

/// What the orchestrator signs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub aud: String,
    /// In seconds since 1970. It counts until then.
    pub exp: i64,
    /// The lease: what the token's reservations are tied to. It is a project token's id, a request's,
    /// an agent's stay on a machine, or one write through the API.
    pub jti: String,
    #[serde(flatten)]
    pub standing: Standing,
}

impl Claims {
    /// `expires_at` is rounded down to a second.
    pub fn new(lease: String, expires_at: Timestamp, standing: Standing) -> Self {
        Self { aud: AUDIENCE.to_owned(), exp: expires_at.as_second(), jti: lease, standing }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "as", rename_all = "snake_case")]
pub enum Standing {
    /// Two tokens are of one holder if their actors have the same kind and id.
    Holder {
        project: ProjectId,
        holder: Actor,
        role: Role,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        request: Option<RequestId>,
    },
    /// May send an [`Upkeep`], and nothing else.
    Orchestrator,
}

/// What the orchestrator knows and the arbiter cannot. Saying it twice changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Upkeep {
    /// Their reservations are released, their waits and streams end, and their tokens are refused.
    pub revoke: Vec<Revocation>,
    /// Each of their reservations that has not expired gets its own time again, and at least [`LEASE_SECONDS`].
    pub renew: Vec<Lease>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub project: ProjectId,
    /// [`Claims::jti`].
    pub id: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    pub lease: Lease,
    /// By then all of its tokens have expired, and it may be forgotten.
    pub until: Timestamp,
}

/// What a machine asks. The gateway takes its word for which of its project's agents is calling, and for no more.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// With a `request`, which must be the agent's and under way, it is renewed and released with that.
    /// Without, it lasts for its time, or until the agent or the machine goes.
    Reserve {
        agent: AgentId,
        request: Option<RequestId>,
        wanted: CreateReservation,
    },
    Release {
        agent: AgentId,
        reservation: ReservationId,
    },
    List {
        cursor: Option<String>,
    },
    /// The orchestrator's, since the machine's own may differ.
    Time,
    /// Those that bypassed a reservation go on the timeline.
    Changed {
        changes: Vec<Change>,
    },
}

/// A change to the workspace that did not come through the API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Normalized.
    pub path: String,
    /// Nothing is there now, and it may have been a directory.
    pub removed: bool,
    /// At the earliest, by the orchestrator's clock.
    pub at: Timestamp,
    /// Those that may have made it.
    pub agents: Vec<AgentId>,
    /// A person's command or terminal may have.
    pub people: bool,
}

impl Change {
    /// Whether it is to a path of the reservation's, and cannot be its holder's.
    pub fn is_a_strangers(&self, reservation: &Reservation) -> bool {
        let may_be_own = match reservation.holder.kind {
            ActorKind::Agent => self.agents.iter().any(|agent| is_agent(&reservation.holder, agent)),
            _ => self.people,
        };
        let was_above = |held: &str| held.strip_prefix(&self.path).is_some_and(|rest| rest.starts_with('/'));
        !may_be_own
            && reservation
                .paths
                .iter()
                .any(|held| covers(held, &self.path) || (self.removed && was_above(held)))
    }

    /// Whether it certainly came after a time of the arbiter's.
    pub fn is_after(&self, granted_at: Timestamp) -> bool {
        self.at.duration_since(granted_at) > CLOCK_MARGIN
    }
}

pub fn is_agent(holder: &Actor, agent: &AgentId) -> bool {
    holder.kind == ActorKind::Agent && holder.id == agent.as_str()
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Reserved(Reservation),
    Released,
    Listed(Page<Reservation>),
    Time(Timestamp),
    Noted,
    /// The arbiter's own problem, or `arbiter_unavailable`, `agent_not_found` or `too_many_waits`.
    Refused {
        fault: Fault,
        conflicts: Vec<Conflict>,
    },
    /// The installation has no arbiter, so nothing is reserved and every edit may go ahead.
    NoArbiter,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_is_the_same_path() {
        let check = |expected: Result<&str, InvalidPath>, spellings: &[&str]| {
            for path in spellings {
                assert_eq!(normalize(path), expected.map(str::to_owned), "{path}");
            }
            expected.iter().for_each(|path| assert_eq!(normalize(path).as_deref(), Ok(*path)));
        };
        check(Ok("a/b"), &["a/./b", "a//b", "/workspace/a/b", "./a/b", "a/c/../b", "//workspace//a/b"]);
        check(Ok("a/"), &["a//", "a/.", "a/b/..", "/workspace/a/"]);
        check(Ok("./"), &[".", "/workspace", "/workspace/", "a/.."]);
        check(Ok("caf\u{e9}"), &["cafe\u{301}"]);
        check(Ok("workspace/a"), &["/workspace/workspace/a"]);
        check(
            Err(InvalidPath::Outside),
            &["/", "..", "../a", "a/../../b", "/etc/passwd", "/workspace2/a", "../../workspace/a"],
        );
        check(Err(InvalidPath::Empty), &[""]);
        check(Err(InvalidPath::Nul), &["a\0"]);
        check(Err(InvalidPath::TooLong), &[&"a".repeat(MAX_PATH_BYTES + 1)]);
    }

    #[test]
    fn a_directory_covers_what_is_in_it_and_not_what_merely_begins_alike() {
        for (one, other) in [("src/", "src/x"), ("src/", "src"), ("src/", "src/a/"), ("./", "x"), ("x", "x")]
        {
            assert!(overlap(one, other) && overlap(other, one), "{one} {other}");
        }
        for (one, other) in
            [("src/", "src2/x"), ("src/", "src2"), ("src", "src/x"), ("a/x", "a/y"), ("a", "A")]
        {
            assert!(!overlap(one, other) && !overlap(other, one), "{one} {other}");
        }
    }

    #[test]
    fn a_change_is_a_strangers_only_if_its_holder_cannot_have_made_it() {
        let ([ann, bob], granted) =
            ([1, 2].map(|byte| AgentId::from_bytes([byte; 10])), Timestamp::UNIX_EPOCH);
        let held_by = |kind| Reservation {
            id: ReservationId::from_bytes([1; 10]),
            project_id: ProjectId::from_bytes([1; 10]),
            holder: Actor { kind, id: ann.to_string(), name: String::new() },
            request_id: None,
            paths: vec!["src/a".into()],
            fence: 1,
            created_at: granted,
            expires_at: granted,
        };
        for (kind, path, removed, agents, people, expected) in [
            (ActorKind::Agent, "src/a", false, vec![bob.clone()], true, true),
            (ActorKind::Agent, "src/a", false, vec![bob.clone(), ann.clone()], false, false),
            (ActorKind::Person, "src/a", false, vec![ann.clone()], false, true),
            (ActorKind::Person, "src/a", false, vec![bob.clone()], true, false),
            (ActorKind::Agent, "src", true, vec![], true, true),
            (ActorKind::Agent, "src", false, vec![], true, false),
            (ActorKind::Agent, "sr", true, vec![], true, false),
        ] {
            let change = Change { path: path.into(), removed, at: granted, agents, people };
            assert_eq!(change.is_a_strangers(&held_by(kind)), expected, "{kind:?} {change:?}");
            assert!(!change.is_after(granted) && change.is_after(granted - SignedDuration::from_secs(1)));
        }
    }
}
