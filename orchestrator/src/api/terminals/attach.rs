//! A viewer's WebSocket, relayed to the daemon one frame at a time, so that a slow one costs no memory.

use std::{io, sync::Arc, time::Duration};

use axum::{
    extract::{
        State,
        ws::{
            CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code,
            rejection::WebSocketUpgradeRejection,
        },
    },
    http::StatusCode,
    response::Response,
};
use berth_protocol::{
    MachineId, ProjectId, TerminalId,
    api::{TerminalControl, TerminalEvent},
    terminal::{Call, Input, MAX_FRAME_BYTES, Output, Reply, SUBPROTOCOL, Size},
};
use berth_tunnel::{Reader, Stream, Writer};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde::Deserialize;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use utoipa::IntoParams;

use super::{ask, named, no_answer, size};
use crate::api::{
    Api, Shared,
    access::{Caller, Working},
    extract::{Part, Query},
    problem::ApiError,
};

const PING_INTERVAL: Duration = Duration::from_secs(15);
/// Generous, because a slow viewer finds each ping behind all the output that is on its way.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// How long a viewer has to take the last message and close.
const FAREWELL_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_CONTROL_BYTES: usize = 256;

type ToViewer = Mutex<SplitSink<WebSocket, Message>>;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Replay {
    /// Begin with this byte of the terminal's output. By default, with the oldest that is kept.
    offset: Option<u64>,
}

struct Attachment {
    api: Arc<Api>,
    caller: Caller,
    project: ProjectId,
    machine: MachineId,
}

enum End {
    ViewerLeft,
    Exited(i32),
    /// The stream from the daemon ended, or made no sense.
    Broken,
    Refused(ApiError),
}

/// Attach to a terminal with a WebSocket
///
/// Binary frames are the terminal's output and input, at most 64 KiB each. Text frames are JSON: a
/// `TerminalEvent` from the server, a `TerminalControl` from the viewer. A browser, which cannot send
/// `Authorization`, offers the subprotocols `berth.terminal.v1` and `berth.bearer.TOKEN`.
#[utoipa::path(get, path = "/v1/projects/{id}/terminals/{terminal}/attach", tag = "machine",
    params(("id" = ProjectId, Path), ("terminal" = TerminalId, Path), Replay),
    responses((status = 101, description = "The WebSocket, whose first message is `attached`.")))]
