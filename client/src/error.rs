//! Why a call did not succeed.

use std::fmt;

use berth_protocol::api::{ConflictProblem, Problem};

/// Why a call did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused, and said why.
    #[error("{0}")]
    Problem(Problem),
    /// Someone else holds a path that the call needs, or is ahead in the queue for it.
    #[error("{}", .0.problem)]
    Reserved(ConflictProblem),
    /// No whole answer came. The server may or may not have acted.
    #[error("no answer from the Berth server")]
    Transport(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// Something answered, but not as Berth does: a proxy, say, or another service.
    #[error("the answer is not Berth's ({0}); check the server's address and any proxy before it")]
    Unexpected(String),
    #[error("the server's address must look like http://HOST:PORT or https://HOST, with no user or query")]
    InvalidUrl,
    #[error("the key holds a control character; check that it was copied whole and alone")]
    InvalidKey,
}

impl Error {
    /// The server's own account, if it gave one.
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Problem(problem) => Some(problem),
            Self::Reserved(refusal) => Some(&refusal.problem),
            _ => None,
        }
    }

    pub(crate) fn transport(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Transport(cause.into())
    }

    pub(crate) fn unexpected(what: impl fmt::Display) -> Self {
        Self::Unexpected(what.to_string())
    }
}
