//! One request as its runtime sees it. All that a runtime tells goes through here, and is masked here.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_protocol::{
    api::{Message, Notice},
    redact::{Redactor, redact},
    work::{Ending, Entry, Job, MAX_LINE_BYTES, MAX_TEXT_BYTES},
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Fresh, Terms,
    artifacts::{self, Evidence, Found, Stamp},
    limits,
    request::Request,
    secrets::Secrets,
};
use crate::domain::Domain;

/// How long chunks gather into one message.
const GATHERING: Duration = Duration::from_millis(250);
/// How much of the end of a reply is searched for the names of artifacts.
const REPLY_BYTES: usize = 128 << 10;
const MAX_MADE: usize = 1000;

#[derive(Clone)]
pub struct Turn(Arc<Inner>);

struct Inner {
    job: Job,
    attachments: Vec<PathBuf>,
    request: Arc<Request>,
    domain: Domain,
    shows_output: bool,
    fresh: Option<Fresh>,
    briefing: Option<String>,
    state: Mutex<State>,
}

struct State {
    secrets: Secrets,
    redactor: Redactor,
    /// Said, and not yet masked.
    gathered: String,
    evidence: Evidence,
}

impl Turn {
    pub(super) fn new(job: Job, attachments: Vec<PathBuf>, request: Arc<Request>, terms: Terms) -> Self {
        let Terms { domain, secrets, shows_output, fresh, briefing, .. } = terms;
        let state = State {
            secrets,
            redactor: Redactor::default(),
            gathered: String::new(),
            evidence: Evidence::default(),
        };
        Self(Arc::new(Inner {
            job,
            attachments,
            request,
            domain,
            shows_output,
            fresh,
            briefing,
            state: Mutex::new(state),
        }))
    }

    pub fn job(&self) -> &Job {
        &self.0.job
    }

    pub fn request(&self) -> &Request {
        &self.0.request
    }

    pub fn domain(&self) -> &Domain {
        &self.0.domain
    }

    pub(super) fn shows_output(&self) -> bool {
        self.0.shows_output
    }

    pub fn briefing(&self) -> Option<&str> {
        self.0.briefing.as_deref()
    }

    pub fn attachments(&self) -> &[PathBuf] {
        &self.0.attachments
    }

    /// By a cancel, the time limit or a close. The runtime then kills what it runs and returns; what
    /// it returns no longer counts.
    pub fn stopped(&self) -> &CancellationToken {
        &self.0.request.stopped
    }

    /// The next chunk of the agent's reply.
    pub fn say(&self, chunk: &str) {
        self.reply(chunk);
        let mut state = self.lock();
        let first = state.gathered.is_empty();
        state.gathered += chunk;
        if state.gathered.len() >= MAX_TEXT_BYTES {
            self.speak(&mut state);
        } else if first && !chunk.is_empty() {
            let turn = self.clone();
            tokio::spawn(async move {
                sleep(GATHERING).await;
                turn.speak(&mut turn.lock());
            });
        }
    }

    pub fn record(&self, entry: Entry) {
        self.0.request.append(self.fitted(entry));
    }

    /// The entry as it may be shown, to be appended at once. What was said before it is recorded.
    pub fn fitted(&self, mut entry: Entry) -> Entry {
        let mut state = self.lock();
        let secrets = self.speak(&mut state);
        if let Entry::Command(run) = &mut entry {
            state.evidence.ran_commands = true;
            run.truncated |= !self.0.shows_output && !mem::take(&mut run.output).is_empty();
        }
        limits::fit(entry, &secrets)
    }

    /// A tool has written this file, which is an artifact if the reply names it.
    pub fn made(&self, path: &Path) {
        let made = &mut self.lock().evidence.made;
        if made.len() < MAX_MADE {
            made.insert(path.to_owned());
        }
    }

    /// Text that names artifacts, whether or not it is shown.
    pub(super) fn reply(&self, text: &str) {
        let reply = &mut self.lock().evidence.reply;
        *reply += text;
        if reply.len() > 2 * REPLY_BYTES {
            reply.drain(..reply.ceil_char_boundary(reply.len() - REPLY_BYTES));
        }
    }

    pub(super) fn masked(&self, text: &str) -> String {
        redact(text, &self.lock().secrets.current())
    }

