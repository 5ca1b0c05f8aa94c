//! The machine's life, from the assignment to the last checkpoint.

use std::{io, mem, panic, process::ExitCode, sync::Arc, thread, time::Duration};

use berth_protocol::{
    api::{Fault, LeftOut},
    machine::{STATE, WORKSPACE},
    tunnel::{Assignment, Phase, Status},
    work::Abilities,
};
use nix::sys::{
    prctl,
    signal::SigSet,
    stat::{Mode, umask},
};
use tokio::{
    runtime::{self, Handle},
    sync::{Mutex, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    admission::MAX_COMMANDS,
    agents::{self, Agents},
    calls,
    checkpoint::{Effort, Engine, Failure, Report},
    domain::Domains,
    guard,
    keep::Keeper,
    link::{self, Connection, Link, reconnected},
    markers::{Markers, Workspace},
    namespace::Namespace,
    notices::Notices,
    reservations::Arbiter,
    saver::{Saver, Turn},
    settings::Settings,
    setup,
    witness::{self, Witness},
};

/// Just inside the two minutes that runtimes grant.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(110);
const THREAD_LIFE: Duration = Duration::from_secs(365 * 86_400);
const LONGEST_RESTORE_RETRY: Duration = Duration::from_secs(3);
/// How often a restore may fail on its data before the machine counts as broken.
const RESTORE_ATTEMPTS: u32 = 3;
/// How long a call waits for a daemon that has only just restarted.
const RESUME_LIMIT: Duration = Duration::from_secs(5);
/// How long a call waits for an assignment that it has overtaken.
const ASSIGNMENT_LIMIT: Duration = Duration::from_secs(30);

pub struct Machine {
    pub markers: Arc<Markers>,
    pub assignment: watch::Sender<Option<Assignment>>,
    pub status: watch::Sender<Status>,
    pub notices: watch::Sender<Notices>,
    pub saver: Saver,
    pub agents: Agents,
    pub domains: Domains,
    pub terminals: crate::terminal::Terminals,
    pub files: crate::files::Files,
    pub meter: crate::meter::Meter,
    /// In bytes.
    pub disk_quota: Option<u64>,
    /// The newest generation of which a command has started. Held to start a command, and
    /// throughout a seal so that none starts.
    pub admission: Mutex<i64>,
    pub slots: Arc<Semaphore>,
    /// Init has been told to terminate.
    pub ending: CancellationToken,
    pub namespace: Namespace,
    pub connection: watch::Receiver<Connection>,
    pub arbiter: Arbiter,
    pub witness: Arc<Witness>,
    keeper: Keeper,
}

/// How a save of the workspace and of the `keep` paths went.
pub struct Saved {
    pub report: Report,
    /// The `keep` paths that cannot be kept, or why the gateway has not taken the others.
    pub not_kept: Result<Vec<LeftOut>, Fault>,
}

pub fn run() -> anyhow::Result<ExitCode> {
    let namespace = Namespace::verify()?;
    prctl::set_dumpable(false)?;
    prctl::set_name(c"berthd")?;
    // Commands would inherit the signals that init blocks.
    SigSet::empty().thread_set_mask()?;
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    link::use_built_in_resolver();
    // A fresh worker is better than one that has lost a task.
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report_panic(info);
        std::process::exit(101);
    }));

    let settings = Settings::read()?;
    let ending = CancellationToken::new();
    let lifeline_closed = ending.clone();
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        lifeline_closed.cancel();
    })?;
    // A thread that was let go may not be had again while commands take all that the machine has.
    let runtime =
        runtime::Builder::new_current_thread().enable_all().thread_keep_alive(THREAD_LIFE).build()?;
    let exit_code = runtime.block_on(serve(settings, namespace, ending));
    // Dropping it would wait for an engine that may be stuck.
    runtime.shutdown_background();
    Ok(exit_code)
}

