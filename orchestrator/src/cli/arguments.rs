//! The commands and their flags. Those of the settings come from the table in `config`.

use std::{env, path::PathBuf};

use berth_client::{AgentRuntime, ApprovalId, Force, ProjectState, RequestId};
use clap::{
    Args, CommandFactory, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use clap_complete::Shell;

use crate::config::{self, Scope, parse};

/// Disposable machines for coding agents, whose work outlives them in a private repository
#[derive(Parser)]
#[command(name = "berth", version, after_help = "Try: berth run demo -- sh -c 'echo hi > hi.txt'")]
pub struct Arguments {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run the server
    Serve,
    /// Open a project, run a command in it, close it and print the receipt
    Run {
        #[command(flatten)]
        opening: Opening,
        #[command(flatten)]
        command: Command,
    },
    /// Give a project a machine, creating the project if it is new
    Open {
        #[command(flatten)]
        opening: Opening,
        /// Return without waiting for the machine
        #[arg(long)]
        no_wait: bool,
    },
    /// List the projects
    List {
        /// Only those in this state
        #[arg(long, value_parser = state())]
        state: Option<ProjectState>,
    },
    /// Show a project, and how much of its work is saved
    Status {
        /// The project's canvas id
        canvas: String,
    },
    /// Run a command in an open project
    Exec {
        /// The project's canvas id
        canvas: String,
        /// Set a variable for this command; NAME alone passes on your own
        #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
        env: Vec<Variable>,
        #[command(flatten)]
        command: Command,
    },
    /// Copy a file or a directory into or out of an open project's workspace
    Cp {
        /// A local path, CANVAS:PATH, or - for standard input; DIR/. is what the directory holds
        source: String,
        /// CANVAS:PATH, a local path, or - for standard output
        destination: String,
    },
    /// Open a terminal in an open project; Enter ~ . detaches
    Shell {
        /// The project's canvas id
        canvas: String,
        /// Open it as this agent and in its home, as for a vendor's own login
        #[arg(long, value_name = "NAME_OR_ID")]
        agent: Option<String>,
        /// Join this terminal, or return to it, instead of opening one
        #[arg(long, value_name = "ID", conflicts_with = "agent")]
        attach: Option<berth_client::TerminalId>,
    },
    /// Give an agent in an open project a request, and follow it to its end
    Ask(Asking),
    /// Allow or deny what an agent asks permission for
    Approve {
        /// The project's canvas id
        canvas: String,
        /// The approval's id, as `berth ask` and `berth events` print it
        approval: ApprovalId,
        /// Deny it instead
        #[arg(long)]
        deny: bool,
    },
    /// Print a project's timeline, oldest first
    Events {
        /// The project's canvas id
        canvas: String,
        /// Only the events of this request
        #[arg(long, value_name = "ID")]
        request: Option<RequestId>,
        /// Begin with the newest N, at most 500
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=500))]
        last: Option<u32>,
        /// Go on with new events as they happen; with --request, until that has ended
        #[arg(short, long)]
        follow: bool,
    },
    /// List a project's checkpoints, newest first, with what changed in each
    Checkpoints {
        /// The project's canvas id
        canvas: String,
        /// How many to list
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        limit: u32,
    },
    /// Make an open project's files what they were at a checkpoint, after checkpointing the present ones
    Restore {
        /// The project's canvas id
        canvas: String,
        /// The checkpoint's commit, or at least its first 7 digits
        #[arg(value_parser = abbreviation)]
        checkpoint: String,
    },
    /// Push a project's work a last time and destroy its machine
    Close {
        /// The project's canvas id
        canvas: String,
        /// Do not wait for the forge: keep_saved pushes the last checkpoint later, discard takes no last one
        #[arg(long, value_name = "HOW", value_parser = force())]
        force: Option<Force>,
        /// Return without waiting for the receipt
        #[arg(long)]
        no_wait: bool,
    },
    /// Move a project to a new repository, as when its own is deleted, public or archived
    Move {
        /// The project's canvas id
        canvas: String,
    },
    /// Refuse to open projects until `berth resume`, as in a long outage of the forge
    Pause {
        /// What to tell those who are refused
        #[arg(long)]
        note: Option<String>,
        /// Also free the machine of each blocked project that loses nothing by it
        #[arg(long)]
        free_blocked: bool,
    },
    /// End a pause
    Resume,
    /// Print links that sign a browser in to the dashboard and to the canvas
    Web,
    /// Check each prerequisite, and say how to mend it
    Doctor,
    /// Print a shell's completion script
    Completions { shell: Shell },
}

