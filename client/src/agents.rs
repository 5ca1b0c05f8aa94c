//! Agents, their requests, the permissions that they ask for and the files that they hand back.

use bytes::Bytes;
use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use crate::{
    ANSWER_TIMEOUT, Agent, AgentId, AgentRequest, Approval, ApprovalId, ApprovalState, Artifact, ArtifactId,
    Client, CreateAgent, CreateRequest, Decide, Decision, Error, Page, ProjectId, RequestId, RequestState,
    UpdateAgent, Wait, fetch, send,
};

/// Which requests to list. The default is the first page of all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListRequests {
    pub agent_id: Option<AgentId>,
    pub state: Option<RequestState>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

/// Which approvals to list. The default is the first page of all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListApprovals {
    pub request_id: Option<RequestId>,
    pub state: Option<ApprovalState>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

/// Which artifacts to list. The default is the first page of all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListArtifacts {
    pub request_id: Option<RequestId>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

impl Client {
    /// It needs no machine, and starts nothing.
    pub async fn create_agent(&self, id: &ProjectId, agent: &CreateAgent) -> Result<Agent, Error> {
        fetch(self.part(Method::POST, id, "/agents").json(agent)).await
    }

    /// Oldest first. One page holds as many as a project may have.
    pub async fn agents(&self, id: &ProjectId) -> Result<Page<Agent>, Error> {
        fetch(self.part(Method::GET, id, "/agents")).await
    }

    pub async fn agent(&self, id: &ProjectId, agent: &AgentId) -> Result<Agent, Error> {
        fetch(self.part(Method::GET, id, &format!("/agents/{agent}"))).await
    }

    pub async fn update_agent(
        &self,
        id: &ProjectId,
        agent: &AgentId,
        changes: &UpdateAgent,
    ) -> Result<Agent, Error> {
        fetch(self.part(Method::PATCH, id, &format!("/agents/{agent}")).json(changes)).await
    }

    /// Cancels its open requests and removes its home.
    pub async fn delete_agent(&self, id: &ProjectId, agent: &AgentId) -> Result<(), Error> {
        send(self.part(Method::DELETE, id, &format!("/agents/{agent}"))).await.map(drop)
    }

    /// Queues a prompt behind the agent's earlier ones. It settles when the request has ended.
    pub async fn create_request(
        &self,
        id: &ProjectId,
        request: &CreateRequest,
        wait: Wait,
    ) -> Result<AgentRequest, Error> {
        fetch(wait.apply(self.project(Method::POST, id, "/requests").json(request))).await
    }

    /// The same, but safe to repeat when no answer came: with the same `key` it gives the request
    /// that was made before, as it is by then.
    pub async fn create_request_once(
        &self,
        id: &ProjectId,
        request: &CreateRequest,
        key: &str,
        wait: Wait,
    ) -> Result<AgentRequest, Error> {
        let call = self.project(Method::POST, id, "/requests").header("idempotency-key", key);
        fetch(wait.apply(call.json(request))).await
    }

    /// Oldest first.
    pub async fn requests(&self, id: &ProjectId, filter: &ListRequests) -> Result<Page<AgentRequest>, Error> {
        fetch(self.part(Method::GET, id, "/requests").query(filter)).await
    }

    /// It settles when the request has ended.
    pub async fn get_request(
        &self,
        id: &ProjectId,
        request: &RequestId,
        wait: Wait,
    ) -> Result<AgentRequest, Error> {
        fetch(wait.apply(self.project(Method::GET, id, &format!("/requests/{request}")))).await
    }

    /// It settles when the request has ended. One that had ended before stays as it is.
    pub async fn cancel_request(
        &self,
        id: &ProjectId,
        request: &RequestId,
        wait: Wait,
    ) -> Result<AgentRequest, Error> {
        fetch(wait.apply(self.project(Method::POST, id, &format!("/requests/{request}/cancel")))).await
    }

    /// Oldest first, with those that a rule decided.
    pub async fn approvals(&self, id: &ProjectId, filter: &ListApprovals) -> Result<Page<Approval>, Error> {
        fetch(self.part(Method::GET, id, "/approvals").query(filter)).await
    }

    pub async fn approval(&self, id: &ProjectId, approval: &ApprovalId) -> Result<Approval, Error> {
        fetch(self.part(Method::GET, id, &format!("/approvals/{approval}"))).await
    }

    /// The first decision stands: the same one again changes nothing, and the other is refused.
    pub async fn decide_approval(
        &self,
        id: &ProjectId,
        approval: &ApprovalId,
        decision: Decision,
    ) -> Result<Approval, Error> {
        let call = self.part(Method::POST, id, &format!("/approvals/{approval}"));
        fetch(call.json(&Decide::new(decision))).await
    }

    /// Oldest first.
    pub async fn artifacts(&self, id: &ProjectId, filter: &ListArtifacts) -> Result<Page<Artifact>, Error> {
        fetch(self.part(Method::GET, id, "/artifacts").query(filter)).await
    }

    /// The file as it was when its request ended. It needs no machine.
    pub async fn download_artifact(&self, id: &ProjectId, artifact: &ArtifactId) -> Result<Bytes, Error> {
        let response = send(self.part(Method::GET, id, &format!("/artifacts/{artifact}"))).await?;
        response.bytes().await.map_err(Error::transport)
    }

    pub async fn delete_artifact(&self, id: &ProjectId, artifact: &ArtifactId) -> Result<(), Error> {
        send(self.part(Method::DELETE, id, &format!("/artifacts/{artifact}"))).await.map(drop)
    }

    /// A call that waits for nothing.
    fn part(&self, method: Method, id: &ProjectId, path: &str) -> RequestBuilder {
        self.project(method, id, path).timeout(ANSWER_TIMEOUT)
    }
}
