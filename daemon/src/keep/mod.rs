//! The `keep` paths, which go from machine to machine through the gateway and never to the forge.

mod archive;
mod files;

use std::{io, path::Path, sync::Arc, time::Duration};

use berth_protocol::{
    api::{Fault, LeftOut},
    machine::WORKSPACE,
    tunnel::{Assignment, MAX_KEPT_BYTES, ToGateway, UploadReply},
};
use berth_tunnel::Stream;
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use self::archive::Entries;
use crate::{
    checkpoint::Failure,
    chore,
    link::{Connection, disconnected},
    notices::Notices,
};

/// The paths are small, so reading them again is simpler than watching them, and misses nothing.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// Reading them takes one part in this many of a core.
const SHARE: u32 = 200;
const CALL_LIMIT: Duration = Duration::from_secs(120);

pub struct Keeper {
    assignment: watch::Receiver<Option<Assignment>>,
    connection: watch::Receiver<Connection>,
    notices: watch::Sender<Notices>,
    /// What the gateway has, when that is known. Held throughout a call, so that none overtakes another.
    stored: Mutex<Option<Arc<Entries>>>,
}

impl Keeper {
    pub fn new(
        assignment: watch::Receiver<Option<Assignment>>,
        connection: watch::Receiver<Connection>,
        notices: watch::Sender<Notices>,
    ) -> Self {
        Self { assignment, connection, notices, stored: Mutex::new(None) }
    }

    pub fn roots(&self) -> Vec<String> {
        self.assignment.borrow().as_ref().map(|assignment| assignment.keep.clone()).unwrap_or_default()
    }

    /// Adds what an earlier machine kept to a workspace that has just been restored.
    pub async fn put_back(&self) -> Result<(), Failure> {
        let stored = self.fetch().await?;
        let wanted = self.roots().iter().flat_map(|root| archive::below(&stored, root)).collect();
        Ok(chore::run(move || files::put_back(Path::new(WORKSPACE), &wanted)).await.0?)
    }

    /// Keeps the paths for ever. They must have been put back.
    pub async fn run(&self) {
        let mut assignment = self.assignment.clone();
        loop {
            assignment.mark_unchanged();
            match self.attempt().await {
                Ok(_) if self.roots().is_empty() => drop(assignment.changed().await),
                Ok((_, cost)) => sleep((cost * SHARE).clamp(PAUSE.0, PAUSE.1)).await,
                Err(_) => sleep(2 * PAUSE.0).await,
            }
        }
    }

    /// Has the gateway take the paths as they are now, and gives those that cannot be kept.
    pub async fn flush(&self) -> Result<Vec<LeftOut>, Fault> {
        if self.roots().is_empty() {
            return Ok(Vec::new());
        }
        self.attempt().await.map(|(left_out, _)| left_out).map_err(|failure| failure.fault())
    }

    async fn attempt(&self) -> Result<(Vec<LeftOut>, Duration), Failure> {
        let mut stored = self.stored.lock().await;
        let earlier = match stored.take() {
            Some(known) => known,
            None => match self.fetch().await {
                // It was put back if it could be, so the workspace has all that is of any use.
                Err(Failure::Damaged(_)) => Arc::default(),
                fetched => Arc::new(fetched?),
            },
        };
        let (roots, known) = (self.roots(), earlier.clone());
        let ((entries, left_out), cost) =
            chore::run(move || files::gather(Path::new(WORKSPACE), &roots, &known)).await;
        if entries != *earlier {
            self.send(&archive::encode(&entries)).await?;
        }
        *stored = Some(Arc::new(entries));
        self.notices.send_if_modified(|notices| {
            std::mem::replace(&mut notices.not_kept, left_out.clone()) != left_out
        });
        Ok((left_out, cost))
    }

    async fn fetch(&self) -> Result<Entries, Failure> {
        let mut bytes = Vec::new();
        timed(async { self.open(ToGateway::Kept).await?.receive_body(&mut bytes).await }).await?;
        archive::decode(&bytes).ok_or_else(|| {
            Failure::Damaged(
                "its `keep` paths were stored in a form that this berthd cannot read. Use an image with a \
                 newer berthd, or empty the project's `keep` to go without them"
                    .into(),
            )
        })
    }

    async fn send(&self, body: &[u8]) -> Result<(), Failure> {
        let reply = timed(async {
            let mut stream = self.open(ToGateway::Keep).await?;
            stream.send_body(body).await?;
            stream.receive().await
        });
        match reply.await? {
            UploadReply::Accepted => Ok(()),
            UploadReply::Refused { fault } => Err(Failure::Gateway(fault)),
            UploadReply::Send | UploadReply::Stale { .. } => Err(disconnected()),
        }
    }

    async fn open(&self, call: ToGateway) -> io::Result<Stream> {
        let Connection::Up(tunnel) = self.connection.borrow().clone() else {
            return Err(io::ErrorKind::NotConnected.into());
        };
        let mut stream = tunnel.open().await?;
        stream.send(&call).await?;
        Ok(stream)
    }
}

async fn timed<T>(call: impl Future<Output = io::Result<T>>) -> Result<T, Failure> {
    timeout(CALL_LIMIT, call).await.ok().and_then(Result::ok).ok_or_else(disconnected)
}

/// Why the project's owner should look at these paths.
pub fn fault(not_kept: &[LeftOut]) -> Option<Fault> {
    let detail = format!(
        "Some `keep` paths cannot be kept: together they may take {} MiB, and each must be readable and lie \
         behind no symlink. The next machine would get their last copy that could be. Shrink or mend them, \
         or take them out of `keep`.",
        MAX_KEPT_BYTES >> 20
    );
    let paths: Vec<_> = not_kept.iter().map(|entry| entry.path.clone()).collect();
    (!paths.is_empty()).then(|| Fault { paths, ..Fault::new("keep_failed", detail) })
}
