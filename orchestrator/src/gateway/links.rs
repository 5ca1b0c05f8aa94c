//! The machines that are in touch with this replica or another, and the calls that are made to them.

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
use tokio::{fs::File, sync::broadcast};

use super::{bounded_fault, bounded_omissions, pace::Pace};
use crate::{
    clock,
    replicas::{News, Peer},
};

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
    news: broadcast::Sender<News>,
}

/// It outlasts the machine's connections, so that reconnecting does not renew its pace.
struct Slot {
    pace: Arc<Pace>,
    work_pace: Arc<Pace>,
    connections: u64,
    tunnel: Option<Tunnel>,
    contact: Contact,
    /// The other replicas that say they hold its tunnel. After a move that is two for a moment.
    elsewhere: Vec<Elsewhere>,
}

struct Elsewhere {
    peer: Arc<Peer>,
    status: Arc<Status>,
    /// Dialled at the first call.
    relay: Option<Tunnel>,
}

impl Links {
    pub fn new(now: Timestamp, news: broadcast::Sender<News>) -> Self {
        Self { slots: Mutex::default(), began_at: now, news }
    }

    /// When this process began to take tunnels.
    pub fn began_at(&self) -> Timestamp {
        self.began_at
    }

    pub fn contact(&self, machine: &MachineId) -> Contact {
        match self.slots().get(machine) {
            Some(Slot { tunnel: None, elsewhere, .. }) if let Some(holder) = elsewhere.last() => {
                Contact::Connected(holder.status.clone())
            }
            Some(slot) => slot.contact.clone(),
            None => Contact::Silent { since: self.began_at },
        }
    }

    /// Opens a stream to the machine's daemon, and says what it is for.
    pub async fn call(&self, machine: &MachineId, call: &ToDaemon) -> io::Result<Stream> {
        let mut stream = match self.own_tunnel(machine) {
            Some(tunnel) => tunnel.open().await?,
            None => Box::pin(self.open_elsewhere(machine)).await?,
        };
        stream.send(call).await?;
        Ok(stream)
    }

    async fn open_elsewhere(&self, machine: &MachineId) -> io::Result<Stream> {
        let way = self.with_holder(machine, |holder| (holder.peer.clone(), holder.relay.clone()));
        let (peer, relay) = way.ok_or(io::ErrorKind::NotConnected)?;
        if let Some(relay) = relay
            && let Ok(stream) = relay.open().await
        {
            return Ok(stream);
        }
        let relay = peer.relay(machine).await?;
        self.with_holder(machine, |holder| {
            if Arc::ptr_eq(&holder.peer, &peer) {
                holder.relay = Some(relay.clone());
            }
        });
        relay.open().await
    }

    fn with_holder<T>(&self, machine: &MachineId, work: impl FnOnce(&mut Elsewhere) -> T) -> Option<T> {
        self.slots().get_mut(machine)?.elsewhere.last_mut().map(work)
    }

    /// The machine's tunnel, if this replica holds it.
    pub fn own_tunnel(&self, machine: &MachineId) -> Option<Tunnel> {
        self.slots().get(machine)?.tunnel.clone()
    }

    /// The machines whose tunnels this replica holds, for another that begins to follow its news.
    pub fn contacts(&self) -> Vec<News> {
        let slots = self.slots();
        slots.iter().filter(|(_, slot)| slot.tunnel.is_some()).map(|(id, slot)| slot.news(id)).collect()
    }

    /// Another replica holds the machine's tunnel or, with no status, no longer does.
    pub fn hear(&self, peer: &Arc<Peer>, machine: MachineId, status: Option<Status>) {
        let mut slots = self.slots();
        let Some(status) = status.map(Arc::new) else {
            return slots.get_mut(&machine).map_or((), |slot| slot.lose(peer));
        };
        let elsewhere = &mut slots.entry(machine).or_insert_with(Slot::new).elsewhere;
        match elsewhere.iter_mut().find(|holder| Arc::ptr_eq(&holder.peer, peer)) {
            Some(holder) => holder.status = status,
            None => elsewhere.push(Elsewhere { peer: peer.clone(), status, relay: None }),
        }
    }

    /// Another replica has gone, or is out of reach.
    pub fn lose(&self, peer: &Arc<Peer>) {
        self.slots().values_mut().for_each(|slot| slot.lose(peer));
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
            let _ = self.news.send(News::Contact { machine: machine.clone(), status: None });
        }
    }

    /// Makes this the machine's tunnel, and ends the one that it had.
    pub(super) fn attach(self: &Arc<Self>, machine: &MachineId, tunnel: Tunnel) -> Attachment {
        let mut slots = self.slots();
        let slot = slots.entry(machine.clone()).or_insert_with(Slot::new);
        if let Some(earlier) = slot.tunnel.replace(tunnel) {
            earlier.close();
        }
        slot.connections += 1;
        slot.contact = Contact::Connected(Arc::default());
        let _ = self.news.send(slot.news(machine));
        let (pace, work_pace, connection) = (slot.pace.clone(), slot.work_pace.clone(), slot.connections);
        Attachment { links: self.clone(), machine: machine.clone(), connection, pace, work_pace }
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<MachineId, Slot>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slot {
    fn new() -> Self {
        let contact = Contact::Silent { since: clock::now() };
        let (pace, work_pace) = Default::default();
        Self { pace, work_pace, connections: 0, tunnel: None, contact, elsewhere: Vec::new() }
    }

    fn news(&self, machine: &MachineId) -> News {
        let status = match &self.contact {
            Contact::Connected(status) => Some(Box::new(Status::clone(status))),
            Contact::Silent { .. } => None,
        };
        News::Contact { machine: machine.clone(), status }
    }

    fn lose(&mut self, peer: &Arc<Peer>) {
        let lost = self.elsewhere.extract_if(.., |holder| Arc::ptr_eq(&holder.peer, peer)).count() > 0;
        if lost && self.tunnel.is_none() {
            self.contact = Contact::Silent { since: clock::now() };
        }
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
    /// Apart, so that talkative agents hold up no checkpoint.
    pub work_pace: Arc<Pace>,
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
            let _ = self.links.news.send(slot.news(&self.machine));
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
