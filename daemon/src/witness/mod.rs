//! Telling the gateway of changes to reserved files that their holders cannot have made.
//!
//! The kernel does not say who wrote a file. A checkpoint finds what changed, the file says when, and
//! [`presence`] says who was certainly asleep by then. Whatever is in doubt goes untold.

mod presence;

use std::{
    collections::{HashMap, VecDeque},
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_protocol::{
    AgentId, ReservationId,
    arbiter::{Call, Change, MAX_CHANGES, Reply, normalize},
    machine::WORKSPACE,
};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use self::presence::Presence;
use crate::{chore, reservations::Refusal, worker::Machine};

/// Of the paths that wait to be looked at. Further ones go untold.
pub const MAX_FOUND: usize = 10_000;
const MAX_OWN_WRITES: usize = 64;
/// How far the clock that stamps files may lag the precise one.
const TICK: SignedDuration = SignedDuration::from_millis(20);
/// Between looks at the processes of a busy machine.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// However many there are, looking takes one part in this many of a core.
const LOOK_SHARE: u32 = 100;
/// Between two reports, and between two of the same path and reservation.
const SPACING: Duration = Duration::from_secs(1);
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Witness {
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    found: Vec<Found>,
    /// Every change before this has been found.
    settled: Timestamp,
    /// When the files API or a restore was writing, oldest first.
    own_writes: VecDeque<(Timestamp, Timestamp)>,
    /// How many of them still are, in which case the last one has no end yet.
    writing: usize,
}

struct Found {
    path: String,
    /// No file says when it was removed, but it was not before this.
    not_before: Timestamp,
    /// The agent that says it made the change.
    admitted_by: Option<AgentId>,
}

/// What changes while this lives is put down to the API, which has asked the arbiter itself.
pub struct OwnWrite<'a>(&'a Witness);

impl Witness {
    /// A scan has found these paths changed. `began` is given if it got through.
    pub fn scanned(&self, paths: Vec<String>, began: Option<Timestamp>) {
        let not_before = self.lock().settled;
        self.add(paths, not_before, None);
        self.settled(began.unwrap_or_default());
    }

    /// Nothing changed from the last scan until then.
    pub fn settled(&self, until: Timestamp) {
        let mut state = self.lock();
        state.settled = state.settled.max(until);
    }

    /// An agent says that it has edited these, in a call that it first spoke of at `since`.
    pub fn admitted(&self, agent: &AgentId, paths: Vec<String>, since: Timestamp) {
        self.add(paths, since, Some(agent));
    }

    pub fn own_write(&self) -> OwnWrite<'_> {
        let mut state = self.lock();
        state.writing += 1;
        if state.writing == 1 {
            state.own_writes.push_back((Timestamp::now() - TICK, Timestamp::MAX));
        }
        // The oldest two become one, so that none is forgotten.
        if state.own_writes.len() > MAX_OWN_WRITES
            && let Some((began, _)) = state.own_writes.pop_front()
        {
            state.own_writes[0].0 = began;
        }
        OwnWrite(self)
    }

    fn add(&self, paths: Vec<String>, not_before: Timestamp, agent: Option<&AgentId>) {
        if paths.is_empty() {
            return;
        }
        let mut state = self.lock();
        let room = MAX_FOUND.saturating_sub(state.found.len());
        let found = paths.into_iter().map(|path| Found { path, not_before, admitted_by: agent.cloned() });
        state.found.extend(found.take(room));
        self.news.notify_one();
    }

    /// When the path changed at the earliest, and the path as the arbiter would spell it.
    fn date(&self, found: &Found) -> Option<(String, Timestamp)> {
        let (from, to) = match fs::symlink_metadata(Path::new(WORKSPACE).join(&found.path)) {
            Ok(file) if !file.is_dir() => {
                let at = Timestamp::new(file.ctime(), file.ctime_nsec().try_into().ok()?).ok()?;
                (at, at)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => (found.not_before, Timestamp::now()),
            _ => return None,
        };
        let own = self.lock().own_writes.iter().any(|&(began, ended)| began <= to && from <= ended);
        normalize(&found.path).ok().filter(|_| !own).map(|path| (path, from))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for OwnWrite<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.writing -= 1;
        if state.writing == 0
            && let Some((_, ended)) = state.own_writes.back_mut()
        {
            *ended = Timestamp::now();
        }
    }
}

