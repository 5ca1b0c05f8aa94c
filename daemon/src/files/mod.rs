//! The `Files` call: reading, writing and deleting in the workspace, and nowhere else.

mod change;
mod draft;
mod place;
mod read;
mod refusal;
mod room;
mod version;

use std::{fs::File, io, path::Path, sync::Arc, time::Duration};

use berth_protocol::{
    api::Fault,
    files::{Conditions, FileCall, FileReply, MAX_UPLOAD_BYTES, Operation, too_large},
    machine::WORKSPACE,
};
use berth_tunnel::Stream;
use tokio::{
    io::AsyncWriteExt,
    sync::{Mutex, Semaphore},
    time::timeout,
};

pub use self::draft::is_draft;
use self::{place::Workspace, read::Found, refusal::Refusal, room::Room};
use crate::{chore, worker::Machine};

/// How many calls are served at once. The tunnel's other streams are for commands and terminals.
const MAX_CALLS: usize = 32;
const QUEUE_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the gateway's own limit, which has someone to tell.
const STALL_LIMIT: Duration = Duration::from_secs(90);

pub struct Files {
    calls: Semaphore,
    /// Held from testing a change's conditions until it is made.
    changing: Mutex<()>,
    room: Room,
}

impl Files {
    /// Also clears away what an earlier daemon was in the middle of.
    pub fn new(disk_quota: Option<u64>) -> Self {
        if let Ok(workspace) = Workspace::open(Path::new(WORKSPACE)) {
            let stale = draft::all(&workspace);
            if !stale.is_empty() {
                tokio::task::spawn_blocking(move || draft::purge(&workspace, stale));
            }
        }
        Self { calls: Semaphore::new(MAX_CALLS), changing: Mutex::new(()), room: Room::new(disk_quota) }
    }
}

pub async fn answer(machine: &Machine, call: FileCall, mut stream: Stream) -> io::Result<()> {
    match serve(machine, call, &mut stream).await {
        Ok(()) => Ok(()),
        Err(Refusal::Fault(fault)) => stream.send(&FileReply::Refused(fault)).await,
        Err(Refusal::BrokenOff) => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

async fn serve(machine: &Machine, call: FileCall, stream: &mut Stream) -> Result<(), Refusal> {
    let _turn = timeout(QUEUE_LIMIT, machine.files.calls.acquire()).await.map_err(|_| {
        let detail =
            format!("The machine is transferring {MAX_CALLS} files, its limit. Wait for one to end.");
        Fault::new("too_many_transfers", detail)
    })?;
    let FileCall { generation, path, conditions, operation } = call;
    let target = Arc::new(Target { workspace: Workspace::open(Path::new(WORKSPACE))?, path, conditions });
    let reply = match operation {
        Operation::Read { cursor, limit } => {
            match target.run(move |target| read::find(target, cursor.as_deref(), limit)).await? {
                Found::File(download) => return download.send(stream).await,
                Found::Reply(reply) => reply,
            }
        }
        Operation::Write { length, executable } => {
            drop(machine.admit(generation).await?);
            let _busy = machine.occupy()?;
            let draft = target.run(change::begin).await?;
            let mut claim = machine.files.room.claim();
            claim.grow_to(length.unwrap_or(0)).await?;
            patiently(stream.send(&FileReply::Send)).await?;
            receive(stream, draft.file.try_clone()?, &mut claim).await?;
            commit(machine, generation, &target, move |target| change::write(target, draft, executable))
                .await?
        }
        Operation::Locate { follow } => target.run(move |target| change::locate(target, follow)).await?,
        Operation::MakeDirectory => commit(machine, generation, &target, change::make_directory).await?,
        Operation::Delete { recursive } => {
            let tree =
                commit(machine, generation, &target, move |target| change::delete(target, recursive)).await?;
            target.run(move |target| draft::purge(&target.workspace, Vec::from_iter(tree))).await;
            FileReply::Deleted
        }
    };
    patiently(stream.send(&reply)).await
}

/// What a call is about.
struct Target {
    workspace: Workspace,
    path: String,
    conditions: Conditions,
}

impl Target {
    /// Off the daemon's one thread, since a disk can be slow.
    async fn run<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let target = self.clone();
        chore::run(move || work(&target)).await.0
    }
}

/// Every change to the workspace is made here: one at a time, and before any seal's last checkpoint.
async fn commit<T: Send + 'static>(
    machine: &Machine,
    generation: i64,
    target: &Arc<Target>,
    change: impl FnOnce(&Target) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let _changing = machine.files.changing.lock().await;
    let _admission = machine.admit(generation).await?;
    let _own = machine.witness.own_write();
    target.run(change).await
}

/// Puts the body of the stream on the disk, in a [`draft::Draft`]'s file.
async fn receive(stream: &mut Stream, file: File, claim: &mut room::Claim<'_>) -> Result<(), Refusal> {
    let (mut file, mut length) = (tokio::fs::File::from_std(file), 0);
    loop {
        let bytes = patiently(stream.receive_bytes()).await?;
        if bytes.is_empty() {
            file.flush().await?;
            return Ok(file.sync_data().await?);
        }
        length += bytes.len() as u64;
        if length > MAX_UPLOAD_BYTES {
            return Err(too_large().into());
        }
        claim.grow_to(length).await?;
        file.write_all(&bytes).await?;
    }
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> Result<T, Refusal> {
    timeout(STALL_LIMIT, step).await.ok().and_then(Result::ok).ok_or(Refusal::BrokenOff)
}
