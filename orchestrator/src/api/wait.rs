//! `?wait=true`: holding an answer back until an operation has settled.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use berth_protocol::{
    MachineId, ProjectId, api,
    api::{DesiredState, ProjectState},
};
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;

use super::{Api, problem::ApiError, validate};
use crate::project::Project;

pub type Answer = Result<(StatusCode, Json<api::Project>), ApiError>;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Waiting {
    /// Answer when the operation has settled. Hanging up cancels nothing.
    wait: Option<bool>,
    /// How long to wait before answering 202 with the present state: 1 to 3,600; 60 by default.
    timeout_seconds: Option<u64>,
}

impl Waiting {
    /// `None` if the caller does not wait.
    pub fn deadline(&self) -> Result<Option<Instant>, ApiError> {
        let seconds = validate::within("timeout_seconds", self.timeout_seconds.unwrap_or(60), 1..=3600)?;
        Ok((self.wait == Some(true)).then(|| Instant::now() + Duration::from_secs(seconds)))
    }
}

/// An open has settled, or a close has overtaken it.
pub fn opened(project: &Project) -> bool {
    let lifecycle = &project.lifecycle;
    // A failed project is settled once its machine is gone, as a closed one is.
    let failed = lifecycle.state == ProjectState::Failed && !project.retiring;
    failed || lifecycle.state == ProjectState::Running || lifecycle.desired != DesiredState::Running
}

/// A close has settled, or an open has overtaken it.
pub fn closed(project: &Project) -> bool {
    let lifecycle = &project.lifecycle;
    matches!(lifecycle.state, ProjectState::Closed | ProjectState::Blocked)
        || lifecycle.desired != DesiredState::Closed
}

impl Api {
    /// Answers with the project: at once if there is no deadline, and else when it has settled.
    pub(super) async fn answer(
        &self,
        id: &ProjectId,
        status: StatusCode,
        deadline: Option<Instant>,
        settled: fn(&Project) -> bool,
    ) -> Answer {
        let project = self.await_project(id, deadline, settled).await?;
        let status = if deadline.is_none() || settled(&project) { status } else { StatusCode::ACCEPTED };
        Ok((status, Json(self.view(&project))))
    }

    /// The project when it is as wanted, or as it is at the deadline or at a shutdown.
    pub(super) async fn await_project(
        &self,
        id: &ProjectId,
        deadline: Option<Instant>,
        wanted: impl Fn(&Project) -> bool,
    ) -> Result<Project, ApiError> {
        let mut watch = self.signals.watch(id);
        loop {
            let project = self.project(id).await?;
            let Some(deadline) = deadline.filter(|_| !wanted(&project)) else { return Ok(project) };
            tokio::select! {
                () = watch.next() => {}
                () = tokio::time::sleep_until(deadline) => return Ok(project),
                () = self.stopping.cancelled() => return Ok(project),
            }
        }
    }

    /// The project with its machine, ready for commands. A daemon gets the time to reconnect.
    pub(super) async fn await_machine(&self, id: &ProjectId) -> Result<(Project, MachineId), ApiError> {
        let usable = |project: &Project| project.machine.clone().filter(|_| project.lifecycle.usable());
        let ready = |machine: &MachineId| self.links.contact(machine).ready().is_some();
        let deadline = Instant::now() + self.limits.silence_limit().min(Duration::from_secs(60));
        let decided = |project: &Project| usable(project).is_none_or(|machine| ready(&machine.id));
        let project = self.await_project(id, Some(deadline), decided).await?;
        match usable(&project) {
            Some(machine) if ready(&machine.id) => Ok((project, machine.id)),
            Some(_) => Err(ApiError::machine_unreachable(
                "The machine is out of touch. Try again when `machine.connected` is true.",
            )),
            None if project.spec.paired_only => Err(ApiError::no_cloud_machine()),
            None => {
                let detail = match project.lifecycle.state {
                    ProjectState::Starting => {
                        "The project is still starting. Open it with ?wait=true.".to_owned()
                    }
                    state => format!("The project is {state}, and has no machine to use. Open it first."),
                };
                Err(ApiError::new(StatusCode::CONFLICT, "project_not_running", detail))
            }
        }
    }

    /// [`Self::await_machine`], for what the daemons of the first release cannot do.
    pub(super) async fn await_able_machine(&self, id: &ProjectId) -> Result<(Project, MachineId), ApiError> {
        let (project, machine) = self.await_machine(id).await?;
        if self.links.contact(&machine).ready().is_some_and(|status| status.abilities.is_none()) {
            let detail = "The machine's daemon is too old for this. Close the project and open it again.";
            return Err(ApiError::new(StatusCode::CONFLICT, "machine_outdated", detail));
        }
        Ok((project, machine))
    }
}