/// Never returns. It does nothing while no command runs and no file changes.
pub async fn run(machine: Arc<Machine>) {
    let presence = Arc::new(Presence::default());
    tokio::join!(keep_looking(&machine, &presence), keep_telling(&machine, &presence));
}

async fn keep_looking(machine: &Arc<Machine>, presence: &Arc<Presence>) {
    let mut status = machine.status.subscribe();
    loop {
        let was_busy = status.borrow().busy;
        let (machine, presence) = (machine.clone(), presence.clone());
        let ((), cost) = chore::run(move || presence.look(&machine.domains)).await;
        if !was_busy && status.wait_for(|status| status.busy).await.is_err() {
            return;
        }
        sleep(LOOK_INTERVAL.max(cost * LOOK_SHARE)).await;
    }
}

async fn keep_telling(machine: &Arc<Machine>, presence: &Arc<Presence>) {
    let mut told = HashMap::new();
    loop {
        machine.witness.news.notified().await;
        let (shared, presence) = (machine.clone(), presence.clone());
        let (changes, cost) = chore::run(move || examine(&shared, &presence)).await;
        told.retain(|_, at: &mut Instant| at.elapsed() < REPEAT_INTERVAL);
        if !changes.is_empty() {
            // In an outage, who held what at the time cannot be told afterwards.
            let _ = tell(machine, changes, &mut told).await;
        }
        sleep(SPACING.max(cost * LOOK_SHARE / 5)).await;
    }
}

fn examine(machine: &Machine, presence: &Presence) -> Vec<Change> {
    let mut found = std::mem::take(&mut machine.witness.lock().found);
    // Of two for one path, the first is told.
    found.sort_by_key(|it| it.admitted_by.is_none());
    let dated: Vec<_> = found.iter().filter_map(|it| Some((it, machine.witness.date(it)?))).collect();
    if !dated.is_empty() {
        presence.look(&machine.domains);
    }
    let changes = dated.into_iter().filter_map(|(found, (path, at))| {
        let (agents, people) = match &found.admitted_by {
            Some(agent) => (vec![agent.clone()], false),
            None => presence.at_work_since(at)?,
        };
        let removed = fs::symlink_metadata(Path::new(WORKSPACE).join(&found.path)).is_err();
        Some(Change { path, removed, at, agents, people })
    });
    changes.collect()
}

async fn tell(
    machine: &Machine,
    changes: Vec<Change>,
    told: &mut HashMap<(ReservationId, String), Instant>,
) -> Result<(), Refusal> {
    let held = machine.arbiter.list().await?;
    if held.is_empty() {
        return Ok(());
    }
    let (mut bypasses, _) = chore::run(move || {
        let bypass = |change: Change| {
            let reservation = held.iter().find(|it| change.is_a_strangers(it))?;
            Some((reservation.id.clone(), reservation.created_at, change))
        };
        changes.into_iter().filter_map(bypass).collect::<Vec<_>>()
    })
    .await;
    bypasses.retain(|(id, _, change)| !told.contains_key(&(id.clone(), change.path.clone())));
    if bypasses.is_empty() {
        return Ok(());
    }
    // The time that the answer took makes each change seem earlier, which is the safe side.
    let Reply::Time(theirs) = machine.arbiter.ask(Call::Time).await? else { return Ok(()) };
    let offset = theirs.duration_since(Timestamp::now());
    let mut changes = Vec::new();
    for (id, granted_at, mut change) in bypasses {
        change.at = change.at.checked_add(offset).unwrap_or_default();
        if changes.len() < MAX_CHANGES
            && change.is_after(granted_at)
            && told.insert((id, change.path.clone()), Instant::now()).is_none()
        {
            changes.push(change);
        }
    }
    if !changes.is_empty() {
        machine.arbiter.ask(Call::Changed { changes }).await?;
    }
    Ok(())
}
