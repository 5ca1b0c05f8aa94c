//! A test that plays a machine's part on the work stream.

use std::fs;

use berth_harness::{process, scenarios::machine, server::Server, wait::DEADLINE};
use berth_protocol::{
    api::Project,
    tunnel::{Hello, Phase, Status, ToDaemon},
    work::{Abilities, Job, Order, Underway},
};
use berth_tunnel::{Incoming, Stream, Tunnel};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};

use super::Desk;
use crate::berth::embedded;

pub struct Actor {
    pub project: Project,
    pub work: Stream,
    pub tunnel: Tunnel,
    incoming: Incoming,
    _control: Stream,
}

pub async fn stage() -> (Server, Desk, Actor) {
    let server = embedded(&[("BERTH_GATEWAY_LISTEN", "127.0.0.1:0")]).await;
    let actor = Actor::replace(&server, server.open("played").await).await;
    let desk = Desk::new(&server, &actor.project);
    (server, desk, actor)
}

impl Actor {
    /// Stops the project's daemon, and connects in its place.
    pub async fn replace(server: &Server, project: Project) -> Self {
        let id = machine(&project).clone();
        process::of_machine(&id).into_iter().for_each(|pid| process::signal(pid, Signal::SIGSTOP));
        let key = fs::read_to_string(server.data_dir.join(format!("machines/{id}/run/key"))).unwrap();
        let socket = TcpStream::connect(server.gateway_address.unwrap()).await.unwrap();
        let hello = Hello { machine: id, key };
        let (tunnel, mut incoming) = berth_tunnel::dial(socket, "gateway", &hello).await.unwrap();
        let mut control = incoming.next().await.unwrap();
        let status =
            Status { phase: Phase::Ready, abilities: Some(Abilities::default()), ..Status::default() };
        control.send(&status).await.unwrap();
        Self { project, work: work_stream(&mut incoming).await, tunnel, incoming, _control: control }
    }

    /// Lets the real daemon have its place again.
    pub fn leave(self) {
        self.tunnel.close();
        process::of_machine(machine(&self.project))
            .into_iter()
            .for_each(|pid| process::signal(pid, Signal::SIGCONT));
    }

    /// Waits for the gateway to break the work stream and to open another.
    pub async fn reopened(&mut self) {
        self.work = work_stream(&mut self.incoming).await;
    }

    async fn order(&mut self) -> Order {
        timeout(DEADLINE, self.work.receive()).await.expect("an order").unwrap()
    }

    pub async fn job(&mut self) -> Job {
        loop {
            if let Order::Start(job) = self.order().await {
                return job;
            }
        }
    }

    /// The next roster that is as wanted.
    pub async fn roster(&mut self, wanted: impl Fn(&[Underway]) -> bool) -> Vec<Underway> {
        loop {
            if let Order::Roster { requests, .. } = self.order().await
                && wanted(&requests)
            {
                return requests;
            }
        }
    }

    /// Its clock is a century ahead.
    pub async fn report(&mut self, request: &str, first: u64, entries: &[Value]) {
        let entries: Vec<_> =
            entries.iter().map(|entry| json!({"at": "2130-01-01T00:00:00Z", "entry": entry})).collect();
        let report = json!({"type": "entries", "request": request, "first": first, "entries": entries});
        self.work.send(&report).await.unwrap();
    }
}

async fn work_stream(incoming: &mut Incoming) -> Stream {
    let mut stream = timeout(DEADLINE, incoming.next()).await.expect("a work stream").unwrap();
    assert!(matches!(stream.receive().await.unwrap(), ToDaemon::Work));
    stream
}

pub fn says(text: &str) -> Value {
    json!({"type": "message", "text": text})
}

pub fn wants(command: &str) -> Value {
    json!({"type": "permission", "kind": "execute", "title": "Run", "paths": [], "command": command})
}

pub fn completed() -> Value {
    json!({"type": "ended", "state": "completed"})
}
