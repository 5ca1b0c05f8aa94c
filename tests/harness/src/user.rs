//! What a user does through the API, as calls that panic when it does not work.

use berth_client::{
    CloseProject, CreateProject, ExecRequest, ExecResult, Force, Project, ProjectState, Wait,
};

use crate::{
    server::Server,
    wait::{self, DEADLINE},
};

pub const SETTLED: Wait = Wait::For(DEADLINE);

impl Server {
    /// Creates or reopens the canvas's project, and gives it once it runs.
    pub async fn open(&self, canvas: &str) -> Project {
        self.open_with(&CreateProject::new(canvas)).await
    }

    pub async fn open_with(&self, request: &CreateProject) -> Project {
        let project = self.client.create(request, SETTLED).await.expect("the create is accepted");
        assert_eq!(project.state, ProjectState::Running, "{:?}", project.reason);
        project
    }

    pub async fn try_bash(&self, project: &Project, script: &str) -> ExecResult {
        let request = ExecRequest::new(["bash", "-ec", script]);
        self.client.exec(&project.id, &request).await.unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    /// The output of a script that must succeed.
    pub async fn bash(&self, project: &Project, script: &str) -> String {
        let result = self.try_bash(project, script).await;
        assert!(result.exit_code == 0 && !result.truncated, "{script}: {result:?}");
        result.stdout
    }

    /// Gives the project once it is `closed` or `blocked`.
    pub async fn try_close(&self, project: &Project, force: Option<Force>) -> Project {
        let mut request = CloseProject::default();
        request.force = force;
        self.client.close(&project.id, &request, SETTLED).await.expect("the close is accepted")
    }

    /// An unforced close that must succeed.
    pub async fn close(&self, project: &Project) -> Project {
        let project = self.try_close(project, None).await;
        assert_eq!(project.state, ProjectState::Closed, "{:?}", project.reason);
        project
    }

    /// Gives the project once it is as wanted.
    pub async fn until(&self, project: &Project, what: &str, wanted: impl Fn(&Project) -> bool) -> Project {
        wait::until(what, async || self.client.get(&project.id).await.ok().filter(&wanted)).await
    }
}
