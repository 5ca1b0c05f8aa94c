//! Agents that speak the Agent Client Protocol.

mod presets;
mod scripted;

use berth_client::{
    AgentRequest, AgentRuntime, Approval, CreateAgent, CreateRequest, Decide, Decision, Permission, Project,
    PutCredential,
};
use berth_harness::{server::Server, wait};
use berth_protocol::{AgentId, RequestId};
use reqwest::Method;
use serde_json::{Value, from_value, json};

/// A running project, and what a user does with its agents.
pub struct Desk {
    pub server: Server,
    pub project: Project,
}

/// A request that has ended.
#[derive(Debug)]
pub struct Done {
    pub request: AgentRequest,
    pub asked: Vec<Permission>,
    events: Vec<Value>,
}

impl Desk {
    async fn http(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let url = format!("{}/v1/projects/{}/{path}", self.server.url, self.project.id);
        let mut request = self.http_client().request(method, url).bearer_auth(&self.server.key);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().await.unwrap();
        let (status, body) = (response.status(), response.json().await.unwrap());
        assert!(status.is_success(), "{path}: {body}");
        body
    }

    fn http_client(&self) -> reqwest::Client {
        reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
    }

    pub async fn agent(&self, agent: &CreateAgent) -> AgentId {
        from_value(self.http(Method::POST, "agents", Some(json!(agent))).await["id"].take()).unwrap()
    }

    async fn connect(&self, name: &str, value: &str) {
        self.server.client.put_credential(&self.project.id, name, &PutCredential::new(value)).await.unwrap();
    }

    /// The runtime's version, once the machine's status lists it.
    async fn detected(&self, runtime: AgentRuntime) -> Option<String> {
        wait::until("the runtime to be detected", async || {
            let machine = self.server.client.get(&self.project.id).await.ok()?.machine?;
            machine.runtimes.into_iter().find(|found| found.runtime == runtime).map(|found| found.version)
        })
        .await
    }

    async fn submit(&self, request: &CreateRequest) -> RequestId {
        from_value(self.http(Method::POST, "requests", Some(json!(request))).await["id"].take()).unwrap()
    }

    pub async fn send(&self, agent: &AgentId, prompt: &str) -> RequestId {
        self.submit(&CreateRequest::new(agent.clone(), prompt)).await
    }

    /// Allows whatever the agent asks for.
    pub async fn ask(&self, agent: &AgentId, prompt: &str) -> Done {
        self.finish(&self.send(agent, prompt).await, Decision::Allow).await
    }

    pub async fn cancel(&self, id: &RequestId) -> Done {
        self.http(Method::POST, &format!("requests/{id}/cancel"), None).await;
        self.finish(id, Decision::Deny).await
    }

    pub async fn request(&self, id: &RequestId) -> AgentRequest {
        from_value(self.http(Method::GET, &format!("requests/{id}"), None).await).unwrap()
    }

    pub async fn waiting(&self) -> Vec<Approval> {
        from_value(self.http(Method::GET, "approvals?state=pending", None).await["items"].take()).unwrap()
    }

    pub async fn pending(&self, id: &RequestId) -> Approval {
        wait::until("the agent to ask for permission", async || {
            let request = self.request(id).await;
            assert!(!request.state.has_ended(), "{request:#?}");
            self.waiting().await.pop()
        })
        .await
    }

    pub async fn decide(&self, approval: &Approval, decision: Decision) {
        self.http(Method::POST, &format!("approvals/{}", approval.id), Some(json!(Decide::new(decision))))
            .await;
    }

    /// Answers every permission request alike, until the request ends.
    pub async fn finish(&self, id: &RequestId, decision: Decision) -> Done {
        let mut asked = Vec::new();
        let request = wait::until("the request to end", async || {
            for approval in self.waiting().await {
                self.decide(&approval, decision).await;
                asked.push(approval.permission);
            }
            Some(self.request(id).await).filter(|request| request.state.has_ended())
        })
        .await;
        let mut page = self.http(Method::GET, &format!("events?request_id={id}&limit=500"), None).await;
        Done { request, asked, events: from_value(page["items"].take()).unwrap() }
    }

    pub async fn until(&self, condition: &str) {
        let holds =
            async || (self.server.try_bash(&self.project, condition).await.exit_code == 0).then_some(());
        wait::until(condition, holds).await;
    }

    /// `pattern` is of a command line, and must not match itself.
    async fn assert_none_runs(&self, pattern: &str) {
        let found =
            self.server.try_bash(&self.project, &format!("grep -ls '{pattern}' /proc/*/cmdline")).await;
        assert_eq!(found.stdout, "", "{pattern}");
    }
}

impl Done {
    pub fn payloads(&self, kind: &str) -> Vec<Value> {
        self.events
            .iter()
            .filter(|event| event["type"] == kind)
            .map(|event| event["payload"].clone())
            .collect()
    }

    /// All that the agent said, in a request that must have completed.
    pub fn said(&self) -> String {
        assert_eq!(self.code(), "", "{self:#?}");
        self.payloads("message").iter().map(|message| message["text"].as_str().unwrap()).collect()
    }

    pub fn code(&self) -> &str {
        self.request.reason.as_ref().map_or("", |reason| &reason.code)
    }

    #[track_caller]
    pub fn assert_failed(&self, code: &str, words: &[&str]) {
        let said = |word| self.request.reason.as_ref().is_some_and(|reason| reason.detail.contains(word));
        assert!(self.code() == code && words.iter().all(said), "{code} {words:?}: {:?}", self.request.reason);
    }

    #[track_caller]
    fn assert_hides(&self, text: &str) {
        assert!(!format!("{self:?}").contains(text), "{self:#?}");
    }
}
