//! Defining a project's agents.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    AgentId,
    api::{Agent, AgentRuntime, AgentState, CreateAgent, Page, Role, Rule, RuleAction, UpdateAgent},
    redact::redact,
    rules,
    work::MAX_AGENTS,
};

use super::{
    Shared,
    access::{Caller, Viewing, Working},
    extract::{Body, Nothing, Part, Query},
    paging::{self, Listed, Paging},
    problem::ApiError,
    validate,
};
use crate::{
    clock, random,
    store::{Declined, Definition, MOST_OPEN_REQUESTS, MOST_REQUEST_BYTES},
};

const LONGEST_NAME: usize = 100;
const MOST_RULES: usize = 100;
const LONGEST_CONDITION: usize = 256;
const LARGEST_COMMAND: usize = 8 << 10;

/// Define an agent
///
/// It needs no machine, and installs and starts nothing. Only an admin may give a rule that allows.
/// A paired machine serves the project of its first agent, and never another.
#[utoipa::path(post, path = "/v1/projects/{id}/agents", tag = "agents", request_body = CreateAgent,
    params(("id" = String, Path), ("Idempotency-Key" = Option<String>, Header,
        description = "For a day, repeating the request with this key gives the same agent.")),
    responses((status = 201, description = "The agent.", body = Agent)))]
pub async fn create_agent(
    State(api): Shared,
    Working(id): Working,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreateAgent>,
) -> Result<(StatusCode, Json<Agent>), ApiError> {
    let CreateAgent { name, runtime, command, rules, machine_id, .. } = request;
    let rules = rules.unwrap_or_default();
    validate::label("name", &name, LONGEST_NAME)?;
    if machine_id.is_some() {
        caller.beyond_project()?;
    }
    check_runtime(runtime, command.as_deref(), machine_id.is_some())?;
    check_rules(&rules)?;
    if rules.iter().any(|rule| rule.action == RuleAction::Allow) {
        caller.act_in(&id, Role::Admin).await?;
    }
    let spec = api.project(&id).await?.spec;
    if spec.paired_only && machine_id.is_none() {
        return Err(ApiError::invalid("The project has `cloud: false`, so an agent needs a `machine_id`."));
    }
    let secrets = spec.credentials.secrets();
    let shown = Agent {
        id: AgentId::from_bytes(random::bytes()),
        name,
        runtime,
        command: command.as_ref().map(|words| words.iter().map(|word| redact(word, &secrets)).collect()),
        rules,
        machine_id,
        state: AgentState::Idle,
        created_by: caller.actor(),
        created_at: clock::now(),
    };
    let agent = api.store.add_agent(&id, Definition { shown, command }).await??;
    caller.made(agent.id.as_str());
    agent.machine_id.iter().for_each(|machine| api.signals.claimed(machine));
    api.signals.happened(&id);
    Ok((StatusCode::CREATED, Json(agent)))
}

/// List a project's agents, oldest first
#[utoipa::path(get, path = "/v1/projects/{id}/agents", tag = "agents", params(("id" = String, Path), Paging),
    responses((status = 200, description = "A page of agents.", body = Page<Agent>)))]
pub async fn list_agents(
    State(api): Shared,
    Viewing(id): Viewing,
    Query(paging): Query<Paging>,
) -> Listed<Agent> {
    let slice = paging::slice(paging.cursor, paging.limit)?;
    let mut agents = api.store.agents(&id).await?;
    agents.retain(|agent| slice.cursor.as_ref().is_none_or(|(time, _)| agent.created_at > *time));
    Ok(paging::page(agents, &slice, |agent| (agent.created_at, agent.id.as_str())))
}

/// Read an agent
#[utoipa::path(get, path = "/v1/projects/{id}/agents/{agent}", tag = "agents",
    params(("id" = String, Path), ("agent" = String, Path)),
    responses((status = 200, description = "The agent.", body = Agent)))]
pub async fn get_agent(
    State(api): Shared,
    Viewing(id): Viewing,
    Part(agent): Part,
    _: Query<Nothing>,
) -> Result<Json<Agent>, ApiError> {
    Ok(Json(api.store.agent(&id, &agent_id(&agent)?).await?.ok_or(Declined::NoSuchAgent)?))
}

/// Rename an agent, or replace its rules
///
/// Only an admin may give `rules`.
#[utoipa::path(patch, path = "/v1/projects/{id}/agents/{agent}", tag = "agents", request_body = UpdateAgent,
    params(("id" = String, Path), ("agent" = String, Path)),
    responses((status = 200, description = "The agent.", body = Agent)))]
pub async fn update_agent(
    State(api): Shared,
    Working(id): Working,
    caller: Caller,
    Part(agent): Part,
    _: Query<Nothing>,
    Body(update): Body<UpdateAgent>,
) -> Result<Json<Agent>, ApiError> {
    if let Some(name) = &update.name {
        validate::label("name", name, LONGEST_NAME)?;
    }
    if let Some(rules) = &update.rules {
        caller.act_in(&id, Role::Admin).await?;
        check_rules(rules)?;
    }
    let agent = api.store.update_agent(&id, &agent_id(&agent)?, update, clock::now()).await??;
    api.signals.happened(&id);
    Ok(Json(agent))
}

