//! An owner's computer: directories, an environment with nothing of the tester's, and a daemon.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    thread,
};

use berth_client::{AgentId, AgentRuntime, CreateAgent, CreatePairing, CreateProject, MachineId, Project};
use berth_harness::{process, server::Server, wait};
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::runtimes::Desk;

pub const BERTHD: &str = env!("CARGO_BIN_EXE_berthd");
const AGENT: &str = include_str!("../../harness/scripted/agent.py");

pub struct Computer {
    root: TempDir,
    pub env: Vec<(String, String)>,
    daemon: Option<Child>,
}

/// An approved machine with one agent, whose owner is the operator.
pub struct Pair {
    pub desk: Desk,
    pub computer: Computer,
    pub machine: MachineId,
    pub agent: AgentId,
}

pub fn without_cloud(canvas: &str) -> CreateProject {
    let mut project = CreateProject::new(canvas);
    project.cloud = Some(false);
    project
}

impl Pair {
    pub async fn in_project(server: Server, project: Project, runtime: AgentRuntime) -> Self {
        let (computer, url) = (Computer::new(), server.url.clone());
        Self::of(Desk { server, project }, computer, &url, &[], runtime, Computer::allow_shell).await
    }

    pub async fn of(
        desk: Desk,
        mut computer: Computer,
        url: &str,
        options: &[&str],
        runtime: AgentRuntime,
        configure: impl FnOnce(&Computer),
    ) -> Self {
        let client = &desk.server.client;
        let code = client.create_pairing(&CreatePairing::default()).await.unwrap().code.unwrap();
        let machine = computer.pair(url, &code, options);
        configure(&computer);
        computer.start();
        client.approve_machine(&machine).await.unwrap();
        let mut agent = CreateAgent::new("paired", runtime);
        agent.machine_id = Some(machine.clone());
        Self { agent: desk.agent(&agent).await, desk, computer, machine }
    }
}

impl Computer {
    pub fn new() -> Self {
        let computer =
            Self { root: TempDir::with_prefix("berth-computer-").unwrap(), env: Vec::new(), daemon: None };
        fs::create_dir_all(computer.work()).unwrap();
        computer
    }

    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    pub fn work(&self) -> PathBuf {
        self.home().join("work")
    }

    pub fn profile(&self) -> PathBuf {
        self.home().join(".local/state/berthd/default")
    }

    /// `path` is relative to the home.
    pub fn put(&self, path: &str, text: &str) -> PathBuf {
        let path = self.home().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// The names in the working directory.
    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.work()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Of a file in the profile.
    pub fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.profile().join(name)).unwrap().permissions().mode() & 0o777
    }

    pub fn berthd(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BERTHD);
        command.args(arguments).current_dir(self.work()).stdin(Stdio::null()).env_clear();
        command.env("HOME", self.home()).env("PATH", "/usr/bin:/bin").envs(self.env.iter().cloned());
        command
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.berthd(arguments).output().unwrap();
        assert!(status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// Gives its complaint.
    #[track_caller]
    pub fn fail(&self, arguments: &[&str]) -> String {
        let output = self.berthd(arguments).output().unwrap();
        assert!(!output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn pair(&self, url: &str, code: &str, options: &[&str]) -> MachineId {
        let said = self.succeed(&[&["pair", url, code], options].concat());
        said.split([' ', ',']).find_map(|word| word.parse().ok()).expect(&said)
    }

    /// Edits the configuration as its owner would.
    pub fn set(&self, key: &str, value: &str) {
        let file = self.profile().join("config.toml");
        let text = fs::read_to_string(&file).unwrap();
        let others: Vec<_> = text.lines().filter(|line| !line.starts_with(&format!("{key} ="))).collect();
        fs::write(file, format!("{key} = {value}\n{}\n", others.join("\n"))).unwrap();
    }

    pub fn allow_shell(&self) {
        self.set("runtimes", "['shell']");
        self.set("command_output", "true");
    }

    pub fn allow_scripted_agent(&self) {
        let script = self.put("tools/agent.py", AGENT);
        self.set("runtimes", "['acp', 'claude_code']");
        self.set("acp_command", &json!(["python3", script]).to_string());
        self.set("read", "['~/tools']");
    }

    pub fn start(&mut self) {
        let log = File::options().create(true).append(true).open(self.root.path().join("printed")).unwrap();
        self.daemon = Some(self.berthd(&["run"]).current_dir("/").stderr(log).spawn().unwrap());
    }

    pub fn pid(&self) -> u32 {
        self.daemon.as_ref().unwrap().id()
    }

    pub async fn stop(&mut self) {
        process::signal(self.pid(), Signal::SIGTERM);
        assert_eq!(self.exit_code().await, 0);
    }

    pub async fn exit_code(&mut self) -> i32 {
        let status =
            wait::until("berthd to exit", async || self.daemon.as_mut().unwrap().try_wait().unwrap()).await;
        self.daemon = None;
        status.code().unwrap()
    }

    pub fn printed(&self) -> String {
        fs::read_to_string(self.root.path().join("printed")).unwrap_or_default()
    }

    pub async fn prints(&self, text: &str) {
        wait::until(text, async || self.printed().contains(text).then_some(())).await;
    }

    /// Waits for a command to write a process's id to this file of the working directory.
    pub async fn pid_in(&self, name: &str) -> u32 {
        wait::until(name, async || fs::read_to_string(self.work().join(name)).ok()?.trim().parse().ok()).await
    }

    /// The id and the text of the first thing that `berthd approvals` lists.
    pub async fn waiting(&self) -> (String, String) {
        wait::until("something to wait at the machine", async || {
            let listed = self.succeed(&["approvals"]);
            listed.split_once("\n    ").map(|(id, text)| (id.to_owned(), text.to_owned()))
        })
        .await
    }
}

impl Drop for Computer {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            process::signal(daemon.id(), Signal::SIGTERM);
            let _ = daemon.wait();
        }
        if thread::panicking() {
            eprintln!("---- berthd printed:\n{}", self.printed());
        }
    }
}
