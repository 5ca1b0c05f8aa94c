//! `berthd run` on a paired computer: dialling until the machine is revoked, and refusing all but work.

use std::{
    fs, io,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use berth_protocol::{
    api::{DetectedRuntime, Fault, Host},
    paired::{Admission, Call, Knock, Standing, Word},
};
use berth_tunnel::Stream;
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    config::{Config, check_directory},
    desk::Desk,
    host,
    log::Log,
    profile::Profile,
    server::Server,
};
use crate::agents::{self, Site, cancelled, interrupted, tree};

/// With its jitter, short enough that a revocation is heard of within seconds of a server's return.
const LONGEST_PAUSE: Duration = Duration::from_millis(1200);
/// A connection that ends sooner does not reset the pause.
const HEALTHY_LIFE: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(30);
const DETECTION_INTERVAL: Duration = Duration::from_secs(300);
const MAX_STREAMS: usize = 16;
/// For a stream's first message.
const CALL_LIMIT: Duration = Duration::from_secs(15);
const REVOKED: u8 = 3;

struct Session {
    desk: Arc<Desk>,
    key: String,
    is_service: bool,
    runtimes: watch::Sender<Vec<DetectedRuntime>>,
    /// As the server last said. Until then no work is taken.
    approved: watch::Sender<bool>,
    is_stopping: AtomicBool,
}

pub async fn run(profile: Profile, is_service: bool) -> anyhow::Result<ExitCode> {
    #[cfg(target_os = "linux")]
    crate::link::use_built_in_resolver();
    let mut config = Config::load(&profile)?;
    config.directory = check_directory(&config.directory, &profile)?;
    let (server, key, _lock) = (Server::of(&config)?, profile.key()?, profile.lock()?);
    let [mut interrupt, mut terminate, mut hang_up] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    let log = Log::of(&profile);
    log.install();
    let desk = Arc::new(Desk::open(profile, config, log).await?);
    let probe = desk.quarters.probe().context("cannot confine an agent")?;
    let Config { machine, url, directory, .. } = &*desk.config;
    tracing::info!(
        "berthd {} serves {machine} for {url} in {}",
        env!("CARGO_PKG_VERSION"),
        directory.display()
    );

    let (runtimes, approved, is_stopping) = Default::default();
    let session = Session { desk: desk.clone(), key, is_service, runtimes, approved, is_stopping };
    let detecting = async {
        loop {
            let found = host::runtimes(&desk.config, &probe).await;
            session.runtimes.send_if_modified(|known| std::mem::replace(known, found) != *known);
            sleep(DETECTION_INTERVAL).await;
        }
    };
    let stopping = async {
        tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} _ = hang_up.recv() => {} }
        session.is_stopping.store(true, Ordering::Relaxed);
        desk.close();
        desk.agents().close(interrupted()).await;
    };
    let ended = tokio::select! {
        fault = session.maintain(&server) => Some(fault),
        () = stopping => None,
        never = detecting => never,
    };
    desk.close();
    desk.agents().stop(&cancelled());
    tokio::join!(tree::kill_own(), tree::kill_where(|owner| owner.home.starts_with(&desk.profile.dir)));
    desk.quarters.kill_strays();
    let Some(fault) = ended else {
        session.stand("stopped");
        return Ok(ExitCode::SUCCESS);
    };
    let option = desk.profile.option();
    session.stand(&format!(
        "{} Its work is stopped. `berthd unpair{option}` removes its key.",
        cut(&fault.detail)
    ));
    // A service manager would start it again after any other status.
    Ok(ExitCode::from(if is_service { 0 } else { REVOKED }))
}

