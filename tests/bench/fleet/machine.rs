//! Clients that speak the tunnel's protocol as a daemon does, each from an address of its own on loopback.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use berth_protocol::{
    tunnel::{Assignment, Chain, ExecEvent, Hello, Phase, Status, ToDaemon, ToGateway, Upload, UploadReply},
    work::Abilities,
};
use berth_tunnel::{Stream, Tunnel};
use tokio::{net::TcpSocket, runtime::Runtime, sync::watch, time::sleep};

use super::{pack, seed::Seeded};
use crate::report::milliseconds_since;

/// The daemon's own pauses between dials, before their jitter.
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(7500));
/// How long a daemon reports itself busy for a short command.
const BUSY_FOR: Duration = Duration::from_secs(1);
pub const EDIT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Machines {
    all: Vec<Arc<Machine>>,
    /// Over how long the first edits are spread.
    editing: watch::Sender<Option<Duration>>,
    runtime: Option<Runtime>,
}

struct Machine {
    hello: Hello,
    tunnel: Mutex<Option<Tunnel>>,
    /// Counts a connection once the gateway has taken its report and opened the work stream.
    connections: AtomicUsize,
    uploads: Mutex<Vec<f64>>,
    failures: AtomicUsize,
    is_busy: watch::Sender<bool>,
}

/// Apart from the thread that times the API.
pub fn own_thread() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

impl Machines {
    pub fn start(gateway: SocketAddr, seeded: &[Seeded]) -> Self {
        let (runtime, editing) = (own_thread(), watch::Sender::new(None));
        let start = |(seeded, number): (&Seeded, u32)| {
            let (tunnel, connections, uploads, failures, is_busy) = Default::default();
            let hello = seeded.hello.clone();
            let machine = Arc::new(Machine { hello, tunnel, connections, uploads, failures, is_busy });
            runtime.spawn(machine.clone().dial(Ipv4Addr::from_bits(0x7f01_0000 + number), gateway));
            if seeded.is_edited {
                runtime.spawn(machine.clone().edit(editing.subscribe()));
            }
            machine
        };
        Self { all: seeded.iter().zip(1..).map(start).collect(), editing, runtime: Some(runtime) }
    }

    pub fn have_connected(&self, times: usize) -> bool {
        self.all.iter().all(|machine| machine.connections.load(Ordering::Relaxed) >= times)
    }

    pub fn any_reconnected(&self) -> bool {
        self.all.iter().any(|machine| machine.connections.load(Ordering::Relaxed) > 1)
    }

    pub fn begin_editing(&self, spread: Duration) {
        self.editing.send_replace(Some(spread));
    }

    pub fn failed_uploads(&self) -> usize {
        self.all.iter().map(|machine| machine.failures.load(Ordering::Relaxed)).sum()
    }

    /// How many milliseconds each upload so far has taken.
    pub fn uploads(&self) -> Vec<f64> {
        self.all.iter().flat_map(|machine| machine.uploads.lock().unwrap().clone()).collect()
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Machine {
    async fn dial(self: Arc<Self>, own: Ipv4Addr, gateway: SocketAddr) {
        let mut pause = PAUSES.0;
        loop {
            let dialling = async {
                let socket = TcpSocket::new_v4()?;
                socket.bind((own, 0).into())?;
                socket.set_nodelay(true)?;
                berth_tunnel::dial(socket.connect(gateway).await?, "localhost", &self.hello).await
            };
            if let Ok((tunnel, mut incoming)) = dialling.await {
                *self.tunnel.lock().unwrap() = Some(tunnel);
                while let Some(stream) = incoming.next().await {
                    tokio::spawn(self.clone().answer(stream));
                }
                pause = PAUSES.0;
            }
            sleep(pause.mul_f64(1.0 + fastrand::f64())).await;
            pause = (2 * pause).min(PAUSES.1);
        }
    }

    async fn answer(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        match stream.receive().await? {
            ToDaemon::Control => {
                let ((mut reader, mut writer), mut is_busy) = (stream.split(), self.is_busy.subscribe());
                let reporting = async {
                    loop {
                        let (omissions, abilities) = (Some(Default::default()), Some(Abilities::default()));
                        let (phase, busy) = (Phase::Ready, *is_busy.borrow_and_update());
                        writer
                            .send(&Status { phase, busy, omissions, abilities, ..Status::default() })
                            .await?;
                        is_busy.changed().await.map_err(io::Error::other)?;
                    }
                };
                let listening = async {
                    loop {
                        reader.receive::<Assignment>().await?;
                    }
                };
                tokio::select! {
                    ended = reporting => ended,
                    ended = listening => ended,
                }
            }
            ToDaemon::Work => {
                stream.receive_bytes().await?;
                self.connections.fetch_add(1, Ordering::Relaxed);
                loop {
                    stream.receive_bytes().await?;
                }
            }
            ToDaemon::Exec(_) => {
                self.is_busy.send_replace(true);
                stream.send(&ExecEvent::Started).await?;
                stream.send(&ExecEvent::Exited { exit_code: 0, timed_out: false }).await?;
                sleep(BUSY_FOR).await;
                self.is_busy.send_replace(false);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    async fn edit(self: Arc<Self>, mut editing: watch::Receiver<Option<Duration>>) {
        let Ok(Some(spread)) = editing.wait_for(Option::is_some).await.map(|spread| *spread) else { return };
        sleep(spread.mul_f64(fastrand::f64())).await;
        let (mut parent, mut ticks) = (None, tokio::time::interval(EDIT_INTERVAL));
        loop {
            ticks.tick().await;
            let ((commit, pack), start) = (pack::checkpoint(parent.as_ref()), Instant::now());
            let upload =
                Upload { chain: Chain::Files, parent: parent.clone(), commit, bytes: pack.len() as u64 };
            match self.upload(&upload, &pack).await {
                Ok(UploadReply::Accepted) => {
                    self.uploads.lock().unwrap().push(milliseconds_since(start));
                    parent = Some(upload.commit);
                }
                Ok(UploadReply::Stale { tip }) => parent = tip,
                _ => drop(self.failures.fetch_add(1, Ordering::Relaxed)),
            }
        }
    }

    async fn upload(&self, upload: &Upload, pack: &[u8]) -> io::Result<UploadReply> {
        let tunnel = self.tunnel.lock().unwrap().clone().ok_or(io::ErrorKind::NotConnected)?;
        let mut stream = tunnel.open().await?;
        stream.send(&ToGateway::Upload(upload.clone())).await?;
        match stream.receive().await? {
            UploadReply::Send => stream.send_body(pack).await.and(stream.receive().await),
            reply => Ok(reply),
        }
    }
}
