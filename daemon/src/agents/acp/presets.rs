//! What Berth knows of Claude Code, Codex and Gemini CLI.

use std::{collections::BTreeMap, path::Path};

use agent_client_protocol::v1::schema::{Meta, ToolCallUpdate, ToolCallUpdateFields};
use berth_protocol::{api::AgentRuntime, work::Job};
use serde_json::json;

/// What `berthd mcp` is called, and its tools.
pub const MCP_SERVER: &str = "berth";
pub const MCP_TOOLS: [&str; 3] = ["reserve", "release", "reservations"];

pub struct Preset {
    pub runtime: AgentRuntime,
    pub command: &'static [&'static str],
    /// On npm.
    pub package: &'static str,
    /// The session mode in which it asks for permission.
    pub mode: &'static str,
    /// The variable that holds its key.
    pub credential: &'static str,
    /// What to run in a terminal to log in.
    pub login: &'static str,
    /// Where that keeps the login, in the home.
    pub login_files: &'static [&'static str],
}

pub const PRESETS: [Preset; 3] = [
    Preset {
        runtime: AgentRuntime::ClaudeCode,
        command: &["claude-agent-acp"],
        package: "@agentclientprotocol/claude-agent-acp",
        mode: "default",
        credential: "ANTHROPIC_API_KEY",
        login: "claude auth login",
        login_files: &[".claude/.credentials.json"],
    },
    Preset {
        runtime: AgentRuntime::Codex,
        command: &["codex-acp"],
        package: "@agentclientprotocol/codex-acp",
        mode: "read-only",
        credential: "OPENAI_API_KEY",
        login: "codex login --device-auth",
        login_files: &[".codex/auth.json"],
    },
    Preset {
        runtime: AgentRuntime::Gemini,
        command: &["gemini", "--acp"],
        package: "@google/gemini-cli",
        mode: "default",
        credential: "GEMINI_API_KEY",
        login: "NO_BROWSER=1 gemini",
        login_files: &[".gemini/oauth_creds.json"],
    },
];

/// Codex's sandbox needs mounts, which Landlock and a restricted Pod both forbid.
const CODEX_INSTRUCTIONS: &str = "Your command sandbox cannot start in this machine, which is itself a sandbox. \
    Run every command with `sandbox_permissions` set to `require_escalated` and a short justification.";

pub fn of(runtime: AgentRuntime) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.runtime == runtime)
}

/// The agent's own, or else its preset's.
pub fn command(job: &Job) -> Vec<String> {
    let own = of(job.runtime).map_or(&[][..], |preset| preset.command);
    job.command.clone().unwrap_or_else(|| own.iter().map(|&word| word.to_owned()).collect())
}

/// Has Claude Code use the tools for reserving without asking.
pub fn session_meta(runtime: AgentRuntime) -> Option<Meta> {
    let tools = MCP_TOOLS.map(|tool| format!("mcp__{MCP_SERVER}__{tool}"));
    let options = json!({ "options": { "allowedTools": tools } });
    (runtime == AgentRuntime::ClaudeCode).then(|| Meta::from_iter([("claudeCode".to_owned(), options)]))
}

/// Whether Gemini CLI asks for one of those tools. It names the server itself, in a field that no model fills.
pub fn is_for_reserving(runtime: AgentRuntime, call: &ToolCallUpdate) -> bool {
    let Some(meta) = call.meta.as_ref().and_then(|meta| meta.get("gemini-cli")) else { return false };
    runtime == AgentRuntime::Gemini
        && meta["mcp"]["server_name"] == MCP_SERVER
        && MCP_TOOLS.iter().any(|tool| meta["mcp"]["tool_name"] == *tool)
}

/// Whether the call is of a tool that replaces a piece of text in the file as it is by then, if this says.
pub fn replaces_text(runtime: AgentRuntime, call: &ToolCallUpdateFields) -> Option<bool> {
    match runtime {
        AgentRuntime::ClaudeCode => {
            Some(call.raw_input.as_ref()?["old_string"].as_str().is_some_and(|old| !old.is_empty()))
        }
        // It sends no input, and its diff is of whole files for either tool.
        AgentRuntime::Gemini => call.title.as_ref().map(|title| {
            title.contains(" => ") && !title.starts_with("Writing to ") && !title.starts_with("Create ")
        }),
        _ => None,
    }
}

/// Whether a diff with this `_meta` is a hunk that is applied to the file as it is by then.
pub fn is_hunk(runtime: AgentRuntime, meta: Option<&Meta>) -> bool {
    runtime == AgentRuntime::Codex && meta.and_then(|meta| meta.get("kind")).is_some_and(|it| it == "update")
}

/// Whether an error in answer to a permission request stops the tool, and reaches the model with its message.
/// Gemini CLI would tell it `[object Object]`.
pub fn passes_errors_on(runtime: AgentRuntime) -> bool {
    runtime == AgentRuntime::ClaudeCode
}

/// How an agent's process is started. A request that differs in this needs a new one.
#[derive(PartialEq)]
pub struct Launch {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Launch {
    pub fn of(job: &Job, attachments: &Path) -> Self {
        let mut command = command(job);
        let mut env = job.env.clone();
        let mut default = |name: &str, value: &str| {
            env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        };
        match job.runtime {
            // After each request it would pay the model to guess the next, which nobody sees.
            AgentRuntime::ClaudeCode => default("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false"),
            AgentRuntime::Codex => {
                // A snapshot of the shell would write the credentials into the home.
                let mut config = json!({
                    "developer_instructions": CODEX_INSTRUCTIONS,
                    "features": { "shell_snapshot": false },
                });
                // Its own provider takes a key only by a login, which keeps it on disk for good.
                if job.env.contains_key("OPENAI_API_KEY") && !job.env.contains_key("CODEX_CONFIG") {
                    let url =
                        job.env.get("OPENAI_BASE_URL").map_or("https://api.openai.com/v1", String::as_str);
                    config["model_providers"] = json!({ "berth": {
                        "name": "OpenAI", "base_url": url, "env_key": "OPENAI_API_KEY", "wire_api": "responses",
                    }});
                    default("MODEL_PROVIDER", "berth");
                }
                default("CODEX_CONFIG", &config.to_string());
                default("INITIAL_AGENT_MODE", "read-only");
                default("NO_BROWSER", "1");
            }
            AgentRuntime::Gemini => {
                // Or it would ask before it opens an attachment, without saying which.
                if job.command.is_none() {
                    command.extend(["--include-directories".to_owned(), attachments.display().to_string()]);
                }
                // On a terminal of its own it wraps output at 80 columns, and a key in two pieces is not masked.
                default("GEMINI_PTY_INFO", "child_process");
                // It would start Node.js twice, to give it half of the host's memory.
                default("GEMINI_CLI_NO_RELAUNCH", "1");
                // It starts no MCP server in a directory that it does not trust.
                default("GEMINI_CLI_TRUST_WORKSPACE", "true");
                default("NO_BROWSER", "1");
            }
            _ => {}
        }
        Self { command, env }
    }
}
