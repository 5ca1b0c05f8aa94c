//! Giving agents requests, following them and cancelling them.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use berth_protocol::{
    AgentId, MachineId, ProjectId, RequestId,
    api::{Actor, Agent, AgentRequest, AgentRuntime, Attachment, CreateRequest, Page, RequestState},
    redact::redact,
    work::{MAX_ATTACHED_BYTES, MAX_ATTACHMENTS},
};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Viewing, Working},
    create::idempotency_key,
    extract::{Body, LargeBody, Nothing, Part, Query},
    paging::{self, Listed},
    problem::ApiError,
    validate,
    wait::Waiting,
};
use crate::{
    clock, random,
    store::{Declined, NewRequest, RequestFilter, Task},
};

const LARGEST_PROMPT: usize = 100 << 10;
const LONGEST_ATTACHMENT_NAME: usize = 255;
const DEFAULT_TIMEOUT_SECONDS: u64 = 6 * 3600;
const LONGEST_TIMEOUT_SECONDS: u64 = 24 * 3600;

type Answer = Result<(StatusCode, Json<AgentRequest>), ApiError>;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    agent_id: Option<AgentId>,
    state: Option<RequestState>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// Give an agent a request
///
/// An agent works on one at a time, in order, and none runs twice. `?wait=true` waits for its end.
#[utoipa::path(post, path = "/v1/projects/{id}/requests", tag = "agents", request_body = CreateRequest,
    params(("id" = String, Path), Waiting, ("Idempotency-Key" = Option<String>, Header,
        description = "For as long as the request is kept, repeating it with this key gives it as it is by then.")),
    responses((status = 201, description = "The request.", body = AgentRequest),
        (status = 202, description = "The wait is over, and the request has not ended.", body = AgentRequest)))]
pub async fn create_request(
    State(api): Shared,
    Working(id): Working,
    caller: Caller,
    headers: HeaderMap,
    Query(waiting): Query<Waiting>,
    LargeBody(asked): LargeBody<CreateRequest>,
) -> Answer {
    let (deadline, sender) = (waiting.deadline()?, caller.actor());
    // Kept with the request itself, so that no crash or long wait can part the two.
    let once = match idempotency_key(&headers)? {
        Some(key) => Some((digest(&(sender.kind, &sender.id, key))?, digest(&asked)?)),
        None => None,
    };
    let earlier = match &once {
        Some(once) => api.store.repeated_request(&id, once).await?,
        None => None,
    };
    let request = match earlier {
        Some(earlier) => earlier?,
        None => api.queue(&id, asked, sender, once).await?,
    };
    caller.made(request.id.as_str());
    match deadline {
        Some(deadline) => api.await_end(&id, &request.id, &caller, StatusCode::CREATED, deadline).await,
        None => Ok((StatusCode::CREATED, Json(request))),
    }
}

/// List a project's requests, oldest first
#[utoipa::path(get, path = "/v1/projects/{id}/requests", tag = "agents", params(("id" = String, Path), Listing),
    responses((status = 200, description = "A page of requests.", body = Page<AgentRequest>)))]
pub async fn list_requests(
    State(api): Shared,
    Viewing(id): Viewing,
    Query(listing): Query<Listing>,
) -> Listed<AgentRequest> {
    if listing.state == Some(RequestState::Unknown) {
        let states = "queued, awaiting_approval, running, completed, failed, cancelled";
        return Err(ApiError::invalid(format!("`state` must be one of {states}.")));
    }
    let slice = paging::slice(listing.cursor, listing.limit)?;
    let filter = RequestFilter { agent: listing.agent_id, state: listing.state };
    let requests = api.store.requests(&id, &filter, &slice).await?;
    Ok(paging::page(requests, &slice, |request| (request.created_at, request.id.as_str())))
}

