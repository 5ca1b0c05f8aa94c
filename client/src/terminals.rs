//! Terminals in a project's machine, and attaching to one.

use std::{fmt, time::Duration};

use berth_protocol::{
    ProjectId, TerminalId,
    api::{CreateTerminal, Page, Terminal, TerminalControl, TerminalEvent},
    terminal::{MAX_FRAME_BYTES, SUBPROTOCOL},
};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use reqwest::{Method, RequestBuilder, StatusCode, Upgraded, Version, header};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{ANSWER_TIMEOUT, Client, Error, fetch, send};

/// The server waits up to a minute for a machine that is out of touch, and then for its answer.
const MACHINE_TIMEOUT: Duration = ANSWER_TIMEOUT.saturating_mul(3);
/// Three of the server's pings.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);

type Socket = WebSocketStream<Upgraded>;

/// One viewer's connection to a terminal. Its halves can be used at the same time. Dropping both
/// leaves the terminal running.
#[derive(Debug)]
#[non_exhaustive]
pub struct TerminalAttachment {
    /// As it was on attaching.
    pub terminal: Terminal,
    pub reader: TerminalReader,
    pub writer: TerminalWriter,
}

/// What a terminal did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum TerminalOutput {
    Bytes(Vec<u8>),
    /// This much output is no longer kept, or came faster than it was read.
    Skipped {
        missed: u64,
    },
    Resized {
        columns: u16,
        rows: u16,
    },
    /// Last.
    Exit {
        exit_code: i32,
    },
}

/// The half of a [`TerminalAttachment`] that receives. It also answers the server's pings, so the
/// server hangs up on one that is not read for two minutes.
pub struct TerminalReader {
    socket: SplitStream<Socket>,
    offset: u64,
    heard_at: Instant,
}

/// The half of a [`TerminalAttachment`] that sends.
pub struct TerminalWriter(SplitSink<Socket, Message>);

impl Client {
    pub async fn create_terminal(
        &self,
        id: &ProjectId,
        terminal: &CreateTerminal,
    ) -> Result<Terminal, Error> {
        fetch(self.project(Method::POST, id, "/terminals").json(terminal).timeout(MACHINE_TIMEOUT)).await
    }

    /// Oldest first. One page holds them all.
    pub async fn terminals(&self, id: &ProjectId) -> Result<Page<Terminal>, Error> {
        fetch(self.project(Method::GET, id, "/terminals").timeout(MACHINE_TIMEOUT)).await
    }

    pub async fn terminal(&self, id: &ProjectId, terminal: &TerminalId) -> Result<Terminal, Error> {
        fetch(self.of_terminal(Method::GET, id, terminal)).await
    }

    /// Ends every process of the terminal's session.
    pub async fn delete_terminal(&self, id: &ProjectId, terminal: &TerminalId) -> Result<(), Error> {
        send(self.of_terminal(Method::DELETE, id, terminal)).await.map(drop)
    }

    /// Replays the terminal's output from `offset`, or else all that is kept, and then follows it.
    pub async fn attach_terminal(
        &self,
        id: &ProjectId,
        terminal: &TerminalId,
        offset: Option<u64>,
    ) -> Result<TerminalAttachment, Error> {
        let request = self.project(Method::GET, id, &format!("/terminals/{terminal}/attach"));
        let upgrading = upgrade(request.query(&[("offset", offset)]));
        let (writer, socket) = timeout(MACHINE_TIMEOUT, upgrading).await.map_err(Error::transport)??.split();
        let mut reader = TerminalReader { socket, offset: 0, heard_at: Instant::now() };
        match reader.frame().await? {
            Frame::Event(TerminalEvent::Attached { offset, terminal }) => {
                reader.offset = offset;
                Ok(TerminalAttachment { terminal, reader, writer: TerminalWriter(writer) })
            }
            _ => Err(Error::unexpected("a terminal's first message is not `attached`")),
        }
    }

    fn of_terminal(&self, method: Method, id: &ProjectId, terminal: &TerminalId) -> RequestBuilder {
        self.project(method, id, &format!("/terminals/{terminal}")).timeout(MACHINE_TIMEOUT)
    }
}

