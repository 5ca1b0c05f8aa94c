//! The servers that these tests start.

use std::path::{Path, PathBuf};

use berth_client::{MachineId, Project, ProjectState};
use berth_harness::{
    checkout::Checkout,
    github::GitHub,
    process,
    scenarios::{Stage, machine},
    server::Server,
};

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");

/// The embedded default, but quicker to push.
pub async fn embedded(variables: &[(&str, &str)]) -> Server {
    on_forge(&[], variables).await
}

pub async fn on_forge(forge: &[(String, String)], variables: &[(&str, &str)]) -> Server {
    let forge = forge.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let all: Vec<_> = [("BERTH_PUSH_INTERVAL", "300ms")]
        .into_iter()
        .chain(forge)
        .chain(variables.iter().copied())
        .collect();
    Server::start(BERTH, &all).await
}

/// On the stand-in for GitHub, with little patience for its outages.
pub async fn on_github(variables: &[(&str, &str)]) -> (Server, GitHub) {
    let github = GitHub::start();
    let variables = [&[("BERTH_CLOSE_PATIENCE", "2s")], variables].concat();
    (on_forge(&github.env(), &variables).await, github)
}

/// Runs a scenario on the embedded runtime.
pub async fn staged<T>(
    server: &mut Server,
    git_env: Vec<(String, String)>,
    play: impl AsyncFnOnce(&mut Stage) -> T,
) -> T {
    let data_dir = server.data_dir.clone();
    let remains = |id: &_| anything_of(id, &data_dir);
    play(&mut Stage { server, git_env, remains: &remains }).await
}

/// Whether any process or file of the project's machine is left.
pub fn remains(server: &Server, project: &Project) -> bool {
    anything_of(machine(project), &server.data_dir)
}

fn anything_of(machine: &MachineId, data_dir: &Path) -> bool {
    !process::of_machine(machine).is_empty() || process::machines_in(data_dir).contains(machine)
}

/// Where the host keeps the machine's workspace.
pub fn workspace(server: &Server, project: &Project) -> PathBuf {
    server.data_dir.join("machines").join(machine(project).as_str()).join("workspace")
}

/// A clone of a closed project on the local forge.
pub fn clone(project: &Project) -> Checkout {
    Checkout::of_receipt(project, &[])
}

pub fn is(state: ProjectState) -> impl Fn(&Project) -> bool {
    move |project| project.state == state
}

pub fn reason(project: &Project) -> &str {
    project.reason.as_ref().map_or("", |reason| &reason.code)
}
