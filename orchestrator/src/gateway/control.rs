//! The control stream: telling a machine what it is for, and taking its reports.

use std::mem;

use berth_protocol::tunnel::{Assignment, Omissions, Status, ToDaemon};
use berth_tunnel::{Reader, Stream, Tunnel, Writer};

use super::{Caller, Gateway, bounded_fault, bounded_omissions, links::Attachment};
use crate::{
    clock,
    lifecycle::{Close, Lifecycle},
    project::Project,
    store::{Change, MachineChange},
};

/// How far one connection can move a project's generation on, whatever the machine claims.
const LONGEST_LEAP: i64 = 1 << 20;

impl Caller {
    /// Returns when the stream breaks, or the machine is no longer the project's.
    pub(super) async fn control(
        &self,
        tunnel: &Tunnel,
        opened: Option<Stream>,
        link: &Attachment,
    ) -> anyhow::Result<()> {
        self.pace.wait().await;
        let stream = match opened {
            Some(stream) => stream,
            None => open(tunnel).await?,
        };
        let (reader, writer) = stream.split();
        tokio::select! {
            ended = self.assign(writer) => ended,
            never = self.watch_saving() => match never {},
            never = self.work(tunnel, &link.work_pace) => match never {},
            ended = self.take_reports(reader, link) => ended,
        }
    }

    async fn assign(&self, mut writer: Writer) -> anyhow::Result<()> {
        let mut watch = self.gateway.signals.watch(&self.project);
        let mut sent = None;
        loop {
            let project = self.gateway.store.project(&self.project).await?;
            let Some(project) = project.filter(|project| self.is_of(project)) else { return Ok(()) };
            let assignment = assignment(project);
            if sent.as_ref() != Some(&assignment) {
                writer.send(&assignment).await?;
                sent = Some(assignment);
            }
            watch.signalled().await;
        }
    }

    async fn take_reports(&self, mut reader: Reader, link: &Attachment) -> anyhow::Result<()> {
        let Gateway { store, signals, .. } = &*self.gateway;
        let (mut recorded, mut was_busy, mut first) = (None, false, true);
        loop {
            let status: Status = reader.receive().await?;
            if mem::take(&mut first) {
                // Most have nothing to add, which spares a write for each machine after a restart.
                recorded = Box::pin(self.catch_up(status.generation))
                    .await?
                    .filter(|known| *known == Omissions::default());
            }
            if mem::replace(&mut was_busy, status.busy) && !status.busy {
                store.touch(&self.project, clock::now()).await?;
            }
            let omissions = status.omissions.map(bounded_omissions);
            if let Some(omissions) = omissions.filter(|omissions| recorded.as_ref() != Some(omissions)) {
                Box::pin(store.record_omissions(&self.project, &self.machine, &omissions)).await?;
                recorded = Some(omissions);
            }
            link.report(Status {
                phase: status.phase,
                busy: status.busy,
                trouble: status.trouble.map(bounded_fault),
                save_error: status.save_error.map(bounded_fault),
                abilities: status.abilities.map(super::bounded_abilities),
                ..Status::default()
            });
            signals.changed(&self.project);
            self.pace.wait().await;
        }
    }

    /// A machine that knows a later generation than the store shows that the store was restored from
    /// a backup. It may have been used since, whatever the store says, and a seal from before is void.
    /// Unless it is so, this gives the omissions that the store has.
    async fn catch_up(&self, generation: i64) -> anyhow::Result<Option<Omissions>> {
        let store = &self.gateway.store;
        while let Some(project) = store.project(&self.project).await?.filter(|project| self.is_of(project)) {
            let behind = generation.saturating_sub(project.generation).min(LONGEST_LEAP);
            let close = project.lifecycle.close.as_ref().map(Close::unsealed);
            if behind <= 0 || close == Some(None) {
                return Ok(Some(project.saves.omissions));
            }
            let lifecycle = Lifecycle { close: close.flatten(), ..project.lifecycle.clone() };
            let generations = u32::try_from(behind + 1)?;
            let change = Change { machine: MachineChange::Start, generations, ..lifecycle.into() };
            if store.change(&project, &change, clock::now()).await? {
                tracing::warn!(project = %self.project, machine = %self.machine, "the machine is ahead of the store");
                break;
            }
        }
        Ok(None)
    }

    fn is_of(&self, project: &Project) -> bool {
        // One that has since connected to another replica has left this connection for dead.
        let replica = &self.gateway.store.seat().replica;
        let held = |holder: &Option<String>| replica.is_none() || holder == replica;
        project.machine.as_ref().is_some_and(|live| live.id == self.machine && held(&live.replica))
    }
}

pub(super) async fn open(tunnel: &Tunnel) -> anyhow::Result<Stream> {
    let mut stream = tunnel.open().await?;
    stream.send(&ToDaemon::Control).await?;
    Ok(stream)
}

fn assignment(project: Project) -> Assignment {
    let Project { generation, spec, saves, .. } = project;
    Assignment {
        generation,
        env: spec.environment(),
        secrets: spec.credentials.secrets(),
        setup: Some(spec.setup).filter(|setup| !setup.is_empty()),
        keep: spec.keep,
        refused: saves.refusals.map(|refusals| refusals.files).unwrap_or_default(),
        moves: saves.files.moves + saves.history.moves,
    }
}
