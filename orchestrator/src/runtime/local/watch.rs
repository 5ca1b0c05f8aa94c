//! Attending one run of a machine: its tunnel's socket, its network and its end.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::{
    net::UnixListener,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    directory::{self, Directory},
    lifeline::Lifeline,
    network,
    sandbox::Started,
};
use crate::runtime::Wiring;

/// A run that is shorter than this was a crash.
const SHORT_RUN: Duration = Duration::from_secs(2);
/// After this many crashes in a row, a machine is stuck.
const MAX_CRASHES: u32 = 5;
/// How long it stays so before it gets another try, since it may hold work and the cause may pass.
const REST: Duration = Duration::from_secs(30);

/// Dropping it leaves the machine running.
pub struct Watch {
    crashes_before: u32,
    began: Instant,
    ended: Arc<OnceLock<Instant>>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn started(
        directory: &Directory,
        Started { mut bubblewrap, lifeline }: Started,
        socket: UnixListener,
        crashes_before: u32,
        wiring: &Wiring,
    ) -> Self {
        tokio::spawn(async move { bubblewrap.wait().await });
        Self { crashes_before, ..Self::adopted(directory, lifeline, socket, wiring) }
    }

    pub fn adopted(
        directory: &Directory,
        mut lifeline: Lifeline,
        socket: UnixListener,
        wiring: &Wiring,
    ) -> Self {
        let (directory, wiring) = (directory.clone(), wiring.clone());
        let ended = Arc::new(OnceLock::new());
        let record = ended.clone();
        let task = tokio::spawn(async move {
            tokio::select! {
                () = lifeline.ended() => {}
                () = relay(socket, &directory, &wiring) => {}
            }
            record.get_or_init(Instant::now);
            let _ = wiring.changed.send(directory.machine().clone());
            sleep(REST).await;
            let _ = wiring.changed.send(directory.machine().clone());
        });
        Self { crashes_before: 0, began: Instant::now(), ended, _task: AbortOnDropHandle::new(task) }
    }

    /// How many runs in a row have crashed, up to this one, which is over.
    pub fn crashes(&self) -> u32 {
        if self.end() - self.began < SHORT_RUN { self.crashes_before.saturating_add(1) } else { 0 }
    }

    /// Whether to leave the machine alone for now, after this run, which is over.
    pub fn is_crashing(&self) -> bool {
        self.crashes() >= MAX_CRASHES && self.end().elapsed() < REST
    }

    fn end(&self) -> Instant {
        *self.ended.get_or_init(Instant::now)
    }
}

/// Listens where the machine's daemon dials, in place of any earlier orchestrator.
pub fn listen(directory: &Directory) -> io::Result<UnixListener> {
    let run = File::open(directory.path().join(directory::RUN))?;
    // A socket's path may be at most 107 bytes long, which the data directory's alone can exceed.
    let path = format!("/proc/self/fd/{}/tunnel.sock", run.as_raw_fd());
    match fs::remove_file(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    Ok(socket)
}

/// Hands the daemon's connections to the gateway, for ever.
async fn relay(socket: UnixListener, directory: &Directory, wiring: &Wiring) {
    let machine = directory.machine();
    let mut first = true;
    loop {
        match socket.accept().await {
            Ok((connection, _)) => {
                // A daemon that dials shows that bubblewrap is done. Holding it for the moment
                // that slirp4netns needs means that `setup` never races the network.
                if std::mem::take(&mut first)
                    && let Err(reason) = network::attach(directory).await
                {
                    tracing::warn!(%machine, "the machine is offline: {reason:#}");
                }
                let _ = wiring.connections.send(connection).await;
            }
            Err(error) => {
                tracing::warn!(%machine, %error, "cannot accept the machine's connection");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
