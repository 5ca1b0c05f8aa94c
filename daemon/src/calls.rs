//! Answering the streams that the gateway opens.

use std::{fs::File, io, mem, sync::Arc};

use berth_protocol::{
    CommitId,
    api::{Fault, LeftOut},
    machine::STATE,
    tunnel::{Assignment, CheckpointReply, Phase, Status, ToDaemon},
};
use berth_tunnel::Stream;
use tokio::io::AsyncWriteExt;

use crate::{
    checkpoint::{Effort, Failure, Report},
    exec,
    notices::with_not_kept,
    worker::{Machine, Saved},
};

/// A stream that breaks needs no more than dropping: the gateway asks again.
pub async fn answer(machine: Arc<Machine>, mut stream: Stream) -> io::Result<()> {
    match stream.receive().await? {
        ToDaemon::Control => control(&machine, stream).await,
        ToDaemon::Work => crate::agents::answer(machine, stream).await,
        ToDaemon::Exec(exec) => exec::answer(&machine, exec, stream).await,
        ToDaemon::Resources => crate::meter::answer(&machine, stream).await,
        ToDaemon::Ports => crate::ports::list(stream).await,
        ToDaemon::Connect { port } => crate::ports::connect(port, stream).await,
        ToDaemon::Files(call) => crate::files::answer(&machine, call, stream).await,
        ToDaemon::Terminal(call) => crate::terminal::answer(&machine, call, stream).await,
        ToDaemon::Rewind { commit } => {
            let reply = rewind(&machine, commit, &mut stream).await;
            stream.send(&reply).await
        }
        ToDaemon::Checkpoint { seal } => stream.send(&checkpoint(&machine, seal).await).await,
    }
}

async fn control(machine: &Machine, stream: Stream) -> io::Result<()> {
    let (mut reader, mut writer) = stream.split();
    let generation = machine.markers.get().generation;
    let listening = async {
        loop {
            let assignment: Assignment = reader.receive().await?;
            machine.markers.note(|marks| marks.generation = marks.generation.max(assignment.generation));
            // Before any command that has waited for this assignment.
            if let Err(error) = crate::origin::config::ignore(&assignment.keep) {
                tracing::warn!(%error, "git could not be told to ignore the `keep` paths");
            }
            machine.assignment.send_replace(Some(assignment));
        }
    };
    let telling = async {
        let (mut changes, mut notices) = (machine.status.subscribe(), machine.notices.subscribe());
        loop {
            let status = notices.borrow_and_update().add_to(changes.borrow_and_update().clone());
            writer.send(&Status { generation, ..status }).await?;
            let changed = tokio::select! {
                changed = changes.changed() => changed,
                changed = notices.changed() => changed,
            };
            changed.map_err(io::Error::other)?;
        }
    };
    tokio::select! {
        ended = listening => ended,
        ended = telling => ended,
    }
}

async fn checkpoint(machine: &Machine, seal: Option<i64>) -> CheckpointReply {
    if seal.is_some() {
        machine.markers.note(|marks| marks.sealed = marks.sealed.max(seal));
    }
    if machine.settled_phase().await != Phase::Ready {
        return not_restored();
    }
    let saved = match seal {
        Some(generation) if !machine.learns_of(generation).await => {
            return failed("The machine has not been told the project's latest settings.");
        }
        Some(generation) => machine.stop_and_save(generation).await,
        None => Some(machine.save(machine.saver.turn().await, Effort::Requested).await),
    };
    match saved {
        Some(Saved { report, not_kept: Ok(not_kept) }) => reply(report, &not_kept),
        Some(Saved { not_kept: Err(fault), .. }) => CheckpointReply::Failed { fault },
        None => failed("The project was opened again before its machine was stopped."),
    }
}

async fn rewind(machine: &Machine, commit: CommitId, stream: &mut Stream) -> CheckpointReply {
    let pack = match spool(stream).await {
        Ok(pack) => pack,
        Err(error) => return CheckpointReply::Failed { fault: Failure::from(error).fault() },
    };
    if machine.settled_phase().await != Phase::Ready {
        return not_restored();
    }
    let turn = machine.saver.turn().await;
    if machine.ending.is_cancelled() {
        return failed("The machine is shutting down. Try again when the project has a new one.");
    }
    let mut report = turn.rewind(commit, pack).await;
    let left_alone = mem::take(&mut report.left_alone);
    match reply(report, &machine.notices.borrow().not_kept) {
        CheckpointReply::Saved { checkpoint, omissions, .. } => {
            CheckpointReply::Rewound { checkpoint, omissions, left_alone }
        }
        failed => failed,
    }
}

/// Reads the body to its end even if the disk is full, since the gateway listens only after that.
async fn spool(stream: &mut Stream) -> io::Result<File> {
    let mut pack = tempfile::tempfile_in(STATE).map(tokio::fs::File::from_std);
    loop {
        let bytes = stream.receive_bytes().await?;
        if bytes.is_empty() {
            let mut pack = pack?;
            pack.flush().await?;
            return Ok(pack.into_std().await);
        }
        if let Ok(file) = &mut pack
            && let Err(error) = file.write_all(&bytes).await
        {
            pack = Err(error);
        }
    }
}

fn not_restored() -> CheckpointReply {
    let detail = "The machine has not set the workspace up, so it has nothing to save yet.";
    CheckpointReply::Failed { fault: Fault::new("workspace_not_restored", detail) }
}

fn failed(detail: &str) -> CheckpointReply {
    CheckpointReply::Failed { fault: Fault::new("checkpoint_failed", detail) }
}

fn reply(report: Report, not_kept: &[LeftOut]) -> CheckpointReply {
    match report.checkpoint {
        Ok(checkpoint) => {
            let omissions = with_not_kept(report.omissions.unwrap_or_default(), not_kept);
            CheckpointReply::Saved { checkpoint, history: report.history, omissions }
        }
        Err(failure) => CheckpointReply::Failed { fault: failure.fault() },
    }
}
