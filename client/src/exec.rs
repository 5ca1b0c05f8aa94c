//! A running command's output, read from server-sent events.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_protocol::api::{ExecExit, ExecOutput};
use eventsource_stream::{Event, EventStreamError, Eventsource};
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use serde::de::DeserializeOwned;

use crate::Error;

/// What a running command did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExecEvent {
    /// The exact bytes.
    Stdout(Vec<u8>),
    /// The exact bytes.
    Stderr(Vec<u8>),
    Exit(ExecExit),
}

/// A command's events. The last is always [`ExecEvent::Exit`] or an error.
pub struct ExecStream(BoxStream<'static, Result<ExecEvent, Error>>);

impl ExecStream {
    pub(crate) fn new(response: reqwest::Response) -> Self {
        let events = response.bytes_stream().eventsource().boxed();
        let events = stream::unfold(Some(events), async |events| {
            let mut events = events?;
            let event = next(&mut events).await;
            let goes_on = matches!(event, Ok(ExecEvent::Stdout(_) | ExecEvent::Stderr(_)));
            Some((event, goes_on.then_some(events)))
        });
        Self(events.fuse().boxed())
    }
}

impl Stream for ExecStream {
    type Item = Result<ExecEvent, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for ExecStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecStream").finish_non_exhaustive()
    }
}

type Events = BoxStream<'static, Result<Event, EventStreamError<reqwest::Error>>>;

async fn next(events: &mut Events) -> Result<ExecEvent, Error> {
    while let Some(event) = events.next().await {
        let event = event.map_err(|error| match error {
            EventStreamError::Transport(error) => Error::transport(error),
            malformed => Error::unexpected(malformed),
        })?;
        return match event.event.as_str() {
            "stdout" => bytes(data(&event)?).map(ExecEvent::Stdout),
            "stderr" => bytes(data(&event)?).map(ExecEvent::Stderr),
            "exit" => data(&event).map(ExecEvent::Exit),
            "error" => Err(Error::Problem(data(&event)?)),
            // A later release may send more kinds.
            _ => continue,
        };
    }
    Err(Error::transport("the stream ended before the command did"))
}

fn data<T: DeserializeOwned>(event: &Event) -> Result<T, Error> {
    serde_json::from_str(&event.data).map_err(Error::unexpected)
}

fn bytes(output: ExecOutput) -> Result<Vec<u8>, Error> {
    match output.base64 {
        Some(exact) => BASE64_STANDARD.decode(exact).map_err(Error::unexpected),
        None => Ok(output.text.into_bytes()),
    }
}
