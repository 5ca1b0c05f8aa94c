//! A caller of the API who outlasts restarts and outages, and reports rather than panics.

use std::{fmt::Debug, time::Duration};

use berth_client::{
    Checkpoint, Client, CloseProject, CreateProject, ExecRequest, Force, Project, ProjectId, ProjectState,
    Wait,
};
use tokio::time::{Instant, sleep};

/// Longer than a hung push and the pause that it earns.
const PATIENCE: Duration = Duration::from_secs(240);
pub const A_WHILE: Wait = Wait::For(Duration::from_secs(20));

/// The error says what never came about, and what was seen last.
pub type Outcome<T> = Result<T, String>;

pub struct Patient(pub Client);

impl Patient {
    pub async fn open(&self, canvas: &str) -> Outcome<Project> {
        let request = CreateProject::new(canvas);
        insist("the open", async || self.0.create(&request, A_WHILE).await, is(ProjectState::Running)).await
    }

    /// The script may run more than once, and be killed at any point, but never runs beside itself
    /// or what an earlier one left in the background.
    pub async fn bash(&self, project: &ProjectId, script: &str) -> Outcome<String> {
        let script = format!("exec 9> /tmp/turn; flock 9\n{script}");
        let request = ExecRequest::new(["bash", "-ec", &script]);
        let run = async || self.0.exec(project, &request).await;
        Ok(insist(&script, run, |result| result.exit_code == 0).await?.stdout)
    }

    /// Gives a checkpoint that is off the machine, and on the forge if `pushed`.
    pub async fn checkpoint(&self, project: &ProjectId, pushed: bool) -> Outcome<Checkpoint> {
        let ask = async || self.0.checkpoint(project, if pushed { A_WHILE } else { Wait::No }).await;
        insist("a checkpoint", ask, |made| made.commit.is_some() && (made.pushed || !pushed)).await
    }

    /// Asks until the answer is as wanted.
    pub async fn close(
        &self,
        project: &ProjectId,
        force: Option<Force>,
        wait: Wait,
        wanted: impl Fn(&Project) -> bool,
    ) -> Outcome<Project> {
        let mut request = CloseProject::default();
        request.force = force;
        insist("the close", async || self.0.close(project, &request, wait).await, wanted).await
    }

    /// Only watches, so that whatever happens is Berth's own doing.
    pub async fn until(
        &self,
        project: &ProjectId,
        what: &str,
        wanted: impl Fn(&Project) -> bool,
    ) -> Outcome<Project> {
        insist(what, async || self.0.get(project).await, wanted).await
    }
}

pub fn is(state: ProjectState) -> impl Fn(&Project) -> bool {
    move |project| project.state == state
}

/// Calls until the answer is as wanted.
pub async fn insist<T: Debug, E: Debug>(
    what: &str,
    mut call: impl AsyncFnMut() -> Result<T, E>,
    wanted: impl Fn(&T) -> bool,
) -> Outcome<T> {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(40));
    loop {
        match call().await {
            Ok(answer) if wanted(&answer) => return Ok(answer),
            last if Instant::now() >= deadline => return Err(format!("waited in vain for {what}: {last:?}")),
            _ => sleep(pause).await,
        }
        pause = (pause * 3 / 2).min(Duration::from_millis(400));
    }
}
