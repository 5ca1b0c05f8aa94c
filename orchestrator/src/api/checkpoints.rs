//! Saving and pushing on request.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    CommitId, MachineId, ProjectId,
    api::Checkpoint,
    tunnel::{CheckpointReply, Omissions},
};
use tokio::time::{timeout, timeout_at};

use super::{
    Api, Shared,
    extract::{Body, Id, Nothing, Query},
    problem::ApiError,
    wait::Waiting,
};
use crate::project::{Progress, Project};

const SCAN_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Checkpoint and push now
///
/// The answer comes when the checkpoint is off the machine. If nothing has changed, it is the last one.
#[utoipa::path(post, path = "/v1/projects/{id}/checkpoints", tag = "saving", params(("id" = ProjectId, Path), Waiting),
    responses(
        (status = 200, description = "The checkpoint; pushed, if the caller waited.", body = Checkpoint),
        (status = 202, description = "The wait ran out. `saved.error` may say why.", body = Checkpoint)))]
pub async fn create_checkpoint(
    State(api): Shared,
    Id(id): Id,
    Query(waiting): Query<Waiting>,
    _: Body<Nothing>,
) -> Result<(StatusCode, Json<Checkpoint>), ApiError> {
    let deadline = waiting.deadline()?;
    let (_, machine) = api.await_machine(&id).await?;
    // In a task of its own, because hanging up cancels nothing.
    let saving = tokio::spawn(save(api.clone(), id.clone(), machine));
    let saving = match deadline {
        Some(deadline) => timeout_at(deadline, saving).await,
        None => Ok(saving.await),
    };
    let Ok(saving) = saving else {
        let unmade =
            Checkpoint { commit: None, pushed: false, left_out: Vec::new(), left_out_truncated: false };
        return Ok((StatusCode::ACCEPTED, Json(unmade)));
    };
    let (commit, omissions) = saving.map_err(anyhow::Error::from)??;

    // A chain is pushed in order, so a push that reaches this far includes the checkpoint.
    let saved = api.project(&id).await?.saves;
    let reached = |now: &Progress, then: &Progress| now.pushed_upload >= then.tip_upload;
    let pushed = |project: &Project| reached(&project.saves.files, &saved.files);
    let settled = |project: &Project| pushed(project) && reached(&project.saves.history, &saved.history);
    let project = api.await_project(&id, deadline, settled).await?;
    let status = if deadline.is_none() || settled(&project) { StatusCode::OK } else { StatusCode::ACCEPTED };
    let Omissions { left_out, truncated: left_out_truncated } = omissions;
    Ok((
        status,
        Json(Checkpoint { commit: Some(commit), pushed: pushed(&project), left_out, left_out_truncated }),
    ))
}

async fn save(api: Arc<Api>, id: ProjectId, machine: MachineId) -> Result<(CommitId, Omissions), ApiError> {
    match timeout(SCAN_LIMIT, api.links.checkpoint(&machine, None)).await {
        Ok(Ok(CheckpointReply::Saved { checkpoint, omissions, .. })) => {
            api.store.record_omissions(&id, &machine, &omissions).await?;
            api.store.hurry(&id).await?;
            api.signals.changed(&id);
            Ok((checkpoint, omissions))
        }
        Ok(Ok(CheckpointReply::Failed { fault })) => {
            Err(ApiError::of_fault(StatusCode::SERVICE_UNAVAILABLE, fault))
        }
        _ => Err(ApiError::machine_unreachable("The machine did not finish the checkpoint. Try again.")),
    }
}
