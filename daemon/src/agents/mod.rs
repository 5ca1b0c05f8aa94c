//! The agents at work in the machine, and their requests.
//!
//! The work [`stream`] starts a [`request`]. Its runtime, [`shell`] or [`acp`], runs a process
//! [`tree`] and tells a [`turn`] what happens, which masks it and puts it in a [`journal`].

pub mod acp;
mod artifacts;
mod attachments;
pub mod holder;
mod journal;
mod ledger;
mod limits;
mod request;
mod secrets;
mod shell;
mod stream;
mod tree;
mod turn;
mod workspace;

use std::{
    collections::HashMap,
    fs, mem,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_protocol::{
    AgentId, RequestId,
    work::{Ending, Job, Underway},
};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

pub use self::stream::answer;
use self::{journal::Journal, ledger::Ledger, request::Request};
use crate::worker::Machine;

/// The ids of the last roster, from which a later daemon tells who has been deleted.
const AGENTS_FILE: &str = "agents.json";
/// How long a close waits for requests to end and for the store to know.
const CLOSE_LIMIT: Duration = Duration::from_secs(10);

type Session = Arc<tokio::sync::Mutex<acp::Session>>;

pub struct Agents {
    dir: PathBuf,
    state: Mutex<State>,
    /// A request has a new entry, or the roster or the stream has changed.
    changed: watch::Sender<()>,
}

struct State {
    ledger: Ledger,
    /// Until the store has their endings.
    requests: HashMap<RequestId, Arc<Request>>,
    agents: Vec<AgentId>,
    /// Each is held for the length of a request.
    sessions: HashMap<AgentId, Session>,
    /// The request that each agent began last.
    latest: HashMap<AgentId, RequestId>,
    /// Cancelled when the latest stream is over.
    stream: Option<CancellationToken>,
}

impl Agents {
    /// Ends the requests that an earlier daemon did not, and kills what they and idle agents left.
    pub async fn recover(dir: PathBuf) -> Self {
        let changed = watch::Sender::new(());
        let journals = fs::read_dir(&dir).into_iter().flatten().flatten().filter_map(|entry| {
            let id: RequestId = entry.file_name().to_str()?.parse().ok()?;
            Some((id, Arc::new(Request::new(Journal::load(entry.path(), changed.clone())))))
        });
        let requests: HashMap<_, _> = journals.collect();
        let interrupted = |id: &RequestId| requests.get(id).is_some_and(|it| !it.journal.has_ended());
        tree::kill_where(|owner| owner.request.as_ref().is_none_or(interrupted)).await;
        for request in requests.values() {
            request.journal.end(Ending::Failed { fault: request::restarted(), exit_code: None });
        }
        let agents = fs::read(dir.join(AGENTS_FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let (ledger, agents) = (Ledger::load(dir.clone()), agents.unwrap_or_default());
        let state = State {
            ledger,
            requests,
            agents,
            sessions: HashMap::new(),
            latest: HashMap::new(),
            stream: None,
        };
        Self { dir, state: Mutex::new(state), changed }
    }

    /// Ends what runs, for a seal or a shutdown, and gives its last entries time to get out.
    pub async fn close(&self, shutting_down: bool) {
        let why = match shutting_down {
            true => Ending::Failed { fault: request::restarted(), exit_code: None },
            false => request::closed(),
        };
        let mut changed = self.changed.subscribe();
        self.lock().requests.values().filter(|it| it.is_admitted()).for_each(|it| it.stop(why.clone()));
        let settled = changed.wait_for(|()| {
            let state = self.lock();
            let connected = state.stream.as_ref().is_some_and(|over| !over.is_cancelled());
            state
                .requests
                .values()
                .all(|it| if it.journal.has_ended() { !connected } else { !it.is_admitted() })
        });
        let _ = timeout(CLOSE_LIMIT, settled).await;
    }

    /// The request that the agent is carrying out.
    pub fn running(&self, agent: &AgentId) -> Option<RequestId> {
        let state = self.lock();
        let id = state.latest.get(agent)?;
        state.requests.get(id).filter(|request| !request.journal.has_ended()).map(|_| id.clone())
    }

    /// Ends the stream before, whose roster may be out of date.
    fn connect(&self) -> CancellationToken {
        let over = CancellationToken::new();
        self.lock().stream.replace(over.clone()).inspect(|earlier| earlier.cancel());
        over
    }

    fn request(&self, id: &RequestId) -> Option<Arc<Request>> {
        self.lock().requests.get(id).cloned()
    }

    fn session(&self, agent: &AgentId) -> Session {
        self.lock().sessions.entry(agent.clone()).or_default().clone()
    }

    /// Whether the machine can take the request on from where the store has it.
    fn goes_on(&self, underway: &Underway) -> bool {
        let state = self.lock();
        match state.requests.get(&underway.id) {
            Some(request) => request.journal.goes_on_from(underway.recorded),
            None => underway.recorded == 0 && !state.ledger.has(&underway.id),
        }
    }

    fn keep_requests(&self, roster: Vec<Underway>) {
        let mut state = self.lock();
        for (_, request) in state.requests.extract_if(|id, _| roster.iter().all(|it| it.id != *id)) {
            request.stop(request::cancelled());
            request.journal.remove();
        }
        for Underway { id, recorded, cancel, answers } in roster {
            if let Some(request) = state.requests.get(&id) {
                request.journal.recorded(recorded);
                request.answers.send_replace(answers);
                if cancel {
                    request.stop(request::cancelled());
                }
            } else if cancel && let Some(request) = self.begin(&mut state, &id) {
                request.journal.end(request::cancelled());
            }
        }
        drop(state);
        self.changed.send_replace(());
    }

    /// None if it has begun before.
    fn begin(&self, state: &mut State, id: &RequestId) -> Option<Arc<Request>> {
        if state.ledger.has(id) || state.requests.contains_key(id) {
            return None;
        }
        let request =
            Arc::new(Request::new(Journal::create(self.dir.join(id.as_str()), self.changed.clone())));
        state.requests.insert(id.clone(), request.clone());
        Some(request)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn start(machine: &Arc<Machine>, job: Job, attachments: Vec<Vec<u8>>) {
    let mut state = machine.agents.lock();
    if let Some(request) = machine.agents.begin(&mut state, &job.request) {
        let commit = state.ledger.add(&job.request);
        tokio::spawn(request::run(machine.clone(), request, job, attachments, commit));
    }
}

/// Deletes every agent that the roster no longer has.
fn keep_agents(machine: &Arc<Machine>, roster: Vec<AgentId>) {
    let (agents, mut state) = (&machine.agents, machine.agents.lock());
    if state.agents == roster {
        return;
    }
    let (file, draft) = (agents.dir.join(AGENTS_FILE), agents.dir.join(AGENTS_FILE).with_extension("new"));
    let _ = fs::create_dir_all(&agents.dir)
        .and_then(|()| fs::write(&draft, serde_json::to_vec(&roster)?))
        .and_then(|()| fs::rename(&draft, file));
    for agent in mem::replace(&mut state.agents, roster) {
        if !state.agents.contains(&agent) {
            tokio::spawn(delete(machine.clone(), agent));
        }
    }
}

async fn delete(machine: Arc<Machine>, agent: AgentId) {
    machine.terminals.hang_up(|whose| whose == Some(&agent));
    // This waits for its request, which the same roster has stopped.
    machine.agents.session(&agent).lock().await.end().await;
    machine.agents.lock().sessions.remove(&agent);
    machine.agents.lock().latest.remove(&agent);
    let home = crate::domain::home(&agent);
    tree::kill_where(|owner| owner.home == home).await;
    if let Err(error) = machine.domains.remove(&agent).await {
        tracing::warn!(%agent, %error, "a deleted agent's home could not be removed");
    }
}
