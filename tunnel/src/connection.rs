//! A running tunnel: yamux inside a WebSocket, with pings that notice a silent peer.

use std::{
    future::poll_fn,
    io,
    sync::Arc,
    task::{Poll, ready},
    time::Duration,
};

use futures::{SinkExt, StreamExt, stream::SplitSink, stream::SplitStream};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf},
    sync::{Semaphore, mpsc, oneshot},
};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};
use tokio_util::{compat::TokioAsyncReadCompatExt, sync::CancellationToken};

use crate::Stream;

/// The largest WebSocket message.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
/// The room for the next message, while there is little to send.
const IDLE_BYTES: usize = 2 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(15);
const SILENCE_LIMIT: Duration = Duration::from_secs(45);
/// How many streams one end may have open. yamux ends the connection at its own limit, so each end
/// waits well short of it.
const OWN_STREAMS: usize = 128;
const ALL_STREAMS: usize = 512;
/// Shared by the streams that outgrow their first 256 KiB of window.
const SPARE_WINDOW_BYTES: usize = 4 << 20;

/// Opens streams to the peer. The connection ends when the last clone, and the last stream that
/// one of them opened, is dropped.
#[derive(Clone)]
pub struct Tunnel {
    requests: mpsc::Sender<oneshot::Sender<yamux::Stream>>,
    room: Arc<Semaphore>,
    closed: CancellationToken,
}

impl Tunnel {
    /// The peer learns of the stream with its first message.
    pub async fn open(&self) -> io::Result<Stream> {
        let opening = async {
            let room = self.room.clone().acquire_owned().await.ok()?;
            let (reply, opened) = oneshot::channel();
            self.requests.send(reply).await.ok()?;
            Some(Stream::new(opened.await.ok()?, Some((room, self.clone()))))
        };
        let stream = self.closed.run_until_cancelled(opening).await.flatten();
        stream.ok_or_else(|| io::Error::new(io::ErrorKind::NotConnected, "the tunnel is closed"))
    }

    /// Ends the connection and breaks its streams.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Waits until the connection has ended, for whatever reason.
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

/// The streams that the peer opens.
pub struct Incoming(mpsc::Receiver<Stream>);

impl Incoming {
    /// `None` once the connection has ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<Stream> {
        self.0.recv().await
    }
}

pub(crate) fn run<S>(socket: WebSocketStream<S>, mode: yamux::Mode) -> (Tunnel, Incoming)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (requests, requested) = mpsc::channel(1);
    let (arrivals, arrived) = mpsc::channel(OWN_STREAMS);
    let closed = CancellationToken::new();
    let ended = closed.clone();
    tokio::spawn(async move {
        let _ending = ended.clone().drop_guard();
        let (inner, outer) = tokio::io::duplex(CHUNK_BYTES);
        let (from_streams, to_streams) = tokio::io::split(outer);
        let (to_peer, from_peer) = socket.split();
        tokio::select! {
            () = ended.cancelled() => {}
            _ = multiplex(inner, mode, requested, arrivals) => {}
            _ = transmit(from_streams, to_peer) => {}
            // What the peer said last is still in the pipe: its end makes `multiplex` return.
            () = async { receive(from_peer, to_streams).await; tokio::time::sleep(PING_INTERVAL).await } => {}
        }
    });
    (Tunnel { requests, room: Arc::new(Semaphore::new(OWN_STREAMS)), closed }, Incoming(arrived))
}

async fn multiplex(
    io: DuplexStream,
    mode: yamux::Mode,
    mut requested: mpsc::Receiver<oneshot::Sender<yamux::Stream>>,
    arrivals: mpsc::Sender<Stream>,
) -> yamux::Result<()> {
    let mut config = yamux::Config::default();
    config.set_max_num_streams(ALL_STREAMS);
    config.set_max_connection_receive_window(Some(
        ALL_STREAMS * yamux::DEFAULT_CREDIT as usize + SPARE_WINDOW_BYTES,
    ));
    let mut connection = yamux::Connection::new(io.compat(), config, mode);
    let mut waiting = None;
    poll_fn(|cx| {
        loop {
            if waiting.is_none() {
                match requested.poll_recv(cx) {
                    Poll::Ready(None) => return Poll::Ready(Ok(())),
                    Poll::Ready(request) => waiting = request,
                    Poll::Pending => {}
                }
            }
            if waiting.is_some()
                && let Poll::Ready(stream) = connection.poll_new_outbound(cx)?
                && let Some(reply) = waiting.take()
            {
                // A caller that gave up drops the stream.
                let _ = reply.send(stream);
                continue;
            }
            let Some(stream) = ready!(connection.poll_next_inbound(cx)?) else { return Poll::Ready(Ok(())) };
            // A peer that opens more than its share has them reset.
            let _ = arrivals.try_send(Stream::new(stream, None));
        }
    })
    .await
}

