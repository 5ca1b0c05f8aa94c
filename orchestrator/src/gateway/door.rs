//! Taking connections from machines, and from whatever else reaches the gateway's port.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixStream},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
};

use super::Gateway;
use crate::tls::Tls;

/// How many connections from one address may be waiting to show a key. More are dropped, so that
/// one machine cannot use up the descriptors that the others need.
const STRANGERS_PER_SOURCE: usize = 64;

pub async fn listen_tcp(gateway: Arc<Gateway>, listener: TcpListener, tls: Option<Tls>) {
    let mut door = Door::new(gateway);
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                // Only speed depends on it.
                let _ = socket.set_nodelay(true);
                match tls.clone() {
                    Some(tls) => door.let_in(async move { tls.accept(socket).await }, Some(peer.ip())),
                    None => door.let_in(future::ok(socket), Some(peer.ip())),
                }
            }
            Err(error) => {
                tracing::warn!(%error, "the gateway cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

pub async fn listen_unix(gateway: Arc<Gateway>, mut connections: mpsc::Receiver<UnixStream>) {
    let mut door = Door::new(gateway);
    while let Some(socket) = connections.recv().await {
        door.let_in(future::ok(socket), None);
    }
}

/// Dropping it ends every connection that came through it.
struct Door {
    gateway: Arc<Gateway>,
    connections: JoinSet<()>,
    strangers: HashMap<Option<IpAddr>, Weak<Semaphore>>,
}

impl Door {
    fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, connections: JoinSet::new(), strangers: HashMap::new() }
    }

    /// Any handshake in `socket` counts as waiting to show a key.
    fn let_in<S>(
        &mut self,
        socket: impl Future<Output = io::Result<S>> + Send + 'static,
        source: Option<IpAddr>,
    ) where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        while self.connections.try_join_next().is_some() {}
        let Some(place) = self.place_for(source) else { return };
        let gateway = self.gateway.clone();
        // In a box, which is freed: what the task itself holds, it holds for as long as the machine stays.
        let keeper = gateway.clone();
        let admission = Box::pin(async move {
            let knock = berth_tunnel::accept(socket.await?).await?;
            let machine = knock.hello.machine.clone();
            io::Result::Ok((machine, keeper.admit(knock).await?))
        });
        self.connections.spawn(async move {
            let admission = admission.await;
            drop(place);
            match admission {
                Ok((machine, Some((project, tunnel, incoming)))) => {
                    gateway.serve(project, machine, tunnel, incoming).await
                }
                Ok((machine, None)) => tracing::debug!(%machine, "turned a machine away"),
                Err(error) => tracing::debug!(%error, "a connection to the gateway was no tunnel"),
            }
        });
    }

    fn place_for(&mut self, source: Option<IpAddr>) -> Option<OwnedSemaphorePermit> {
        // Only when it would grow, so that a crowd does not cost its square.
        if self.strangers.len() == self.strangers.capacity() {
            self.strangers.retain(|_, places| places.strong_count() > 0);
        }
        let places = self.strangers.get(&source).and_then(Weak::upgrade);
        let places = places.unwrap_or_else(|| Arc::new(Semaphore::new(STRANGERS_PER_SOURCE)));
        self.strangers.insert(source, Arc::downgrade(&places));
        places.try_acquire_owned().ok()
    }
}