/// Read a request
///
/// `?wait=true` waits for its end.
#[utoipa::path(get, path = "/v1/projects/{id}/requests/{request}", tag = "agents",
    params(("id" = String, Path), ("request" = String, Path), Waiting),
    responses((status = 200, description = "The request.", body = AgentRequest),
        (status = 202, description = "The wait is over, and the request has not ended.", body = AgentRequest)))]
pub async fn get_request(
    State(api): Shared,
    Viewing(id): Viewing,
    caller: Caller,
    Part(request): Part,
    Query(waiting): Query<Waiting>,
) -> Answer {
    api.show_request(&id, &request_id(&request)?, &caller, waiting.deadline()?).await
}

/// Cancel a request
///
/// One that is under way ends when its processes are stopped, or without the machine if that does not
/// answer. One that has ended stays as it is. `?wait=true` waits for its end.
#[utoipa::path(post, path = "/v1/projects/{id}/requests/{request}/cancel", tag = "agents",
    params(("id" = String, Path), ("request" = String, Path), Waiting),
    responses((status = 200, description = "The request.", body = AgentRequest),
        (status = 202, description = "The wait is over, and the request has not ended.", body = AgentRequest)))]
pub async fn cancel_request(
    State(api): Shared,
    Working(id): Working,
    caller: Caller,
    Part(request): Part,
    Query(waiting): Query<Waiting>,
    _: Body<Nothing>,
) -> Answer {
    let (request, deadline) = (request_id(&request)?, waiting.deadline()?);
    api.store.cancel_request(&id, &request, clock::now()).await?;
    api.signals.happened(&id);
    api.show_request(&id, &request, &caller, deadline).await
}

impl Api {
    async fn queue(
        &self,
        id: &ProjectId,
        asked: CreateRequest,
        sender: Actor,
        once: Option<(String, String)>,
    ) -> Result<AgentRequest, ApiError> {
        let CreateRequest { agent_id, prompt, attachments, timeout_seconds, .. } = asked;
        check_prompt(&prompt)?;
        let timeout_seconds = timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        validate::within("timeout_seconds", timeout_seconds, 1..=LONGEST_TIMEOUT_SECONDS)?;
        let (names, attachments) = decode(attachments.unwrap_or_default())?;
        let agent = self.store.agent(id, &agent_id).await?.ok_or(Declined::NoSuchAgent)?;
        // A paired machine may be asleep, and says for itself what it will not run.
        let project = if agent.machine_id.is_some() {
            self.project(id).await?
        } else {
            let (project, machine) = self.await_able_machine(id).await?;
            self.check_installed(&agent, &machine)?;
            project
        };
        let secrets = project.spec.credentials.secrets();
        let shown = AgentRequest {
            id: RequestId::from_bytes(random::bytes()),
            agent_id,
            prompt: redact(&prompt, &secrets),
            attachments: names.iter().map(|name| redact(name, &secrets)).collect(),
            state: RequestState::Queued,
            reason: None,
            exit_code: None,
            created_by: sender,
            created_at: clock::now(),
            started_at: None,
            ended_at: None,
        };
        // First, so that a close for idleness either is refused or has come before the request.
        self.store.touch(id, clock::now()).await?;
        let task = Task { prompt, timeout_seconds };
        let request = self.store.add_request(id, NewRequest { shown, task, attachments, once }).await??;
        self.signals.happened(id);
        Ok(request)
    }

    fn check_installed(&self, agent: &Agent, machine: &MachineId) -> Result<(), ApiError> {
        let contact = self.links.contact(machine);
        let Some(abilities) = contact.ready().and_then(|status| status.abilities.as_ref()) else {
            return Ok(());
        };
        let preset = agent.runtime != AgentRuntime::Shell && agent.command.is_none();
        if !preset || abilities.runtimes.iter().any(|found| found.runtime == agent.runtime) {
            return Ok(());
        }
        let detail = format!(
            "The machine has no program for the runtime `{}`; `machine.runtimes` lists those that it has. Use an \
             image that has it, or define the agent with a `command`.",
            agent.runtime
        );
        Err(ApiError::new(StatusCode::CONFLICT, "runtime_missing", detail))
    }

