//! A paired machine's connection. It is asked for nothing but work, and nothing that it opens is answered.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use berth_protocol::{
    MachineId, ProjectId,
    api::{Fault, Host, MachineKind},
    paired::{Call, MAX_ADDRESSES, MAX_NAME_BYTES, Standing, Word},
    work::Abilities,
};
use berth_tunnel::{Incoming, Reader, Tunnel, Writer};
use tokio::{sync::watch, time::timeout};

use super::{Caller, Gateway, bounded_abilities, pace::Pace};
use crate::{clock, store::Presence};

/// For a revocation whose signal was lost, which still has to stop the machine within seconds.
const LOOK_ANYWAY: Duration = Duration::from_secs(2);
/// How long the daemon has to read why it is ended, and hang up.
const PARTING_LIMIT: Duration = Duration::from_secs(5);
const MAX_WORD_BYTES: usize = 64 << 10;

impl Gateway {
    /// Serves the connection that is named `session` until it ends, or the machine has another.
    pub async fn serve_paired(
        self: Arc<Self>,
        machine: &MachineId,
        session: &str,
        from: IpAddr,
        (tunnel, mut incoming): (Tunnel, Incoming),
    ) -> anyhow::Result<()> {
        let link = self.links.attach(machine, tunnel.clone());
        let mut stream = tunnel.open().await?;
        stream.send(&Call::Presence).await?;
        let ((reader, writer), (serves, mut serving)) = (stream.split(), watch::channel(None));
        let working = async {
            let project = serving.wait_for(Option::is_some).await.ok().and_then(|project| project.clone());
            let Some(project) = project else { return std::future::pending().await };
            let (gateway, machine) = (self.clone(), machine.clone());
            let caller = Caller { gateway, project, machine, kind: MachineKind::Paired, pace: link.pace() };
            caller.keep_working(&tunnel, &link.work_pace).await
        };
        let pace = link.pace();
        let ended = tokio::select! {
            ended = self.tell_standing(machine, session, writer, serves) => ended?,
            broken = self.take_heartbeats(machine, from, reader, &pace) => match broken? {},
            never = working => match never {},
            () = async { while incoming.next().await.is_some() {} } => false,
        };
        if ended {
            let _ = timeout(PARTING_LIMIT, tunnel.closed()).await;
            self.links.forget(machine);
        }
        Ok(())
    }

    /// Says whether the machine has been revoked, as opposed to having connected anew.
    async fn tell_standing(
        &self,
        machine: &MachineId,
        session: &str,
        mut writer: Writer,
        serves: watch::Sender<Option<ProjectId>>,
    ) -> anyhow::Result<bool> {
        let (mut changes, mut told) = (self.signals.claims(), None);
        loop {
            let record = self.store.paired_machine(machine).await?;
            let Some(record) = record.clone().filter(|record| record.revoked_at.is_none()) else {
                writer.send(&Standing::Ended { fault: ended(record.is_some()) }).await?;
                return Ok(true);
            };
            if record.session.as_deref() != Some(session) {
                return Ok(false);
            }
            let approved = record.approved_at.is_some();
            if told.replace(approved) != Some(approved) {
                writer.send(if approved { &Standing::Approved } else { &Standing::AwaitingApproval }).await?;
            }
            serves.send_replace(record.project.filter(|_| approved));
            let signalled = async { while changes.recv().await.is_ok_and(|changed| changed != *machine) {} };
            let _ = timeout(LOOK_ANYWAY, signalled).await;
        }
    }

    async fn take_heartbeats(
        &self,
        machine: &MachineId,
        public_address: IpAddr,
        mut reader: Reader,
        pace: &Pace,
    ) -> anyhow::Result<Infallible> {
        loop {
            if let Ok(Word::Heartbeat { host }) =
                serde_json::from_slice(&reader.receive_at_most(MAX_WORD_BYTES).await?)
            {
                let presence = Presence { host: bounded_host(host), public_address };
                self.store.record_presence(machine, &presence, None, clock::now()).await?;
            }
            pace.wait().await;
        }
    }
}

/// Why a machine's key no longer counts, for its daemon to say.
pub fn ended(still_listed: bool) -> Fault {
    match still_listed {
        true => Fault::new("machine_revoked", "This machine was revoked."),
        false => Fault::new("machine_deleted", "This machine was deleted, or this server never knew it."),
    }
}

/// A machine's report, cut to a size that may be stored and shown.
pub fn bounded_host(mut host: Host) -> Host {
    for text in [&mut host.name, &mut host.platform, &mut host.architecture, &mut host.daemon_version] {
        text.retain(|c| !c.is_control());
        text.truncate(text.floor_char_boundary(MAX_NAME_BYTES));
    }
    host.local_addresses.truncate(MAX_ADDRESSES);
    host.runtimes = bounded_abilities(Abilities { landlock: None, runtimes: host.runtimes }).runtimes;
    host
}
