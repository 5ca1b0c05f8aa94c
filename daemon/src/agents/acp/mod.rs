//! Agents that speak the Agent Client Protocol. Each has one process, which lasts from request to request.

mod calls;
mod conversation;
pub mod detect;
mod edits;
pub mod paths;
mod peer;
pub mod presets;
mod prompt;
pub mod summary;
mod tail;
mod trouble;

use std::time::Duration;

use agent_client_protocol::v1::schema::{CancelNotification, SessionId, SetSessionModeRequest};
use berth_protocol::{
    api::{Fault, Notice},
    work::{Ending, Entry},
};
use tokio::time::timeout;

use self::{calls::Calls, peer::Peer, presets::Launch, trouble::Trouble};
use super::{Site, Turn};

/// For each answer that comes before the prompt.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(120);
/// How long a cancelled agent has to write its conversation down, before it is killed.
const CANCEL_GRACE: Duration = Duration::from_secs(1);
/// The exit code for a program that is not there, as in a shell.
const NOT_FOUND: i32 = 127;
const CATCH_UP_LIMIT: Duration = Duration::from_secs(5);

/// An agent's process and its conversation.
#[derive(Default)]
pub struct Session {
    process: Option<(Launch, Peer)>,
    /// The one that the process has open.
    conversation: Option<SessionId>,
}

impl Session {
    /// Soon after the turn is stopped, this returns with nothing of the agent running.
    pub async fn prompt(&mut self, site: &dyn Site, turn: &Turn) -> Ending {
        let mut calls = Calls::new(turn, site.reserver());
        let outcome = turn.stopped().run_until_cancelled(self.converse(site, turn, &mut calls)).await;
        calls.end();
        match outcome {
            Some(Ok(ending)) => ending,
            Some(Err(trouble)) => self.fail(trouble, turn).await,
            None => {
                if let (Some((_, peer)), Some(id)) = (&mut self.process, &self.conversation) {
                    peer.notify(&CancelNotification::new(id.clone()));
                    let _ = timeout(CANCEL_GRACE, peer.answered()).await;
                }
                self.end().await;
                Ending::Cancelled { fault: Fault::new("cancelled", "The request was stopped.") }
            }
        }
    }

    /// Kills the process with all that it started. A later prompt resumes the conversation.
    pub async fn end(&mut self) {
        self.kill().await;
    }

    async fn converse(
        &mut self,
        site: &dyn Site,
        turn: &Turn,
        calls: &mut Calls<'_>,
    ) -> Result<Ending, Trouble> {
        let domain = turn.domain();
        let launch = Launch::of(turn.job(), &domain.attachments());
        let usable = match &mut self.process {
            Some((running, peer)) if *running == launch => {
                timeout(CATCH_UP_LIMIT, peer.catch_up()).await == Ok(true)
            }
            _ => false,
        };
        if !usable {
            self.end().await;
        }
        let (id, fresh) = match self.conversation.clone() {
            Some(id) => (id, false),
            None => {
                let earlier = conversation::recall(domain);
                let (id, fresh) = self.open(site, turn, earlier.as_ref()).await?;
                if fresh && earlier.is_some() {
                    let detail =
                        "The agent could not resume its conversation, and knows of no earlier request.";
                    turn.record(Entry::Notice(Notice {
                        code: "conversation_restarted".into(),
                        detail: detail.into(),
                    }));
                }
                (id, fresh)
            }
        };
        let Some((_, peer)) = &mut self.process else { return Err(Trouble::Ended) };
        // Each time, since a prompt can change the mode.
        if let Some(preset) = presets::of(turn.job().runtime) {
            within(patience(turn), peer.call(SetSessionModeRequest::new(id.clone(), preset.mode))).await?;
        }
        if fresh {
            conversation::remember(domain, Some(&id));
        }
        self.conversation = Some(id.clone());
        let ending = prompt::run(peer, &id, site, turn, calls, fresh).await;
        if fresh && ending.as_ref().is_err_and(Trouble::wants_login) {
            conversation::remember(domain, None);
        }
        ending
    }

    /// Starts a process, and gives its conversation and whether that is a new one.
    async fn open(
        &mut self,
        site: &dyn Site,
        turn: &Turn,
        earlier: Option<&SessionId>,
    ) -> Result<(SessionId, bool), Trouble> {
        let domain = turn.domain();
        let (launch, patience) = (Launch::of(turn.job(), &domain.attachments()), patience(turn));
        // Gemini CLI does not start without it.
        std::fs::create_dir_all(domain.attachments()).map_err(Trouble::Unstartable)?;
        let peer = Peer::start(domain, &launch).map_err(Trouble::Unstartable)?;
        let (_, peer) = self.process.insert((launch, peer));
        let offers = match within(patience, conversation::greet(peer)).await {
            Err(Trouble::Ended) if peer.exit_code().await == Some(NOT_FOUND) => return Err(Trouble::Missing),
            offers => offers?,
        };
        if let Some(id) = earlier {
            match within(patience, conversation::resume(peer, site, turn, &offers, id)).await {
                Ok(true) => return Ok((id.clone(), false)),
                Err(trouble) if trouble.wants_login() => return Err(trouble),
                Ok(false) | Err(Trouble::Refused(_)) => {}
                // A conversation that breaks the agent would do so on every request.
                Err(_) => {
                    self.end().await;
                    return Box::pin(self.open(site, turn, None)).await;
                }
            }
        }
        Ok((within(patience, conversation::begin(peer, site, turn)).await?, true))
    }

    /// An agent that merely answered with an error keeps its process. One that wants a login does not,
    /// since it may read that only as it starts.
    async fn fail(&mut self, trouble: Trouble, turn: &Turn) -> Ending {
        let exit_code = match (&trouble, &self.process) {
            (Trouble::Ended, Some((_, peer))) => peer.exit_code().await,
            _ => None,
        };
        let sound =
            matches!(trouble, Trouble::Refused(_)) && !trouble.wants_login() && self.conversation.is_some();
        let stderr = if sound { String::new() } else { self.kill().await };
        Ending::Failed {
            fault: trouble.fault(turn.job(), exit_code, &turn.last_words(&stderr)),
            exit_code: None,
        }
    }

    /// Gives the last of its stderr.
    async fn kill(&mut self) -> String {
        self.conversation = None;
        let Some((_, peer)) = &mut self.process else { return String::new() };
        // It is let go only afterwards, so that a caller who is cancelled meanwhile can do this again.
        let stderr = peer.kill().await;
        self.process = None;
        stderr
    }
}

/// Within the request's own time, so that it fails with the cause and not with a mere timeout.
fn patience(turn: &Turn) -> Duration {
    HANDSHAKE_LIMIT.min(Duration::from_secs(turn.job().timeout_seconds) / 2)
}

async fn within<T>(limit: Duration, step: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
    timeout(limit, step).await.unwrap_or(Err(Trouble::Silent(limit)))
}