/// What a project is opened with. Each flag that is given changes the project for good.
#[derive(Args)]
pub struct Opening {
    /// The project's canvas id
    pub canvas: String,
    /// The project's name [default: its canvas id]
    #[arg(long)]
    pub name: Option<String>,
    /// The image of its next machine, by its name in the operator's catalogue
    // The id `image` is that of a setting, and would be read as one.
    #[arg(id = "catalogue_image", long = "image", value_name = "NAME")]
    pub image: Option<String>,
    /// The size of its next machine, by its name in the operator's catalogue
    #[arg(long, value_name = "NAME")]
    pub size: Option<String>,
    /// Set a variable for all of the project's commands; NAME alone passes on your own
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub env: Vec<Variable>,
    /// A shell command to run on each new machine, such as 'npm ci'
    #[arg(long, value_name = "SCRIPT")]
    pub setup: Option<String>,
    /// Carry this small file or directory, such as .env, from machine to machine without pushing it
    #[arg(long, value_name = "PATH")]
    pub keep: Vec<String>,
    /// Start a new project from this existing repository
    #[arg(long, value_name = "OWNER/NAME")]
    pub repository: Option<String>,
    /// The branch of that repository to work on [default: one of Berth's]
    #[arg(long, requires = "repository")]
    pub branch: Option<String>,
    /// Close after this long without activity, or never
    #[arg(long = "idle-timeout", value_name = "DURATION", value_parser = limit_seconds)]
    pub idle_timeout_seconds: Option<u64>,
    /// Close this long after opening, or never
    #[arg(long = "max-lifetime", value_name = "DURATION", value_parser = limit_seconds)]
    pub max_lifetime_seconds: Option<u64>,
}

#[derive(Args)]
pub struct Command {
    /// The directory to run in [default: /workspace]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<String>,
    /// Kill the command after this long [default: 1h]
    #[arg(long = "timeout", value_name = "DURATION", value_parser = seconds)]
    pub timeout_seconds: Option<u64>,
    /// Wait for standard input to end, however long it is silent
    #[arg(short = 'i', long)]
    pub stdin: bool,
    /// Leave standard input unread
    #[arg(short = 'n', long, conflicts_with = "stdin")]
    pub no_stdin: bool,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub argv: Vec<String>,
}

#[derive(Args)]
pub struct Asking {
    /// The project's canvas id
    pub canvas: String,
    /// The agent to ask [default: the only one]
    #[arg(long, value_name = "NAME_OR_ID")]
    pub agent: Option<String>,
    /// Ask an agent of this runtime, and create it if it is missing
    // The id `runtime` is that of a setting, and would be read as one.
    #[arg(id = "agent_runtime", long = "runtime", value_name = "RUNTIME", value_parser = runtime())]
    pub runtime: Option<AgentRuntime>,
    /// Send this file with the prompt; up to 16, of 8 MiB together
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
    /// Fail the request after it has run for this long [default: 6h]
    #[arg(long = "timeout", value_name = "DURATION", value_parser = seconds)]
    pub timeout_seconds: Option<u64>,
    /// Print the request's id as soon as it is queued, and return
    #[arg(long)]
    pub no_wait: bool,
    /// The prompt, whose words are joined with spaces; - reads it from standard input
    #[arg(required = true)]
    pub prompt: Vec<String>,
}

pub type Variable = (String, String);

pub fn command() -> clap::Command {
    Arguments::command().args(config::flags(Scope::Everywhere)).mut_subcommands(|action| {
        match action.get_name() {
            "serve" | "doctor" => action.args(config::flags(Scope::Server)),
            "completions" => action,
            _ => action.args(config::flags(Scope::Client)),
        }
    })
}

fn variable(text: &str) -> Result<Variable, String> {
    match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => match env::var(text) {
            Ok(value) => Ok((text.to_owned(), value)),
            Err(_) => Err("no such variable is set here as text; export it, or write NAME=VALUE".to_owned()),
        },
    }
}

/// The API counts in whole seconds, and rounding down could turn a short limit into none.
fn seconds(text: &str) -> Result<u64, String> {
    parse::duration(text).map(|length| length.as_secs() + u64::from(length.subsec_nanos() > 0))
}

fn limit_seconds(text: &str) -> Result<u64, String> {
    parse::limit(text)?.map_or(Ok(0), |_| seconds(text))
}

fn abbreviation(text: &str) -> Result<String, &'static str> {
    match (7..=40).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err("give 7 to 40 digits of a commit that `berth checkpoints` lists"),
    }
}

fn state() -> impl TypedValueParser<Value = ProjectState> {
    PossibleValuesParser::new(ProjectState::ALL.iter().map(|state| state.as_str()))
        .try_map(|word| ProjectState::named(&word).ok_or("not a state"))
}

/// Not `acp`, which needs a command.
fn runtime() -> impl TypedValueParser<Value = AgentRuntime> {
    PossibleValuesParser::new(["shell", "claude_code", "codex", "gemini"]).try_map(|word| word.parse())
}

fn force() -> impl TypedValueParser<Value = Force> {
    PossibleValuesParser::new(["keep_saved", "discard"]).try_map(|word| serde_json::from_value(word.into()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_flag_of_a_command_collides_with_that_of_a_setting() {
        super::command().debug_assert();
    }
}
