//! Choosing an agent by what the command line says of it.

use anyhow::{Context, bail, ensure};
use berth_client::{Agent, AgentId, AgentRuntime, Client, CreateAgent, ProjectId};

use super::terminal;

/// The agent with this name or id, the only one of this runtime, or the only one of all. With a
/// runtime, one that is missing is created.
pub async fn choose(
    client: &Client,
    project: &ProjectId,
    name: Option<&str>,
    runtime: Option<AgentRuntime>,
) -> anyhow::Result<Agent> {
    let agents = client.agents(project).await?.items;
    if let Some(agent) = among(&agents, name, runtime)? {
        return Ok(agent.clone());
    }
    let runtime = match (name, runtime) {
        (_, Some(runtime)) if name.is_none_or(|name| name.parse::<AgentId>().is_err()) => runtime,
        (Some(name), _) => bail!("the project has no agent {name:?}; it has {:?}", names(&agents)),
        (None, _) => bail!("the project has no agent yet; --runtime creates one"),
    };
    let wanted = CreateAgent::new(name.map_or_else(|| runtime.to_string(), str::to_owned), runtime);
    match client.create_agent(project, &wanted).await {
        Ok(agent) => {
            terminal::note(format_args!("created the {runtime} agent {:?}", agent.name));
            Ok(agent)
        }
        // Another command may have been quicker.
        Err(error) if error.problem().is_some_and(|problem| problem.code == "agent_name_taken") => {
            let agents = client.agents(project).await?.items;
            among(&agents, Some(&wanted.name), Some(runtime))?.cloned().context(error)
        }
        Err(error) => Err(error.into()),
    }
}

fn among<'a>(
    agents: &'a [Agent],
    name: Option<&str>,
    runtime: Option<AgentRuntime>,
) -> anyhow::Result<Option<&'a Agent>> {
    let fits = |agent: &&Agent| runtime.is_none_or(|runtime| agent.runtime == runtime);
    let Some(name) = name else {
        let fitting: Vec<_> = agents.iter().filter(fits).collect();
        ensure!(fitting.len() < 2, "--agent must say which of these agents: {:?}", names(fitting));
        return Ok(fitting.first().copied());
    };
    let by_id = agents.iter().find(|agent| agent.id.as_str() == name);
    match by_id.or_else(|| agents.iter().find(|agent| agent.name == name)) {
        Some(agent) if !fits(&agent) => bail!(
            "the agent {:?} has the runtime {}; leave out --runtime, or give --agent a new name",
            agent.name,
            agent.runtime
        ),
        found => Ok(found),
    }
}

fn names<'a>(agents: impl IntoIterator<Item = &'a Agent>) -> Vec<&'a str> {
    agents.into_iter().map(|agent| agent.name.as_str()).collect()
}
