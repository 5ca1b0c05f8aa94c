//! The tunnels that this process holds, and the calls that it makes through them.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_protocol::{
    CommitId, MachineId,
    tunnel::{CheckpointReply, Phase, Status, ToDaemon},
};
use berth_tunnel::{Stream, Tunnel};
use jiff::Timestamp;
use tokio::fs::File;

use super::{bounded_fault, bounded_omissions, pace::Pace};
use crate::clock;

/// Whether a machine is in touch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Contact {
    /// With its last report, less the omissions, which are in the store.
    Connected(Arc<Status>),
    /// Since its tunnel ended, or else since this process began.
    Silent { since: Timestamp },
}

impl Contact {
    /// Whether a command or `setup` runs.
    pub fn busy(&self) -> bool {
        matches!(self, Self::Connected(status) if status.busy || status.phase == Phase::SettingUp)
    }

    /// The machine's last report, if it takes commands.
    pub fn ready(&self) -> Option<&Status> {
        match self {
            Self::Connected(status) if status.phase == Phase::Ready => Some(status),
            _ => None,
        }
    }
}

pub struct Links {
    slots: Mutex<HashMap<MachineId, Slot>>,
    began_at: Timestamp,
}

/// It outlasts the machine's connections, so that reconnecting does not renew its pace.
struct Slot {
    pace: Arc<Pace>,
    connections: u64,
    tunnel: Option<Tunnel>,
    contact: Contact,
}

impl Links {
    pub fn new(now: Timestamp) -> Self {
        Self { slots: Mutex::default(), began_at: now }
    }

    /// When this process began to take tunnels.
    pub fn began_at(&self) -> Timestamp {
        self.began_at
    }

    pub fn contact(&self, machine: &MachineId) -> Contact {
        self.slots()
            .get(machine)
            .map_or(Contact::Silent { since: self.began_at }, |slot| slot.contact.clone())
    }

    /// Opens a stream to the machine's daemon, and says what it is for.
    pub async fn call(&self, machine: &MachineId, call: &ToDaemon) -> io::Result<Stream> {
        let tunnel = self.slots().get(machine).and_then(|slot| slot.tunnel.clone());
        let mut stream = tunnel.ok_or(io::ErrorKind::NotConnected)?.open().await?;
        stream.send(call).await?;
        Ok(stream)
    }

    /// Has the daemon put all that is new into the outbox. See [`ToDaemon::Checkpoint`].
    pub async fn checkpoint(&self, machine: &MachineId, seal: Option<i64>) -> io::Result<CheckpointReply> {
        checkpoint_reply(self.call(machine, &ToDaemon::Checkpoint { seal }).await?).await
    }

    /// Has the daemon go back to the checkpoint in `pack`. See [`ToDaemon::Rewind`].
    pub async fn rewind(
        &self,
        machine: &MachineId,
        commit: CommitId,
        pack: File,
    ) -> io::Result<CheckpointReply> {
        let mut stream = self.call(machine, &ToDaemon::Rewind { commit }).await?;
        stream.send_body(pack).await?;
        checkpoint_reply(stream).await
    }

    /// Ends the tunnel of a machine that has been retired.
    pub fn forget(&self, machine: &MachineId) {
        if let Some(tunnel) = self.slots().remove(machine).and_then(|slot| slot.tunnel) {
            tunnel.close();
        }
    }

    /// Makes this the machine's tunnel, and ends the one that it had.
    pub(super) fn attach(self: &Arc<Self>, machine: &MachineId, tunnel: Tunnel) -> Attachment {
        let contact = Contact::Connected(Arc::default());
        let mut slots = self.slots();
        let fresh = || Slot { pace: Arc::default(), connections: 0, tunnel: None, contact: contact.clone() };
        let slot = slots.entry(machine.clone()).or_insert_with(fresh);
        if let Some(earlier) = slot.tunnel.replace(tunnel) {
            earlier.close();
        }
        slot.connections += 1;
        slot.contact = contact;
        let (pace, connection) = (slot.pace.clone(), slot.connections);
        Attachment { links: self.clone(), machine: machine.clone(), connection, pace }
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<MachineId, Slot>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn checkpoint_reply(mut stream: Stream) -> io::Result<CheckpointReply> {
    Ok(match stream.receive().await? {
        CheckpointReply::Saved { checkpoint, history, omissions } => {
            CheckpointReply::Saved { checkpoint, history, omissions: bounded_omissions(omissions) }
        }
        CheckpointReply::Rewound { checkpoint, omissions, left_alone } => {
            CheckpointReply::Rewound { checkpoint, omissions: bounded_omissions(omissions), left_alone }
        }
        CheckpointReply::Failed { fault } => CheckpointReply::Failed { fault: bounded_fault(fault) },
    })
}

/// One connection's place among the links. Dropping it ends the connection.
pub(super) struct Attachment {
    links: Arc<Links>,
    machine: MachineId,
    connection: u64,
    pace: Arc<Pace>,
}

impl Attachment {
    pub fn pace(&self) -> Arc<Pace> {
        self.pace.clone()
    }

    pub fn report(&self, status: Status) {
        self.unless_replaced(|slot| slot.contact = Contact::Connected(status.into()));
    }

    fn unless_replaced(&self, update: impl FnOnce(&mut Slot)) {
        if let Some(slot) = self.links.slots().get_mut(&self.machine)
            && slot.connections == self.connection
        {
            update(slot);
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.unless_replaced(|slot| {
            slot.contact = Contact::Silent { since: clock::now() };
            if let Some(tunnel) = slot.tunnel.take() {
                tunnel.close();
            }
        });
    }
}
