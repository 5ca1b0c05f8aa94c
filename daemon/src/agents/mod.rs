//! The agents at work in the machine, and their requests.
//!
//! The work [`stream`] starts a [`request`]. Its runtime, [`shell`] or [`acp`], runs a process
//! [`tree`] and tells a [`turn`] what happens, which masks it and puts it in a [`journal`]. The
//! [`site`] says what is allowed.

pub mod acp;
mod artifacts;
mod attachments;
#[cfg(target_os = "linux")]
pub mod cloud;
mod fresh;
pub mod holder;
mod journal;
mod ledger;
mod limits;
mod request;
mod secrets;
mod shell;
mod site;
mod stream;
pub mod tree;
mod turn;
mod workspace;

use std::{
    collections::HashMap,
    fs, mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_protocol::{
    AgentId, RequestId,
    work::{Ending, Job, Underway},
};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

pub use self::{
    fresh::Fresh,
    request::{Request, blocking, cancelled, interrupted, unprepared},
    secrets::Secrets,
    site::{Reserver, Site, Terms},
    stream::answer,
    turn::Turn,
};
use self::{journal::Journal, ledger::Ledger};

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
    /// `state` is the daemon's directory, which has their homes.
    pub async fn recover(state: &Path) -> Self {
        let (dir, changed) = (state.join("requests"), watch::Sender::new(()));
        let journals = fs::read_dir(&dir).into_iter().flatten().flatten().filter_map(|entry| {
            let id: RequestId = entry.file_name().to_str()?.parse().ok()?;
            Some((id, Arc::new(Request::new(Journal::load(entry.path(), changed.clone())))))
        });
        let requests: HashMap<_, _> = journals.collect();
        let unfinished = |id: &RequestId| requests.get(id).is_some_and(|it| !it.journal.has_ended());
        // On a paired computer, other daemons' trees are in sight too.
        tree::kill_where(|owner| {
            owner.home.starts_with(state) && owner.request.as_ref().is_none_or(unfinished)
        })
        .await;
        for request in requests.values() {
            request.journal.end(interrupted());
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
    pub async fn close(&self, why: Ending) {
        let mut changed = self.changed.subscribe();
        self.stop(&why);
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

    /// Has each request that was admitted end.
    pub fn stop(&self, why: &Ending) {
        self.lock().requests.values().filter(|it| it.is_admitted()).for_each(|it| it.stop(why.clone()));
    }

    /// Whether the last roster had the agent.
    pub fn has(&self, agent: &AgentId) -> bool {
        self.lock().agents.contains(agent)
    }

    /// The request that the agent is carrying out.
    #[cfg(target_os = "linux")]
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

fn start(site: &Arc<dyn Site>, job: Job, attachments: Vec<Vec<u8>>) {
    let mut state = site.agents().lock();
    if let Some(request) = site.agents().begin(&mut state, &job.request) {
        let commit = state.ledger.add(&job.request);
        tokio::spawn(request::run(site.clone(), request, job, attachments, commit));
    }
}

/// Deletes every agent that the roster no longer has.
fn keep_agents(site: &Arc<dyn Site>, roster: Vec<AgentId>) {
    let (agents, mut state) = (site.agents(), site.agents().lock());
    if state.agents == roster {
        return;
    }
    let (file, draft) = (agents.dir.join(AGENTS_FILE), agents.dir.join(AGENTS_FILE).with_extension("new"));
    let _ = fs::create_dir_all(&agents.dir)
        .and_then(|()| fs::write(&draft, serde_json::to_vec(&roster)?))
        .and_then(|()| fs::rename(&draft, file));
    for agent in mem::replace(&mut state.agents, roster) {
        if !state.agents.contains(&agent) {
            tokio::spawn(delete(site.clone(), agent));
        }
    }
}

async fn delete(site: Arc<dyn Site>, agent: AgentId) {
    let agents = site.agents();
    // This waits for its request, which the same roster has stopped.
    agents.session(&agent).lock().await.end().await;
    agents.lock().sessions.remove(&agent);
    agents.lock().latest.remove(&agent);
    let home = site.home(&agent);
    tree::kill_where(|owner| owner.home == home).await;
    if let Err(error) = site.remove(&agent).await {
        tracing::warn!(%agent, %error, "a deleted agent's home could not be removed");
    }
}
