//! An agent's process, and the JSON-RPC on its standard streams.
//!
//! The protocol crate gives the messages. Its connection is not used, since that queues whatever an
//! agent sends without bound: here nothing is read until the message before has been dealt with.

use std::{collections::VecDeque, io, mem, time::Duration};

use agent_client_protocol::{Error, JsonRpcMessage, JsonRpcRequest};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::watch,
    task::yield_now,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Trouble, presets::Launch, tail::Tail};
use crate::{agents::tree::Tree, domain::Domain};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Of what the agent has not read yet.
const MAX_UNSENT_BYTES: usize = 2 << 20;
/// In a row. A few are let pass, since programs print banners and warnings.
const MAX_STRAY_LINES: u32 = 100;
/// How long the rest of what a process printed may take to arrive, once it has ended.
const LINGER: Duration = Duration::from_millis(500);

pub struct Peer {
    tree: Tree,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    stderr: watch::Receiver<Tail>,
    _reading_stderr: AbortOnDropHandle<()>,
    line: Vec<u8>,
    unsent: VecDeque<u8>,
    stray_lines: u32,
    requests: u64,
}

pub enum Incoming {
    /// To the latest request.
    Answer(Result<Value, Error>),
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
}

#[derive(Deserialize)]
struct Envelope {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<Error>,
}

impl Peer {
    pub fn start(domain: &Domain, launch: &Launch) -> io::Result<Self> {
        let (tree, stdin, stdout, stderr) =
            Tree::start(domain, &launch.command, domain.workspace(), &launch.env)?;
        let (tail, seen) = watch::channel(Tail::default());
        Ok(Self {
            tree,
            stdin,
            stdout: BufReader::with_capacity(64 << 10, stdout),
            stderr: seen,
            _reading_stderr: AbortOnDropHandle::new(tokio::spawn(keep_tail(stderr, tail))),
            line: Vec::new(),
            unsent: VecDeque::new(),
            stray_lines: 0,
            requests: 0,
        })
    }

    /// Makes a request outside a prompt. What the agent tells meanwhile is dropped, as it is history
    /// that it replays, and what it asks is refused.
    pub async fn call<R>(&mut self, request: R) -> Result<R::Response, Trouble>
    where
        R: JsonRpcRequest<Response: DeserializeOwned> + Serialize,
    {
        self.request(&request);
        read_answer(request.method(), self.answered().await?)
    }

    /// Waits for the answer to the latest request, as [`Peer::call`] does.
    pub async fn answered(&mut self) -> Result<Result<Value, Error>, Trouble> {
        loop {
            match self.next().await? {
                Incoming::Answer(answer) => return Ok(answer),
                Incoming::Request { id, .. } => self.refuse(id, Error::method_not_found()),
                Incoming::Notification { .. } => {}
            }
        }
    }

    /// Drops what the agent has said since its last prompt, and tells whether it is still there.
    pub async fn catch_up(&mut self) -> bool {
        loop {
            match timeout(Duration::from_millis(20), self.next()).await {
                Ok(Ok(Incoming::Request { id, .. })) => self.refuse(id, Error::method_not_found()),
                Ok(Ok(_)) => {}
                Ok(Err(_)) => return false,
                Err(_) => return timeout(Duration::ZERO, self.tree.wait()).await.is_err(),
            }
        }
    }

    pub fn request(&mut self, request: &(impl JsonRpcRequest + Serialize)) {
        self.requests += 1;
        self.send(json!({ "id": self.requests, "method": request.method(), "params": request }));
    }

    pub fn notify(&mut self, notification: &(impl JsonRpcMessage + Serialize)) {
        self.send(json!({ "method": notification.method(), "params": notification }));
    }

    pub fn answer(&mut self, id: Value, result: impl Serialize) {
        self.send(json!({ "id": id, "result": result }));
    }

    pub fn refuse(&mut self, id: Value, error: Error) {
        self.send(json!({ "id": id, "error": error }));
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.unsent.extend(format!("{message}\n").into_bytes());
    }

    /// Sends what is due while it waits. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Incoming, Trouble> {
        loop {
            // The daemon has one thread, and a full buffer would never make this wait.
            yield_now().await;
            let line = self.next_line().await?;
            let incoming = match serde_json::from_slice(&line) {
                Ok(Envelope { id: Some(id), method: Some(method), params, .. }) => {
                    Incoming::Request { id, method, params }
                }
                Ok(Envelope { method: Some(method), params, .. }) => {
                    Incoming::Notification { method, params }
                }
                Ok(Envelope { id: Some(id), result, error, .. }) if id == self.requests => {
                    Incoming::Answer(error.map_or(Ok(result), Err))
                }
                _ if self.stray_lines < MAX_STRAY_LINES => {
                    self.stray_lines += 1;
                    continue;
                }
                _ => {
                    return Err(Trouble::Nonsense(format!(
                        "printed {MAX_STRAY_LINES} lines that are no messages"
                    )));
                }
            };
            self.stray_lines = 0;
            return Ok(incoming);
        }
    }

    async fn next_line(&mut self) -> Result<Vec<u8>, Trouble> {
        loop {
            if self.unsent.len() > MAX_UNSENT_BYTES {
                return Err(Trouble::Nonsense("does not read its input".into()));
            }
            let ended = async {
                let _ = self.tree.wait().await;
                // A child may hold the pipe open, so its end need never come.
                tokio::time::sleep(LINGER).await;
            };
            tokio::select! {
                biased;
                written = self.stdin.write(self.unsent.as_slices().0), if !self.unsent.is_empty() => {
                    // An agent that has closed its input may still have something to say.
                    self.unsent.drain(..written.unwrap_or(self.unsent.len()));
                }
                read = self.stdout.fill_buf() => {
                    let Some(bytes) = read.ok().filter(|bytes| !bytes.is_empty()) else {
                        return Err(Trouble::Ended);
                    };
                    let end = bytes.iter().position(|&byte| byte == b'\n');
                    let taken = end.map_or(bytes.len(), |end| end + 1);
                    if self.line.len() + taken > MAX_MESSAGE_BYTES {
                        let limit = MAX_MESSAGE_BYTES >> 20;
                        return Err(Trouble::Nonsense(format!("sent a message of more than {limit} MiB")));
                    }
                    self.line.extend(&bytes[..taken]);
                    self.stdout.consume(taken);
                    if end.is_some() {
                        return Ok(mem::take(&mut self.line));
                    }
                }
                () = ended => return Err(Trouble::Ended),
            }
        }
    }

    /// Of an agent that has ended by itself, or is about to.
    pub async fn exit_code(&self) -> Option<i32> {
        timeout(4 * LINGER, self.tree.wait()).await.ok()
    }

    /// Kills the agent with all that it started, and gives the end of its stderr.
    pub async fn kill(&mut self) -> String {
        self.tree.kill().await;
        let _ = timeout(LINGER, self.stderr.wait_for(|_| false)).await;
        self.stderr.borrow().text().into_owned()
    }
}

pub fn read_answer<T: DeserializeOwned>(method: &str, answer: Result<Value, Error>) -> Result<T, Trouble> {
    let result = answer.map_err(Trouble::Refused)?;
    // Agents answer null where the protocol has an empty object.
    let result = if result.is_null() { json!({}) } else { result };
    // The parser's own words could quote what the agent sent.
    serde_json::from_value(result)
        .map_err(|_| Trouble::Nonsense(format!("gave a malformed answer to {method}")))
}

async fn keep_tail(mut stderr: ChildStderr, tail: watch::Sender<Tail>) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        tail.send_modify(|tail| tail.push(&buffer[..read]));
    }
}