    /// What may be shown of what an agent that failed has printed.
    pub(super) fn last_words(&self, stderr: &str) -> String {
        let masked = self.masked(stderr);
        if self.0.shows_output || masked.trim().is_empty() {
            return masked;
        }
        tracing::warn!(request = %self.job().request, stderr = masked, "an agent has failed");
        "(kept on the machine: see `berthd logs`)".into()
    }

    /// Records the rest of the reply and the artifacts, and masks the ending. It reads files, so it blocks.
    pub(super) fn finish(&self, began: Stamp, ending: Ending) -> Ending {
        let mut state = self.lock();
        let secrets = self.speak(&mut state);
        self.send(&mem::take(&mut state.redactor).finish());
        let evidence = mem::take(&mut state.evidence);
        drop(state);
        let left_out = |detail| {
            let detail = format!("Not kept as an artifact: {detail}");
            self.record(Entry::Notice(Notice { code: "artifact_left_out".into(), detail }));
        };
        if !self.stopped().is_cancelled() {
            let (root, fresh) = (self.domain().workspace(), self.0.fresh.as_ref());
            artifacts::collect(root, &evidence, began, fresh, &secrets, |found| match found {
                Found::Artifact { path, content } => {
                    let mut path = redact(&path, &secrets);
                    path.truncate(path.floor_char_boundary(MAX_LINE_BYTES));
                    if let Err(error) = self.0.request.journal.append_artifact(path.clone(), &content) {
                        left_out(format!("{path}: {error}."));
                    }
                }
                Found::LeftOut { detail } => left_out(detail),
            });
        }
        limits::fit_ending(ending, &secrets)
    }

    /// Records what has gathered, and gives the credentials that are known by now.
    fn speak(&self, state: &mut State) -> Vec<String> {
        let secrets = state.secrets.current();
        if !state.gathered.is_empty() {
            state.redactor.learn(&secrets);
            let text = state.redactor.push(&mem::take(&mut state.gathered)) + &state.redactor.flush();
            self.send(&text);
        }
        secrets
    }

    fn send(&self, mut masked: &str) {
        while !masked.is_empty() {
            let (text, rest) = masked.split_at(masked.floor_char_boundary(MAX_TEXT_BYTES));
            self.0.request.append(Entry::Message(Message { text: text.into() }));
            masked = rest;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::{
        AgentId, RequestId,
        api::{AgentRuntime, Diff},
    };
    use tokio::sync::watch;

    use super::{super::journal::Journal, *};

    #[tokio::test]
    async fn a_credential_is_masked_when_other_entries_come_between_its_chunks() {
        let dir = tempfile::tempdir().unwrap();
        let job = Job {
            request: RequestId::from_bytes([1; 10]),
            generation: 1,
            agent: AgentId::from_bytes([2; 10]),
            name: "a".into(),
            runtime: AgentRuntime::Acp,
            command: None,
            ask_first: false,
            prompt: String::new(),
            env: [("A_TOKEN".into(), "zq-canary-value".into())].into(),
            attachments: Vec::new(),
            timeout_seconds: 1,
            sender: None,
        };
        let request = Arc::new(Request::new(Journal::create(dir.path().into(), Default::default())));
        let secrets = Secrets::find(dir.path(), &job.env, watch::channel(None).1);
        let domain = Domain::new(dir.path().into(), dir.path().into(), Vec::new(), None).unwrap();
        let terms = Terms { domain, secrets, shows_output: true, fresh: None, briefing: None, slot: None };
        let turn = Turn::new(job, Vec::new(), request.clone(), terms);
        let diff = Entry::Diff(Diff { path: "a".into(), added: 1, removed: 0 });
        ["It ", "is zq-can"].iter().for_each(|chunk| turn.say(chunk));
        turn.record(diff.clone());
        ["ary-", "value."].iter().for_each(|chunk| turn.say(chunk));
        turn.finish((0, 0), Ending::Completed { exit_code: None });
        let said = |text: &str| Entry::Message(Message { text: text.into() });
        let entries: Vec<_> = request.journal.after(0).1.into_iter().map(|dated| dated.entry).collect();
        assert_eq!(entries, [said("It is "), diff, said("[masked].")]);
    }
}
