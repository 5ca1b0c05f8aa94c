//! A blank machine's connection, which is good for nothing until a project claims the machine.

use std::time::Duration;

use anyhow::{Context, bail};
use berth_protocol::{
    MachineId, ProjectId,
    tunnel::{Phase, Status},
};
use berth_tunnel::{Incoming, Stream, Tunnel};
use tokio::time::timeout;

use super::{Gateway, control};
use crate::{clock, store::MachineState};

const REPORT_LIMIT: Duration = Duration::from_secs(30);
/// For a claim whose signal was lost.
const LOOK_ANYWAY: Duration = Duration::from_secs(2);

impl Gateway {
    /// The machine's control stream, once it has reported that no project has ever had it. A store
    /// that was restored from a backup may take for blank a machine that holds someone's work.
    pub(super) async fn vet_blank(&self, machine: &MachineId, tunnel: &Tunnel) -> anyhow::Result<Stream> {
        let mut stream = control::open(tunnel).await?;
        let status: Status =
            timeout(REPORT_LIMIT, stream.receive()).await.context("it does not report")??;
        if status.generation != 0 || status.phase != Phase::Blank {
            if self.store.disown_blank(machine).await? {
                tracing::warn!(%machine, "a machine of the pool has had a project, so it is left alone");
            }
            bail!("it is not blank");
        }
        self.store.record_blank_connected(machine, clock::now()).await?;
        Ok(stream)
    }

    /// The project that has claimed the machine. `None` if it is retired, or its tunnel has ended.
    pub(super) async fn await_claim(
        &self,
        machine: &MachineId,
        incoming: &mut Incoming,
    ) -> Option<ProjectId> {
        let claimed = async {
            let mut claims = self.signals.claims();
            loop {
                match self.store.machine(machine).await {
                    Ok(Some(record)) if record.state == MachineState::Blank => {}
                    Ok(record) => return record.filter(|record| record.state == MachineState::Live)?.project,
                    Err(error) => {
                        tracing::debug!(%machine, error = format!("{error:#}"), "cannot look for a claim")
                    }
                }
                let signalled =
                    async { while claims.recv().await.is_ok_and(|claimed| claimed != *machine) {} };
                let _ = timeout(LOOK_ANYWAY, signalled).await;
            }
        };
        tokio::select! {
            project = claimed => project,
            // A daemon that has no assignment has nothing to ask for, so a call ends the connection too.
            _ = incoming.next() => None,
        }
    }
}
