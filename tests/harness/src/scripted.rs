//! A scripted agent and a scripted model server, which run inside a machine. Each script's first lines
//! say what it can be told.

use std::{env, os::unix::fs::symlink, path::Path};

use berth_client::Project;
use serde_json::Value;
use tempfile::TempDir;

use crate::server::Server;

const AGENT: &str = include_str!("../scripted/agent.py");
const MODEL: &str = include_str!("../scripted/model.py");

impl Server {
    /// Puts the scripted agent into the machine, and gives the `command` of an `acp` agent that runs it.
    pub async fn scripted_agent(&self, project: &Project, manner: &str) -> Vec<String> {
        self.bash(project, &format!("cat >/tmp/agent.py <<'END'\n{AGENT}END")).await;
        ["python3", "/tmp/agent.py", manner].map(str::to_owned).into()
    }

    /// Starts the model server on the machine's own loopback, and gives its URL.
    pub async fn scripted_model(&self, project: &Project) -> String {
        let start = format!("mkdir -p /tmp/model; python3 - /tmp/model <<'END'\n{MODEL}END");
        format!("http://127.0.0.1:{}", self.bash(project, &start).await.trim())
    }

    /// Has the model answer with these steps, and forget what it was sent.
    pub async fn tell_model(&self, project: &Project, script: &[Value]) {
        self.bash(project, &format!(": >/tmp/model/requests; exec >/tmp/model/script; {}", steps(script)))
            .await;
    }

    /// Whether the model was sent this text since it was last told anything.
    pub async fn model_saw(&self, project: &Project, text: &str) -> bool {
        self.try_bash(project, &format!("grep -qF '{text}' /tmp/model/requests")).await.exit_code == 0
    }
}

/// A prompt that has the scripted agent take these steps. More of a shell script may follow.
pub fn steps(steps: &[Value]) -> String {
    format!("cat <<'STEPS'\n{}STEPS\n", steps.iter().map(|step| format!("{step}\n")).collect::<String>())
}

/// The real agent CLIs, for `BERTH_TOOLS`.
pub fn agent_tools() -> String {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/agents");
    assert!(tools.join("installed.json").exists(), "the agent CLIs are missing; `./dev test` installs them");
    tools.display().to_string()
}

/// A `PATH` for a server whose machines are to be offline: it lacks slirp4netns.
pub fn offline_path() -> TempDir {
    let directory = TempDir::with_prefix("berth-path-").expect("a directory");
    let path = env::var_os("PATH").unwrap_or_default();
    for name in ["bwrap", "chmod", "git", "rm", "sh"] {
        let found = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
        symlink(found.unwrap_or_else(|| panic!("no {name} on PATH")), directory.path().join(name))
            .expect("a link");
    }
    directory
}