async fn upgrade(request: RequestBuilder) -> Result<Socket, Error> {
    let key = generate_key();
    let request = request
        .version(Version::HTTP_11)
        .header(header::CONNECTION, "upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, &key)
        .header(header::SEC_WEBSOCKET_PROTOCOL, SUBPROTOCOL);
    let response = request.send().await.map_err(Error::transport)?;
    let status = response.status();
    let accept = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
    let accepted = accept.is_some_and(|accept| *accept == derive_accept_key(key.as_bytes()));
    if status != StatusCode::SWITCHING_PROTOCOLS || !accepted {
        let body = response.bytes().await.map_err(Error::transport)?;
        let unexpected = |_| Error::unexpected(format_args!("HTTP {status}"));
        return Err(serde_json::from_slice(&body).map_or_else(unexpected, Error::Problem));
    }
    let limit = Some(MAX_FRAME_BYTES);
    let config = WebSocketConfig::default().max_frame_size(limit).max_message_size(limit);
    let connection = response.upgrade().await.map_err(Error::transport)?;
    Ok(Socket::from_raw_socket(connection, Role::Client, Some(config)).await)
}

enum Frame {
    Bytes(Vec<u8>),
    Event(TerminalEvent),
}

impl TerminalReader {
    /// Waits for what comes next. Nothing follows [`TerminalOutput::Exit`] or an error. Safe to cancel.
    pub async fn next(&mut self) -> Result<TerminalOutput, Error> {
        loop {
            return Ok(match self.frame().await? {
                Frame::Bytes(bytes) => {
                    self.offset = self.offset.saturating_add(bytes.len() as u64);
                    TerminalOutput::Bytes(bytes)
                }
                Frame::Event(TerminalEvent::Skipped { offset, missed }) => {
                    self.offset = offset;
                    TerminalOutput::Skipped { missed }
                }
                Frame::Event(TerminalEvent::Resized { columns, rows }) => {
                    TerminalOutput::Resized { columns, rows }
                }
                Frame::Event(TerminalEvent::Exit { exit_code }) => TerminalOutput::Exit { exit_code },
                // A later release may send more kinds.
                Frame::Event(_) => continue,
            });
        }
    }

    /// Of the next byte. Attaching again from here repeats nothing.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    async fn frame(&mut self) -> Result<Frame, Error> {
        loop {
            let message = timeout_at(self.heard_at + SILENCE_LIMIT, self.socket.next()).await;
            let message = message.map_err(Error::transport)?.transpose().map_err(Error::transport)?;
            self.heard_at = Instant::now();
            return match message {
                Some(Message::Binary(bytes)) => Ok(Frame::Bytes(bytes.into())),
                Some(Message::Text(text)) => match serde_json::from_str(&text).map_err(Error::unexpected)? {
                    TerminalEvent::Error { problem } => Err(Error::Problem(problem)),
                    event => Ok(Frame::Event(event)),
                },
                None | Some(Message::Close(_)) => {
                    Err(Error::transport("the terminal's connection was closed"))
                }
                Some(_) => continue,
            };
        }
    }
}

impl TerminalWriter {
    /// Types these bytes, of any length. It waits while the terminal's program takes no input.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for part in bytes.chunks(MAX_FRAME_BYTES) {
            self.0.send(Message::binary(part.to_vec())).await.map_err(Error::transport)?;
        }
        Ok(())
    }

    /// Each from 1 to 1,000; the server ends the attachment otherwise.
    pub async fn resize(&mut self, columns: u16, rows: u16) -> Result<(), Error> {
        let json =
            serde_json::to_string(&TerminalControl::Resize { columns, rows }).map_err(Error::unexpected)?;
        self.0.send(Message::text(json)).await.map_err(Error::transport)
    }
}

impl fmt::Debug for TerminalReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TerminalReader").field("offset", &self.offset).finish_non_exhaustive()
    }
}

impl fmt::Debug for TerminalWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TerminalWriter").finish_non_exhaustive()
    }
}
