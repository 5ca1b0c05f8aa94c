//! The stand-in's HTTP server: names each request, logs it, and applies its fault.

use std::{
    io,
    net::TcpListener,
    sync::{Arc, Mutex},
};

use axum::{
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, Method},
    response::{IntoResponse, Response},
};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    Fault, Operation,
    account::{Account, lock},
    auth, git, oauth,
    rest::{self, Reply},
};

/// A request that the stand-in received, and what became of it.
#[derive(Debug, Clone)]
pub struct Exchange {
    pub operation: Operation,
    pub method: Method,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub token: Option<String>,
    /// Null unless it was JSON.
    pub body: Value,
    /// `None` while no answer has been given.
    pub status: Option<u16>,
    /// Null unless it was JSON.
    pub reply: Value,
}

impl Exchange {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn is_git(&self) -> bool {
        matches!(self.operation, Operation::Advertise | Operation::Fetch | Operation::Push)
    }

    /// The path's segments, after `/api/v3` if it has that.
    pub(super) fn segments(&self) -> Vec<&str> {
        self.path.strip_prefix("/api/v3").unwrap_or(&self.path).split('/').skip(1).collect()
    }
}

/// Serves until `stopped`'s sender is dropped.
pub fn run(listener: TcpListener, account: Arc<Mutex<Account>>, stopped: oneshot::Receiver<()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(async {
        listener.set_nonblocking(true).expect("a socket can be non-blocking");
        let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
        tokio::select! {
            served = axum::serve(listener, axum::Router::new().fallback(handle).with_state(account)) => {
                served.expect("the stand-in serves");
            }
            _ = stopped => {}
        }
    });
}

async fn handle(State(account): State<Arc<Mutex<Account>>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return broken() };
    let authorization = head.headers.get("authorization").and_then(|value| value.to_str().ok());
    let request = Exchange {
        operation: operation(&head.method, head.uri.path(), &body),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        token: authorization.and_then(auth::token),
        method: head.method,
        headers: head.headers,
        body: serde_json::from_slice(&body).unwrap_or_default(),
        status: None,
        reply: Value::Null,
    };
    if request.token.as_ref() == Some(&lock(&account).owner_token) {
        return perform(&account, &request, body).await.0;
    }

    let (index, fault) = {
        let mut account = lock(&account);
        account.log.push(request.clone());
        (account.log.len() - 1, account.take_fault(request.operation))
    };
    let (response, reply) = match fault {
        None => perform(&account, &request, body).await,
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::LoseReply) => {
            let _lost = perform(&account, &request, body).await;
            return broken();
        }
        Some(Fault::TimeOut) => {
            let _lost = perform(&account, &request, body).await;
            Reply::error(502, "Server Error").send()
        }
        Some(Fault::ServerError(status)) => Reply::error(status, "Server Error").send(),
        Some(Fault::Redirect(status)) => {
            let elsewhere = lock(&account).rules.elsewhere.clone().expect("somewhere to redirect to");
            Reply::error(status, "Moved").with("location", format!("{elsewhere}{}", request.path)).send()
        }
        Some(Fault::SecondaryLimit { status, retry_after }) => {
            let message =
                "You have exceeded a secondary rate limit. Please wait a few minutes before you try again.";
            Reply::error(status, message).retry_after(retry_after).send()
        }
        Some(Fault::CreationThrottle { status, retry_after }) => {
            let message = "You have created too many repositories, too quickly. Please try again later.";
            let reply =
                if status == 422 { Reply::not_created(message) } else { Reply::error(status, message) };
            reply.retry_after(retry_after).send()
        }
    };
    let logged = &mut lock(&account).log[index];
    (logged.status, logged.reply) = (Some(response.status().as_u16()), reply);
    response
}

async fn perform(account: &Mutex<Account>, request: &Exchange, body: Bytes) -> (Response, Value) {
    if request.is_git() {
        return (git::serve(account, request, body).await, Value::Null);
    }
    if matches!(request.operation, Operation::ExchangeCode | Operation::RefreshToken) {
        return oauth::serve(&mut lock(account), request, &body).send();
    }
    rest::serve(&mut lock(account), request).send()
}

fn operation(method: &Method, path: &str, body: &[u8]) -> Operation {
    let segments: Vec<_> = path.split('/').skip(1).collect();
    match (method.as_str(), segments.as_slice()) {
        (method, ["api", "v3", route @ ..]) => match (method, route) {
            ("GET", ["user"]) => Operation::GetUser,
            ("GET", ["user", "installations"]) => Operation::ListInstallations,
            ("GET", ["orgs", _]) => Operation::GetOrganisation,
            ("GET", ["orgs", _, "installation"]) => Operation::GetInstallation,
            ("POST", ["app", "installations", _, "access_tokens"]) => Operation::MintToken,
            ("GET", ["repos", _, _]) => Operation::GetRepository,
            ("GET", ["repositories", _]) => Operation::GetRepositoryById,
            ("POST", ["user", "repos"] | ["orgs", _, "repos"]) => Operation::CreateRepository,
            ("PUT", ["repos", _, _, "actions", "permissions"]) => Operation::SetActions,
            _ => Operation::Unknown,
        },
        ("POST", ["login", "oauth", "access_token"]) => {
            match String::from_utf8_lossy(body).contains("grant_type=refresh_token") {
                true => Operation::RefreshToken,
                false => Operation::ExchangeCode,
            }
        }
        ("GET", [_, _, "info", "refs"]) => Operation::Advertise,
        ("POST", [_, _, "git-upload-pack"]) => Operation::Fetch,
        // Before a large push, git tries its credential with an empty one.
        ("POST", [_, _, "git-receive-pack"]) if body == b"0000" => Operation::Advertise,
        ("POST", [_, _, "git-receive-pack"]) => Operation::Push,
        _ => Operation::Unknown,
    }
}

/// A body that fails makes the server drop the connection.
fn broken() -> Response {
    let failure = futures::stream::once(async { Err::<Bytes, _>(io::Error::other("the reply is lost")) });
    Body::from_stream(failure).into_response()
}
