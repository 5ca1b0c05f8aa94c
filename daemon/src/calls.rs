//! Answering the streams that the gateway opens.

use std::{io, sync::Arc};

use berth_protocol::{
    api::Fault,
    tunnel::{CheckpointReply, Phase, ToDaemon},
};
use berth_tunnel::Stream;

use crate::{checkpoint::Effort, exec, worker::Machine};

/// A stream that breaks needs no more than dropping: the gateway asks again.
pub async fn answer(machine: Arc<Machine>, mut stream: Stream) -> io::Result<()> {
    match stream.receive().await? {
        ToDaemon::Control => control(&machine, stream).await,
        ToDaemon::Exec(exec) => exec::answer(&machine, exec, stream).await,
        ToDaemon::Checkpoint { seal } => stream.send(&checkpoint(&machine, seal).await).await,
    }
}

async fn control(machine: &Machine, stream: Stream) -> io::Result<()> {
    let (mut reader, mut writer) = stream.split();
    let listening = async {
        loop {
            machine.assignment.send_replace(Some(reader.receive().await?));
        }
    };
    let telling = async {
        let mut changes = machine.status.subscribe();
        loop {
            let status = changes.borrow_and_update().clone();
            writer.send(&status).await?;
            changes.changed().await.map_err(io::Error::other)?;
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
        let detail = "The machine has not set the workspace up, so it has nothing to save yet.";
        return CheckpointReply::Failed { fault: Fault::new("workspace_not_restored", detail) };
    }
    let report = match seal {
        Some(generation) => machine.stop_and_save(generation).await,
        None => Some(machine.saver.turn().await.save(Effort::Requested).await),
    };
    let Some(report) = report else {
        let detail = "The project was opened again before its machine was stopped.";
        return CheckpointReply::Failed { fault: Fault::new("checkpoint_failed", detail) };
    };
    match report.checkpoint {
        Ok(checkpoint) => {
            let omissions = report.omissions.unwrap_or_default();
            CheckpointReply::Saved { checkpoint, history: report.history, omissions }
        }
        Err(failure) => CheckpointReply::Failed { fault: failure.fault() },
    }
}
