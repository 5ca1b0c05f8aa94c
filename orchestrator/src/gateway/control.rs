//! The control stream: telling a machine what it is for, and taking its reports.

use std::mem;

use berth_protocol::tunnel::{Assignment, Status, ToDaemon};
use berth_tunnel::{Reader, Tunnel, Writer};

use super::{Caller, Gateway, bounded_fault, bounded_omissions, links::Attachment};
use crate::{clock, project::Project};

impl Caller {
    /// Returns when the stream breaks, or the machine is no longer the project's.
    pub(super) async fn control(&self, tunnel: &Tunnel, link: &Attachment) -> anyhow::Result<()> {
        self.pace.wait().await;
        let mut stream = tunnel.open().await?;
        stream.send(&ToDaemon::Control).await?;
        let (reader, writer) = stream.split();
        tokio::select! {
            ended = self.assign(writer) => ended,
            ended = self.take_reports(reader, link) => ended,
        }
    }

    async fn assign(&self, mut writer: Writer) -> anyhow::Result<()> {
        let mut watch = self.gateway.signals.watch(&self.project);
        let mut sent = None;
        loop {
            let project = self.gateway.store.project(&self.project).await?;
            let ours =
                |project: &Project| project.machine.as_ref().is_some_and(|live| live.id == self.machine);
            let Some(assignment) = project.filter(ours).map(assignment) else { return Ok(()) };
            if sent.as_ref() != Some(&assignment) {
                writer.send(&assignment).await?;
                sent = Some(assignment);
            }
            watch.signalled().await;
        }
    }

    async fn take_reports(&self, mut reader: Reader, link: &Attachment) -> anyhow::Result<()> {
        let Gateway { store, signals, .. } = &*self.gateway;
        let (mut recorded, mut was_busy) = (None, false);
        loop {
            let status: Status = reader.receive().await?;
            if mem::replace(&mut was_busy, status.busy) && !status.busy {
                store.touch(&self.project, clock::now()).await?;
            }
            let omissions = status.omissions.map(bounded_omissions);
            if let Some(omissions) = omissions.filter(|omissions| recorded.as_ref() != Some(omissions)) {
                store.record_omissions(&self.project, &self.machine, &omissions).await?;
                recorded = Some(omissions);
            }
            link.report(Status {
                phase: status.phase,
                busy: status.busy,
                trouble: status.trouble.map(bounded_fault),
                save_error: status.save_error.map(bounded_fault),
                omissions: None,
            });
            signals.changed(&self.project);
            self.pace.wait().await;
        }
    }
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
