//! Relaying a machine's calls to the arbiter. The machine never has a token: one is signed here for each
//! call, for an agent that the store says is this project's.

use berth_protocol::{
    AgentId, RequestId,
    api::{Actor, ActorKind, ConflictProblem, Fault, Reservation},
    arbiter::{Call, MAX_PATH_BYTES, MAX_PATHS, Reply},
};
use berth_tunnel::Stream;

use super::{Caller, Gateway};
use crate::{
    arbiter::{Answer, Party},
    clock,
    store::AgentLease,
};

impl Caller {
    pub(super) async fn relay(&self, stream: Stream, call: Call) -> anyhow::Result<()> {
        let (mut reader, mut writer) = stream.split();
        let reply = tokio::select! {
            reply = self.ask_arbiter(call) => reply,
            _ = reader.receive_bytes() => return Ok(()),
        };
        let reply = reply.unwrap_or_else(|error| {
            tracing::warn!(project = %self.project, error = format!("{error:#}"), "cannot tell who is reserving");
            refused("store_unavailable", "The orchestrator cannot use its store at the moment. Try again.")
        });
        Ok(writer.send(&reply).await?)
    }

    async fn ask_arbiter(&self, call: Call) -> anyhow::Result<Reply> {
        let arbiter = &self.gateway.arbiter;
        if !arbiter.exists() {
            return Ok(Reply::NoArbiter);
        }
        let answer = match call {
            Call::Reserve { wanted, .. }
                if wanted.paths.len() > MAX_PATHS
                    || wanted.paths.iter().any(|path| path.len() > MAX_PATH_BYTES) =>
            {
                let detail =
                    format!("A reservation has up to {MAX_PATHS} paths, of {MAX_PATH_BYTES} bytes each.");
                return Ok(refused("too_large", detail));
            }
            Call::Reserve { agent, request, wanted } => match self.party(agent, request).await? {
                Ok(party) => arbiter.reserve(&party, &wanted).await.map(Reply::Reserved),
                Err(refusal) => return Ok(refusal),
            },
            Call::Release { agent, reservation } => match self.party(agent, None).await? {
                Ok(party) => arbiter.release(&party, &reservation).await.map(|()| Reply::Released),
                Err(refusal) => return Ok(refusal),
            },
            Call::List { cursor } => {
                arbiter.list(&self.onlooker(), cursor.as_deref()).await.map(Reply::Listed)
            }
            Call::Time => Ok(Reply::Time(clock::now())),
            Call::Changed { changes } => match self.all_held().await {
                Ok(held) => Ok(self.record_bypasses(changes, &held).await.map(|()| Reply::Noted)?),
                Err(problem) => Err(problem),
            },
        };
        Ok(answer.unwrap_or_else(|ConflictProblem { problem, conflicts, .. }| Reply::Refused {
            fault: Fault::new(problem.code, problem.detail),
            conflicts,
        }))
    }

    async fn party(
        &self,
        agent: AgentId,
        request: Option<RequestId>,
    ) -> anyhow::Result<Result<Party, Reply>> {
        let Gateway { store, .. } = &*self.gateway;
        let Some(known) = store.agent(&self.project, &agent).await? else {
            return Ok(Err(refused("agent_not_found", "The project has no such agent.")));
        };
        let lease =
            AgentLease { project: self.project.clone(), machine: self.machine.clone(), agent, request };
        if !store.begin_lease(&lease).await? {
            let detail = "The agent has no such request under way on this machine.";
            return Ok(Err(refused("request_not_running", detail)));
        }
        let holder = Actor { kind: ActorKind::Agent, id: known.id.to_string(), name: known.name };
        Ok(Ok(Party { lease: lease.id(), project: lease.project, holder, request: lease.request }))
    }

    async fn all_held(&self) -> Answer<Vec<Reservation>> {
        let (mut all, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.gateway.arbiter.list(&self.onlooker(), cursor.as_deref()).await?;
            all.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(all);
            }
        }
    }

    /// The machine itself, which only ever lists.
    fn onlooker(&self) -> Party {
        let id = self.machine.to_string();
        let holder = Actor { kind: ActorKind::Agent, id: id.clone(), name: id.clone() };
        Party { project: self.project.clone(), holder, lease: id, request: None }
    }
}

pub(super) fn refused(code: &str, detail: impl Into<String>) -> Reply {
    Reply::Refused { fault: Fault::new(code, detail), conflicts: Vec::new() }
}
