//! Passing a file's bytes between a caller and a machine, a few chunks at a time.

use std::{io, mem, time::Duration};

use axum::{
    body::{Body, BodyDataStream, Bytes},
    http::{HeaderMap, StatusCode, header::EXPECT},
};
use berth_protocol::files::{CHUNK_BYTES, FileReply, MAX_UPLOAD_BYTES, too_large};
use berth_tunnel::{Stream, Writer};
use futures::StreamExt;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{ANSWER_LIMIT, broken_off, failure};
use crate::api::{access::Caller, problem::ApiError, reserving::Hold};

/// How long either end may keep a transfer waiting. It holds one of the tunnel's streams meanwhile.
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read, so that its sender sees the answer and not a reset.
const LINGER: Duration = Duration::from_secs(5);

/// A body that fails, and so breaks the connection, unless it gets exactly `size` bytes.
pub fn download(mut stream: Stream, size: u64, caller: &Caller) -> Body {
    let (sender, chunks) = mpsc::channel(2);
    let ended = caller.ended();
    // A task of its own, since nothing polls the body of a caller who has stopped reading.
    tokio::spawn(async move {
        let relay = async {
            let mut left = size;
            while left > 0 {
                let chunk = timeout(STALL_LIMIT, stream.receive_bytes()).await.ok()?.ok();
                let chunk = chunk.filter(|chunk| (1..=CHUNK_BYTES).contains(&chunk.len()))?;
                left = left.checked_sub(chunk.len() as u64)?;
                sender.send_timeout(chunk, STALL_LIMIT).await.ok()?;
            }
            Some(())
        };
        tokio::select! {
            _ = relay => {}
            _ = ended => {}
        }
    });
    Body::from_stream(futures::stream::try_unfold((chunks, size), async |(mut chunks, left)| {
        if left == 0 {
            return io::Result::Ok(None);
        }
        let chunk: Vec<u8> = chunks.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        let left = left - chunk.len() as u64;
        Ok(Some((chunk, (chunks, left))))
    }))
}

/// A request's body.
pub struct Upload {
    chunks: BodyDataStream,
    /// The caller is sending, and has not finished.
    flowing: bool,
}

impl Upload {
    pub fn new(body: Body, headers: &HeaderMap) -> Self {
        Self { chunks: body.into_data_stream(), flowing: !headers.contains_key(EXPECT) }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        let stalled = |_| {
            let detail = "No more of the body came for 60 s. The file is as it was.";
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail)
        };
        let chunk = timeout(STALL_LIMIT, self.chunks.next()).await.map_err(stalled)?;
        self.flowing = matches!(chunk, Some(Ok(_)));
        chunk.transpose().map_err(|_| ApiError::invalid("The body broke off. The file is as it was."))
    }

    /// Gives the machine's verdict, which may come before the body's end. Without the empty frame
    /// that ends a whole body, the machine throws away what it got.
    pub async fn send(
        &mut self,
        stream: Stream,
        caller: &Caller,
        hold: &Hold,
    ) -> Result<FileReply, ApiError> {
        let (mut reader, mut writer) = stream.split();
        let sending = async {
            // A machine that has stopped listening has said why, or its stream is about to end.
            let patience = if self.pass_on(&mut writer, hold).await? { ANSWER_LIMIT } else { LINGER };
            sleep(patience).await;
            Err(broken_off())
        };
        tokio::select! {
            reply = reader.receive() => reply.map_err(|_| broken_off()),
            failed = sending => failed,
            why = caller.ended() => Err(why.into()),
        }
    }

    /// Tells whether the machine took all of it.
    async fn pass_on(&mut self, writer: &mut Writer, hold: &Hold) -> Result<bool, ApiError> {
        let mut length = 0;
        while let Some(bytes) = self.next().await? {
            length += bytes.len() as u64;
            if length > MAX_UPLOAD_BYTES {
                return Err(failure(FileReply::Refused(too_large())));
            }
            for chunk in bytes.chunks(CHUNK_BYTES) {
                if !is_taken(writer, chunk).await {
                    return Ok(false);
                }
            }
        }
        hold.confirm().await?;
        Ok(is_taken(writer, &[]).await)
    }
}

async fn is_taken(writer: &mut Writer, frame: &[u8]) -> bool {
    matches!(timeout(STALL_LIMIT, writer.send_bytes(frame)).await, Ok(Ok(())))
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.flowing {
            let mut rest = mem::replace(&mut self.chunks, Body::empty().into_data_stream());
            tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = rest.next().await {} }));
        }
    }
}
