//! A typed client for Berth's API.
//!
//! ```no_run
//! use berth_client::{Client, CloseProject, CreateProject, ExecRequest, Wait};
//!
//! # async fn job() -> Result<(), berth_client::Error> {
//! let berth = Client::new("http://127.0.0.1:7420", "KEY")?;
//! let project = berth.create(&CreateProject::new("demo"), Wait::Settled).await?;
//! berth.exec(&project.id, &ExecRequest::new(["touch", "hello.txt"])).await?;
//! let closed = berth.close(&project.id, &CloseProject::default(), Wait::Settled).await?;
//! println!("{:?}", closed.receipt);
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod access;
mod agents;
mod arbiter;
mod credentials;
mod error;
mod events;
mod exec;
mod files;
mod forge;
mod frames;
mod machines;
mod overview;
mod previews;
mod terminals;
mod timeline;

use std::{fmt, net::IpAddr, time::Duration};

pub use access::{KeysOf, ListRecords, TokensOf};
pub use agents::{ListApprovals, ListArtifacts, ListRequests};
pub use arbiter::{Arbiter, ReservationStream};
pub use berth_protocol::{
    AgentId, ApprovalId, ArtifactId, CommitId, InvalidId, MachineId, PreviewId, ProjectId, RequestId,
    ReservationId, TerminalId, api::*,
};
pub use error::Error;
pub use events::{EventStream, ListEvents};
pub use exec::{ExecEvent, ExecStream};
pub use files::{DeleteFile, Download, FileContent, ReadFile, WriteFile, WrittenFile};
pub use machines::ListMachines;
pub use overview::OverviewStream;
pub use previews::PreviewAnswer;
use reqwest::{
    Method, RequestBuilder, Response, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderValue},
};
use serde::{Serialize, de::DeserializeOwned};
pub use terminals::{TerminalAttachment, TerminalOutput, TerminalReader, TerminalWriter};
pub use timeline::{ListTimeline, TimelineStream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an answer may take, on top of any time that the server was asked to wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// One Berth server, and the key to call it with. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// Without a slash at the end.
    base: String,
    authorization: HeaderValue,
}

/// How long a call waits for its operation to settle. When the time is up the call still succeeds,
/// with the present state, and the operation goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Answer as soon as the request is recorded.
    No,
    /// For up to 60 seconds.
    Settled,
    /// For up to this long, rounded up to between 1 and 3,600 whole seconds.
    For(Duration),
}

/// Which projects to list. The default is the first page of all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListProjects {
    pub state: Option<ProjectState>,
    pub canvas_id: Option<String>,
    /// Part of the name, canvas id, id, owner or repository, in any case.
    pub search: Option<String>,
    pub order: Option<Order>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

