//! Checkpoints: making one on request, listing them, and going back to one.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    CommitId, MachineId, ProjectId,
    api::{Actor, Checkpoint, CheckpointEntry, ConflictProblem, Page},
    arbiter::EVERYTHING,
    tunnel::{CheckpointReply, Omissions},
};
use serde::Deserialize;
use tokio::time::{Instant, timeout, timeout_at};
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{Caller, Viewing, Working},
    extract::{Body, Nothing, Part, Query},
    problem::ApiError,
    validate,
    wait::Waiting,
};
use crate::project::{Progress, Project};

const SCAN_LIMIT: Duration = Duration::from_secs(30 * 60);
/// In bytes. No machine saves a longer one.
const LONGEST_PATH: usize = 4000;

type Answer = Result<(StatusCode, Json<Checkpoint>), ApiError>;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// The `next_cursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<CommitId>,
    /// 1 to 100; 20 by default.
    limit: Option<u64>,
}

/// List checkpoints, newest first
///
/// It needs no machine, but may need the forge.
#[utoipa::path(get, path = "/v1/projects/{id}/checkpoints", tag = "saving", params(("id" = ProjectId, Path), Listing),
    responses((status = 200, description = "A page of checkpoints.", body = Page<CheckpointEntry>)))]
pub async fn list_checkpoints(
    State(api): Shared,
    Viewing(id): Viewing,
    Query(listing): Query<Listing>,
) -> Result<Json<Page<CheckpointEntry>>, ApiError> {
    let limit = validate::within("limit", listing.limit.unwrap_or(20), 1..=100)? as usize;
    if api.project(&id).await?.spec.paired_only {
        return Ok(Json(Page { items: Vec::new(), next_cursor: None }));
    }
    // In a task of its own, so that hanging up does not cost the project its cache.
    let listing = tokio::spawn(async move { api.pusher.checkpoints(&id, listing.cursor, limit).await });
    listing.await.map_err(anyhow::Error::from)?.map(Json).map_err(ApiError::of_pusher)
}

/// Checkpoint and push now
///
/// The answer comes when the checkpoint is off the machine. If nothing has changed, it is the last one.
#[utoipa::path(post, path = "/v1/projects/{id}/checkpoints", tag = "saving", params(("id" = ProjectId, Path), Waiting),
    responses(
        (status = 200, description = "The checkpoint; pushed, if the caller waited.", body = Checkpoint),
        (status = 202, description = "The wait ran out. `saved.error` may say why.", body = Checkpoint)))]
pub async fn create_checkpoint(
    State(api): Shared,
    Working(id): Working,
    Query(waiting): Query<Waiting>,
    _: Body<Nothing>,
) -> Answer {
    answer(api, id, None, waiting.deadline()?).await
}

/// Go back to a checkpoint
///
/// The present files are checkpointed first, so this can be undone. What was never saved, and the
/// workspace's git repository, are left alone. `left_alone` lists the paths that still differ for that.
#[utoipa::path(post, path = "/v1/projects/{id}/checkpoints/{commit}/restore", tag = "saving",
    params(("id" = ProjectId, Path), ("commit" = CommitId, Path), Waiting),
    responses(
        (status = 200, description = "The new checkpoint, with the old files; pushed, if the caller waited.", body = Checkpoint),
        (status = 409, description = "Someone else may hold a file.", body = ConflictProblem, content_type = "application/problem+json"),
        (status = 202, description = "The wait ran out. `saved.error` may say why.", body = Checkpoint)))]
pub async fn restore_checkpoint(
    State(api): Shared,
    Working(id): Working,
    caller: Caller,
    Part(commit): Part,
    Query(waiting): Query<Waiting>,
    _: Body<Nothing>,
) -> Answer {
    let unknown = |_| {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "checkpoint_not_found",
            "A checkpoint is named by all 40 digits of its commit.",
        )
    };
    answer(api, id, Some((commit.parse().map_err(unknown)?, caller.actor())), waiting.deadline()?).await
}

