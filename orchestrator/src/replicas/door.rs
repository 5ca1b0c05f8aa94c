//! Answering the other replicas.

use std::{io, sync::Arc, time::Duration};

use berth_protocol::MachineId;
use berth_tunnel::{Incoming, Reader, Stream, Tunnel, Writer};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
};

use super::{News, Replicas, peer::no_machine};

/// How many connections may be waiting to show the key. Others wait to be accepted.
const STRANGERS: usize = 256;

impl Replicas {
    /// Never returns. Dropping it ends every connection.
    pub async fn listen(self: Arc<Self>, listener: TcpListener) {
        let (strangers, mut connections) = (Arc::new(Semaphore::new(STRANGERS)), JoinSet::new());
        loop {
            while connections.try_join_next().is_some() {}
            let place = strangers.clone().acquire_owned().await;
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let replicas = self.clone();
            connections.spawn(async move {
                let admitted = replicas.admit(socket).await;
                drop(place);
                match admitted? {
                    (machine, tunnel, _) if machine == no_machine() => replicas.tell_news(tunnel).await,
                    (machine, _tunnel, incoming) => replicas.relay(&machine, incoming).await,
                }
            });
        }
    }

    async fn admit(&self, socket: TcpStream) -> io::Result<(MachineId, Tunnel, Incoming)> {
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => self.check_key(tls.accept(socket).await?).await,
            None => self.check_key(socket).await,
        }
    }

    async fn check_key<S>(&self, socket: S) -> io::Result<(MachineId, Tunnel, Incoming)>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let knock = berth_tunnel::accept(socket).await?;
        // How long it takes to compare two hashes says nothing about the key.
        if self.me.as_ref().is_none_or(|me| Sha256::digest(&me.key) != Sha256::digest(&knock.hello.key)) {
            knock.refuse("This is not the replica's key.").await?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let machine = knock.hello.machine.clone();
        let (tunnel, incoming) = knock.admit().await?;
        Ok((machine, tunnel, incoming))
    }

    /// A follower that falls too far behind is hung up on, and begins again.
    async fn tell_news(&self, tunnel: Tunnel) -> io::Result<()> {
        // It may be new, and this replica has to follow it in turn.
        self.stirred.notify_one();
        let mut news = self.signals.news().subscribe();
        let mut stream = tunnel.open().await?;
        for contact in self.links.contacts().into_iter().chain([News::CaughtUp]) {
            stream.send(&contact).await?;
        }
        loop {
            tokio::select! {
                next = news.recv() => stream.send(&next.map_err(io::Error::other)?).await?,
                () = tunnel.closed() => return Ok(()),
            }
        }
    }

    async fn relay(&self, machine: &MachineId, mut incoming: Incoming) -> io::Result<()> {
        let mut calls = JoinSet::new();
        while let Some(stream) = incoming.next().await {
            while calls.try_join_next().is_some() {}
            if let Some(tunnel) = self.links.own_tunnel(machine) {
                calls.spawn(splice(stream, tunnel));
            }
        }
        Ok(())
    }
}

async fn splice(caller: Stream, machine: Tunnel) -> io::Result<()> {
    let ((from_caller, to_caller), (from_machine, to_machine)) =
        (caller.split(), machine.open().await?.split());
    let asking = async {
        // A daemon that has stopped reading may still have something to say.
        if pass_on(from_caller, to_machine).await.is_err() {
            std::future::pending().await
        }
    };
    tokio::select! {
        () = asking => Ok(()),
        answered = pass_on(from_machine, to_caller) => answered,
    }
}

/// Until `from` ends. It fails only if `to` does.
async fn pass_on(mut from: Reader, mut to: Writer) -> io::Result<()> {
    while let Ok(frame) = from.receive_bytes().await {
        to.send_bytes(&frame).await?;
    }
    Ok(())
}
