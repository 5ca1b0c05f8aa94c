//! Terminals: which ones the machine has, and the calls about them.
//!
//! A [`session`] puts its output in a [`ring`] and waits for nobody. Each [`viewer`] reads from there
//! at its own pace.

mod ring;
mod session;
mod viewer;

use std::{
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use berth_protocol::{
    AgentId, TerminalId,
    api::{self, Fault},
    terminal::{Call, MAX_TERMINALS, Open, Reply, Size},
};
use berth_tunnel::Stream;
use jiff::Timestamp;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;

use self::{ring::Ring, session::Session};
use crate::worker::Machine;

const MAX_RUNNING: usize = 16;
/// Of all terminals together. Each holds a stream of the tunnel, which must keep room for other calls.
const MAX_VIEWERS: usize = 32;
const REPLAY_BYTES: usize = 1 << 20;
/// How long a terminal's output and exit code outlast its program.
const AFTERLIFE: Duration = Duration::from_secs(600);

pub struct Terminals {
    /// Oldest first.
    all: Mutex<Vec<Arc<Terminal>>>,
    running: Arc<Semaphore>,
    viewers: Semaphore,
}

struct Terminal {
    id: TerminalId,
    agent: Option<AgentId>,
    created_at: Timestamp,
    screen: watch::Sender<Screen>,
    size: watch::Sender<Size>,
    input: mpsc::Sender<Vec<u8>>,
    viewers: AtomicU32,
    /// Ends the session.
    hang_up: CancellationToken,
}

struct Screen {
    ring: Ring,
    /// Nothing is added to the ring after it.
    exit: Option<Exit>,
}

#[derive(Clone, Copy)]
struct Exit {
    code: i32,
    at: Instant,
}

pub async fn answer(machine: &Arc<Machine>, call: Call, mut stream: Stream) -> io::Result<()> {
    let terminals = &machine.terminals;
    let reply = match call {
        Call::Open(request) => open(machine, request).await,
        Call::List => Ok(Reply::Listed { terminals: terminals.all().iter().map(|it| it.view()).collect() }),
        Call::Delete { id } => terminals.delete(&id).await,
        Call::Attach { id, offset } => match viewer::Viewer::admit(terminals, &id, offset) {
            Ok(viewer) => return viewer.serve(stream).await,
            Err(fault) => Err(fault),
        },
    };
    stream.send(&reply.unwrap_or_else(|fault| Reply::Refused { fault })).await
}

async fn open(machine: &Arc<Machine>, request: Open) -> Result<Reply, Fault> {
    let _admission = machine.admit(request.generation).await?;
    let slot = machine.terminals.running.clone().try_acquire_owned().map_err(|_| {
        let detail = format!("The machine runs {MAX_RUNNING} terminals, its limit. End or delete one.");
        Fault::new("too_many_terminals", detail)
    })?;
    let session = Session::start(machine, &request, slot)?;
    let (input, typed) = mpsc::channel(1);
    let terminal = Arc::new(Terminal {
        id: request.id,
        agent: request.agent,
        created_at: Timestamp::now(),
        screen: watch::Sender::new(Screen { ring: Ring::new(REPLAY_BYTES), exit: None }),
        size: watch::Sender::new(request.size),
        input,
        viewers: AtomicU32::new(0),
        hang_up: CancellationToken::new(),
    });
    machine.terminals.add(terminal.clone());
    tokio::spawn(session.run(machine.clone(), terminal.clone(), typed));
    Ok(Reply::Opened { terminal: terminal.view() })
}

impl Default for Terminals {
    fn default() -> Self {
        Self {
            all: Mutex::default(),
            running: Arc::new(Semaphore::new(MAX_RUNNING)),
            viewers: Semaphore::new(MAX_VIEWERS),
        }
    }
}

impl Terminals {
    /// Ends those whose agent, or lack of one, is `chosen`.
    pub fn hang_up(&self, chosen: impl Fn(Option<&AgentId>) -> bool) {
        self.all().iter().filter(|it| chosen(it.agent.as_ref())).for_each(|it| it.hang_up.cancel());
    }

    fn add(&self, terminal: Arc<Terminal>) {
        let mut all = self.all();
        let ended = all.iter().enumerate().filter_map(|(index, it)| Some((it.exit()?.at, index)));
        if let Some((_, first_to_end)) = ended.min().filter(|_| all.len() >= MAX_TERMINALS) {
            all.remove(first_to_end);
        }
        all.push(terminal);
    }

    async fn delete(&self, id: &TerminalId) -> Result<Reply, Fault> {
        let terminal = self.find(id)?;
        terminal.hang_up.cancel();
        let _ = terminal.screen.subscribe().wait_for(|screen| screen.exit.is_some()).await;
        self.all().retain(|it| it.id != *id);
        Ok(Reply::Deleted)
    }

    fn find(&self, id: &TerminalId) -> Result<Arc<Terminal>, Fault> {
        let found = self.all().iter().find(|it| it.id == *id).cloned();
        found.ok_or_else(|| Fault::new("terminal_not_found", "The machine has no such terminal."))
    }

    fn all(&self) -> MutexGuard<'_, Vec<Arc<Terminal>>> {
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|it| it.exit().is_none_or(|exit| exit.at.elapsed() < AFTERLIFE));
        all
    }
}

impl Terminal {
    fn exit(&self) -> Option<Exit> {
        self.screen.borrow().exit
    }

    fn print(&self, bytes: &[u8]) {
        self.screen.send_modify(|screen| screen.ring.push(bytes));
    }

    fn view(&self) -> api::Terminal {
        let (Size { columns, rows }, screen) = (*self.size.borrow(), self.screen.borrow());
        api::Terminal {
            id: self.id.clone(),
            agent_id: self.agent.clone(),
            created_at: self.created_at,
            columns,
            rows,
            offset: screen.ring.end(),
            viewers: self.viewers.load(Ordering::Relaxed),
            exit_code: screen.exit.map(|exit| exit.code),
        }
    }
}
