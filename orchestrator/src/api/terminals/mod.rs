//! Terminals. They live in the machine's daemon, so every call here is a question to it.

pub mod attach;

use std::{io, time::Duration};

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    MachineId, ProjectId, TerminalId,
    api::{CreateTerminal, Fault, Page, Terminal},
    terminal::{Call, MAX_SIDE, MAX_TERMINALS, Open, Reply, Size},
    tunnel::ToDaemon,
};
use berth_tunnel::Stream;
use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    Api, Shared,
    access::{Caller, Working},
    extract::{Body, Nothing, Part, Query},
    paging::{self, Listed, Paging},
    problem::ApiError,
    validate,
};
use crate::{gateway::bounded_fault, random};

const REPLY_LIMIT: Duration = Duration::from_secs(60);

/// Open a terminal in the machine
///
/// It runs until its program ends, it is deleted or the machine goes, with or without a viewer.
#[utoipa::path(post, path = "/v1/projects/{id}/terminals", tag = "machine",
    params(("id" = ProjectId, Path), ("Idempotency-Key" = Option<String>, Header)),
    request_body = CreateTerminal,
    responses((status = 201, description = "Its program has started.", body = Terminal)))]
pub async fn create_terminal(
    State(api): Shared,
    Working(id): Working,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateTerminal>,
) -> Result<(StatusCode, Json<Terminal>), ApiError> {
    let size = size(request.columns.unwrap_or(80), request.rows.unwrap_or(24))?;
    if let Some(command) = &request.command {
        validate::command("command", command)?;
    }
    if let Some(agent) = &request.agent_id {
        let detail = "The project has no such agent. GET /v1/projects/{id}/agents lists those that it has.";
        let agent = api.store.agent(&id, agent).await?;
        let agent = agent.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "agent_not_found", detail))?;
        if agent.machine_id.is_some() {
            let detail = "The agent works on a paired machine, which has no terminals.";
            return Err(ApiError::new(StatusCode::CONFLICT, "machine_is_paired", detail));
        }
    }
    api.note_activity(&id).await;
    let (project, machine) = api.await_able_machine(&id).await?;
    let made = TerminalId::from_bytes(random::bytes());
    let CreateTerminal { agent_id: agent, command, .. } = request;
    let open = Open { id: made.clone(), generation: project.generation, agent, command, size };
    match ask(&api, &machine, Call::Open(open)).await?.0 {
        Reply::Opened { terminal } if terminal.id == made => {
            caller.made(made.as_str());
            Ok((StatusCode::CREATED, Json(terminal)))
        }
        _ => Err(no_answer()),
    }
}

/// List the machine's terminals, oldest first
///
/// One whose program has ended stays for ten minutes.
#[utoipa::path(get, path = "/v1/projects/{id}/terminals", tag = "machine",
    params(("id" = ProjectId, Path), Paging),
    responses((status = 200, description = "A page of terminals.", body = Page<Terminal>)))]
pub async fn list_terminals(
    State(api): Shared,
    Working(id): Working,
    Query(paging): Query<Paging>,
) -> Listed<Terminal> {
    let slice = paging::slice(paging.cursor, paging.limit)?;
    let mut terminals = all(&api, &id).await?;
    terminals.sort_by(|a, b| place(a).cmp(&place(b)));
    if let Some((time, last)) = &slice.cursor {
        terminals.retain(|terminal| place(terminal) > (*time, last.as_str()));
    }
    Ok(paging::page(terminals, &slice, place))
}

/// Show a terminal
#[utoipa::path(get, path = "/v1/projects/{id}/terminals/{terminal}", tag = "machine",
    params(("id" = ProjectId, Path), ("terminal" = TerminalId, Path)),
    responses((status = 200, description = "The terminal.", body = Terminal)))]
pub async fn get_terminal(
    State(api): Shared,
    Working(id): Working,
    Part(terminal): Part,
    _: Query<Nothing>,
) -> Result<Json<Terminal>, ApiError> {
    let wanted = named(&terminal)?;
    let found = all(&api, &id).await?.into_iter().find(|terminal| terminal.id == wanted);
    found.map(Json).ok_or_else(no_such_terminal)
}

/// End a terminal and forget it
///
/// If its program still runs, every process of its session gets SIGHUP, and SIGKILL two seconds later.
#[utoipa::path(delete, path = "/v1/projects/{id}/terminals/{terminal}", tag = "machine",
    params(("id" = ProjectId, Path), ("terminal" = TerminalId, Path)),
    responses((status = 204, description = "Its session has ended.")))]
pub async fn delete_terminal(
    State(api): Shared,
    Working(id): Working,
    Part(terminal): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    let call = Call::Delete { id: named(&terminal)? };
    let (_, machine) = api.await_able_machine(&id).await?;
    match ask(&api, &machine, call).await?.0 {
        Reply::Deleted => Ok(StatusCode::NO_CONTENT),
        _ => Err(no_answer()),
    }
}

async fn all(api: &Api, id: &ProjectId) -> Result<Vec<Terminal>, ApiError> {
    let (_, machine) = api.await_able_machine(id).await?;
    match ask(api, &machine, Call::List).await?.0 {
        Reply::Listed { terminals } if terminals.len() <= MAX_TERMINALS => Ok(terminals),
        _ => Err(no_answer()),
    }
}

async fn ask(api: &Api, machine: &MachineId, call: Call) -> Result<(Reply, Stream), ApiError> {
    let asking = async {
        let mut stream = api.links.call(machine, &ToDaemon::Terminal(call)).await?;
        io::Result::Ok((stream.receive().await?, stream))
    };
    match timeout(REPLY_LIMIT, asking).await {
        Ok(Ok((Reply::Refused { fault }, _))) => Err(refusal(fault)),
        Ok(Ok(answer)) => Ok(answer),
        _ => Err(no_answer()),
    }
}

fn refusal(fault: Fault) -> ApiError {
    let status = match fault.code.as_str() {
        "terminal_not_found" => return no_such_terminal(),
        "invalid_command" | "invalid_offset" => StatusCode::BAD_REQUEST,
        "too_many_terminals" | "too_many_viewers" => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::CONFLICT,
    };
    ApiError::of_fault(status, bounded_fault(fault))
}

fn size(columns: u16, rows: u16) -> Result<Size, ApiError> {
    validate::within("columns", columns.into(), 1..=MAX_SIDE.into())?;
    validate::within("rows", rows.into(), 1..=MAX_SIDE.into())?;
    Ok(Size { columns, rows })
}

/// A cursor counts in milliseconds.
fn place(terminal: &Terminal) -> (Timestamp, &str) {
    let time = Timestamp::from_millisecond(terminal.created_at.as_millisecond());
    (time.unwrap_or(terminal.created_at), terminal.id.as_str())
}

fn named(text: &str) -> Result<TerminalId, ApiError> {
    text.parse().map_err(|_| no_such_terminal())
}

fn no_such_terminal() -> ApiError {
    let detail = "The machine has no such terminal. One ends with its machine or that machine's daemon, and is \
                  forgotten ten minutes after its program ends. Open another.";
    ApiError::new(StatusCode::NOT_FOUND, "terminal_not_found", detail)
}

fn no_answer() -> ApiError {
    ApiError::machine_unreachable("The machine did not answer. Try again when `machine.connected` is true.")
}
