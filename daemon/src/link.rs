//! The daemon's end of the tunnel: dialling for ever, and the calls that the daemon makes.

use std::{
    fs::File,
    io::{self, Seek},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use berth_protocol::{
    api::Fault,
    tunnel::{Restore, RestoreReply, ToGateway, Upload, UploadReply},
};
use berth_tunnel::{Incoming, Stream, Tunnel};
use tokio::{
    net::UnixStream,
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    checkpoint::{self, Failure, Gateway},
    settings::{Address, Settings},
};

const LAST_WORD_LIMIT: Duration = Duration::from_secs(10);
/// A connection that ends sooner does not reset the backoff.
const HEALTHY_LIFE: Duration = Duration::from_secs(2);
/// Pings find a dead connection. This is for a gateway that is alive and never finishes a call.
const CALL_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Default)]
pub enum Connection {
    #[default]
    Down,
    /// The gateway does not accept the machine's key.
    Refused,
    Up(Tunnel),
}

/// Keeps `connection` up, and hands each stream that the gateway opens to `answer`.
pub async fn maintain(settings: Settings, connection: watch::Sender<Connection>, answer: impl Fn(Stream)) {
    let longest = Duration::from_secs(if matches!(settings.gateway, Address::Unix(_)) { 1 } else { 15 });
    // Jitter adds up to as much again.
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(10)).with_max_delay(longest / 2);
    let backoff = backoff.with_jitter().without_max_times();
    let mut delays = backoff.build();
    let mut failures = 0u64;
    loop {
        // The log may be a file that nothing rotates, so it gets ever fewer lines of one outage.
        let loud = (failures + 1).is_power_of_two();
        failures += 1;
        match dial(&settings).await {
            Ok((tunnel, mut incoming)) => {
                if loud {
                    tracing::info!("connected to the gateway");
                }
                let since = Instant::now();
                connection.send_replace(Connection::Up(tunnel));
                while let Some(stream) = incoming.next().await {
                    answer(stream);
                }
                connection.send_replace(Connection::Down);
                if since.elapsed() >= HEALTHY_LIFE {
                    (delays, failures) = (backoff.build(), 0);
                }
            }
            Err(Dial { error, refused }) => {
                if loud {
                    tracing::warn!(%error, failures, "cannot connect to the gateway; trying again");
                }
                connection.send_replace(if refused { Connection::Refused } else { Connection::Down });
            }
        }
        sleep(delays.next().unwrap_or(longest)).await;
    }
}

/// Waits for the connection to change, and to be up.
pub async fn reconnected(connection: &mut watch::Receiver<Connection>) {
    while connection.changed().await.is_ok() {
        if matches!(*connection.borrow(), Connection::Up(_)) {
            return;
        }
    }
    std::future::pending().await
}

/// Why there is no tunnel.
struct Dial {
    error: io::Error,
    refused: bool,
}

async fn dial(settings: &Settings) -> Result<(Tunnel, Incoming), Dial> {
    let unreachable = |error| Dial { error, refused: false };
    let opened = match &settings.gateway {
        Address::Unix(path) => {
            let socket = UnixStream::connect(path).await.map_err(unreachable)?;
            berth_tunnel::dial(socket, "localhost", &settings.hello).await
        }
        Address::Network(route) => {
            let socket = route.connect().await.map_err(unreachable)?;
            berth_tunnel::dial(socket, route.address(), &settings.hello).await
        }
    };
    opened.map_err(|error| Dial { refused: error.kind() == io::ErrorKind::PermissionDenied, error })
}

/// Has names looked up in `/etc/hosts` and DNS, which glibc has built in. Otherwise a static binary
/// loads whatever modules the image's `nsswitch.conf` names, built for another glibc, and may crash.
/// Call it before there is a second thread.
#[allow(unsafe_code)]
pub fn use_built_in_resolver() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: this is the signature in glibc's <nss.h>, and both strings are static and end in NUL.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// The gateway for the engine, which runs on a thread that may block.
pub struct Link {
    pub connection: watch::Receiver<Connection>,
    pub runtime: Handle,
}

impl Link {
    fn tunnel(&self) -> checkpoint::Result<Tunnel> {
        match &*self.connection.borrow() {
            Connection::Up(tunnel) => Ok(tunnel.clone()),
            _ => Err(disconnected()),
        }
    }

    fn call<T>(
        &self,
        call: ToGateway,
        rest: impl AsyncFnOnce(Stream) -> io::Result<T>,
    ) -> checkpoint::Result<T> {
        let tunnel = self.tunnel()?;
        let exchange = async {
            let mut stream = tunnel.open().await?;
            stream.send(&call).await?;
            rest(stream).await
        };
        let outcome = self.runtime.block_on(async { timeout(CALL_LIMIT, exchange).await? });
        outcome.map_err(|error| match Failure::from(error) {
            Failure::DiskFull => Failure::DiskFull,
            _ => disconnected(),
        })
    }
}

impl Gateway for Link {
    fn check_connection(&self) -> checkpoint::Result<()> {
        self.tunnel().map(drop)
    }

    fn upload(&self, upload: &Upload, mut pack: &File) -> checkpoint::Result<UploadReply> {
        pack.rewind()?;
        let pack = tokio::fs::File::from_std(pack.try_clone()?);
        self.call(ToGateway::Upload(upload.clone()), async |mut stream| match stream.receive().await? {
            UploadReply::Send => {
                let sent = stream.send_body(pack).await;
                // A gateway that stops reading may have said why.
                match sent {
                    Ok(_) => stream.receive().await,
                    Err(error) => timeout(LAST_WORD_LIMIT, stream.receive()).await.unwrap_or(Err(error)),
                }
            }
            reply => Ok(reply),
        })
    }

    fn restore(&self, pack: &File) -> checkpoint::Result<Restore> {
        let pack = tokio::fs::File::from_std(pack.try_clone()?);
        self.call(ToGateway::Restore, async |mut stream| match stream.receive().await? {
            RestoreReply::Pack(restore) => stream.receive_body(pack).await.map(|_| Ok(restore)),
            RestoreReply::Unavailable { fault } => Ok(Err(Failure::Gateway(fault))),
        })?
    }
}

pub fn disconnected() -> Failure {
    Failure::Gateway(Fault::new(
        "machine_disconnected",
        "The machine lost its connection to the orchestrator. It goes on by itself when that is back.",
    ))
}
