//! `berthd mcp`: the commands as tools of the Model Context Protocol, on the standard streams.
//!
//! The agent starts it, so the daemon knows it as that agent's like any other of its processes.

use std::{path::Path, process::ExitCode};

use berth_protocol::machine::WORKSPACE;
use rmcp::{
    ServerHandler, ServiceExt, handler::server::wrapper::Parameters, schemars, tool, tool_handler,
    tool_router, transport::stdio,
};
use serde::Deserialize;
use tokio::runtime;
use tokio_util::sync::CancellationToken;

use super::{Refusal, caller, desk::Ask};

pub fn run() -> anyhow::Result<ExitCode> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async { anyhow::Ok(Tools.serve(stdio()).await?.waiting().await?) });
    // Dropping it would wait for a read of the input.
    runtime.shutdown_background();
    served.map(|_| ExitCode::SUCCESS)
}

#[derive(Clone)]
struct Tools;

// No field is an `Option`, whose schema some models' servers refuse.
#[derive(Deserialize, schemars::JsonSchema)]
struct Reserve {
    /// 1 to 100 files or directories, absolute or relative to /workspace. End a new directory with a slash.
    paths: Vec<String>,
    /// How long to queue if another holds them, up to 600. Many clients give a tool no more than 60.
    #[serde(default)]
    wait_seconds: u64,
    /// How long it lasts if no request is running, up to 86400.
    #[serde(default = "usual_ttl")]
    ttl_seconds: u64,
}

fn usual_ttl() -> u64 {
    berth_protocol::arbiter::DEFAULT_TTL_SECONDS
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Release {
    /// Ids of reservations, or paths in them. Each reservation goes with all of its paths.
    #[serde(default)]
    reservations: Vec<String>,
    /// Release all of yours instead.
    #[serde(default)]
    all: bool,
}

// Codex goes by the hints, and asks no permission for a tool that is neither destructive nor open.
#[tool_router]
impl Tools {
    #[tool(
        description = "Reserve files or directories so that no other agent or person edits them: all, or none. \
                       Do it before you read what you will rewrite, and before a command that writes files. \
                       They are yours until you release them or the request ends.",
        annotations(destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn reserve(&self, given: Parameters<Reserve>, stop: CancellationToken) -> Result<String, String> {
        let Reserve { paths, wait_seconds, ttl_seconds } = given.0;
        answer(caller::reserve(Path::new(WORKSPACE), &paths, Some(ttl_seconds), Some(wait_seconds)), stop)
            .await
    }

    #[tool(
        description = "Release reservations of yours that you are done with, so that others need not wait.",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn release(&self, given: Parameters<Release>, stop: CancellationToken) -> Result<String, String> {
        answer(caller::release(Path::new(WORKSPACE), &given.0.reservations, given.0.all), stop).await
    }

    #[tool(
        description = "List who holds which files of the workspace, and until when.",
        annotations(read_only_hint = true, open_world_hint = false)
    )]
    async fn reservations(&self, stop: CancellationToken) -> Result<String, String> {
        answer(Ok(Ask::List), stop).await
    }
}

#[tool_handler(
    name = "berth",
    instructions = "Other agents and people work in this workspace. Your edit tools reserve their files by \
                    themselves, and shell commands do not. Leave alone what another holds."
)]
impl ServerHandler for Tools {}

async fn answer(ask: Result<Ask, Refusal>, stop: CancellationToken) -> Result<String, String> {
    let calling = async {
        let ask = ask?;
        let words = caller::wording(&ask);
        Ok::<_, Refusal>(words(&caller::call(ask, |_| {}).await?))
    };
    let outcome = stop.run_until_cancelled(calling).await.ok_or("The call was cancelled.")?;
    outcome.map_err(|refusal| refusal.fault.to_string())
}
