//! One request's life in the machine, from its start to its last entry.

use std::{
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use berth_protocol::{
    api::{AgentRuntime, Fault},
    work::{Answer, Ending, Entry, Job, MAX_ENTRIES, MAX_ENTRY_BYTES},
};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Site, Turn, artifacts, attachments, journal::Journal, shell};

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

    pub fn admit(&self) {
        self.admitted.store(true, Ordering::Relaxed);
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

pub fn interrupted() -> Ending {
    Ending::Failed { fault: restarted(), exit_code: None }
}

pub fn restarted() -> Fault {
    let detail =
        "The machine's daemon stopped while the request ran. Check what it did before you ask again.";
    Fault::new("machine_restarted", detail)
}

/// `commit` writes down that the request has started.
pub async fn run(
    site: Arc<dyn Site>,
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
    let (Ok(ending) | Err(ending)) = carry_out(&*site, &request, job, contents, commit).await;
    request.journal.end(request.why.get().cloned().unwrap_or(ending));
}

async fn carry_out(
    site: &dyn Site,
    request: &Arc<Request>,
    mut job: Job,
    contents: Vec<Vec<u8>>,
    commit: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> Result<Ending, Ending> {
    let agents = site.agents();
    let session = agents.session(&job.agent);
    blocking(commit).await?;
    // The one before it may still be dying.
    let mut session = request.stopped.run_until_cancelled(session.lock()).await.ok_or_else(cancelled)?;
    let mut terms = site.admit(request, &mut job).await?;
    let _slot = terms.slot.take();
    agents.lock().latest.insert(job.agent.clone(), job.request.clone());

    let dir = terms.domain.attachments().join(job.request.as_str());
    let (prepared, placed, state) = (request.clone(), dir.clone(), agents.dir.clone());
    let outcome = async {
        let (turn, began) = blocking(move || {
            let mut paths = Vec::new();
            if !contents.is_empty() {
                prepared.journal.note_attachments(&placed)?;
                paths = attachments::place(&placed, job.attachments.iter().cloned().zip(contents).collect())?;
            }
            let began = artifacts::stamp(&tempfile::tempfile_in(state)?.metadata()?);
            Ok((Turn::new(job, paths, prepared, terms), began))
        })
        .await?;
        let work = async {
            match turn.job().runtime {
                _ if request.stopped.is_cancelled() => cancelled(),
                AgentRuntime::Shell => shell::run(site, &turn).await,
                _ => session.prompt(site, &turn).await,
            }
        };
        let ending = site.attend(&turn, Box::pin(work)).await;
        blocking(move || Ok(turn.finish(began, ending))).await
    }
    .await;
    // The journal, which would do this, is gone if the request has been forgotten.
    let _ = std::fs::remove_dir_all(dir);
    outcome
}

/// For a step of preparing a request.
pub async fn blocking<T: Send + 'static>(
    step: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Ending> {
    spawn_blocking(step).await.map_err(io::Error::other).flatten().map_err(unprepared)
}

pub fn unprepared(error: io::Error) -> Ending {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Ending::failed(
            "disk_full",
            "The machine's disk is full, so the request did not start. Delete files.",
        ),
        _ => Ending::failed("start_failed", format!("The request could not be started: {error}.")),
    }
}
