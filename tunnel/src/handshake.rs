//! Opening a tunnel: the WebSocket upgrade, then the machine's key.
//!
//! The key travels in the first message rather than in a header, which a proxy might log.

use std::{io, time::Duration};

use berth_protocol::tunnel::{Greeting, Hello, SUBPROTOCOL};
use futures::{SinkExt, StreamExt, TryFutureExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        client::IntoClientRequest,
        handshake::server::{Callback, ErrorResponse, Request, Response, create_response},
        http::{HeaderValue, StatusCode, header::SEC_WEBSOCKET_PROTOCOL},
        protocol::{Role, WebSocketConfig},
    },
};

use crate::connection::{self, CHUNK_BYTES, Incoming, Tunnel};

/// A peer that has not finished by then is dropped, so that strangers cannot hold sockets open.
const TIME_LIMIT: Duration = Duration::from_secs(15);
/// Every tunnel holds this much, however idle.
const READ_BYTES: usize = 16 << 10;

/// Opens a tunnel over a fresh connection to the gateway. `host` is for the `Host` header. A
/// refused key is [`io::ErrorKind::PermissionDenied`].
pub async fn dial<S>(io: S, host: &str, hello: &Hello) -> io::Result<(Tunnel, Incoming)>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut opening = Opening::request(io, &format!("{host}/tunnel"), SUBPROTOCOL).await?;
    opening.say(hello).await?;
    match opening.hear().await? {
        Greeting::Welcome => Ok(opening.into_tunnel()),
        Greeting::Refused { detail } => Err(io::Error::new(io::ErrorKind::PermissionDenied, detail)),
    }
}

/// Hears out a fresh connection from what claims to be a machine.
pub async fn accept<S>(io: S) -> io::Result<Knock<S>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    in_time(async {
        let mut opening = Opening::accept(io, SUBPROTOCOL).await?;
        Ok(Knock { hello: opening.hear().await?, opening })
    })
    .await
}

/// A machine that waits to be let in.
pub struct Knock<S> {
    pub hello: Hello,
    opening: Opening<S>,
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Knock<S> {
    pub async fn admit(mut self) -> io::Result<(Tunnel, Incoming)> {
        self.opening.say(&Greeting::Welcome).await?;
        Ok(self.opening.into_tunnel())
    }

    pub async fn refuse(mut self, detail: &str) -> io::Result<()> {
        self.opening.say(&Greeting::Refused { detail: detail.to_owned() }).await
    }
}

/// A WebSocket whose ends exchange single messages, until they agree to make it a tunnel.
pub struct Opening<S> {
    socket: WebSocketStream<S>,
    mode: yamux::Mode,
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Opening<S> {
    /// `target` is `HOST/PATH`.
    pub async fn request(io: S, target: &str, subprotocol: &'static str) -> io::Result<Self> {
        let mut request = format!("ws://{target}").into_client_request().map_err(io::Error::other)?;
        request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(subprotocol));
        let upgrade = tokio_tungstenite::client_async_with_config(request, io, Some(limits()));
        let (socket, _) = in_time(upgrade.map_err(io::Error::other)).await?;
        Ok(Self { socket, mode: yamux::Mode::Client })
    }

    pub async fn accept(io: S, subprotocol: &'static str) -> io::Result<Self> {
        let upgrade =
            tokio_tungstenite::accept_hdr_async_with_config(io, AgreeOnVersion(subprotocol), Some(limits()));
        Ok(Self { socket: in_time(upgrade.map_err(io::Error::other)).await?, mode: yamux::Mode::Server })
    }

    /// For a connection that an HTTP server has answered with [`upgrade`].
    pub async fn upgraded(io: S) -> Self {
        let socket = WebSocketStream::from_raw_socket(io, Role::Server, Some(limits())).await;
        Self { socket, mode: yamux::Mode::Server }
    }

    pub async fn say(&mut self, message: &impl Serialize) -> io::Result<()> {
        let message = Message::text(serde_json::to_string(message)?);
        in_time(self.socket.send(message).map_err(io::Error::other)).await
    }

    pub async fn hear<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let message = tokio::time::timeout(TIME_LIMIT, self.socket.next()).await?;
        let message = message.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
        // The parser's own message would quote the text, which may hold a key.
        serde_json::from_slice(&message.into_data()).map_err(|_| io::Error::other("a malformed greeting"))
    }

    pub fn into_tunnel(self) -> (Tunnel, Incoming) {
        connection::run(self.socket, self.mode)
    }
}

/// The answer to a request for a WebSocket with this subprotocol. `None` for any other request.
pub fn upgrade(request: &Request, subprotocol: &'static str) -> Option<Response> {
    AgreeOnVersion(subprotocol).on_request(request, create_response(request).ok()?).ok()
}

struct AgreeOnVersion(&'static str);

impl Callback for AgreeOnVersion {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let offers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter();
        let mut versions = offers.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','));
        if !versions.any(|version| version.trim() == self.0) {
            let mut refusal = ErrorResponse::new(Some(format!("This gateway speaks {}.\n", self.0)));
            *refusal.status_mut() = StatusCode::BAD_REQUEST;
            return Err(refusal);
        }
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(self.0));
        Ok(response)
    }
}

fn limits() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BYTES)
        .max_frame_size(Some(CHUNK_BYTES))
        .max_message_size(Some(CHUNK_BYTES))
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(TIME_LIMIT, step).await?
}