async fn transmit<S>(
    mut from_streams: ReadHalf<DuplexStream>,
    mut to_peer: SplitSink<WebSocketStream<S>, Message>,
) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let mut pings = tokio::time::interval(PING_INTERVAL);
    pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut room = IDLE_BYTES;
    loop {
        let mut bytes = Vec::with_capacity(room);
        let message = tokio::select! {
            _ = pings.tick() => {
                room = IDLE_BYTES;
                Message::Ping(Vec::new().into())
            }
            read = from_streams.read_buf(&mut bytes) => match read? {
                0 => return Ok(()),
                length => {
                    room = if length < IDLE_BYTES { IDLE_BYTES } else { CHUNK_BYTES };
                    Message::binary(bytes)
                }
            },
        };
        to_peer.send(message).await.map_err(io::Error::other)?;
    }
}

async fn receive<S>(mut from_peer: SplitStream<WebSocketStream<S>>, mut to_streams: WriteHalf<DuplexStream>)
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    loop {
        let step = async {
            match from_peer.next().await?.ok()? {
                Message::Binary(bytes) => to_streams.write_all(&bytes).await.ok(),
                Message::Close(_) => None,
                _ => Some(()),
            }
        };
        if tokio::time::timeout(SILENCE_LIMIT, step).await != Ok(Some(())) {
            break;
        }
    }
    let _ = to_streams.shutdown().await;
}

#[cfg(test)]
mod tests {
    use berth_protocol::{MachineId, tunnel::Hello};

    use super::*;
    use crate::{MAX_FRAME_BYTES, accept, dial};

    fn hello() -> Hello {
        Hello { machine: MachineId::from_bytes([1; 10]), key: "key".into() }
    }

    async fn pair() -> ((Tunnel, Incoming), (Tunnel, Incoming)) {
        let (near, far) = tokio::io::duplex(4096);
        let hello = hello();
        let gateway = async { accept(far).await?.admit().await };
        tokio::try_join!(dial(near, "gateway", &hello), gateway).unwrap()
    }

    #[tokio::test]
    async fn a_body_arrives_whole_although_its_sender_hangs_up_at_once() {
        let ((daemon, _), (_gateway, mut incoming)) = pair().await;
        let body: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
        let sending = async { daemon.open().await?.send_body(&body[..]).await };
        let mut copy = Vec::new();
        let receiving = async { incoming.next().await.unwrap().receive_body(&mut copy).await };
        assert_eq!(tokio::try_join!(sending, receiving).unwrap(), (3_000_000, 3_000_000));
        assert!(copy == body);
    }

    #[tokio::test]
    async fn a_body_that_is_cut_short_is_an_error() {
        let ((daemon, _), (_gateway, mut incoming)) = pair().await;
        daemon.open().await.unwrap().send_bytes(b"half").await.unwrap();
        let error = incoming.next().await.unwrap().receive_body(Vec::new()).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    }

    #[tokio::test]
    async fn a_flood_that_nobody_reads_holds_up_no_other_stream() {
        let ((daemon, _), (_gateway, mut incoming)) = pair().await;
        let mut flood = daemon.open().await.unwrap();
        tokio::spawn(async move { flood.send_body(tokio::io::repeat(0)).await });
        let _unread = incoming.next().await.unwrap();
        for round in 0..1000 {
            daemon.open().await.unwrap().send(&round).await.unwrap();
            assert_eq!(incoming.next().await.unwrap().receive::<i32>().await.unwrap(), round);
        }
    }

    #[tokio::test]
    async fn an_oversized_frame_is_refused() {
        let ((daemon, _), _gateway) = pair().await;
        let error = daemon.open().await.unwrap().send_bytes(&vec![0; MAX_FRAME_BYTES + 1]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[tokio::test]
    async fn closing_one_end_ends_the_other() {
        let ((daemon, mut incoming), (gateway, _)) = pair().await;
        gateway.close();
        daemon.closed().await;
        assert!(incoming.next().await.is_none());
        assert!(daemon.open().await.is_err());
    }

    #[tokio::test]
    async fn a_refusal_reaches_the_daemon_with_its_reason() {
        let (near, far) = tokio::io::duplex(4096);
        tokio::spawn(async { accept(far).await?.refuse("revoked").await });
        let error = dial(near, "gateway", &hello()).await.err().unwrap();
        assert_eq!((error.kind(), error.to_string()), (io::ErrorKind::PermissionDenied, "revoked".into()));
    }
}