/// Delete an agent
///
/// Its open requests are cancelled and its home is removed. Its past requests stay.
#[utoipa::path(delete, path = "/v1/projects/{id}/agents/{agent}", tag = "agents",
    params(("id" = String, Path), ("agent" = String, Path)),
    responses((status = 204, description = "It is deleted.")))]
pub async fn delete_agent(
    State(api): Shared,
    Working(id): Working,
    Part(agent): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    if !api.store.delete_agent(&id, &agent_id(&agent)?, clock::now()).await? {
        return Err(Declined::NoSuchAgent.into());
    }
    api.signals.happened(&id);
    Ok(StatusCode::NO_CONTENT)
}

fn agent_id(text: &str) -> Result<AgentId, Declined> {
    text.parse().map_err(|_| Declined::NoSuchAgent)
}

fn check_runtime(runtime: AgentRuntime, command: Option<&[String]>, paired: bool) -> Result<(), ApiError> {
    match (runtime, command) {
        (AgentRuntime::Unknown, _) => {
            Err(ApiError::invalid("`runtime` must be one of shell, acp, claude_code, codex, gemini."))
        }
        (AgentRuntime::Shell, Some(_)) => {
            Err(ApiError::invalid("A `shell` agent takes no `command`: each prompt is one."))
        }
        (_, Some(_)) if paired => Err(ApiError::invalid(
            "An agent on a paired machine takes no `command`: the machine's own configuration gives it.",
        )),
        (AgentRuntime::Acp, None) if !paired => {
            Err(ApiError::invalid("An `acp` agent needs a `command` that speaks the Agent Client Protocol."))
        }
        (_, Some(words)) if words.iter().map(|word| word.len() + 1).sum::<usize>() > LARGEST_COMMAND => {
            Err(ApiError::too_large(format!("`command` may have {LARGEST_COMMAND} bytes.")))
        }
        (_, Some(words)) => validate::command("command", words),
        (_, None) => Ok(()),
    }
}

fn check_rules(rules: &[Rule]) -> Result<(), ApiError> {
    if rules.len() > MOST_RULES {
        return Err(ApiError::too_large(format!(
            "`rules` has {} items, and may have {MOST_RULES}.",
            rules.len()
        )));
    }
    for (index, rule) in rules.iter().enumerate() {
        for (field, text) in [("path", &rule.path), ("command", &rule.command)] {
            let check = |text| validate::label(&format!("rules[{index}].{field}"), text, LONGEST_CONDITION);
            text.as_deref().map(check).transpose()?;
        }
        if let Some((field, why)) = rules::fault(rule) {
            return Err(ApiError::invalid(format!("`rules[{index}].{field}` {why}.")));
        }
    }
    Ok(())
}

impl From<Declined> for ApiError {
    fn from(declined: Declined) -> Self {
        let full = |code, detail: String, seconds| {
            Self::new(StatusCode::TOO_MANY_REQUESTS, code, detail)
                .retry_after(std::time::Duration::from_secs(seconds))
        };
        match declined {
            Declined::NoSuchAgent => Self::new(
                StatusCode::NOT_FOUND,
                "agent_not_found",
                "The project has no such agent. GET its /agents to list them.",
            ),
            Declined::NameTaken => Self::new(
                StatusCode::CONFLICT,
                "agent_name_taken",
                "Another agent of the project has that name. Choose another.",
            ),
            Declined::TooManyAgents => Self::new(
                StatusCode::CONFLICT,
                "too_many_agents",
                format!("A project may have {MAX_AGENTS} agents. Delete one first."),
            ),
            Declined::NotRunning => Self::new(
                StatusCode::CONFLICT,
                "project_not_running",
                "The project has no machine to use. Open it first.",
            ),
            Declined::QueueFull => full(
                "queue_full",
                format!(
                    "A project may have {MOST_OPEN_REQUESTS} requests that have not ended. Wait, or cancel some."
                ),
                5,
            ),
            Declined::StorageFull => full(
                "storage_full",
                format!(
                    "A project's prompts, attachments and events may take {} MiB. Attachments go when their request \
                     ends, and the rest after the operator's BERTH_TIMELINE_RETENTION.",
                    MOST_REQUEST_BYTES >> 20
                ),
                600,
            ),
            Declined::NoSuchMachine => Self::new(
                StatusCode::NOT_FOUND,
                "machine_not_found",
                "The project's owner has no such paired machine. GET /v1/machines?kind=paired lists them.",
            ),
            Declined::MachineOfAnother => Self::new(
                StatusCode::CONFLICT,
                "machine_in_use",
                "The machine serves another project. Pair that computer again, with `berthd pair --profile NAME`.",
            ),
            Declined::MachineNotApproved => Self::new(
                StatusCode::CONFLICT,
                "machine_not_approved",
                "The agent's machine awaits approval. Its owner confirms it in the web app, or with POST \
                 /v1/machines/ID/approve.",
            ),
            Declined::MachineRevoked => Self::new(
                StatusCode::CONFLICT,
                "machine_revoked",
                "The machine was revoked or deleted. Pair its computer again, and make a new agent there.",
            ),
            Declined::KeyReused => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "This Idempotency-Key was used for a different request. Use a new key.",
            ),
        }
    }
}