async fn answer(
    api: Arc<Api>,
    id: ProjectId,
    back_to: Option<(CommitId, Actor)>,
    deadline: Option<Instant>,
) -> Answer {
    let (_, machine) = api.await_machine(&id).await?;
    // In a task of its own, because hanging up cancels nothing.
    let saving = tokio::spawn(save(api.clone(), id.clone(), machine, back_to));
    let saving = match deadline {
        Some(deadline) => timeout_at(deadline, saving).await,
        None => Ok(saving.await),
    };
    let Ok(saving) = saving else {
        let unmade = Checkpoint {
            commit: None,
            pushed: false,
            left_out: Vec::new(),
            left_out_truncated: false,
            left_alone: Vec::new(),
            left_alone_truncated: false,
        };
        return Ok((StatusCode::ACCEPTED, Json(unmade)));
    };
    let (mut commit, omissions, mut left_alone, Project { saves: then, .. }) =
        saving.map_err(anyhow::Error::from)??;

    // A chain is pushed in order, so a push that reaches this far includes the checkpoint.
    let reached = |now: &Progress, then: &Progress| now.pushed_upload >= then.tip_upload;
    let pushed = |project: &Project| reached(&project.saves.files, &then.files);
    let settled = |project: &Project| pushed(project) && reached(&project.saves.history, &then.history);
    let project = api.await_project(&id, deadline, settled).await?;
    // After a refusal, the forge has another commit in its place.
    if let Some(stand_in) = project
        .saves
        .files
        .pushed
        .as_ref()
        .filter(|_| pushed(&project) && project.saves.files.moves != then.files.moves)
    {
        commit = stand_in.clone();
    }
    let status = if deadline.is_none() || settled(&project) { StatusCode::OK } else { StatusCode::ACCEPTED };
    let Omissions { left_out, truncated: left_out_truncated } = project.saves.with_refused(&omissions);
    let left_alone_truncated = left_alone.len() > Checkpoint::MOST_LEFT_ALONE;
    left_alone.truncate(Checkpoint::MOST_LEFT_ALONE);
    left_alone.iter_mut().for_each(|path| path.truncate(path.floor_char_boundary(LONGEST_PATH)));
    Ok((
        status,
        Json(Checkpoint {
            commit: Some(commit),
            pushed: pushed(&project),
            left_out,
            left_out_truncated,
            left_alone,
            left_alone_truncated,
        }),
    ))
}

/// Gives the checkpoint, what it lacks, what a restore left alone, and the project as it is with it.
async fn save(
    api: Arc<Api>,
    id: ProjectId,
    machine: MachineId,
    back_to: Option<(CommitId, Actor)>,
) -> Result<(CommitId, Omissions, Vec<String>, Project), ApiError> {
    let reply = match back_to {
        None => timeout(SCAN_LIMIT, api.links.checkpoint(&machine, None)).await,
        Some((commit, actor)) => {
            let pack = api.pusher.checkpoint_pack(&id, commit.clone()).await.map_err(ApiError::of_pusher)?;
            let hold = api.hold(&id, actor, vec![EVERYTHING.to_owned()]).await?;
            let reply = timeout(SCAN_LIMIT, api.links.rewind(&machine, commit, pack)).await;
            hold.release().await;
            reply
        }
    };
    let (checkpoint, omissions, left_alone) = match reply {
        Ok(Ok(CheckpointReply::Saved { checkpoint, omissions, .. })) => {
            Ok((checkpoint, omissions, Vec::new()))
        }
        Ok(Ok(CheckpointReply::Rewound { checkpoint, omissions, left_alone })) => {
            Ok((checkpoint, omissions, left_alone))
        }
        Ok(Ok(CheckpointReply::Failed { fault })) if fault.code == "project_not_running" => {
            Err(ApiError::of_fault(StatusCode::CONFLICT, fault))
        }
        Ok(Ok(CheckpointReply::Failed { fault })) => {
            Err(ApiError::of_fault(StatusCode::SERVICE_UNAVAILABLE, fault))
        }
        _ => Err(ApiError::machine_unreachable("The machine did not finish the checkpoint. Try again.")),
    }?;
    let project = api.project(&id).await?;
    api.store.record_omissions(&id, &machine, &omissions).await?;
    api.store.hurry(&id).await?;
    api.signals.changed(&id);
    Ok((checkpoint, omissions, left_alone, project))
}
