//! The gateway: where machines' tunnels end. It trusts nothing that comes through one.

mod abilities;
mod blank;
mod bounds;
mod bypasses;
mod calls;
mod control;
mod door;
mod git;
mod links;
mod pace;
mod paired;
mod reservations;
mod resources;
mod saving;
mod work;

use std::{io, sync::Arc, time::Duration};

use abilities::*;
use berth_protocol::{
    MachineId, ProjectId,
    api::{Fault, MachineKind},
    tunnel::Omissions,
};
use berth_tunnel::{Incoming, Knock, Tunnel};
pub use door::{listen_tcp, listen_unix};
pub use links::{Contact, Links};
use pace::Pace;
pub use paired::{bounded_host, ended};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
    time::timeout,
};

use crate::{arbiter::Arbiter, pusher::Pusher, signals::Signals, store::Store};

/// So many machines are let in at once. Each brings a dozen queries, and after a restart all come together.
pub const ARRIVALS: usize = 4;
/// Less than a daemon waits for its greeting. It dials again.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(10);

pub struct Gateway {
    pub store: Store,
    pub links: Arc<Links>,
    pub pusher: Arc<Pusher>,
    pub arbiter: Arc<Arbiter>,
    pub signals: Signals,
    pub outbox_limit: u64,
    pub arrivals: Semaphore,
}

/// A machine that has shown its key.
struct Caller {
    gateway: Arc<Gateway>,
    project: ProjectId,
    machine: MachineId,
    kind: MachineKind,
    pace: Arc<Pace>,
}

impl Gateway {
    /// The machine's project, unless it is blank, and the tunnel. `None` if the machine was turned away.
    async fn admit<S>(&self, knock: Knock<S>) -> io::Result<Option<(Option<ProjectId>, Tunnel, Incoming)>>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let checking = async {
            let _turn = self.arrivals.acquire().await;
            self.store.authenticate(&knock.hello.machine, &knock.hello.key).await
        };
        let Ok(known) = timeout(ARRIVAL_LIMIT, checking).await else { return Ok(None) };
        match known {
            Ok(Some(project)) => {
                let (tunnel, incoming) = knock.admit().await?;
                return Ok(Some((project, tunnel, incoming)));
            }
            Ok(None) => knock.refuse("This machine's key is unknown or revoked.").await?,
            // It gets no answer: a daemon that is shutting down takes a refusal as final.
            Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot check a machine's key"),
        }
        Ok(None)
    }

    /// Serves a machine until its tunnel ends.
    async fn serve(
        self: Arc<Self>,
        mut project: Option<ProjectId>,
        machine: MachineId,
        tunnel: Tunnel,
        mut incoming: Incoming,
    ) {
        let mut opened = None;
        if project.is_none() {
            match self.vet_blank(&machine, &tunnel).await {
                Ok(stream) => opened = Some(stream),
                Err(error) => {
                    tunnel.close();
                    return tracing::info!(%machine, cause = format!("{error:#}"), "blank machine turned away");
                }
            }
        }
        // A blank machine can be claimed from here on.
        let link = self.links.attach(&machine, tunnel.clone());
        if project.is_none() {
            project = self.await_claim(&machine, &mut incoming).await;
        }
        let Some(project) = project else { return };
        let caller = Arc::new(Caller {
            gateway: self.clone(),
            project,
            machine,
            kind: MachineKind::Cloud,
            pace: link.pace(),
        });
        tracing::info!(project = %caller.project, machine = %caller.machine, "machine connected");
        let outcome = tokio::select! {
            outcome = caller.control(&tunnel, opened, &link) => outcome,
            () = caller.clone().answer_calls(incoming) => Ok(()),
        };
        drop(link);
        self.signals.changed(&caller.project);
        let cause = outcome.err().map(|error| format!("{error:#}"));
        tracing::info!(project = %caller.project, machine = %caller.machine, cause, "machine disconnected");
    }
}

/// A machine's list, cut to the limits that an honest daemon keeps by itself.
pub fn bounded_omissions(omissions: Omissions) -> Omissions {
    let bounded = Omissions::new(omissions.left_out);
    Omissions { truncated: bounded.truncated || omissions.truncated, ..bounded }
}

/// A machine's fault, cut to a size that may be stored and shown.
pub fn bounded_fault(fault: Fault) -> Fault {
    let cut = |mut text: String, bytes| {
        text.truncate(text.floor_char_boundary(bytes));
        text
    };
    let paths = fault.paths.into_iter().take(20).map(|path| cut(path, 1024)).collect();
    Fault { code: cut(fault.code, 64), detail: cut(fault.detail, 8192), paths, retry_at: fault.retry_at }
}
