//! Lifecycle events and webhooks.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::Stream;
use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use crate::{
    ANSWER_TIMEOUT, Client, CreateWebhook, Error, Event, Page, ProjectId, Webhook, fetch, frames::Frames,
    send,
};

/// Which events to read. The default is all that the key may see.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListEvents {
    pub project_id: Option<ProjectId>,
    pub owner: Option<String>,
    /// Begin after the event with this id; `0` is the oldest that is kept. Without it a page begins
    /// with the oldest, and a stream with the next to happen.
    pub cursor: Option<String>,
    /// Of a page.
    pub limit: Option<u32>,
}

/// Events as they happen. It always ends in an error, which says why.
pub struct EventStream {
    frames: Frames,
    cursor: String,
}

impl Client {
    /// Oldest first.
    pub async fn events(&self, filter: &ListEvents) -> Result<Page<Event>, Error> {
        fetch(self.request(Method::GET, "/v1/events").query(filter).timeout(ANSWER_TIMEOUT)).await
    }

    /// No event that happens after this returns is missed. When the stream breaks, call it again
    /// with [`EventStream::cursor`].
    pub async fn follow_events(&self, filter: &ListEvents) -> Result<EventStream, Error> {
        let mut frames = Frames::open(self.request(Method::GET, "/v1/events").query(filter)).await?;
        match frames.next().await? {
            Some(ready) if ready.event == "ready" => Ok(EventStream { frames, cursor: ready.id }),
            _ => Err(Error::unexpected("the stream does not begin with `ready`")),
        }
    }

    /// Only this answer has the webhook's secret.
    pub async fn create_webhook(&self, webhook: &CreateWebhook) -> Result<Webhook, Error> {
        fetch(self.request(Method::POST, "/v1/webhooks").json(webhook).timeout(ANSWER_TIMEOUT)).await
    }

    /// `cursor` is the `next_cursor` of the page before.
    pub async fn webhooks(&self, cursor: Option<&str>) -> Result<Page<Webhook>, Error> {
        fetch(self.request(Method::GET, "/v1/webhooks").query(&[("cursor", cursor)]).timeout(ANSWER_TIMEOUT))
            .await
    }

    pub async fn webhook(&self, id: &str) -> Result<Webhook, Error> {
        fetch(self.webhook_request(Method::GET, id)).await
    }

    pub async fn delete_webhook(&self, id: &str) -> Result<(), Error> {
        send(self.webhook_request(Method::DELETE, id)).await.map(drop)
    }

    fn webhook_request(&self, method: Method, id: &str) -> RequestBuilder {
        // No id has such a character, and as `-` it is not found rather than read as part of the URL.
        let id = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        self.request(method, &format!("/v1/webhooks/{id}")).timeout(ANSWER_TIMEOUT)
    }
}

impl EventStream {
    /// Where to go on from, on any replica, to miss no event and repeat none.
    pub fn cursor(&self) -> &str {
        &self.cursor
    }
}

impl Stream for EventStream {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let event = self.frames.poll_data::<Event>(context);
        if let Poll::Ready(Some(Ok(event))) = &event {
            self.cursor = event.id.to_string();
        }
        event
    }
}

impl fmt::Debug for EventStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}
