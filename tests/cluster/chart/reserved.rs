//! A file that a person holds at the arbiter, and those whom that keeps from it.

use berth_client::{
    AgentId, AgentRuntime, Arbiter, CreateAgent, CreateProjectToken, CreateRequest, CreateReservation, Error,
    ListTimeline, ProjectId, Reservation, Role, WriteFile, WrittenFile,
};
use berth_harness::{
    patient::{Patient, insist},
    user::SETTLED,
};

use super::{backing::Backing, release::text};

const FILE: &str = "held.txt";
const HOLDER: &str = "Grace Hopper";

pub struct Held<'a> {
    api: &'a Patient,
    arbiter: Arbiter,
    project: ProjectId,
    agent: AgentId,
    reservation: Reservation,
}

impl<'a> Held<'a> {
    pub async fn reserve(api: &'a Patient, backing: &Backing, project: ProjectId) -> Self {
        let person = CreateProjectToken::new("grace", HOLDER, Role::Member);
        let token = api.0.create_project_token(&project, &person).await.unwrap();
        assert_eq!(token.arbiter_url.as_ref(), Some(&backing.arbiter_url));
        let arbiter = Arbiter::new(&backing.arbiter_url, &token.token.unwrap()).unwrap();
        let wanted = CreateReservation::new([FILE]).ttl_seconds(3600);
        let reservation = arbiter.reserve(&project, &wanted).await.unwrap();
        let agent = CreateAgent::new("rival", AgentRuntime::Shell);
        let agent = api.0.create_agent(&project, &agent).await.unwrap().id;
        Self { api, arbiter, project, agent, reservation }
    }

    /// Waits out an arbiter that is away, and fails at once if it lets anybody in.
    pub async fn stands(&self, after: &str) {
        let what = |whose| format!("{whose} after {after}");
        let read = async || self.arbiter.reservation(&self.project, &self.reservation.id).await;
        assert_eq!(insist(&what("the reservation"), read, |_| true).await.unwrap(), self.reservation);

        let write = async || match self.write().await {
            Ok(written) => panic!("after {after}, {written:?} was written"),
            Err(Error::Reserved(refusal)) => Ok(refusal),
            Err(error) => Err(error),
        };
        let refusal = insist(&what("a write's refusal"), write, |_| true).await.unwrap();
        assert_eq!(refusal.conflicts[0].reservation_id.as_ref(), Some(&self.reservation.id));
        assert!(refusal.problem.detail.contains(HOLDER), "{refusal:?}");

        let named = |(granted, said): &(bool, String)| {
            assert!(!granted, "after {after}, the agent was told: {said}");
            said.contains(HOLDER)
        };
        insist(&what("the agent's refusal"), async || self.agent_reserves().await, named).await.unwrap();
    }

    /// Shows that it was the reservation that stood in the way.
    pub async fn release(self) {
        self.arbiter.release(&self.project, &self.reservation.id).await.unwrap();
        insist("the write", async || self.write().await, |_| true).await.unwrap();
        insist("the agent's turn", async || self.agent_reserves().await, |(granted, _)| *granted)
            .await
            .unwrap();
    }

    async fn write(&self) -> Result<WrittenFile, Error> {
        self.api.0.write_file(&self.project, FILE, "mine\n", &WriteFile::default()).await
    }

    /// Whether it got the file, and what it was told.
    async fn agent_reserves(&self) -> Result<(bool, String), Error> {
        let request = CreateRequest::new(self.agent.clone(), format!("berthd reserve {FILE} 2>&1"));
        let request = self.api.0.create_request(&self.project, &request, SETTLED).await?;
        let mut list = ListTimeline::default();
        list.request_id = Some(request.id);
        let events = self.api.0.timeline(&self.project, &list).await?.items;
        let commands = events.iter().filter(|event| event.kind == "command");
        Ok((request.exit_code == Some(0), commands.map(|event| text(&event.payload["output"])).collect()))
    }
}
