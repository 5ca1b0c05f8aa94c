//! Carrying the agents' fetches and pushes. Packs wait in files, so a slow machine holds no lock.

use std::time::Duration;

use anyhow::ensure;
use berth_protocol::{
    api::Fault,
    origin::{GitReply, GitRequest, MAX_HAVES, MAX_REFS, MAX_UPDATES, Push},
};
use berth_tunnel::Stream;
use tokio::{
    io::{AsyncSeekExt, AsyncWriteExt},
    time::timeout,
};

use super::Caller;
use crate::pusher::Visit;

const STALL_LIMIT: Duration = Duration::from_secs(60);
/// For one pack, in either direction.
const TRANSFER_LIMIT: Duration = Duration::from_secs(30 * 60);

impl Caller {
    /// Answers in a task of its own, so that git takes none of the calls that checkpoints need.
    pub(super) async fn git(&self, mut stream: Stream, request: GitRequest) -> anyhow::Result<()> {
        let visit = match check_size(&request, self.gateway.outbox_limit) {
            Ok(()) => self.gateway.pusher.visit(&self.project, &self.machine).await,
            Err(fault) => Err(fault),
        };
        let visit = match visit {
            Ok(visit) => visit,
            Err(fault) => return reply(&mut stream, Err(fault)).await,
        };
        let project = self.project.clone();
        tokio::spawn(async move {
            if let Err(error) = serve(&visit, stream, request).await {
                tracing::info!(%project, error = format!("{error:#}"), "an agent's git was cut off");
            }
        });
        Ok(())
    }
}

async fn serve(visit: &Visit, mut stream: Stream, request: GitRequest) -> anyhow::Result<()> {
    match request {
        GitRequest::List => reply(&mut stream, visit.list().await).await,
        GitRequest::Fetch { wants, haves } => match visit.fetch(&wants, &haves).await {
            Ok(pack) => {
                reply(&mut stream, Ok(GitReply::Pack)).await?;
                Ok(timeout(TRANSFER_LIMIT, stream.send_body(pack)).await?.map(drop)?)
            }
            Err(fault) => reply(&mut stream, Err(fault)).await,
        },
        GitRequest::Push(push) => {
            let mut pack = visit.spool().await?;
            reply(&mut stream, Ok(GitReply::Send)).await?;
            timeout(TRANSFER_LIMIT, take_pack(&mut stream, &mut pack, push.bytes)).await??;
            reply(&mut stream, visit.push(&push, pack).await).await
        }
    }
}

fn check_size(request: &GitRequest, pack_limit: u64) -> Result<(), Fault> {
    let detail = match request {
        GitRequest::Fetch { wants, haves } if wants.len() > MAX_REFS || haves.len() > MAX_HAVES => {
            format!("A fetch may want {MAX_REFS} refs and name {MAX_HAVES} commits that it has.")
        }
        GitRequest::Push(Push { updates, .. }) if updates.len() > MAX_UPDATES => {
            format!("A push may move {MAX_UPDATES} refs, and this has {}. Push fewer at once.", updates.len())
        }
        GitRequest::Push(Push { bytes, .. }) if *bytes > pack_limit => format!(
            "The push takes {bytes} bytes, and the limit is {pack_limit}. Push fewer commits at once, or have \
             the operator raise BERTH_OUTBOX_LIMIT."
        ),
        _ => return Ok(()),
    };
    Err(Fault::new("too_large", detail))
}

async fn take_pack(stream: &mut Stream, pack: &mut tokio::fs::File, announced: u64) -> anyhow::Result<()> {
    let mut received = 0;
    loop {
        let frame = timeout(STALL_LIMIT, stream.receive_bytes()).await??;
        received += frame.len() as u64;
        ensure!(received <= announced, "its pack is longer than the {announced} bytes that it announced");
        if frame.is_empty() {
            pack.flush().await?;
            return Ok(pack.rewind().await.map(drop)?);
        }
        pack.write_all(&frame).await?;
    }
}

async fn reply(stream: &mut Stream, outcome: Result<GitReply, Fault>) -> anyhow::Result<()> {
    let reply = outcome.unwrap_or_else(|fault| GitReply::Refused { fault });
    Ok(timeout(STALL_LIMIT, stream.send(&reply)).await??)
}
