//! Reading a stream of server-sent events that never ends well.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use eventsource_stream::{Event as Frame, EventStreamError, Eventsource};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use reqwest::{RequestBuilder, header::ACCEPT};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{ANSWER_TIMEOUT, Error, send};

/// The server sends a comment every 15 seconds, so a connection that is silent for this long is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The last item is always an error, which says why there are no more.
pub(crate) struct Frames(Option<BoxStream<'static, Result<Frame, Error>>>);

impl Frames {
    pub async fn open(request: RequestBuilder) -> Result<Self, Error> {
        let answer = timeout(ANSWER_TIMEOUT, send(request.header(ACCEPT, "text/event-stream")));
        let response = answer.await.map_err(Error::transport)??;
        let chunks = stream::try_unfold(response, async |mut response| {
            let chunk = timeout(LONGEST_SILENCE, response.chunk()).await.map_err(Error::transport)?;
            match chunk.map_err(Error::transport)? {
                Some(chunk) => Ok(Some((chunk, response))),
                None => Err(Error::transport("the stream broke off")),
            }
        });
        let frames = chunks.eventsource().map(|frame| {
            frame.map_err(|error| match error {
                EventStreamError::Transport(error) => error,
                malformed => Error::unexpected(malformed),
            })
        });
        Ok(Self(Some(frames.boxed())))
    }

    /// The next frame as it came.
    pub async fn next(&mut self) -> Result<Option<Frame>, Error> {
        let Some(frames) = &mut self.0 else { return Ok(None) };
        frames.next().await.transpose()
    }

    /// The next frame's data, or the problem in an `error` frame.
    pub fn poll_data<T: DeserializeOwned>(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<T, Error>>> {
        let Some(frames) = &mut self.0 else { return Poll::Ready(None) };
        let data = std::task::ready!(frames.poll_next_unpin(context)).map(|frame| read(&frame?));
        if !matches!(data, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(data)
    }
}

fn read<T: DeserializeOwned>(frame: &Frame) -> Result<T, Error> {
    match frame.event.as_str() {
        "error" => Err(Error::Problem(serde_json::from_str(&frame.data).map_err(Error::unexpected)?)),
        _ => serde_json::from_str(&frame.data).map_err(Error::unexpected),
    }
}
