//! A connection to a port in a machine, made of a tunnel's stream.

use std::{
    collections::HashMap,
    io,
    pin::Pin,
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use berth_protocol::{
    MachineId,
    preview::{ConnectReply, MAX_CHUNK_BYTES, MAX_CONNECTIONS},
    tunnel::ToDaemon,
};
use berth_tunnel::{Reader, Stream, Writer};
use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::io::StreamReader;

use crate::gateway::Links;

/// How long a visitor waits for one of the machine's connections.
const QUEUE_LIMIT: Duration = Duration::from_secs(30);
/// Longer than the daemon waits for the app.
const CONNECT_LIMIT: Duration = Duration::from_secs(20);
const FULL_RETRY: Duration = Duration::from_millis(100);

/// Queues visitors here, so that a page with hundreds of modules cannot fill the tunnel.
#[derive(Default)]
pub struct Places(Mutex<HashMap<MachineId, Weak<Semaphore>>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoPipe {
    Refused,
    Full,
    Unreachable,
}

/// Set whenever bytes cross.
#[derive(Clone, Default)]
pub struct Traffic(Arc<AtomicBool>);

/// A tunnel that breaks is an error to its reader, never an end.
pub struct Pipe {
    incoming: StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>,
    outgoing: Outgoing,
    traffic: Traffic,
    _place: OwnedSemaphorePermit,
}

enum Outgoing {
    Idle(Writer),
    /// It gives the writer back unless the frame was the last.
    Sending(BoxFuture<'static, io::Result<Option<Writer>>>),
    Ended,
}

impl Places {
    pub async fn connect(&self, links: &Links, machine: &MachineId, port: u16) -> Result<Pipe, NoPipe> {
        let deadline = Instant::now() + QUEUE_LIMIT;
        let Ok(Ok(place)) = timeout_at(deadline, self.of(machine).acquire_owned()).await else {
            return Err(NoPipe::Full);
        };
        loop {
            let asking = async {
                let mut stream = links.call(machine, &ToDaemon::Connect { port }).await?;
                io::Result::Ok((stream.receive().await?, stream))
            };
            match timeout_at(Instant::now() + CONNECT_LIMIT, asking).await {
                Ok(Ok((ConnectReply::Connected, stream))) => return Ok(Pipe::new(stream, place)),
                Ok(Ok((ConnectReply::Refused, _))) => return Err(NoPipe::Refused),
                // Other replicas hold places too.
                Ok(Ok((ConnectReply::Full, _))) if Instant::now() < deadline => {}
                Ok(Ok((ConnectReply::Full, _))) => return Err(NoPipe::Full),
                _ => return Err(NoPipe::Unreachable),
            }
            sleep(FULL_RETRY).await;
        }
    }

    fn of(&self, machine: &MachineId) -> Arc<Semaphore> {
        let mut machines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        machines.get(machine).and_then(Weak::upgrade).unwrap_or_else(|| {
            machines.retain(|_, places| places.strong_count() > 0);
            let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
            machines.insert(machine.clone(), Arc::downgrade(&places));
            places
        })
    }
}

impl Traffic {
    /// Whether there was any since the last call.
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }

    fn note(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Pipe {
    fn new(stream: Stream, place: OwnedSemaphorePermit) -> Self {
        let (reader, writer) = stream.split();
        let frames = futures::stream::try_unfold(reader, next_frame).fuse().boxed();
        let (incoming, outgoing) = (StreamReader::new(frames), Outgoing::Idle(writer));
        Self { incoming, outgoing, traffic: Traffic::default(), _place: place }
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic.clone()
    }

    /// Only after a flush. False if this direction has ended.
    fn begin_frame(&mut self, bytes: Vec<u8>) -> bool {
        let Outgoing::Idle(mut writer) = std::mem::replace(&mut self.outgoing, Outgoing::Ended) else {
            return false;
        };
        self.outgoing = Outgoing::Sending(Box::pin(async move {
            writer.send_bytes(&bytes).await?;
            Ok((!bytes.is_empty()).then_some(writer))
        }));
        true
    }
}

async fn next_frame(mut reader: Reader) -> io::Result<Option<(Bytes, Reader)>> {
    let bytes = reader.receive_at_most(MAX_CHUNK_BYTES).await?;
    Ok((!bytes.is_empty()).then(|| (bytes.into(), reader)))
}

impl AsyncRead for Pipe {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.incoming).poll_read(cx, buffer))?;
        self.traffic.note();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(cx))?;
        let length = bytes.len().min(MAX_CHUNK_BYTES);
        if length > 0 && !self.begin_frame(bytes[..length].to_vec()) {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        self.traffic.note();
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let Outgoing::Sending(sending) = &mut self.outgoing else { return Poll::Ready(Ok(())) };
        let sent = ready!(sending.as_mut().poll(cx));
        self.outgoing = Outgoing::Ended;
        if let Some(writer) = sent? {
            self.outgoing = Outgoing::Idle(writer);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        self.begin_frame(Vec::new());
        self.poll_flush(cx)
    }
}
