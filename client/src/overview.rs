//! The installation at a glance, and what a project's machine uses.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::Stream;
use reqwest::{Method, RequestBuilder};

use crate::{
    ANSWER_TIMEOUT, Client, Error, Overview, Owner, Page, ProjectId, Resources, fetch, frames::Frames,
};

/// An overview at once, and then about every two seconds. It always ends in an error, which says why.
pub struct OverviewStream(Frames);

impl Client {
    /// `minutes` is how far its history goes back: 60 by default, and up to 10,080.
    pub async fn overview(&self, minutes: Option<u32>) -> Result<Overview, Error> {
        fetch(self.overview_request(minutes).timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn follow_overview(&self, minutes: Option<u32>) -> Result<OverviewStream, Error> {
        Frames::open(self.overview_request(minutes)).await.map(OverviewStream)
    }

    /// Asking does not count as activity.
    pub async fn resources(&self, id: &ProjectId) -> Result<Resources, Error> {
        fetch(self.project(Method::GET, id, "/resources").timeout(ANSWER_TIMEOUT)).await
    }

    /// The owners whose name, external id or id holds `search`, in any case.
    pub async fn search_owners(&self, search: &str, cursor: Option<&str>) -> Result<Page<Owner>, Error> {
        let query = [("search", Some(search)), ("cursor", cursor)];
        fetch(self.request(Method::GET, "/v1/owners").query(&query).timeout(ANSWER_TIMEOUT)).await
    }

    fn overview_request(&self, minutes: Option<u32>) -> RequestBuilder {
        self.request(Method::GET, "/v1/overview").query(&[("minutes", minutes)])
    }
}

impl Stream for OverviewStream {
    type Item = Result<Overview, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_data(context)
    }
}

impl fmt::Debug for OverviewStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OverviewStream").finish_non_exhaustive()
    }
}