    async fn show_request(
        &self,
        id: &ProjectId,
        request: &RequestId,
        caller: &Caller,
        deadline: Option<Instant>,
    ) -> Answer {
        match deadline {
            Some(deadline) => self.await_end(id, request, caller, StatusCode::OK, deadline).await,
            None => Ok((
                StatusCode::OK,
                Json(self.store.request(id, request).await?.ok_or_else(no_such_request)?),
            )),
        }
    }

    async fn await_end(
        &self,
        id: &ProjectId,
        request: &RequestId,
        caller: &Caller,
        status: StatusCode,
        deadline: Instant,
    ) -> Answer {
        let mut watch = self.signals.watch(id);
        let mut ended = std::pin::pin!(caller.ended());
        loop {
            let request = self.store.request(id, request).await?.ok_or_else(no_such_request)?;
            if request.state.has_ended() {
                return Ok((status, Json(request)));
            }
            tokio::select! {
                () = watch.next() => continue,
                why = &mut ended => return Err(why.into()),
                () = tokio::time::sleep_until(deadline) => {}
                () = self.stopping.cancelled() => {}
            }
            return Ok((StatusCode::ACCEPTED, Json(request)));
        }
    }
}

fn check_prompt(prompt: &str) -> Result<(), ApiError> {
    if prompt.is_empty() {
        return Err(ApiError::invalid("`prompt` must not be empty."));
    }
    if prompt.contains('\0') {
        return Err(ApiError::invalid("`prompt` holds a NUL. Send binary data as an attachment."));
    }
    if prompt.len() > LARGEST_PROMPT {
        let size = prompt.len();
        return Err(ApiError::too_large(format!(
            "`prompt` has {size} bytes, and may have {LARGEST_PROMPT}. Send the rest as an attachment."
        )));
    }
    Ok(())
}

/// Their names and their contents.
fn decode(attachments: Vec<Attachment>) -> Result<(Vec<String>, Vec<Vec<u8>>), ApiError> {
    if attachments.len() > MAX_ATTACHMENTS {
        let count = attachments.len();
        return Err(ApiError::too_large(format!(
            "`attachments` has {count} items, and may have {MAX_ATTACHMENTS}."
        )));
    }
    let (mut names, mut contents) = (Vec::new(), Vec::new());
    for (index, Attachment { name, base64, .. }) in attachments.into_iter().enumerate() {
        let field = format!("attachments[{index}]");
        if name.len() > LONGEST_ATTACHMENT_NAME {
            return Err(ApiError::invalid(format!(
                "`{field}.name` may have {LONGEST_ATTACHMENT_NAME} bytes."
            )));
        }
        validate::label(&format!("{field}.name"), &name, LONGEST_ATTACHMENT_NAME)?;
        let wrong = |_| ApiError::invalid(format!("`{field}.base64` must be standard base64, on one line."));
        contents.push(STANDARD_PAD_INDIFFERENT.decode(base64).map_err(wrong)?);
        names.push(name);
    }
    match contents.iter().map(Vec::len).sum::<usize>() {
        ..=MAX_ATTACHED_BYTES => Ok((names, contents)),
        size => Err(ApiError::too_large(format!(
            "`attachments` have {size} bytes, and may have {MAX_ATTACHED_BYTES}. PUT a larger file in the workspace."
        ))),
    }
}

fn digest(value: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(hex::encode(Sha256::digest(serde_json::to_vec(value)?)))
}

fn request_id(text: &str) -> Result<RequestId, ApiError> {
    text.parse().map_err(|_| no_such_request())
}

fn no_such_request() -> ApiError {
    let detail = "The project has no such request, or no longer keeps it. GET its /requests to list them.";
    ApiError::new(StatusCode::NOT_FOUND, "request_not_found", detail)
}
