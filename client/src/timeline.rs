//! A project's timeline.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::Stream;
use reqwest::Method;
use serde::Serialize;

use crate::{
    ANSWER_TIMEOUT, Client, Error, Page, ProjectId, RequestId, TimelineEvent, fetch, frames::Frames,
};

/// Which events to read. The default is all that are kept, from the oldest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListTimeline {
    pub request_id: Option<RequestId>,
    /// Begin after the event with this id.
    pub cursor: Option<String>,
    /// In place of a cursor: begin with the newest so many, 1 to 500.
    pub last: Option<u32>,
    /// Of a page.
    pub limit: Option<u32>,
}

/// Past events, and then new ones as they happen. It always ends in an error, which says why, and
/// not with the request that it follows.
pub struct TimelineStream {
    frames: Frames,
    rest: ListTimeline,
}

impl Client {
    /// Oldest first.
    pub async fn timeline(
        &self,
        id: &ProjectId,
        filter: &ListTimeline,
    ) -> Result<Page<TimelineEvent>, Error> {
        fetch(self.project(Method::GET, id, "/events").query(filter).timeout(ANSWER_TIMEOUT)).await
    }

    /// When the stream breaks, call it again with [`TimelineStream::rest`].
    pub async fn follow_timeline(
        &self,
        id: &ProjectId,
        filter: &ListTimeline,
    ) -> Result<TimelineStream, Error> {
        let frames = Frames::open(self.project(Method::GET, id, "/events").query(filter)).await?;
        Ok(TimelineStream { frames, rest: filter.clone() })
    }
}

impl TimelineStream {
    /// The id of the last event that it gave, or else the cursor that it began with.
    pub fn cursor(&self) -> Option<&str> {
        self.rest.cursor.as_deref()
    }

    /// The filter that goes on from here, on any replica, and repeats no event.
    pub fn rest(&self) -> &ListTimeline {
        &self.rest
    }
}

impl Stream for TimelineStream {
    type Item = Result<TimelineEvent, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let event = self.frames.poll_data::<TimelineEvent>(context);
        if let Poll::Ready(Some(Ok(event))) = &event {
            (self.rest.cursor, self.rest.last) = (Some(event.id.to_string()), None);
        }
        event
    }
}

impl fmt::Debug for TimelineStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimelineStream").field("rest", &self.rest).finish_non_exhaustive()
    }
}