pub async fn attach_terminal(
    State(api): Shared,
    Working(project): Working,
    caller: Caller,
    Part(terminal): Part,
    Query(Replay { offset }): Query<Replay>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, ApiError> {
    let call = Call::Attach { id: named(&terminal)?, offset };
    let upgrade = upgrade.map(|upgrade| upgrade.protocols([SUBPROTOCOL])).map_err(|rejection| {
        let detail = format!(
            "This route takes only a WebSocket, which any proxy on the way must pass on. {}.",
            rejection.body_text()
        );
        ApiError::new(StatusCode::BAD_REQUEST, "websocket_required", detail)
    })?;
    if upgrade.selected_protocol().is_none() && upgrade.requested_protocols().next().is_some() {
        return Err(ApiError::invalid(format!("`Sec-WebSocket-Protocol` must include `{SUBPROTOCOL}`.")));
    }
    let (_, machine) = api.await_able_machine(&project).await?;
    let (Reply::Attached { terminal, offset }, stream) = ask(&api, &machine, call).await? else {
        return Err(no_answer());
    };
    let attachment = Attachment { api, caller, project, machine };
    let upgrade =
        upgrade.read_buffer_size(8 << 10).max_frame_size(MAX_FRAME_BYTES).max_message_size(MAX_FRAME_BYTES);
    let first = TerminalEvent::Attached { offset, terminal };
    Ok(upgrade.on_upgrade(move |socket| attachment.relay(socket, stream, first)))
}

impl Attachment {
    async fn relay(self, socket: WebSocket, stream: Stream, first: TerminalEvent) {
        let (to_viewer, mut from_viewer) = socket.split();
        let (to_viewer, (from_daemon, to_daemon)) = (Mutex::new(to_viewer), stream.split());
        let end = tokio::select! {
            biased;
            () = self.api.stopping.cancelled() => {
                let detail = "The server is shutting down. The terminal goes on: attach again from your offset.";
                End::Refused(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", detail))
            }
            why = self.caller.ended() => End::Refused(why.into()),
            end = self.listen(&mut from_viewer, to_daemon) => end,
            end = show(from_daemon, &to_viewer, first) => end,
            end = ping(&to_viewer) => end,
        };
        let last = self.last_words(end).await;
        let mut to_viewer = to_viewer.into_inner();
        let farewell = async {
            if let Some(last) = last {
                to_viewer.send(text(&last)).await?;
                to_viewer.send(close(&last)).await?;
            }
            // Closing a socket that has unread input resets it, and the viewer could lose the above.
            while let Some(Ok(_)) = from_viewer.next().await {}
            Ok::<_, axum::Error>(())
        };
        let _ = timeout(FAREWELL_LIMIT, farewell).await;
    }

    async fn listen(&self, from_viewer: &mut SplitStream<WebSocket>, mut to_daemon: Writer) -> End {
        loop {
            let message = match timeout(SILENCE_LIMIT, from_viewer.next()).await {
                Ok(Some(Ok(message))) => message,
                Ok(None) => return End::ViewerLeft,
                // If it was the connection that failed, nobody hears this.
                Ok(Some(Err(_))) => {
                    let detail =
                        "A message was over the limit of 64 KiB, or malformed. Send long input in parts.";
                    return End::Refused(ApiError::too_large(detail));
                }
                Err(_) => {
                    let detail =
                        "The viewer answered no ping for two minutes. Attach again from your offset.";
                    return End::Refused(ApiError::new(StatusCode::REQUEST_TIMEOUT, "viewer_silent", detail));
                }
            };
            // A daemon that takes no more input may still have the exit to tell, so `show` ends the relay.
            match message {
                Message::Binary(bytes) => {
                    self.api.note_activity(&self.project).await;
                    if to_daemon.send(&Input::Bytes).await.is_ok() {
                        let _ = to_daemon.send_bytes(&bytes).await;
                    }
                }
                Message::Text(text) => match control(&text) {
                    Ok(input) => drop(to_daemon.send(&input).await),
                    Err(error) => return End::Refused(error),
                },
                Message::Close(_) => return End::ViewerLeft,
                Message::Ping(_) | Message::Pong(_) => {}
            }
        }
    }

    async fn last_words(&self, end: End) -> Option<TerminalEvent> {
        let error = match end {
            End::ViewerLeft => return None,
            End::Refused(error) => error,
            _ if self.machine_is_going().await => {
                let detail = "The project is closing or has lost its machine, which ends its terminals.";
                ApiError::new(StatusCode::CONFLICT, "project_not_running", detail)
            }
            End::Exited(exit_code) => return Some(TerminalEvent::Exit { exit_code }),
            End::Broken => ApiError::machine_unreachable(
                "The connection to the machine ended. The terminal may go on: attach again from your offset.",
            ),
        };
        Some(TerminalEvent::Error { problem: error.into_problem() })
    }

    async fn machine_is_going(&self) -> bool {
        self.api.project(&self.project).await.is_ok_and(|project| {
            !project.lifecycle.usable() || project.machine.is_none_or(|machine| machine.id != self.machine)
        })
    }
}

async fn show(mut from_daemon: Reader, to_viewer: &ToViewer, first: TerminalEvent) -> End {
    let mut message = text(&first);
    loop {
        if to_viewer.lock().await.send(message).await.is_err() {
            return End::ViewerLeft;
        }
        message = match next(&mut from_daemon).await {
            Ok(Ok(message)) => message,
            Ok(Err(exit_code)) => return End::Exited(exit_code),
            Err(_) => return End::Broken,
        };
    }
}

/// The next message for the viewer, or else the exit code.
async fn next(from_daemon: &mut Reader) -> io::Result<Result<Message, i32>> {
    loop {
        return Ok(Ok(match from_daemon.receive().await? {
            Output::Bytes => match from_daemon.receive_bytes().await? {
                bytes if bytes.len() > MAX_FRAME_BYTES => return Err(io::ErrorKind::InvalidData.into()),
                bytes => Message::binary(bytes),
            },
            Output::Skipped { offset, missed } => text(&TerminalEvent::Skipped { offset, missed }),
            Output::Resized(Size { columns, rows }) => text(&TerminalEvent::Resized { columns, rows }),
            Output::Exited { exit_code } => return Ok(Err(exit_code)),
            Output::Heartbeat => continue,
        }));
    }
}

async fn ping(to_viewer: &ToViewer) -> End {
    loop {
        sleep(PING_INTERVAL).await;
        if to_viewer.lock().await.send(Message::Ping(Default::default())).await.is_err() {
            return End::ViewerLeft;
        }
    }
}

fn control(text: &str) -> Result<Input, ApiError> {
    let wrong = |cause: &dyn std::fmt::Display| {
        ApiError::invalid(format!(
            r#"A text frame must be like {{"type": "resize", "columns": 80, "rows": 24}}, and input goes in binary frames: {cause}."#
        ))
    };
    if text.len() > LONGEST_CONTROL_BYTES {
        return Err(wrong(&format_args!("this one is over {LONGEST_CONTROL_BYTES} bytes")));
    }
    match serde_json::from_str(text).map_err(|error| wrong(&error))? {
        TerminalControl::Resize { columns, rows } => size(columns, rows).map(Input::Resize),
        _ => Err(wrong(&"this type is not known")),
    }
}

fn text(event: &TerminalEvent) -> Message {
    Message::text(serde_json::to_string(event).expect("the API's types are JSON"))
}

/// 4000 + the problem's status is in the range that RFC 6455 leaves to applications.
fn close(last: &TerminalEvent) -> Message {
    let (code, reason) = match last {
        TerminalEvent::Error { problem } => (4000 + problem.status, problem.code.as_str()),
        _ => (close_code::NORMAL, "exit"),
    };
    Message::Close(Some(CloseFrame { code, reason: reason.into() }))
}
