//! The daemon's side of a program's call about reservations. No [`Ask`] says who is asking.

use std::io;

use berth_protocol::{
    AgentId, RequestId, ReservationId,
    api::{CreateReservation, Reservation},
    arbiter::{Call, covers, is_agent},
};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    sync::{OwnedSemaphorePermit, oneshot},
};

use super::Refusal;
use crate::{
    domain::{Identity, Serves},
    socket::write_frame,
    worker::Machine,
};

/// Its paths are normalized.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Reserve(CreateReservation),
    Release(Vec<Target>),
    ReleaseAll,
    List,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Id(ReservationId),
    /// Each of the caller's reservations that has this path, or one below it.
    Path(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Told {
    /// What is in the way.
    Waiting(String),
    /// One that was reserved, released or listed.
    Item(Reservation),
    Done,
    Refused(Refusal),
}

/// A caller that hangs up ends its wait. One that waits gives up its `place` on the socket.
pub async fn answer(
    machine: &Machine,
    mut caller: UnixStream,
    ask: Ask,
    place: OwnedSemaphorePermit,
) -> io::Result<()> {
    let who = caller.peer_cred()?.pid().and_then(|pid| identify(machine, Pid::from_raw(pid)));
    let (mut reader, mut writer) = caller.split();
    let mut tell = async |told: Told| write_frame(&mut writer, &serde_json::to_vec(&told)?).await;
    let (waits, waiting) = oneshot::channel();
    let mut place = Some(place);
    let serving = async {
        let outcome = serve(machine, who, ask, |refusal| {
            place = None;
            let _ = waits.send(refusal.fault.detail.clone());
        });
        let telling = async {
            match waiting.await {
                Ok(detail) => tell(Told::Waiting(detail)).await,
                Err(_) => Ok(()),
            }
        };
        tokio::join!(outcome, telling).0
    };
    let outcome = tokio::select! {
        outcome = serving => outcome,
        _ = reader.read_u8() => return Ok(()),
    };
    match outcome {
        Ok(reservations) => {
            for reservation in reservations {
                tell(Told::Item(reservation)).await?;
            }
            tell(Told::Done).await
        }
        Err(refusal) => tell(Told::Refused(refusal)).await,
    }
}

fn identify(machine: &Machine, process: Pid) -> Option<(AgentId, Option<RequestId>)> {
    let Identity { agent, serves } = machine.domains.identify(process)?;
    let request = machine.agents.running(&agent).filter(|running| match &serves {
        Serves::Request(own) => own == running,
        Serves::EachRequest => true,
        Serves::NoRequest => false,
    });
    Some((agent, request))
}

async fn serve(
    machine: &Machine,
    who: Option<(AgentId, Option<RequestId>)>,
    ask: Ask,
    waiting: impl FnOnce(&Refusal),
) -> Result<Vec<Reservation>, Refusal> {
    match (ask, who) {
        (Ask::List, _) => machine.arbiter.list().await,
        (_, None) => Err(Refusal::new(
            "not_an_agent",
            "Only an agent's processes reserve and release here, and this one is not an agent's. People \
             reserve through the arbiter's API, with a project token.",
        )),
        (Ask::Reserve(wanted), Some((agent, request))) => {
            Ok(vec![machine.arbiter.reserve(&agent, request.as_ref(), wanted, waiting).await?])
        }
        (Ask::Release(targets), Some((agent, _))) => release(machine, &agent, Some(&targets)).await,
        (Ask::ReleaseAll, Some((agent, _))) => release(machine, &agent, None).await,
    }
}

/// It releases nothing if one of the targets is not the agent's.
async fn release(
    machine: &Machine,
    agent: &AgentId,
    targets: Option<&[Target]>,
) -> Result<Vec<Reservation>, Refusal> {
    let all = machine.arbiter.list().await?;
    let (mut own, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| is_agent(&it.holder, agent));
    if let Some(targets) = targets {
        if let Some(target) = targets.iter().find(|target| !own.iter().any(|it| target.names(it))) {
            return Err(target.not_held(&others));
        }
        own.retain(|it| targets.iter().any(|target| target.names(it)));
    }
    for Reservation { id, .. } in &own {
        match machine.arbiter.ask(Call::Release { agent: agent.clone(), reservation: id.clone() }).await {
            // It may have expired since it was listed.
            Err(refusal) if refusal.fault.code != "reservation_not_found" => return Err(refusal),
            _ => {}
        }
    }
    Ok(own)
}

impl Target {
    fn names(&self, reservation: &Reservation) -> bool {
        match self {
            Self::Id(id) => reservation.id == *id,
            // A directory that has been removed is named without its slash.
            Self::Path(path) => reservation
                .paths
                .iter()
                .any(|held| covers(path, held) || held.strip_suffix('/') == Some(path)),
        }
    }

    fn not_held(&self, others: &[Reservation]) -> Refusal {
        let name = match self {
            Self::Id(id) => id.as_str(),
            Self::Path(path) => path,
        };
        let detail = match others.iter().find(|it| self.names(it)) {
            Some(other) => {
                format!("`{name}` is held by {}, and only its holder releases it.", other.holder.name)
            }
            None => format!("You have no reservation of `{name}`. List the reservations to see yours."),
        };
        Refusal::new("not_held", detail)
    }
}
