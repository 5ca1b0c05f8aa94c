//! One request's life in the machine, from its start to its last entry.

use std::{
    io,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use berth_protocol::{
    api::{AgentRuntime, Fault},
    machine::WORKSPACE,
    work::{Answer, Ending, Entry, Job, MAX_ENTRIES, MAX_ENTRY_BYTES},
};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{artifacts, attachments, journal::Journal, secrets::Secrets, shell, turn::Turn};
use crate::worker::Machine;

pub struct Request {
    pub journal: Journal,
    pub stopped: CancellationToken,
    pub answers: watch::Sender<Vec<Answer>>,
    /// How it ends, since it was stopped.
    why: OnceLock<Ending>,
    admitted: AtomicBool,
}

impl Request {
    pub fn new(journal: Journal) -> Self {
        let (stopped, answers, why, admitted) = Default::default();
        Self { journal, stopped, answers, why, admitted }
    }

    /// The first reason counts.
    pub fn stop(&self, why: Ending) {
        let _ = self.why.set(why);
        self.stopped.cancel();
    }

    /// One that is not admitted by the time of a seal is refused by it, or belongs to a later open.
    pub fn is_admitted(&self) -> bool {
        self.admitted.load(Ordering::Relaxed)
    }

    pub fn append(&self, entry: Entry) -> Option<u64> {
        let index = self.journal.append(entry);
        if index.is_none() {
            let mebibytes = MAX_ENTRY_BYTES >> 20;
            let detail =
                format!("A request has at most {MAX_ENTRIES} events, of {mebibytes} MiB. Ask for less.");
            self.stop(Ending::failed("too_much_output", detail));
        }
        index
    }

    /// Whether the permission with this index is given.
    pub async fn answer(&self, index: u64) -> bool {
        let mut answers = self.answers.subscribe();
        let find = |answers: &[Answer]| answers.iter().find(|it| it.index == index).map(|it| it.allow);
        let answered = async { find(&answers.wait_for(|answers| find(answers).is_some()).await.ok()?) };
        self.stopped.run_until_cancelled(answered).await == Some(Some(true)) && !self.stopped.is_cancelled()
    }
}

pub fn cancelled() -> Ending {
    Ending::Cancelled { fault: Fault::new("cancelled", "The request was cancelled.") }
}

pub fn closed() -> Ending {
    let detail = "The project was closed. Open it, and make the request again.";
    Ending::Cancelled { fault: Fault::new("project_closed", detail) }
}

pub fn restarted() -> Fault {
    let detail =
        "The machine's daemon stopped while the request ran. Check what it did before you ask again.";
    Fault::new("machine_restarted", detail)
}

/// `commit` writes down that the request has started.
pub async fn run(
    machine: Arc<Machine>,
    request: Arc<Request>,
    job: Job,
    contents: Vec<Vec<u8>>,
    commit: impl FnOnce() -> io::Result<()> + Send + 'static,
) {
    let (timed, seconds) = (request.clone(), job.timeout_seconds);
    let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
        sleep(Duration::from_secs(seconds)).await;
        let detail = format!("The request ran for {seconds} s, its limit. Give a larger `timeout_seconds`.");
        timed.stop(Ending::failed("timed_out", detail));
    }));
    let (Ok(ending) | Err(ending)) = carry_out(&machine, &request, job, contents, commit).await;
    request.journal.end(request.why.get().cloned().unwrap_or(ending));
}

async fn carry_out(
    machine: &Machine,
    request: &Arc<Request>,
    job: Job,
    contents: Vec<Vec<u8>>,
    commit: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> Result<Ending, Ending> {
    let session = machine.agents.session(&job.agent);
    let failed = |fault| Ending::Failed { fault, exit_code: None };
    blocking(commit).await?;
    // The one before it may still be dying.
    let mut session = request.stopped.run_until_cancelled(session.lock()).await.ok_or_else(cancelled)?;
    let admission = request.stopped.run_until_cancelled(machine.admit(job.generation)).await;
    let sealed = machine.markers.get().sealed.is_some_and(|sealed| job.generation <= sealed);
    let admission =
        admission.ok_or_else(cancelled)?.map_err(|it| if sealed { closed() } else { failed(it) })?;
    let _busy = machine.occupy().map_err(failed)?;
    request.admitted.store(true, Ordering::Relaxed);
    drop(admission);
    machine.agents.lock().latest.insert(job.agent.clone(), job.request.clone());

    let domain = machine.domains.of(Some(&job.agent)).map_err(unprepared)?;
    let dir = domain.attachments().join(job.request.as_str());
    let (prepared, assignment) = (request.clone(), machine.assignment.subscribe());
    let placed = dir.clone();
    let outcome = async {
        let (turn, began) = blocking(move || {
            let mut paths = Vec::new();
            if !contents.is_empty() {
                prepared.journal.note_attachments(&placed)?;
                paths = attachments::place(&placed, job.attachments.iter().cloned().zip(contents).collect())?;
            }
            let secrets = Secrets::find(Path::new(WORKSPACE), &job.env, assignment);
            let began = artifacts::stamp(&tempfile::tempfile_in(berth_protocol::machine::STATE)?.metadata()?);
            Ok((Turn::new(job, paths, prepared, secrets), began))
        })
        .await?;

        let stops = machine.notices.borrow().stops;
        let mut ending = match turn.job().runtime {
            _ if request.stopped.is_cancelled() => cancelled(),
            AgentRuntime::Shell => shell::run(&domain, &turn).await,
            _ => session.prompt(machine, &domain, &turn).await,
        };
        if let (Ending::Failed { fault, .. }, Some(why)) =
            (&mut ending, machine.notices.borrow().stopped_after(stops))
        {
            *fault = why;
        }
        blocking(move || Ok(turn.finish(began, ending))).await
    }
    .await;
    // The journal, which would do this, is gone if the request has been forgotten.
    let _ = std::fs::remove_dir_all(dir);
    outcome
}

async fn blocking<T: Send + 'static>(
    step: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Ending> {
    spawn_blocking(step).await.map_err(io::Error::other).flatten().map_err(unprepared)
}

fn unprepared(error: io::Error) -> Ending {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Ending::failed(
            "disk_full",
            "The machine's disk is full, so the request did not start. Delete files.",
        ),
        _ => Ending::failed("start_failed", format!("The request could not be started: {error}.")),
    }
}