impl Session {
    /// Returns why the server will not have the machine any more.
    async fn maintain(&self, server: &Server) -> Fault {
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_max_delay(LONGEST_PAUSE);
        let backoff = backoff.with_jitter().without_max_times();
        let (mut pauses, mut failures) = (backoff.build(), 0_u64);
        loop {
            let began = Instant::now();
            let error = match self.connect(server).await {
                Ok(fault) => return fault,
                Err(error) => error,
            };
            if began.elapsed() > HEALTHY_LIFE {
                (pauses, failures) = (backoff.build(), 0);
            }
            failures += 1;
            // Ever fewer lines of one outage.
            if failures.is_power_of_two() && !self.is_stopping.load(Ordering::Relaxed) {
                self.stand(&format!("not connected, and trying again: {}", cut(&error.to_string())));
            }
            sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }

    async fn connect(&self, server: &Server) -> io::Result<Fault> {
        self.approved.send_replace(false);
        let mut runtimes = self.runtimes.subscribe();
        let (machine, key) = (self.desk.config.machine.clone(), self.key.clone());
        let hello = Knock::Hello { machine, key, host: self.host(&mut runtimes) };
        let (_tunnel, mut incoming) = match server.knock(&hello, &self.desk.log).await? {
            (Admission::Welcome, opening) => opening.into_tunnel(),
            (Admission::Refused { fault }, _) => return Ok(fault),
            (Admission::Paired { .. }, _) => {
                return Err(io::Error::other("the server's answer does not fit"));
            }
        };
        let mut answering = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(answered) = answering.next() => if let Ok(Some(fault)) = answered {
                    return Ok(fault);
                },
                stream = incoming.next() => match stream {
                    Some(stream) if answering.len() < MAX_STREAMS => answering.push(self.answer(stream, runtimes.clone())),
                    Some(_) => {}
                    None => return Err(io::Error::other("the connection has ended")),
                },
            }
        }
    }

    /// This is all that the server can ask for. A fault ends the daemon.
    async fn answer(
        &self,
        mut stream: Stream,
        runtimes: watch::Receiver<Vec<DetectedRuntime>>,
    ) -> io::Result<Option<Fault>> {
        let first = timeout(CALL_LIMIT, stream.receive_bytes()).await??;
        let refusal = match serde_json::from_slice(&first) {
            Ok(Call::Presence) => return self.be_present(stream, runtimes).await.map(Some),
            // The standing comes on another stream, which this one may have overtaken.
            Ok(Call::Work)
                if timeout(CALL_LIMIT, self.approved.subscribe().wait_for(|it| *it)).await.is_ok() =>
            {
                return agents::answer(self.desk.clone(), stream).await.map(|()| None);
            }
            Ok(Call::Work) => {
                Fault::new("machine_not_approved", "The machine has not been told that it is approved.")
            }
            Err(_) => {
                let asked = serde_json::from_slice::<Value>(&first).unwrap_or_default();
                let asked = cut(asked["type"].as_str().unwrap_or("something unreadable"));
                tracing::warn!("refused the server's call for {asked:.40}");
                Fault::new(
                    "refused_by_machine",
                    "A paired machine takes its agents' requests, and nothing else.",
                )
            }
        };
        let word = Word::Refused { fault: refusal };
        self.desk.log.sent(&word, None);
        stream.send(&word).await.map(|()| None)
    }

    async fn be_present(
        &self,
        stream: Stream,
        mut runtimes: watch::Receiver<Vec<DetectedRuntime>>,
    ) -> io::Result<Fault> {
        let (mut reader, mut writer) = stream.split();
        let listening = async {
            loop {
                let standing = reader.receive().await?;
                self.approved.send_replace(standing == Standing::Approved);
                match standing {
                    Standing::AwaitingApproval => self.stand("connected, and awaiting its owner's approval"),
                    Standing::Approved => self.stand("connected and approved"),
                    Standing::Ended { fault } => return Ok(fault),
                    Standing::Unknown => {}
                }
            }
        };
        let beating = async {
            loop {
                let _ = timeout(HEARTBEAT, runtimes.changed()).await;
                let word = Word::Heartbeat { host: self.host(&mut runtimes) };
                self.desk.log.sent(&word, None);
                writer.send(&word).await?;
            }
        };
        tokio::select! {
            biased;
            ended = listening => ended,
            broken = beating => broken,
        }
    }

    fn host(&self, runtimes: &mut watch::Receiver<Vec<DetectedRuntime>>) -> Host {
        host::describe(runtimes.borrow_and_update().clone(), self.is_service)
    }

    /// For the log, and for `berthd status`.
    fn stand(&self, standing: &str) {
        tracing::info!("{standing}");
        let _ = fs::write(self.desk.profile.standing_file(), standing);
    }
}

/// The server's words, at a length that fits a log.
fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(500)]
}