async fn serve(settings: Settings, namespace: Namespace, ending: CancellationToken) -> ExitCode {
    tracing::info!(machine = %settings.hello.machine, version = env!("CARGO_PKG_VERSION"), "started");
    let (dialled, connection) = watch::channel(Connection::Down);
    if let Err(error) = crate::origin::config::install() {
        tracing::warn!(%error, "only the workspace's own repository will know origin");
    }
    let domains = Domains::default();
    let abilities = Abilities { landlock: domains.landlock(), runtimes: agents::cloud::built_in() };
    let status = watch::Sender::new(Status { abilities: Some(abilities), ..Status::default() });
    let assignment = watch::Sender::new(None);
    let markers = Arc::new(Markers::load(STATE.into()));
    let gateway = Link { connection: connection.clone(), runtime: Handle::current() };
    let engine = Engine::new(WORKSPACE.into(), STATE.into(), markers.clone(), Box::new(gateway));
    let notices = watch::Sender::new(Notices::default());
    let witness = Arc::new(Witness::default());
    let machine = Arc::new(Machine {
        arbiter: Arbiter::new(connection.clone()),
        keeper: Keeper::new(assignment.subscribe(), connection.clone(), notices.clone()),
        notices,
        agents: Agents::recover(STATE.as_ref()).await,
        domains,
        files: crate::files::Files::new(settings.disk_quota),
        terminals: Default::default(),
        meter: Default::default(),
        disk_quota: settings.disk_quota,
        markers,
        saver: Saver::new(engine, status.clone(), assignment.subscribe(), witness.clone()),
        witness,
        assignment,
        status,
        admission: Mutex::new(0),
        slots: Arc::new(Semaphore::new(MAX_COMMANDS)),
        ending,
        connection,
        namespace,
    });
    tokio::spawn(crate::socket::serve(machine.clone()));
    tokio::spawn(agents::cloud::report_runtimes(machine.clone()));
    let called = machine.clone();
    tokio::spawn(link::maintain(settings, dialled, move |stream| {
        tokio::spawn(calls::answer(called.clone(), stream));
    }));

    machine.ending.run_until_cancelled(machine.live()).await;
    machine.ending.cancelled().await;
    tracing::info!("shutting down");
    if timeout(SHUTDOWN_LIMIT, machine.shut_down()).await == Ok(true) {
        return ExitCode::SUCCESS;
    }
    tracing::error!("the last changes could not be uploaded");
    ExitCode::FAILURE
}

impl Machine {
    async fn live(self: &Arc<Self>) {
        self.assigned().await;
        // A restarted daemon goes straight back to work, without seeming to start over.
        let is_new = !self.saver.turn().await.with(|engine| engine.holds_work()).await;
        if is_new && let Err(fault) = self.restore().await {
            tracing::error!(%fault, "the workspace cannot be restored");
            return self.enter(Phase::Broken, Some(fault));
        }
        tokio::join!(self.work(is_new), guard::run(self));
    }

    async fn work(self: &Arc<Self>, is_new: bool) {
        // What a setup has half done is nobody's work, and must not reach a branch.
        let trouble = setup::run(self).await;
        tracing::info!(setup_failed = trouble.is_some(), "ready");
        self.enter(Phase::Ready, trouble);
        tokio::spawn(witness::run(self.clone()));
        // A shutdown must not cut it off within a call, which could then land after the last one.
        let machine = self.clone();
        tokio::spawn(async move { machine.keeper.run().await });
        tokio::join!(self.saver.run(self.connection.clone(), is_new), self.report_idleness());
    }

    /// A command marks the machine busy as it starts. Clearing that only once a second keeps a run
    /// of short commands from becoming a flood of reports.
    async fn report_idleness(&self) {
        let mut status = self.status.subscribe();
        while status.wait_for(|status| status.busy).await.is_ok() {
            sleep(Duration::from_secs(1)).await;
            self.report_busy(self.slots.available_permits() < MAX_COMMANDS);
        }
    }

    pub fn report_busy(&self, busy: bool) {
        self.status.send_if_modified(|status| mem::replace(&mut status.busy, busy) != busy);
    }

