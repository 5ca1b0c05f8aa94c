//! Agents taking turns at files: what reserves them in a machine, and what is told when nothing did.

mod bypasses;
mod commands;
mod edits;

use berth_client::{
    AgentRuntime, Arbiter, CreateAgent, CreateProjectToken, Decision, ListTimeline, Reservation, Role,
};
use berth_harness::wait;
use berth_protocol::{AgentId, RequestId};
use serde_json::Value;

use crate::runtimes::Desk;

/// A shell request that has done the first part of its script, and sleeps until it is told to go on.
pub struct Paused {
    pub request: RequestId,
    gate: String,
}

impl Desk {
    pub async fn shell(&self, name: &str) -> AgentId {
        self.agent(&CreateAgent::new(name, AgentRuntime::Shell)).await
    }

    /// What a shell agent's script printed.
    async fn output(&self, agent: &AgentId, script: &str) -> String {
        let done = self.ask(agent, script).await;
        assert_eq!(done.code(), "", "{done:#?}");
        done.payloads("command")[0]["output"].as_str().unwrap().to_owned()
    }

    pub async fn pause(&self, agent: &AgentId, first: &str, then: &str) -> Paused {
        let gate = self.server.bash(&self.project, "mktemp -u").await.trim().to_owned();
        let request =
            self.send(agent, &format!("set -e; {first}; mkfifo {gate}; read _ <{gate}; {then}")).await;
        wait::until(first, async || {
            let state = self.request(&request).await.state;
            assert!(!state.has_ended(), "{:#?}", self.finish(&request, Decision::Deny).await);
            (self.server.try_bash(&self.project, &format!("test -p {gate}")).await.exit_code == 0)
                .then_some(())
        })
        .await;
        Paused { request, gate }
    }

    pub async fn go_on(&self, paused: Paused) {
        self.server.bash(&self.project, &format!("echo >{}", paused.gate)).await;
        let ended = async || Some(self.request(&paused.request).await).filter(|it| it.state.has_ended());
        assert_eq!(wait::until("the paused request to end", ended).await.reason, None);
    }

    /// Allows what the request asks for until one of its edits waits, and gives the notice of that.
    pub async fn until_it_waits(&self, request: &RequestId) -> String {
        wait::until("an edit to wait", async || {
            for approval in self.waiting().await {
                self.decide(&approval, Decision::Allow).await;
            }
            let state = self.request(request).await.state;
            assert!(!state.has_ended(), "{:#?}", self.finish(request, Decision::Deny).await);
            let notices = self.events("notice", Some(request)).await;
            Some(notices.iter().find(|it| it["code"] == "edit_waiting")?["detail"].as_str()?.to_owned())
        })
        .await
    }

    async fn events(&self, kind: &str, request: Option<&RequestId>) -> Vec<Value> {
        let mut filter = ListTimeline::default();
        (filter.request_id, filter.last, filter.limit) = (request.cloned(), Some(500), Some(500));
        let events = self.server.client.timeline(&self.project.id, &filter).await.unwrap().items;
        events.into_iter().filter(|event| event.kind == kind).map(|event| event.payload).collect()
    }

    /// The arbiter, for a member called Pat.
    async fn person(&self) -> Arbiter {
        let wanted = CreateProjectToken::new("pat", "Pat", Role::Member);
        let token = self.server.client.create_project_token(&self.project.id, &wanted).await.unwrap();
        Arbiter::new(&token.arbiter_url.unwrap(), &token.token.unwrap()).unwrap()
    }

    /// As an exec lists them.
    async fn held(&self) -> Vec<Reservation> {
        let listed = self.server.bash(&self.project, "berthd reservations --json").await;
        serde_json::from_value(serde_json::from_str::<Value>(&listed).unwrap()["items"].take()).unwrap()
    }

    /// Waits until the reservations are these, each as `HOLDER: PATH...`.
    pub async fn until_held(&self, expected: &[&str]) {
        wait::until(&format!("the reservations to be {expected:?}"), async || {
            let held = self.held().await;
            let held = held.iter().map(|it| format!("{}: {}", it.holder.name, it.paths.join(" ")));
            held.eq(expected.iter().copied()).then_some(())
        })
        .await;
    }
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}