impl Client {
    /// `url` is the server's address, with any path under which a proxy serves it. The proxy
    /// variables of the environment apply, except to a loopback address.
    pub fn new(url: &str, key: &str) -> Result<Self, Error> {
        let url = Url::parse(url).ok().filter(is_base).ok_or(Error::InvalidUrl)?;
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {}", key.trim())).map_err(|_| Error::InvalidKey)?;
        authorization.set_sensitive(true);

        let mut http = reqwest::Client::builder()
            .user_agent(concat!("berth-client/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if is_loopback(&url) {
            http = http.no_proxy();
            if url.scheme() == "http" {
                // The embedded server has to be reachable on a host without CA certificates.
                http = http.tls_certs_only([]);
            }
        }
        let http = http.build().map_err(Error::transport)?;
        Ok(Self { http, base: url.as_str().trim_end_matches('/').to_owned(), authorization })
    }

    /// Creates the canvas's project, or finds it and opens it again. It settles as `running` or `failed`.
    pub async fn create(&self, project: &CreateProject, wait: Wait) -> Result<Project, Error> {
        fetch(wait.apply(self.request(Method::POST, "/v1/projects").json(project))).await
    }

    pub async fn list(&self, filter: &ListProjects) -> Result<Page<Project>, Error> {
        fetch(self.request(Method::GET, "/v1/projects").query(filter).timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn get(&self, id: &ProjectId) -> Result<Project, Error> {
        fetch(self.project(Method::GET, id, "").timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn update(&self, id: &ProjectId, changes: &UpdateProject) -> Result<Project, Error> {
        fetch(self.project(Method::PATCH, id, "").json(changes).timeout(ANSWER_TIMEOUT)).await
    }

    /// Forgets a closed project. Its repository stays.
    pub async fn delete(&self, id: &ProjectId) -> Result<(), Error> {
        send(self.project(Method::DELETE, id, "").timeout(ANSWER_TIMEOUT)).await.map(drop)
    }

    /// Gives the project a machine, or cancels its close. It settles as `running` or `failed`.
    pub async fn open(&self, id: &ProjectId, wait: Wait) -> Result<Project, Error> {
        fetch(wait.apply(self.project(Method::POST, id, "/open"))).await
    }

    /// Puts off the idle timeout.
    pub async fn keepalive(&self, id: &ProjectId) -> Result<Project, Error> {
        fetch(self.project(Method::POST, id, "/keepalive").timeout(ANSWER_TIMEOUT)).await
    }

    /// Pushes a last time and destroys the machine. It settles as `closed` or `blocked`.
    pub async fn close(&self, id: &ProjectId, how: &CloseProject, wait: Wait) -> Result<Project, Error> {
        fetch(wait.apply(self.project(Method::POST, id, "/close").json(how))).await
    }

    /// Saves and pushes now. It settles when the forge has confirmed.
    pub async fn checkpoint(&self, id: &ProjectId, wait: Wait) -> Result<Checkpoint, Error> {
        // Even without waiting for the forge, the answer comes only after a scan of the workspace.
        let request = wait.apply(self.project(Method::POST, id, "/checkpoints"));
        fetch(request.timeout(LONGEST_WAIT + ANSWER_TIMEOUT)).await
    }

    /// Newest first. `cursor` is the `next_cursor` of the page before.
    pub async fn checkpoints(
        &self,
        id: &ProjectId,
        cursor: Option<&str>,
        limit: Option<u32>,
    ) -> Result<Page<CheckpointEntry>, Error> {
        let request = self
            .project(Method::GET, id, "/checkpoints")
            .query(&[("cursor", cursor)])
            .query(&[("limit", limit)]);
        fetch(request.timeout(LONGEST_WAIT)).await
    }

    /// Checkpoints, and then makes the saved files what they were in `checkpoint`. It settles when
    /// the forge has confirmed the result.
    pub async fn restore(
        &self,
        id: &ProjectId,
        checkpoint: &CommitId,
        wait: Wait,
    ) -> Result<Checkpoint, Error> {
        let request =
            wait.apply(self.project(Method::POST, id, &format!("/checkpoints/{checkpoint}/restore")));
        fetch(request.timeout(LONGEST_WAIT + ANSWER_TIMEOUT)).await
    }

    /// Moves the project to a new repository.
    pub async fn move_repository(&self, id: &ProjectId) -> Result<Project, Error> {
        fetch(self.project(Method::POST, id, "/repository").timeout(LONGEST_WAIT)).await
    }

    pub async fn credentials(&self, id: &ProjectId) -> Result<Page<Credential>, Error> {
        fetch(self.project(Method::GET, id, "/credentials").timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn put_credential(
        &self,
        id: &ProjectId,
        name: &str,
        credential: &PutCredential,
    ) -> Result<Credential, Error> {
        fetch(self.credential(Method::PUT, id, name).json(credential)).await
    }

    pub async fn delete_credential(&self, id: &ProjectId, name: &str) -> Result<(), Error> {
        send(self.credential(Method::DELETE, id, name)).await.map(drop)
    }

    /// Runs a command to its end. A status other than 0 is not an error.
    pub async fn exec(&self, id: &ProjectId, command: &ExecRequest) -> Result<ExecResult, Error> {
        fetch(self.project(Method::POST, id, "/exec").json(command)).await
    }

    /// Runs a command and follows its output. Dropping the stream kills the command.
    pub async fn exec_stream(&self, id: &ProjectId, command: &ExecRequest) -> Result<ExecStream, Error> {
        let request = self.project(Method::POST, id, "/exec").header(ACCEPT, "text/event-stream");
        send(request.json(command)).await.map(ExecStream::new)
    }

    /// Succeeds if the server is ready for work. It does not check the key.
    pub async fn ready(&self) -> Result<(), Error> {
        send(self.http.get(format!("{}/readyz", self.base)).timeout(CONNECT_TIMEOUT)).await.map(drop)
    }

    fn project(&self, method: Method, id: &ProjectId, action: &str) -> RequestBuilder {
        self.request(method, &format!("/v1/projects/{id}{action}"))
    }

    fn credential(&self, method: Method, id: &ProjectId, name: &str) -> RequestBuilder {
        // No name has such a character, and as `-` it is refused rather than read as part of the URL.
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        self.project(method, id, &format!("/credentials/{name}")).timeout(ANSWER_TIMEOUT)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.base)).header(AUTHORIZATION, &self.authorization)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("url", &self.base).finish_non_exhaustive()
    }
}

impl Wait {
    fn apply(self, request: RequestBuilder) -> RequestBuilder {
        let wait = match self {
            Self::No => return request.timeout(ANSWER_TIMEOUT),
            Self::Settled => DEFAULT_WAIT,
            Self::For(wait) => wait.min(LONGEST_WAIT),
        };
        let seconds = wait.as_millis().div_ceil(1000).max(1).to_string();
        request.query(&[("wait", "true"), ("timeout_seconds", &seconds)]).timeout(wait + ANSWER_TIMEOUT)
    }
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    let body = send(request).await?.bytes().await.map_err(Error::transport)?;
    serde_json::from_slice(&body).map_err(Error::unexpected)
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    accepted(request.send().await.map_err(Error::transport)?).await
}

async fn accepted(response: Response) -> Result<Response, Error> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = response.bytes().await.map_err(Error::transport)?;
    Err(match serde_json::from_slice::<ConflictProblem>(&body) {
        Ok(refusal) if refusal.conflicts.is_empty() => Error::Problem(refusal.problem),
        Ok(refusal) => Error::Reserved(refusal),
        Err(_) => Error::unexpected(format_args!("HTTP {status}")),
    })
}

fn is_base(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none()
}

fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(|host| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