    async fn restore(&self) -> Result<(), Fault> {
        self.enter(Phase::Restoring, None);
        let mut connection = self.connection.clone();
        let (mut pause, mut attempts) = (Duration::from_millis(100), 0);
        loop {
            connection.mark_unchanged();
            let Err(failure) = self.restore_once().await else { return Ok(()) };
            let fault = match &failure {
                Failure::Gateway(fault) => fault.clone(),
                _ => Fault::new("restore_failed", format!("The workspace could not be restored: {failure}")),
            };
            attempts += u32::from(matches!(failure, Failure::Damaged(_) | Failure::DiskFull));
            if attempts == RESTORE_ATTEMPTS {
                return Err(fault);
            }
            self.enter(Phase::Restoring, Some(fault));
            let _ = timeout(pause, reconnected(&mut connection)).await;
            pause = (2 * pause).min(LONGEST_RESTORE_RETRY);
        }
    }

    async fn restore_once(&self) -> Result<(), Failure> {
        let keeps = !self.keeper.roots().is_empty();
        if keeps || self.markers.get().keep_pending {
            self.markers
                .record(|marks| (marks.workspace, marks.keep_pending) = (Workspace::Restoring, keeps))?;
        }
        self.saver.turn().await.with(Engine::restore).await?;
        if keeps {
            self.keeper.put_back().await?;
            self.markers.record(|marks| marks.keep_pending = false)?;
        }
        Ok(())
    }

    /// Tells whether all work is with the gateway.
    async fn shut_down(&self) -> bool {
        // A restore that is under way has the engine, and may wait long for the forge.
        if matches!(self.status.borrow().phase, Phase::Restoring | Phase::SettingUp)
            || !self.saver.turn().await.with(|engine| engine.holds_work()).await
        {
            return true;
        }
        let saving = async {
            if self.assignment.borrow().is_none() {
                self.namespace.stop_others().await;
                self.assigned().await;
            }
            let mut connection = self.connection.clone();
            let mut saved = self.stop_and_save(i64::MAX).await;
            while saved.is_some_and(|saved| saved.report.failure().is_some() || saved.not_kept.is_err()) {
                let _ = timeout(Duration::from_secs(1), reconnected(&mut connection)).await;
                saved = Some(self.save(self.saver.turn().await, Effort::Requested).await);
            }
        };
        // A machine whose key is revoked will never upload again, and should not linger.
        let revoked = async {
            let mut connection = self.connection.clone();
            let _ = connection.wait_for(|connection| matches!(connection, Connection::Refused)).await;
        };
        tokio::select! {
            () = saving => true,
            () = revoked => false,
        }
    }

    /// Stops every other process, and saves a workspace that can then no longer change. It does
    /// nothing if a command of a later generation has started: an open has cancelled that close.
    pub async fn stop_and_save(&self, generation: i64) -> Option<Saved> {
        let turn = self.saver.turn().await;
        let newest = self.admission.lock().await;
        if *newest > generation {
            return None;
        }
        self.agents
            .close(if self.ending.is_cancelled() { agents::interrupted() } else { agents::cloud::closed() })
            .await;
        // An interactive shell ignores SIGTERM.
        self.terminals.hang_up(|_| true);
        self.namespace.stop_others().await;
        Some(self.save(turn, Effort::Final).await)
    }

    pub async fn save(&self, turn: Turn<'_>, effort: Effort) -> Saved {
        let (report, not_kept) = tokio::join!(turn.save(effort), self.keeper.flush());
        Saved { report, not_kept }
    }

    /// Whether the assignment is of this generation or a later one, once it has had time to arrive.
    pub async fn learns_of(&self, generation: i64) -> bool {
        let mut assignment = self.assignment.subscribe();
        let current = assignment.wait_for(|it| it.as_ref().is_some_and(|it| it.generation >= generation));
        timeout(ASSIGNMENT_LIMIT, current).await.is_ok()
    }

    pub fn enter(&self, phase: Phase, trouble: Option<Fault>) {
        self.status.send_if_modified(|status| {
            let changed = (status.phase, &status.trouble) != (phase, &trouble);
            (status.phase, status.trouble) = (phase, trouble);
            changed
        });
    }

    /// The phase, once the assignment has had time to arrive: a call can overtake it.
    pub async fn settled_phase(&self) -> Phase {
        let mut status = self.status.subscribe();
        let _ = timeout(RESUME_LIMIT, status.wait_for(|status| status.phase != Phase::Blank)).await;
        self.status.borrow().phase
    }

    async fn assigned(&self) {
        let _ = self.assignment.subscribe().wait_for(Option::is_some).await;
    }
}
