//! A server as an operator would run it, called with an owner's key.

use berth_client::{Client, CreateKey, CreateProject, ExecRequest, KeysOf, Project, ProjectState};
use berth_harness::{server::Server, user::SETTLED};

pub struct Rig {
    pub server: Server,
    pub client: Client,
    pub key: String,
}

impl Rig {
    /// One owner stands for many, so its quota and its rate are lifted. All else is the default.
    pub async fn start(variables: &[(&str, &str)]) -> Self {
        let limits = [("BERTH_RATE_LIMIT", "unlimited"), ("BERTH_MAX_MACHINES", "unlimited")];
        let server = Server::start(env!("CARGO_BIN_EXE_berth"), &[&limits, variables].concat()).await;
        let made = server.client.create_key(KeysOf::Owner("default"), &CreateKey::default()).await;
        let key = made.unwrap().key.unwrap();
        Self { client: Client::new(&server.url, &key).unwrap(), key, server }
    }

    /// A new project, once it runs.
    pub async fn create(&self) -> Project {
        let request = CreateProject::new(format!("canvas-{:016x}", fastrand::u64(..)));
        let project = self.client.create(&request, SETTLED).await.unwrap();
        assert_eq!(project.state, ProjectState::Running, "{:?}", project.reason);
        project
    }

    /// A new project, once its first command has answered.
    pub async fn create_and_run(&self) -> Project {
        let project = self.create().await;
        assert_eq!(self.exec(&project, &["echo", "hello"]).await, "hello\n");
        project
    }

    pub async fn exec(&self, project: &Project, command: &[&str]) -> String {
        let result = self.client.exec(&project.id, &ExecRequest::new(command.iter().copied())).await.unwrap();
        assert_eq!(result.exit_code, 0, "{result:?}");
        result.stdout
    }
}

/// The processes of an embedded machine that are `berthd`: its first, and its worker.
pub fn daemons(project: &Project) -> Vec<u32> {
    let all = berth_harness::process::of_machine(berth_harness::scenarios::machine(project));
    let is_daemon =
        |pid: &u32| std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"berthd\n");
    let daemons: Vec<_> = all.into_iter().filter(is_daemon).collect();
    assert_eq!(daemons.len(), 2);
    daemons
}
