//! One prompt, from sending it to the agent's answer.

use std::{fmt::Write, os::unix::ffi::OsStrExt, path::Path};

use agent_client_protocol::{
    Error, JsonRpcMessage,
    v1::schema::{
        ContentBlock, ContentChunk, PermissionOptionId, PermissionOptionKind, PromptRequest, PromptResponse,
        RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse, ResourceLink,
        SelectedPermissionOutcome, SessionId, SessionNotification, SessionUpdate, StopReason, TextContent,
        ToolCallId,
    },
};
use berth_protocol::{
    api::{Notice, Permission},
    work::{Ending, Entry},
};
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{
    Trouble,
    calls::{Calls, MAX_ID_BYTES},
    peer::{Incoming, Peer, read_answer},
};
use crate::agents::turn::Turn;

const MAX_WAITING_PERMISSIONS: usize = 32;

/// A permission request of the agent's, and its two answers that hold for this once only.
struct Question {
    id: Value,
    call: ToolCallId,
    allow: Option<PermissionOptionId>,
    reject: Option<PermissionOptionId>,
}

pub async fn run(
    peer: &mut Peer,
    id: &SessionId,
    turn: &Turn,
    calls: &mut Calls<'_>,
) -> Result<Ending, Trouble> {
    let mut blocks = vec![ContentBlock::Text(TextContent::new(&turn.job().prompt))];
    blocks.extend(turn.attachments().iter().map(|file| ContentBlock::ResourceLink(link(file))));
    let request = PromptRequest::new(id.clone(), blocks);
    peer.request(&request);

    let mut waiting = FuturesUnordered::new();
    let (mut denied, mut message) = (false, None);
    loop {
        let incoming = tokio::select! {
            biased;
            Some((question, allowed)) = waiting.next() => {
                answer(peer, calls, question, allowed);
                denied |= !allowed;
                continue;
            }
            incoming = peer.next() => incoming?,
        };
        match incoming {
            Incoming::Answer(answer) => {
                let answer: PromptResponse = read_answer(request.method(), answer)?;
                return Ok(ending(answer.stop_reason, denied));
            }
            Incoming::Notification { method, params } if SessionNotification::matches_method(&method) => {
                // One that cannot be read may be of a later version of the protocol.
                let Ok(told) = serde_json::from_value::<SessionNotification>(params) else { continue };
                match told.update {
                    SessionUpdate::AgentMessageChunk(ContentChunk {
                        content: ContentBlock::Text(piece),
                        message_id,
                        ..
                    }) => {
                        if message.replace(message_id.clone()).is_some_and(|earlier| earlier != message_id) {
                            turn.say("\n\n");
                        }
                        turn.say(&piece.text);
                    }
                    SessionUpdate::ToolCall(call) => calls.update(call.into())?,
                    SessionUpdate::ToolCallUpdate(update) => calls.update(update)?,
                    _ => {}
                }
            }
            Incoming::Notification { .. } => {}
            Incoming::Request { id, method, params } if RequestPermissionRequest::matches_method(&method) => {
                let Ok(asked) = serde_json::from_value::<RequestPermissionRequest>(params) else {
                    peer.refuse(id, Error::invalid_params());
                    continue;
                };
                if waiting.len() >= MAX_WAITING_PERMISSIONS {
                    let excess = format!("asks for more than {MAX_WAITING_PERMISSIONS} permissions at once");
                    return Err(Trouble::Nonsense(excess));
                }
                let option =
                    |kind| asked.options.iter().find(|it| it.kind == kind).map(|it| it.option_id.clone());
                let question = Question {
                    id,
                    call: asked.tool_call.tool_call_id.clone(),
                    allow: option(PermissionOptionKind::AllowOnce),
                    reject: option(PermissionOptionKind::RejectOnce),
                };
                let ids =
                    [&question.allow, &question.reject].into_iter().flatten().map(|option| option.0.len());
                if ids.chain([question.id.to_string().len()]).any(|bytes| bytes > MAX_ID_BYTES) {
                    return Err(Trouble::Nonsense(format!("sent an id of more than {MAX_ID_BYTES} bytes")));
                }
                waiting.push(decide(turn, question, calls.permission(asked.tool_call)?));
            }
            Incoming::Request { id, .. } => peer.refuse(id, Error::method_not_found()),
        }
    }
}

/// The agent waits for this before it acts, so here an edit's paths are known before it happens.
async fn decide(turn: &Turn, question: Question, permission: Permission) -> (Question, bool) {
    if question.allow.is_none() {
        let detail = format!(
            "`{}` was denied: the agent offered no way to allow it only once, and would not have asked again.",
            permission.title
        );
        turn.record(Entry::Notice(Notice { code: "permission_unanswerable".into(), detail }));
        return (question, false);
    }
    (question, turn.ask(permission).await)
}

fn answer(peer: &mut Peer, calls: &mut Calls, question: Question, allowed: bool) {
    if !allowed {
        calls.deny(&question.call);
    }
    let outcome = match if allowed { question.allow } else { question.reject } {
        Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option)),
        None => RequestPermissionOutcome::Cancelled,
    };
    peer.answer(question.id, RequestPermissionResponse::new(outcome));
}

fn ending(reason: StopReason, denied: bool) -> Ending {
    match reason {
        // Codex does this, where others tell the model and go on.
        StopReason::Cancelled if denied => Ending::failed(
            "permission_denied",
            "The agent stopped when it was denied a permission. Tell it in a new request what to do instead.",
        ),
        StopReason::Cancelled => {
            Ending::failed("agent_failed", "The agent gave the request up. Send it again.")
        }
        StopReason::MaxTokens | StopReason::MaxTurnRequests => Ending::failed(
            "agent_limit",
            "The agent reached its own limit of tokens or steps. Tell it in a new request to go on.",
        ),
        StopReason::Refusal => Ending::failed("agent_refused", "The model refused the request. Reword it."),
        _ => Ending::Completed { exit_code: None },
    }
}

fn link(file: &Path) -> ResourceLink {
    let mut uri = "file://".to_owned();
    for &byte in file.as_os_str().as_bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            uri.push(byte.into());
        } else {
            let _ = write!(uri, "%{byte:02X}");
        }
    }
    ResourceLink::new(file.file_name().unwrap_or_default().to_string_lossy(), uri)
}
