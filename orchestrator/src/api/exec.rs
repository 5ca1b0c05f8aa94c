//! Running a command in a project's machine.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response, sse::Event},
};
use berth_protocol::{
    ProjectId,
    api::{ExecExit, ExecRequest, ExecResult},
    tunnel::{Cancel, Exec, ExecEvent, ToDaemon},
};
use berth_tunnel::{Reader, Stream};
use futures::StreamExt;
use tokio::{sync::mpsc, time::timeout};

use super::{
    Api, Shared,
    access::{Caller, Ended, Working},
    extract::{Body, Nothing, Query},
    output::{Capture, Decoder},
    problem::ApiError,
    stream::frame as event,
    validate,
};
use crate::gateway::bounded_fault;

const START_LIMIT: Duration = Duration::from_secs(60);

/// What a running command gives.
enum Piece {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(ExecExit),
    /// The caller may hear no more, and the command is being killed.
    Ended(Ended),
}

/// Run a command in the machine
///
/// With `Accept: text/event-stream` the answer is a stream of `stdout` and `stderr` events
/// (`ExecOutput`) that ends in `exit` (`ExecExit`) or `error` (`Problem`). It cannot be resumed, and
/// hanging up on it kills the command. Otherwise hanging up leaves the command running. Either way it is
/// killed if the key or token that started it expires or is revoked.
#[utoipa::path(post, path = "/v1/projects/{id}/exec", tag = "machine", params(("id" = ProjectId, Path)),
    request_body = ExecRequest,
    responses((status = 200, description = "The command ran, whatever its exit code.",
        content((ExecResult = "application/json"), (String = "text/event-stream")))))]
pub async fn exec(
    State(api): Shared,
    Working(id): Working,
    caller: Caller,
    _: Query<Nothing>,
    headers: HeaderMap,
    Body(request): Body<ExecRequest>,
) -> Result<Response, ApiError> {
    validate::command("command", &request.command)?;
    request.cwd.as_deref().map(validate::cwd).transpose()?;
    request.env.as_ref().map(validate::env).transpose()?;
    request.stdin.as_deref().map(validate::stdin).transpose()?;
    let timeout_seconds =
        validate::within("timeout_seconds", request.timeout_seconds.unwrap_or(3600), 1..=86_400)?;

    api.note_activity(&id).await;
    let (project, machine) = api.await_machine(&id).await?;
    let mut env = project.spec.environment();
    env.extend(request.env.unwrap_or_default());
    let ExecRequest { command, cwd, stdin, .. } = request;
    let call =
        ToDaemon::Exec(Exec { generation: project.generation, command, cwd, env, stdin, timeout_seconds });
    let starting = async {
        let mut stream = api.links.call(&machine, &call).await?;
        io::Result::Ok((stream.receive().await?, stream))
    };
    let stream = match timeout(START_LIMIT, starting).await {
        Ok(Ok((ExecEvent::Started, stream))) => stream,
        Ok(Ok((ExecEvent::Rejected { fault }, _))) => {
            let status = match fault.code.as_str() {
                "invalid_cwd" => StatusCode::BAD_REQUEST,
                "too_many_commands" => StatusCode::TOO_MANY_REQUESTS,
                _ => StatusCode::CONFLICT,
            };
            return Err(ApiError::of_fault(status, bounded_fault(fault)));
        }
        _ => return Err(broken_off()),
    };

    let streamed = super::stream::is_wanted(&headers);
    let (sender, pieces) = mpsc::channel(4);
    tokio::spawn(follow(api, caller, stream, sender, streamed));
    match streamed {
        true => Ok(super::stream::respond(events(pieces))),
        false => Ok(Json(collect(pieces).await?).into_response()),
    }
}

/// Passes on what the command gives until it ends.
async fn follow(api: Arc<Api>, caller: Caller, stream: Stream, sender: mpsc::Sender<Piece>, streamed: bool) {
    let (mut reader, mut writer) = stream.split();
    let relay = async {
        while let Ok(piece) = next_piece(&mut reader).await {
            let last = matches!(piece, Piece::Exit(_));
            // With nobody listening, the output is dropped.
            let _ = sender.send(piece).await;
            if last {
                break;
            }
        }
    };
    let kill = async {
        tokio::select! {
            () = sender.closed(), if streamed => {
                if !api.stopping.is_cancelled() {
                    let _ = writer.send(&Cancel {}).await;
                }
            }
            // The reason is queued ahead of the exit, and a caller who does not read cannot put off the kill.
            why = caller.ended() => {
                let _ = tokio::join!(biased; sender.send(Piece::Ended(why)), writer.send(&Cancel {}));
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        () = relay => {}
        () = kill => {}
    }
}

async fn next_piece(reader: &mut Reader) -> io::Result<Piece> {
    match reader.receive().await? {
        ExecEvent::Stdout => reader.receive_bytes().await.map(Piece::Stdout),
        ExecEvent::Stderr => reader.receive_bytes().await.map(Piece::Stderr),
        ExecEvent::Exited { exit_code, timed_out } => Ok(Piece::Exit(ExecExit { exit_code, timed_out })),
        ExecEvent::Started | ExecEvent::Rejected { .. } => Err(io::ErrorKind::InvalidData.into()),
    }
}

async fn collect(mut pieces: mpsc::Receiver<Piece>) -> Result<ExecResult, ApiError> {
    let (mut stdout, mut stderr) = (Capture::default(), Capture::default());
    loop {
        match pieces.recv().await.ok_or_else(broken_off)? {
            Piece::Stdout(bytes) => stdout.add(&bytes),
            Piece::Stderr(bytes) => stderr.add(&bytes),
            Piece::Ended(why) => return Err(why.into()),
            Piece::Exit(ExecExit { exit_code, timed_out }) => {
                let truncated = stdout.truncated() || stderr.truncated();
                return Ok(ExecResult {
                    exit_code,
                    stdout: stdout.text(),
                    stderr: stderr.text(),
                    truncated,
                    timed_out,
                });
            }
        }
    }
}

fn events(pieces: mpsc::Receiver<Piece>) -> impl futures::Stream<Item = Event> {
    let start = Some((pieces, Decoder::default(), Decoder::default()));
    let batches = futures::stream::unfold(start, async |state| {
        let (mut pieces, mut stdout, mut stderr) = state?;
        let output = match pieces.recv().await {
            Some(Piece::Stdout(bytes)) => stdout.add(&bytes).map(|output| event("stdout", &output)),
            Some(Piece::Stderr(bytes)) => stderr.add(&bytes).map(|output| event("stderr", &output)),
            end => {
                let last = match end {
                    Some(Piece::Exit(exit)) => event("exit", &exit),
                    Some(Piece::Ended(why)) => event("error", &ApiError::from(why).into_problem()),
                    _ => event("error", &broken_off().into_problem()),
                };
                let stdout = stdout.finish().map(|output| event("stdout", &output));
                let stderr = stderr.finish().map(|output| event("stderr", &output));
                return Some((vec![stdout, stderr, Some(last)], None));
            }
        };
        Some((vec![output], Some((pieces, stdout, stderr))))
    });
    batches.flat_map(|batch| futures::stream::iter(batch.into_iter().flatten()))
}

fn broken_off() -> ApiError {
    ApiError::machine_unreachable(
        "The connection to the machine ended before the command did, which may still be running.",
    )
}
