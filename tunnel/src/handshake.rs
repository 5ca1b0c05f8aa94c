//! Opening a tunnel: the WebSocket upgrade, then the machine's key.
//!
//! The key travels in the first message rather than in a header, which a proxy might log.

use std::{io, time::Duration};

use berth_protocol::tunnel::{Greeting, Hello, SUBPROTOCOL};
use futures::{SinkExt, StreamExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        client::IntoClientRequest,
        handshake::server::{Callback, ErrorResponse, Request, Response},
        http::{HeaderValue, StatusCode, header::SEC_WEBSOCKET_PROTOCOL},
        protocol::WebSocketConfig,
    },
};

use crate::connection::{self, CHUNK_BYTES, Incoming, Tunnel};

/// A peer that has not finished by then is dropped, so that strangers cannot hold sockets open.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// Opens a tunnel over a fresh connection to the gateway. `host` is for the `Host` header. A
/// refused key is [`io::ErrorKind::PermissionDenied`].
pub async fn dial<S>(io: S, host: &str, hello: &Hello) -> io::Result<(Tunnel, Incoming)>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    in_time(async {
        let mut request = format!("ws://{host}/tunnel").into_client_request().map_err(io::Error::other)?;
        request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
        let (mut socket, _) = tokio_tungstenite::client_async_with_config(request, io, Some(limits()))
            .await
            .map_err(io::Error::other)?;
        say(&mut socket, hello).await?;
        match hear(&mut socket).await? {
            Greeting::Welcome => Ok(connection::run(socket, yamux::Mode::Client)),
            Greeting::Refused { detail } => Err(io::Error::new(io::ErrorKind::PermissionDenied, detail)),
        }
    })
    .await
}

/// Hears out a fresh connection from what claims to be a machine.
pub async fn accept<S>(io: S) -> io::Result<Knock<S>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    in_time(async {
        let mut socket = tokio_tungstenite::accept_hdr_async_with_config(io, AgreeOnVersion, Some(limits()))
            .await
            .map_err(io::Error::other)?;
        let hello = hear(&mut socket).await?;
        Ok(Knock { hello, socket })
    })
    .await
}

/// A machine that waits to be let in.
pub struct Knock<S> {
    pub hello: Hello,
    socket: WebSocketStream<S>,
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Knock<S> {
    pub async fn admit(mut self) -> io::Result<(Tunnel, Incoming)> {
        in_time(say(&mut self.socket, &Greeting::Welcome)).await?;
        Ok(connection::run(self.socket, yamux::Mode::Server))
    }

    pub async fn refuse(mut self, detail: &str) -> io::Result<()> {
        in_time(say(&mut self.socket, &Greeting::Refused { detail: detail.to_owned() })).await
    }
}

struct AgreeOnVersion;

impl Callback for AgreeOnVersion {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let offers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter();
        let mut versions = offers.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','));
        if !versions.any(|version| version.trim() == SUBPROTOCOL) {
            let mut refusal = ErrorResponse::new(Some(format!("This gateway speaks {SUBPROTOCOL}.\n")));
            *refusal.status_mut() = StatusCode::BAD_REQUEST;
            return Err(refusal);
        }
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
        Ok(response)
    }
}

fn limits() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(CHUNK_BYTES)
        .max_frame_size(Some(CHUNK_BYTES))
        .max_message_size(Some(CHUNK_BYTES))
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(TIME_LIMIT, step).await?
}

async fn say<S>(socket: &mut WebSocketStream<S>, message: &impl Serialize) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    socket.send(Message::text(serde_json::to_string(message)?)).await.map_err(io::Error::other)
}

async fn hear<S, T>(socket: &mut WebSocketStream<S>) -> io::Result<T>
where
    S: AsyncRead + AsyncWrite + Unpin,
    T: DeserializeOwned,
{
    let message = socket.next().await.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
    // The parser's own message would quote the text, which may hold a key.
    serde_json::from_slice(&message.into_data()).map_err(|_| io::Error::other("a malformed greeting"))
}
