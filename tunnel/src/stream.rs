//! One stream of a tunnel: frames, each with its length in front, that hold JSON or bytes.
//!
//! Cancelling a call halfway leaves the stream out of step, so drop the stream after that.

use std::{io, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf},
    sync::OwnedSemaphorePermit,
};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use crate::connection::{CHUNK_BYTES, Tunnel};

/// What the opener of a stream holds for as long as the stream lasts.
type Room = (OwnedSemaphorePermit, Tunnel);

/// The largest frame. It has room for any request that the API accepts.
pub const MAX_FRAME_BYTES: usize = 8 << 20;

/// Both directions of a stream. Dropping it ends the stream, after what was sent.
pub struct Stream {
    reader: Reader,
    writer: Writer,
}

impl Stream {
    pub(crate) fn new(stream: yamux::Stream, room: Option<Room>) -> Self {
        let (read, write) = tokio::io::split(stream.compat());
        let room = Arc::new(room);
        Self { reader: Reader { io: read, _room: room.clone() }, writer: Writer { io: write, _room: room } }
    }

    /// For reading and writing at the same time. The stream ends when both halves are dropped.
    pub fn split(self) -> (Reader, Writer) {
        (self.reader, self.writer)
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.writer.send(message).await
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.send_bytes(bytes).await
    }

    /// Sends all of `source` as frames of at most 64 KiB, then an empty frame. Gives the length.
    pub async fn send_body(&mut self, mut source: impl AsyncRead + Unpin) -> io::Result<u64> {
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut total = 0;
        loop {
            let length = source.read(&mut buffer).await?;
            self.send_bytes(&buffer[..length]).await?;
            if length == 0 {
                return Ok(total);
            }
            total += length as u64;
        }
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.reader.receive().await
    }

    pub async fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        self.reader.receive_bytes().await
    }

    /// Copies a body of any length into `sink`, and gives the length.
    pub async fn receive_body(&mut self, mut sink: impl AsyncWrite + Unpin) -> io::Result<u64> {
        let mut total = 0;
        loop {
            let bytes = self.receive_bytes().await?;
            if bytes.is_empty() {
                sink.flush().await?;
                return Ok(total);
            }
            sink.write_all(&bytes).await?;
            total += bytes.len() as u64;
        }
    }
}

/// The half of a [`Stream`] that receives. The stream's end is [`io::ErrorKind::UnexpectedEof`].
pub struct Reader {
    io: ReadHalf<Compat<yamux::Stream>>,
    _room: Arc<Option<Room>>,
}

impl Reader {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        // The parser's own message would quote the text, which may hold a secret.
        serde_json::from_slice(&self.receive_bytes().await?)
            .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "a message that is not understood"))
    }

    pub async fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        self.receive_at_most(MAX_FRAME_BYTES).await
    }

    /// Fails on a longer frame before any of it is in memory.
    pub async fn receive_at_most(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let length = self.io.read_u32().await? as usize;
        check_length(length, limit)?;
        // The buffer grows with what arrives, not with what is announced.
        let mut bytes = Vec::with_capacity(length.min(CHUNK_BYTES));
        if (&mut self.io).take(length as u64).read_to_end(&mut bytes).await? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes)
    }
}

/// The half of a [`Stream`] that sends.
pub struct Writer {
    io: WriteHalf<Compat<yamux::Stream>>,
    _room: Arc<Option<Room>>,
}

impl Writer {
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        self.send_bytes(&json).await
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        check_length(bytes.len(), MAX_FRAME_BYTES)?;
        // A write that returns is queued on the connection, which flushes by itself. Flushing here
        // would fail when the peer has already taken the frame and hung up.
        self.io.write_all(&[&(bytes.len() as u32).to_be_bytes(), bytes].concat()).await
    }
}

fn check_length(length: usize, limit: usize) -> io::Result<()> {
    if length > limit {
        let detail = format!("a frame of {length} bytes is over the limit of {limit}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, detail));
    }
    Ok(())
}
