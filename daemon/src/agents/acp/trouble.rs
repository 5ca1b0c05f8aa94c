//! What can go wrong with an agent, and how a request's reason puts it.

use std::{io, time::Duration};

use agent_client_protocol::Error;
use berth_protocol::{api::Fault, work::Job};

use super::presets;

const AUTH_REQUIRED: i32 = -32000;
const STDERR_LINES: usize = 20;
const STDERR_BYTES: usize = 3000;

pub enum Trouble {
    Missing,
    Unstartable(io::Error),
    /// Its process has, or its output.
    Ended,
    /// For this long, before the prompt.
    Silent(Duration),
    /// It answered with an error.
    Refused(Error),
    /// What it did, as the rest of a sentence.
    Nonsense(String),
}

impl Trouble {
    pub fn wants_login(&self) -> bool {
        // Gemini CLI passes on the model server's status.
        matches!(self, Self::Refused(error) if matches!(i32::from(error.code), AUTH_REQUIRED | 401))
    }

    /// `stderr` is masked already, since half a secret could not be.
    pub fn fault(&self, job: &Job, exit_code: Option<i32>, stderr: &str) -> Fault {
        let preset = presets::of(job.runtime);
        let program = presets::command(job).into_iter().next().unwrap_or_default();
        let check = "Check that its command speaks the Agent Client Protocol on its standard streams.";
        let mut detail = match self {
            Self::Missing => {
                let remedy = match preset.filter(|_| job.command.is_none()) {
                    Some(preset) => format!("Install `{}` from npm, with Node.js 22,", preset.package),
                    None => "Install it".to_owned(),
                };
                let detail = format!(
                    "The machine has no `{program}`, or not its interpreter. {remedy} in the machine's image or \
                     the project's setup; on the embedded runtime, name its directory in BERTH_TOOLS."
                );
                return Fault::new("runtime_missing", detail);
            }
            Self::Refused(_) if self.wants_login() => {
                let (credential, login) = match preset {
                    Some(preset) => {
                        (format!("the credential {}", preset.credential), format!("run `{}`", preset.login))
                    }
                    None => ("its key as a credential".to_owned(), "log in".to_owned()),
                };
                let detail = format!(
                    "The agent has no login, or its key was refused. Connect {credential}, or open a terminal \
                     with the `agent_id` {} and {login} there. Then send the request again.",
                    job.agent
                );
                return Fault::new("login_required", detail);
            }
            Self::Unstartable(error) => format!("`{program}` cannot be started: {error}."),
            Self::Refused(error) => format!("The agent answered with an error: {}", said(error)),
            Self::Ended => match exit_code {
                Some(code) => format!("The agent exited with code {code}. The next request starts it again."),
                None => "The agent closed its output. The next request starts it again.".to_owned(),
            },
            Self::Silent(limit) => format!("The agent was not ready within {} s. {check}", limit.as_secs()),
            Self::Nonsense(what) => format!("The agent {what}, and was stopped. {check}"),
        };
        let bytes: usize = stderr.split_inclusive('\n').rev().take(STDERR_LINES).map(str::len).sum();
        let stderr = stderr[stderr.ceil_char_boundary(stderr.len() - bytes.min(STDERR_BYTES))..].trim_end();
        if !stderr.is_empty() {
            detail += &format!(" Its last output:\n{stderr}");
        }
        Fault::new("agent_failed", detail)
    }
}

/// The protocol's libraries say only "Internal error", and put the cause in the data.
fn said(error: &Error) -> String {
    let cause = error.data.as_ref().and_then(|data| data["details"].as_str().or(data["message"].as_str()));
    cause.map_or_else(|| error.message.clone(), |cause| format!("{}: {cause}", error.message))
}
