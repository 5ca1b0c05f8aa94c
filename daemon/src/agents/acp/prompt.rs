//! One prompt, from sending it to the agent's answer.

use std::{fmt::Write, os::unix::ffi::OsStrExt, path::Path, time::Duration};

use agent_client_protocol::{
    Error, JsonRpcMessage,
    v1::schema::{
        ContentBlock, ContentChunk, Meta, PermissionOptionId, PermissionOptionKind, PromptRequest,
        PromptResponse, RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
        ResourceLink, SelectedPermissionOutcome, SessionId, SessionNotification, SessionUpdate, StopReason,
        TextContent, ToolCallId,
    },
};
use berth_protocol::{api::Fault, work::Ending};
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Trouble,
    calls::{Asked, Calls, MAX_ID_BYTES},
    edits::{Footprint, notice},
    peer::{Incoming, Peer, read_answer},
    presets,
};
use crate::agents::{Site, Turn};

const MAX_WAITING_PERMISSIONS: usize = 32;
/// Of edits that were not asked for and are being reserved. Further ones are not.
const MAX_CLAIMS: usize = 32;
/// How long they may hold up the end of the request.
const CLAIM_LIMIT: Duration = Duration::from_secs(5);

/// A permission request of the agent's, and its two answers that hold for this once only.
struct Question {
    id: Value,
    call: ToolCallId,
    allow: Option<PermissionOptionId>,
    reject: Option<PermissionOptionId>,
}

enum Verdict {
    Allowed,
    /// An edit, whose files are now the agent's.
    Reserved {
        files: Footprint,
        waited: bool,
    },
    /// By a rule or an admin.
    Denied,
    /// An edit that they allowed.
    Refused(Fault),
}

pub async fn run(
    peer: &mut Peer,
    id: &SessionId,
    site: &dyn Site,
    turn: &Turn,
    calls: &mut Calls<'_>,
    is_first: bool,
) -> Result<Ending, Trouble> {
    let mut blocks = vec![ContentBlock::Text(TextContent::new(&turn.job().prompt))];
    blocks.extend(turn.attachments().iter().map(|file| ContentBlock::ResourceLink(link(file))));
    blocks
        .extend(turn.briefing().filter(|_| is_first).map(|text| ContentBlock::Text(TextContent::new(text))));
    let request = PromptRequest::new(id.clone(), blocks);
    peer.request(&request);

    let (mut waiting, mut claims) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut denial, mut message) = (None, None);
    loop {
        let incoming = tokio::select! {
            biased;
            Some((question, verdict)) = waiting.next() => {
                denial = answer(peer, turn, calls, question, verdict).or(denial);
                continue;
            }
            Some(()) = claims.next() => continue,
            incoming = peer.next() => incoming?,
        };
        match incoming {
            Incoming::Answer(answer) => {
                let answer: PromptResponse = read_answer(request.method(), answer)?;
                drop(waiting);
                let _ = timeout(CLAIM_LIMIT, claims.count()).await;
                return Ok(ending(answer.stop_reason, denial));
            }
            Incoming::Notification { method, params } if SessionNotification::matches_method(&method) => {
                // One that cannot be read may be of a later version of the protocol.
                let Ok(told) = serde_json::from_value::<SessionNotification>(params) else { continue };
                let unasked = match told.update {
                    SessionUpdate::AgentMessageChunk(ContentChunk {
                        content: ContentBlock::Text(piece),
                        message_id,
                        ..
                    }) => {
                        if message.replace(message_id.clone()).is_some_and(|earlier| earlier != message_id) {
                            turn.say("\n\n");
                        }
                        turn.say(&piece.text);
                        None
                    }
                    SessionUpdate::ToolCall(call) => calls.update(call.into())?,
                    SessionUpdate::ToolCallUpdate(update) => calls.update(update)?,
                    _ => None,
                };
                if let Some(files) = unasked.filter(|_| claims.len() < MAX_CLAIMS) {
                    claims.push(claim(site, turn, files));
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
                let for_reserving = site.reserver().is_some()
                    && presets::is_for_reserving(turn.job().runtime, &asked.tool_call);
                let asked = calls.permission(asked.tool_call)?;
                if for_reserving && asked.edit.is_none() && question.allow.is_some() {
                    answer(peer, turn, calls, question, Verdict::Allowed);
                } else {
                    waiting.push(decide(site, turn, question, asked));
                }
            }
            Incoming::Request { id, .. } => peer.refuse(id, Error::method_not_found()),
        }
    }
}

/// The agent waits for this before it acts, so here an edit's paths are known before it happens.
async fn decide(
    site: &dyn Site,
    turn: &Turn,
    question: Question,
    Asked { permission, command, edit }: Asked,
) -> (Question, Verdict) {
    if question.allow.is_none() {
        let detail = format!(
            "`{}` was denied: the agent offered no way to allow it only once, and would not have asked again.",
            permission.title
        );
        notice(turn, "permission_unanswerable", detail);
        return (question, Verdict::Denied);
    }
    let verdict = match (site.permit(turn, permission, command.as_deref()).await, edit) {
        (false, _) => Verdict::Denied,
        (true, None) => Verdict::Allowed,
        (true, Some(files)) => match files.reserve(site, turn, true).await {
            Ok(waited) => Verdict::Reserved { files, waited },
            Err(fault) => Verdict::Refused(fault),
        },
    };
    (question, verdict)
}

/// An edit that was not asked for cannot be stopped, but others can be kept from its files.
async fn claim(site: &dyn Site, turn: &Turn, files: Footprint) {
    if let Err(fault) = files.reserve(site, turn, false).await {
        notice(turn, "edit_unreserved", format!("The agent edits without asking, and unreserved. {fault}"));
    }
}

/// Unless the answer is yes, gives why the request fails if the agent stops at it.
fn answer(
    peer: &mut Peer,
    turn: &Turn,
    calls: &mut Calls,
    question: Question,
    verdict: Verdict,
) -> Option<Fault> {
    let outcome = |option: Option<PermissionOptionId>| {
        RequestPermissionResponse::new(option.map_or(RequestPermissionOutcome::Cancelled, |option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option))
        }))
    };
    match verdict {
        Verdict::Allowed => {
            peer.answer(question.id, outcome(question.allow));
            None
        }
        Verdict::Reserved { files, waited } => {
            let verdict =
                calls.knowledge.check(&files, waited).map_or_else(Verdict::Refused, |()| Verdict::Allowed);
            answer(peer, turn, calls, question, verdict)
        }
        Verdict::Denied => {
            calls.deny(&question.call);
            peer.answer(question.id, outcome(question.reject));
            let detail = "The agent stopped when it was denied a permission. Tell it in a new request what to do instead.";
            Some(Fault::new("permission_denied", detail))
        }
        Verdict::Refused(fault) => {
            calls.deny(&question.call);
            let detail = format!("The edit was refused. {fault}");
            notice(turn, "edit_refused", detail.clone());
            // The protocol's own refusal has no place for a reason.
            if presets::passes_errors_on(turn.job().runtime) {
                peer.refuse(question.id, Error::new(Error::internal_error().code, &detail));
            } else {
                let meta = Meta::from_iter([("berth".to_owned(), json!(fault))]);
                peer.answer(question.id, outcome(question.reject).meta(meta));
            }
            Some(Fault::new("edit_refused", detail))
        }
    }
}

fn ending(reason: StopReason, denial: Option<Fault>) -> Ending {
    match reason {
        // Codex does this, where others tell the model and go on.
        StopReason::Cancelled if let Some(fault) = denial => Ending::Failed { fault, exit_code: None },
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
