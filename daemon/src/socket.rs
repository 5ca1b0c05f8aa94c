//! The socket on which programs in the machine call the daemon.
//!
//! It is abstract, so it belongs to the machine's network namespace, has no file that an agent could
//! remove and needs no room on a disk. Frames are as in the tunnel, and the first is a [`Call`].

use std::{
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr},
    },
    sync::Arc,
    time::Duration,
};

use berth_protocol::origin::GitRequest;
use berth_tunnel::MAX_FRAME_BYTES;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use crate::{origin, reservations::desk, worker::Machine};

const NAME: &str = "berthd";
/// Further callers wait to be accepted, so that they cannot use up the daemon's descriptors.
const CALLERS_AT_ONCE: usize = 32;
const CALL_WAIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Enough for a worker to be restarted.
const CONNECT_ATTEMPTS: u32 = 25;

/// What a caller wants.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Call {
    /// The rest is as on the gateway's stream.
    Git(GitRequest),
    /// The daemon answers with [`desk::Told`]s.
    Reservations { ask: desk::Ask },
}

/// Answers callers for ever.
pub async fn serve(machine: Arc<Machine>) {
    let listener = loop {
        match listen() {
            Ok(listener) => break listener,
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    };
    let room = Arc::new(Semaphore::new(CALLERS_AT_ONCE));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((caller, _)) = listener.accept().await else {
            sleep(RETRY_PAUSE).await;
            continue;
        };
        let machine = machine.clone();
        tokio::spawn(async move {
            // The caller sees its socket close, and says so.
            let _ = answer(&machine, caller, place).await;
        });
    }
}

fn listen() -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(NAME)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

async fn answer(machine: &Machine, mut caller: UnixStream, place: OwnedSemaphorePermit) -> io::Result<()> {
    match serde_json::from_slice(&timeout(CALL_WAIT, read_frame(&mut caller)).await??)? {
        Call::Git(request) => origin::relay(caller, request, machine.connection.clone()).await,
        Call::Reservations { ask } => desk::answer(machine, caller, ask, place).await,
    }
}

pub async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; checked(from.read_u32().await? as usize)?];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}

pub async fn write_frame(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(&framed(bytes)?).await
}

/// A caller's end.
pub struct Daemon(net::UnixStream);

impl Daemon {
    pub fn call(call: &Call) -> io::Result<Self> {
        let address = SocketAddr::from_abstract_name(NAME)?;
        let mut socket = net::UnixStream::connect_addr(&address);
        for _ in 1..CONNECT_ATTEMPTS {
            if socket.is_err() {
                std::thread::sleep(RETRY_PAUSE);
                socket = net::UnixStream::connect_addr(&address);
            }
        }
        let mut daemon = Self(socket?);
        daemon.send_bytes(&serde_json::to_vec(call)?)?;
        Ok(daemon)
    }

    pub fn into_async(self) -> io::Result<UnixStream> {
        self.0.set_nonblocking(true)?;
        UnixStream::from_std(self.0)
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(&framed(bytes)?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.receive_bytes()?)?)
    }

    pub fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut frame = vec![0; checked(u32::from_be_bytes(length) as usize)?];
        self.0.read_exact(&mut frame)?;
        Ok(frame)
    }
}

fn framed(bytes: &[u8]) -> io::Result<Vec<u8>> {
    Ok([&(checked(bytes.len())? as u32).to_be_bytes(), bytes].concat())
}

fn checked(length: usize) -> io::Result<usize> {
    match length <= MAX_FRAME_BYTES {
        true => Ok(length),
        false => Err(io::Error::other(format!("a frame is over the limit of {MAX_FRAME_BYTES} bytes"))),
    }
}
