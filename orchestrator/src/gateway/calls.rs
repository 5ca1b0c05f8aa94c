//! What a machine may ask for, which is only ever about its own project.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use berth_protocol::{
    api::Fault,
    tunnel::{Chain, MAX_KEPT_BYTES, RestoreReply, ToGateway, Upload, UploadReply},
};
use berth_tunnel::{Incoming, Stream};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::timeout,
};

use super::{Caller, Gateway};
use crate::{
    clock, crash,
    metrics::METRICS,
    store::{CHUNK_BYTES, Offer},
};

/// A machine's further calls wait until one of these has ended.
const CALLS_AT_ONCE: usize = 5;
/// Calls to the arbiter are counted apart, since they may wait for minutes and must not hold up saving.
const ARBITER_CALLS_AT_ONCE: usize = 64;
const STALL_LIMIT: Duration = Duration::from_secs(60);

impl Caller {
    /// Returns when the tunnel has ended.
    pub(super) async fn answer_calls(self: Arc<Self>, mut incoming: Incoming) {
        let mut calls = JoinSet::new();
        let (turns, waits) =
            (Arc::new(Semaphore::new(CALLS_AT_ONCE)), Arc::new(Semaphore::new(ARBITER_CALLS_AT_ONCE)));
        while let Some(stream) = incoming.next().await {
            self.pace.wait().await;
            let Ok(turn) = turns.clone().acquire_owned().await else { return };
            while calls.try_join_next().is_some() {}
            let (caller, waits) = (self.clone(), waits.clone());
            calls.spawn(async move {
                if let Err(error) = caller.answer(stream, turn, &waits).await {
                    let (project, machine) = (&caller.project, &caller.machine);
                    tracing::warn!(%project, %machine, error = format!("{error:#}"), "a machine's call failed");
                }
            });
        }
    }

    async fn answer(
        &self,
        mut stream: Stream,
        turn: OwnedSemaphorePermit,
        waits: &Semaphore,
    ) -> anyhow::Result<()> {
        match timeout(STALL_LIMIT, stream.receive()).await?? {
            ToGateway::Upload(upload) => {
                let reply = self.upload(&mut stream, &upload).await?;
                Ok(stream.send(&reply).await?)
            }
            ToGateway::Git(request) => self.git(stream, request).await,
            ToGateway::Arbiter { call } => {
                let Ok(_wait) = waits.try_acquire() else {
                    let detail = format!(
                        "The machine has {ARBITER_CALLS_AT_ONCE} calls to the arbiter under way, its limit."
                    );
                    return Ok(stream.send(&super::reservations::refused("too_many_waits", detail)).await?);
                };
                drop(turn);
                self.relay(stream, call).await
            }
            ToGateway::Restore => self.restore(stream).await,
            ToGateway::Keep => {
                let reply = self.keep(&mut stream).await?;
                Ok(stream.send(&reply).await?)
            }
            ToGateway::Kept => {
                let files = self.gateway.store.kept(&self.project).await?;
                Ok(stream.send_body(&files[..]).await.map(drop)?)
            }
        }
    }

    async fn upload(&self, stream: &mut Stream, upload: &Upload) -> anyhow::Result<UploadReply> {
        let Gateway { store, signals, outbox_limit, pusher, .. } = &*self.gateway;
        let mut offer =
            store.begin_upload(&self.project, &self.machine, upload, *outbox_limit, clock::now()).await?;
        if let Offer::Begun(entry) = &offer {
            stream.send(&UploadReply::Send).await?;
            self.take_pack(stream, entry, upload.bytes).await?;
            let _open = pusher.gate(&self.project).lock_owned().await;
            let finish = store.finish_upload(&self.project, &self.machine, upload, entry, clock::now());
            offer = crash::step(format!("accepting an upload of {:?}", upload.chain), finish).await?;
            if upload.chain == Chain::Files {
                METRICS.checkpointed(offer == Offer::Accepted);
                store.touch(&self.project, clock::now()).await?;
            }
            signals.changed(&self.project);
        }
        let refused = |code, detail: String| UploadReply::Refused { fault: Fault::new(code, detail) };
        Ok(match offer {
            Offer::Accepted => UploadReply::Accepted,
            Offer::Stale(tip) => UploadReply::Stale { tip },
            Offer::Full if upload.bytes > *outbox_limit => refused(
                "checkpoint_too_large",
                format!(
                    "What is new takes {} bytes, and a project's outbox holds {outbox_limit}. Remove or ignore \
                     large files, or have the operator raise BERTH_OUTBOX_LIMIT.",
                    upload.bytes
                ),
            ),
            Offer::Full => {
                store.hurry(&self.project).await?;
                signals.changed(&self.project);
                let detail =
                    "The project's outbox is full. Checkpoints go on when the forge has taken what is in it.";
                refused("outbox_full", detail.into())
            }
            Offer::Begun(_) | Offer::Revoked => replaced(),
        })
    }

    /// Stores a pack of exactly `announced` bytes, unopened.
    async fn take_pack(&self, stream: &mut Stream, entry: &str, announced: u64) -> anyhow::Result<()> {
        let (mut buffer, mut received, mut position) = (Vec::new(), 0, 0);
        loop {
            let frame = timeout(STALL_LIMIT, stream.receive_bytes()).await??;
            received += frame.len() as u64;
            ensure!(received <= announced, "its pack is longer than the {announced} bytes that it announced");
            buffer.extend_from_slice(&frame);
            while buffer.len() >= CHUNK_BYTES || (frame.is_empty() && !buffer.is_empty()) {
                let length = buffer.len().min(CHUNK_BYTES);
                crash::step(
                    "storing a chunk",
                    self.gateway.store.add_chunk(entry, position, &buffer[..length]),
                )
                .await?;
                buffer.drain(..length);
                position += 1;
            }
            if frame.is_empty() {
                ensure!(
                    received == announced,
                    "its pack is shorter than the {announced} bytes that it announced"
                );
                return Ok(());
            }
        }
    }

    async fn keep(&self, stream: &mut Stream) -> anyhow::Result<UploadReply> {
        let mut files = Vec::new();
        loop {
            let frame = timeout(STALL_LIMIT, stream.receive_bytes()).await??;
            ensure!(
                files.len() + frame.len() <= MAX_KEPT_BYTES,
                "it would keep more than {MAX_KEPT_BYTES} bytes"
            );
            if frame.is_empty() {
                let kept = self.gateway.store.keep(&self.project, &self.machine, &files).await?;
                return Ok(if kept { UploadReply::Accepted } else { replaced() });
            }
            files.extend(frame);
        }
    }

    async fn restore(&self, mut stream: Stream) -> anyhow::Result<()> {
        match self.gateway.pusher.restore(&self.project, &self.machine).await {
            Ok((restore, pack)) => {
                stream.send(&RestoreReply::Pack(restore)).await?;
                crash::step("sending a workspace", stream.send_body(pack)).await?;
            }
            Err(fault) => stream.send(&RestoreReply::Unavailable { fault }).await?,
        }
        Ok(())
    }
}

fn replaced() -> UploadReply {
    UploadReply::Refused {
        fault: Fault::new("machine_replaced", "The project no longer takes this machine's work."),
    }
}
