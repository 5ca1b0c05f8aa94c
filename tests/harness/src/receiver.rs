//! An endpoint for webhooks on loopback, which records what it is sent.

use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use axum::{
    Router,
    body::Body,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_client::Event;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::wait;

/// Ends when it is dropped.
pub struct Receiver {
    pub port: u16,
    state: Arc<Mutex<(Manner, Vec<Received>)>>,
    server: JoinHandle<()>,
}

/// How it answers.
#[derive(Debug, Clone, Copy)]
pub enum Manner {
    Status(u16),
    /// To its own `/moved`.
    Redirect,
    Silence,
    /// 200, and a body without an end.
    Endless,
}

#[derive(Debug, Clone)]
pub struct Received {
    pub path: String,
    pub event: Event,
    headers: HeaderMap,
    body: String,
}

impl Receiver {
    pub async fn start(manner: Manner) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let port = listener.local_addr().expect("an address").port();
        let state = Arc::new(Mutex::new((manner, Vec::new())));
        let shared = state.clone();
        let router = Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: String| {
            let event = serde_json::from_str(&body).expect("the body is an event");
            let mut state = shared.lock().expect("the receiver's state");
            state.1.push(Received { path: uri.path().to_owned(), event, headers, body });
            answer(state.0)
        });
        let server = tokio::spawn(async move { axum::serve(listener, router).await.expect("it serves") });
        Self { port, state, server }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn behave(&self, manner: Manner) {
        self.state.lock().expect("the receiver's state").0 = manner;
    }

    pub fn received(&self) -> Vec<Received> {
        self.state.lock().expect("the receiver's state").1.clone()
    }

    /// All that has come, once that is at least `count` requests.
    pub async fn at_least(&self, count: usize) -> Vec<Received> {
        wait::until("a webhook's requests", async || Some(self.received()).filter(|all| all.len() >= count))
            .await
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(manner: Manner) -> Response {
    match manner {
        Manner::Status(status) => StatusCode::from_u16(status).expect("a status").into_response(),
        Manner::Redirect => (StatusCode::TEMPORARY_REDIRECT, [("location", "/moved")]).into_response(),
        Manner::Silence => std::future::pending().await,
        Manner::Endless => {
            let chunks = futures::stream::repeat_with(|| std::io::Result::Ok(vec![0; 4096]));
            Body::from_stream(chunks).into_response()
        }
    }
}

impl Received {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().expect("an ASCII header")
    }

    /// Verifies it as a subscriber would, with another implementation of HMAC than the server's.
    pub fn is_signed_with(&self, secret: &str) -> bool {
        let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").expect("the prefix")).expect("base64");
        let signed =
            format!("{}.{}.{}", self.header("webhook-id"), self.header("webhook-timestamp"), self.body);
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
        let age = jiff::Timestamp::now().as_second()
            - self.header("webhook-timestamp").parse::<i64>().expect("seconds");
        self.header("webhook-signature") == format!("v1,{}", BASE64_STANDARD.encode(tag)) && age.abs() < 300
    }
}
