//! Reserving files. The arbiter decides, and is reached through the gateway; nothing is held here.
//!
//! A [`command`] or an [`mcp`] tool is a [`caller`] of the daemon, whose [`desk`] finds out who that is.

mod caller;
pub mod command;
pub mod desk;
pub mod mcp;

use std::time::Duration;

use berth_protocol::{
    AgentId, RequestId,
    api::{Conflict, CreateReservation, Fault, Reservation},
    arbiter::{Call, MAX_WAIT_SECONDS, Reply},
    tunnel::ToGateway,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use crate::link::Connection;

/// With the others, fewer than the gateway takes.
const WAITS_AT_ONCE: usize = 48;
/// The gateway takes a machine's calls in turn, so this many may be ahead of a checkpoint's upload.
const OTHERS_AT_ONCE: usize = 8;
const CONNECTION_WAIT: Duration = Duration::from_secs(3);
/// On top of any wait. It is longer than the gateway's own limit, which knows the cause.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
/// Between the new tries of all waits together, which leaves the machine's pace to checkpoints.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const NO_ARBITER: &str = "no_arbiter";

pub struct Arbiter {
    connection: watch::Receiver<Connection>,
    waits: Semaphore,
    others: Semaphore,
    retrying: Mutex<()>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refusal {
    #[serde(flatten)]
    pub fault: Fault,
    pub conflicts: Vec<Conflict>,
}

impl Arbiter {
    pub fn new(connection: watch::Receiver<Connection>) -> Self {
        let (waits, others) = (Semaphore::new(WAITS_AT_ONCE), Semaphore::new(OTHERS_AT_ONCE));
        Self { connection, waits, others, retrying: Mutex::new(()) }
    }

    /// `waiting` is told what is in the way, if a wait begins. From then on an outage only makes it
    /// ask again. Dropping it ends the wait.
    pub async fn reserve(
        &self,
        agent: &AgentId,
        request: Option<&RequestId>,
        wanted: CreateReservation,
        waiting: impl FnOnce(&Refusal),
    ) -> Result<Reservation, Refusal> {
        let patience = Duration::from_secs(wanted.wait_seconds.unwrap_or(0).min(MAX_WAIT_SECONDS));
        let deadline = Instant::now() + patience;
        let call = |seconds| Call::Reserve {
            agent: agent.clone(),
            request: request.cloned(),
            wanted: wanted.clone().wait_seconds(seconds),
        };
        let mut answer = self.ask(call(0)).await;
        if let Err(refusal) = &answer
            && refusal.fault.code == "reservation_conflict"
            && !patience.is_zero()
        {
            let _place = self.waits.try_acquire().map_err(|_| {
                let detail = format!("{WAITS_AT_ONCE} waits are under way in the machine, its limit.");
                Refusal::new("too_many_waits", format!("{detail} {}", refusal.fault.detail))
            })?;
            waiting(refusal);
            while let Some(left) = deadline.checked_duration_since(Instant::now()) {
                answer = self.exchange(call(left.as_secs_f64().ceil() as u64), left).await;
                if !answer.as_ref().is_err_and(Refusal::is_outage) {
                    break;
                }
                let _turn = self.retrying.lock().await;
                sleep(RETRY_PAUSE).await;
            }
        }
        match answer? {
            Reply::Reserved(reservation) => Ok(reservation),
            _ => Err(Refusal::out_of_turn()),
        }
    }

    pub async fn list(&self) -> Result<Vec<Reservation>, Refusal> {
        let (mut all, mut cursor) = (Vec::new(), None);
        loop {
            let Reply::Listed(page) = self.ask(Call::List { cursor }).await? else {
                return Err(Refusal::out_of_turn());
            };
            all.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(all);
            }
        }
    }

    /// For a call that does not wait.
    pub async fn ask(&self, call: Call) -> Result<Reply, Refusal> {
        // Before the queue, so that callers do not find an outage out one after another.
        self.tunnel().await?;
        let _place = self.others.acquire().await;
        self.exchange(call, Duration::ZERO).await
    }

    async fn exchange(&self, call: Call, wait: Duration) -> Result<Reply, Refusal> {
        let tunnel = self.tunnel().await?;
        let exchange = async {
            let mut stream = tunnel.open().await?;
            stream.send(&ToGateway::Arbiter { call }).await?;
            stream.receive::<Reply>().await
        };
        match timeout(wait + ANSWER_LIMIT, exchange).await.ok().and_then(Result::ok) {
            None => Err(Refusal::disconnected()),
            Some(Reply::Refused { fault, conflicts }) => Err(Refusal { fault, conflicts }),
            Some(Reply::NoArbiter) => Err(Refusal::new(
                NO_ARBITER,
                "This installation has no arbiter, so no file can be reserved. Go ahead without.",
            )),
            Some(reply) => Ok(reply),
        }
    }

    async fn tunnel(&self) -> Result<berth_tunnel::Tunnel, Refusal> {
        let mut connection = self.connection.clone();
        let _ = timeout(CONNECTION_WAIT, connection.wait_for(|now| matches!(now, Connection::Up(_)))).await;
        match &*connection.borrow() {
            Connection::Up(tunnel) => Ok(tunnel.clone()),
            _ => Err(Refusal::disconnected()),
        }
    }
}

impl Refusal {
    pub fn new(code: &str, detail: impl Into<String>) -> Self {
        Self { fault: Fault::new(code, detail), conflicts: Vec::new() }
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self.fault.code.as_str(), "reservation_conflict" | "reservation_deadlock")
    }

    pub fn is_for_lack_of_an_arbiter(&self) -> bool {
        self.fault.code == NO_ARBITER
    }

    fn is_outage(&self) -> bool {
        matches!(
            self.fault.code.as_str(),
            "arbiter_unavailable" | "machine_disconnected" | "store_unavailable" | "daemon_unavailable"
        )
    }

    fn disconnected() -> Self {
        let detail = "The machine has no connection to the orchestrator, through which it reaches the arbiter. \
                      Try again later.";
        Self::new("machine_disconnected", detail)
    }

    fn out_of_turn() -> Self {
        Self::new("arbiter_unavailable", "The orchestrator's answer does not fit the question. Try again.")
    }
}
