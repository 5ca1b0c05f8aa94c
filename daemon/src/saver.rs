//! When the engine runs: soon after a change, at most once a second, and now and then regardless.

use std::{fs::File, future, os::fd::OwnedFd, sync::Arc, time::Duration};

use berth_protocol::{
    CommitId,
    tunnel::{Assignment, Status},
};
use jiff::Timestamp;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::{Mutex, Notify, OwnedMutexGuard, watch},
    task,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    checkpoint::{Effort, Engine, Report, differs},
    link::{Connection, reconnected},
    witness::Witness,
};

/// Lets the rest of a burst of writes land in the same checkpoint. Later writes do not extend it.
const SETTLE: Duration = Duration::from_millis(150);
/// How long the news of a change may take to arrive.
const NEWS_DELAY: Duration = Duration::from_millis(500);
/// The least time from the start of one save to the start of the next.
const SPACING: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// The time between full scans doubles from the first to the second while nothing happens.
const BACKSTOP: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(120));
/// However large the workspace, the backstop takes one part in this many of a core.
const BACKSTOP_SHARE: u32 = 20;

pub struct Saver {
    engine: Arc<Mutex<Engine>>,
    status: watch::Sender<Status>,
    assignments: watch::Receiver<Option<Assignment>>,
    /// A save that someone asked for has failed, so the schedule should follow up.
    failed: Notify,
    witness: Arc<Witness>,
}

/// The use of the engine. While it is held and idle, the daemon runs no git.
pub struct Turn<'a> {
    saver: &'a Saver,
    engine: OwnedMutexGuard<Engine>,
}

impl Saver {
    pub fn new(
        mut engine: Engine,
        status: watch::Sender<Status>,
        assignments: watch::Receiver<Option<Assignment>>,
        witness: Arc<Witness>,
    ) -> Self {
        engine.follow(assignments.clone());
        Self { engine: Arc::new(Mutex::new(engine)), status, assignments, failed: Notify::new(), witness }
    }

    pub async fn turn(&self) -> Turn<'_> {
        Turn { saver: self, engine: self.engine.clone().lock_owned().await }
    }

    /// Saves for ever. The workspace must be restored. One that `is_new` has nothing urgent to save, and its
    /// first commands go ahead.
    pub async fn run(&self, mut connection: watch::Receiver<Connection>, is_new: bool) {
        if is_new {
            sleep(SPACING).await;
        }
        let changes = self.engine.lock().await.changes().and_then(register);
        let (mut backstop, mut retry) = (BACKSTOP.0, SPACING);
        let (mut scanned_at, mut scan_cost) = (Instant::now(), Duration::ZERO);
        let mut effort = Effort::Full;
        loop {
            let turn = self.turn().await;
            let started = Instant::now();
            connection.mark_unchanged();
            let obeyed = self.assignments.borrow().clone().unwrap_or_default();
            let failed = turn.save(effort).await.failure().is_some();
            if effort == Effort::Full {
                (scanned_at, scan_cost) =
                    (Instant::now(), started.elapsed().min(BACKSTOP.1 / BACKSTOP_SHARE));
            }
            let (blind, postponed) = self.turn().await.with(tidy).await;

            let scan_at = match blind || changes.is_none() {
                true => scanned_at + SPACING.max(scan_cost),
                false => scanned_at + backstop.max(scan_cost * BACKSTOP_SHARE),
            };
            retry = if failed { (2 * retry).min(LONGEST_RETRY) } else { SPACING / 2 };
            let wake_at = if failed || postponed { scan_at.min(Instant::now() + retry) } else { scan_at };
            let calm_since = Instant::now();
            tokio::select! {
                () = changed(changes.as_ref()) => {
                    if !(blind || failed || postponed) && calm_since.elapsed() > NEWS_DELAY {
                        self.witness.settled(Timestamp::now() - NEWS_DELAY);
                    }
                    backstop = BACKSTOP.0;
                    sleep(SETTLE).await;
                }
                () = sleep_until(wake_at) => backstop = (2 * backstop).min(BACKSTOP.1),
                () = reconnected(&mut connection), if failed => {}
                () = reassigned(self.assignments.clone(), &obeyed) => {}
                () = self.failed.notified() => {}
            }
            sleep_until(started + SPACING).await;
            effort = if Instant::now() >= scan_at { Effort::Full } else { Effort::Changes };
        }
    }
}

impl Turn<'_> {
    /// Saves, and tells the gateway how it went.
    pub async fn save(self, effort: Effort) -> Report {
        self.report(effort >= Effort::Requested, move |engine| engine.save(effort)).await
    }

    /// Goes back to the checkpoint `commit`, which `pack` holds. See [`Engine::rewind`].
    pub async fn rewind(self, commit: CommitId, pack: File) -> Report {
        let Turn { saver, .. } = self;
        let _own = saver.witness.own_write();
        self.report(true, move |engine| engine.rewind(&commit, pack)).await
    }

    async fn report(
        self,
        requested: bool,
        work: impl FnOnce(&mut Engine) -> Report + Send + 'static,
    ) -> Report {
        let Turn { saver, .. } = self;
        let status = saver.status.clone();
        let began = Timestamp::now();
        let (report, changed) =
            self.with(move |engine| (publish(work(engine), &status), engine.take_changed())).await;
        saver.witness.scanned(changed, report.checkpoint.is_ok().then_some(began));
        if requested && report.failure().is_some() {
            saver.failed.notify_one();
        }
        report
    }

    pub async fn with<T: Send + 'static>(self, work: impl FnOnce(&mut Engine) -> T + Send + 'static) -> T {
        let Turn { mut engine, .. } = self;
        match task::spawn_blocking(move || work(&mut engine)).await {
            Ok(result) => result,
            // A panic ends the process before it gets here, so the runtime is shutting down.
            Err(_) => future::pending().await,
        }
    }
}

fn tidy(engine: &mut Engine) -> (bool, bool) {
    engine.tidy();
    (engine.is_blind(), engine.has_postponed())
}

fn publish(report: Report, status: &watch::Sender<Status>) -> Report {
    let save_error = report.failure().map(|failure| failure.fault());
    status.send_if_modified(|status| {
        match (&status.save_error, &save_error) {
            (Some(old), Some(new)) if old.code == new.code => {}
            (_, Some(fault)) => tracing::warn!(%fault, "checkpoints fail"),
            (Some(_), None) => tracing::info!("checkpoints work again"),
            (None, None) => {}
        }
        let changed = status.save_error != save_error || status.omissions != report.omissions;
        (status.save_error, status.omissions) = (save_error, report.omissions.clone());
        changed
    });
    report
}

#[allow(unsafe_code)]
fn register(fd: OwnedFd) -> Option<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and stays the same descriptor, until it is dropped.
    unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.ok()
}

async fn reassigned(mut assignments: watch::Receiver<Option<Assignment>>, obeyed: &Assignment) {
    let is_new = |newest: &Option<Assignment>| newest.as_ref().is_some_and(|newest| differs(newest, obeyed));
    if assignments.wait_for(is_new).await.is_err() {
        future::pending().await
    }
}

async fn changed(changes: Option<&AsyncFd<OwnedFd>>) {
    match changes {
        // The save that follows reads every event, so only a later one makes this ready again.
        Some(changes) if let Ok(mut ready) = changes.readable().await => ready.clear_ready(),
        _ => future::pending().await,
    }
}
