//! Calling another replica: for its news, and for the machines whose tunnels it holds.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use berth_protocol::{MachineId, tunnel::Hello};
use berth_tunnel::{Incoming, Tunnel};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

use super::{BEAT, News, Replicas};
use crate::{gateway::Links, store::Member, tls::Tls};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// A connection between replicas is a tunnel. Its hello names the machine that it is to lead to, or
/// this one for the news.
pub(super) fn no_machine() -> MachineId {
    MachineId::from_bytes([0; 10])
}

/// The way to another replica.
pub struct Peer {
    address: SocketAddr,
    key: String,
    tls: Option<Tls>,
}

impl Peer {
    /// A tunnel each of whose streams leads to the machine's daemon.
    pub async fn relay(&self, machine: &MachineId) -> io::Result<Tunnel> {
        Ok(self.dial(machine.clone()).await?.0)
    }

    async fn dial(&self, machine: MachineId) -> io::Result<(Tunnel, Incoming)> {
        let socket = timeout(CONNECT_LIMIT, TcpStream::connect(self.address)).await??;
        socket.set_nodelay(true)?;
        let hello = Hello { machine, key: self.key.clone() };
        match &self.tls {
            Some(tls) => berth_tunnel::dial(tls.connect(socket).await?, "replica", &hello).await,
            None => berth_tunnel::dial(socket, "replica", &hello).await,
        }
    }
}

/// Dropping it makes the peer's machines silent.
struct Following<'a>(&'a Links, Arc<Peer>);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.lose(&self.1);
    }
}

impl Replicas {
    /// Takes the replica's news for as long as it is alive.
    pub(super) async fn follow(self: Arc<Self>, member: Member) {
        let Member { id: replica, address, key } = member;
        let Some(address) = address else {
            return tracing::error!(
                replica,
                "another replica cannot be reached; give each BERTH_PEER_LISTEN"
            );
        };
        let peer = Arc::new(Peer { address, key, tls: self.tls.clone() });
        let mut failures = 0u64;
        loop {
            let began = Instant::now();
            let Err(error) = self.take_news(&peer).await;
            failures = if began.elapsed() > 2 * CONNECT_LIMIT { 1 } else { failures + 1 };
            // The first is what a replica that shuts down looks like.
            if failures > 2 && failures.is_power_of_two() {
                tracing::warn!(replica, %address, %error, "cannot reach another replica");
            }
            tokio::time::sleep(if failures == 1 { BEAT / 10 } else { BEAT }).await;
            self.stirred.notify_one();
        }
    }

    async fn take_news(&self, peer: &Arc<Peer>) -> io::Result<std::convert::Infallible> {
        let (_tunnel, mut incoming) = peer.dial(no_machine()).await?;
        let mut stream = incoming.next().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        let _following = Following(&self.links, peer.clone());
        loop {
            match stream.receive().await? {
                News::Contact { machine, status } => {
                    self.links.hear(peer, machine, status.map(|status| *status))
                }
                // If it fails, the janitor's next round does the same.
                News::CaughtUp => drop(self.look_at_everything().await),
                news => self.signals.hear(news),
            }
        }
    }
}
