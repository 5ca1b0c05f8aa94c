//! Running a command in a machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A command to run in the project's machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExecRequest {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    /// Relative to `/workspace`, which is the default, unless absolute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// On top of the project's `env`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// 1 to 86,400; 3,600 by default. After it the command and its process group are killed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u64>,
}

impl ExecRequest {
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// How a command ended, and what it printed. Bytes that are not UTF-8 become U+FFFD.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ExecResult {
    /// 128 + the signal's number if a signal ended it; 127 if there is no such program.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    /// One of the two was cut after its first MiB. A stream has no such limit.
    pub truncated: bool,
    pub timed_out: bool,
}

/// The data of a `stdout` or `stderr` event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ExecOutput {
    /// No character is split between two events. Bytes that are not UTF-8 become U+FFFD.
    pub text: String,
    /// The exact bytes, present only when they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

/// The data of the `exit` event. A stream that cannot get there ends in `error`, with a problem.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ExecExit {
    pub exit_code: i32,
    pub timed_out: bool,
}
