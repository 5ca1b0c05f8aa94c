//! A machine's ports, and previews of them.

use berth_protocol::{
    PreviewId, ProjectId,
    api::{CreatePreview, Page, Port, Preview},
};
use reqwest::{
    Method, RequestBuilder, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HOST},
};

use crate::{ANSWER_TIMEOUT, Client, Error, fetch, send};

/// What the app behind a preview answered, whatever its status.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PreviewAnswer {
    pub status: u16,
    pub content_type: Option<String>,
    pub body: Vec<u8>,
}

impl Client {
    /// The TCP ports that listen in the machine, lowest first. `cursor` is the `next_cursor` of the page before.
    pub async fn ports(&self, id: &ProjectId, cursor: Option<&str>) -> Result<Page<Port>, Error> {
        let request = self.project(Method::GET, id, "/ports").query(&[("cursor", cursor)]);
        fetch(request.timeout(2 * ANSWER_TIMEOUT)).await
    }

    /// Gives a port an origin of its own. The answer's `url` lets a browser in.
    pub async fn create_preview(&self, id: &ProjectId, preview: &CreatePreview) -> Result<Preview, Error> {
        fetch(self.project(Method::POST, id, "/previews").json(preview).timeout(2 * ANSWER_TIMEOUT)).await
    }

    /// Those that have not expired, oldest first. `cursor` is the `next_cursor` of the page before.
    pub async fn previews(&self, id: &ProjectId, cursor: Option<&str>) -> Result<Page<Preview>, Error> {
        let request = self.project(Method::GET, id, "/previews").query(&[("cursor", cursor)]);
        fetch(request.timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn preview(&self, id: &ProjectId, preview: &PreviewId) -> Result<Preview, Error> {
        fetch(self.one_preview(Method::GET, id, preview, "")).await
    }

    /// The preview, with a fresh ticket in its `url` if it is private.
    pub async fn preview_link(&self, id: &ProjectId, preview: &PreviewId) -> Result<Preview, Error> {
        fetch(self.one_preview(Method::POST, id, preview, "/link")).await
    }

    pub async fn delete_preview(&self, id: &ProjectId, preview: &PreviewId) -> Result<(), Error> {
        send(self.one_preview(Method::DELETE, id, preview, "")).await.map(drop)
    }

    /// Gets `path`, with any query, from the app behind a preview. This client's key goes to the
    /// preview's origin, so pass only a preview that this server gave. The app never sees the key.
    pub async fn visit_preview(&self, preview: &Preview, path: &str) -> Result<PreviewAnswer, Error> {
        let origin = Url::parse(&preview.origin).map_err(Error::unexpected)?;
        // Unlike a browser, the system's resolver may know no name under `localhost`.
        let is_local = origin.domain().is_some_and(|name| name.ends_with(".localhost"));
        let base = if is_local { &self.base } else { &preview.origin };
        let request = self.http.get(format!("{base}/{}", path.strip_prefix('/').unwrap_or(path)));
        let request = request.header(HOST, origin.authority()).header(AUTHORIZATION, &self.authorization);
        let response = request.timeout(2 * ANSWER_TIMEOUT).send().await.map_err(Error::transport)?;
        let (status, is_refusal) =
            (response.status().as_u16(), response.headers().contains_key("berth-error"));
        let content_type =
            response.headers().get(CONTENT_TYPE).and_then(|text| text.to_str().ok().map(str::to_owned));
        let body = response.bytes().await.map_err(Error::transport)?;
        match is_refusal {
            true => Err(serde_json::from_slice(&body).map_or_else(Error::unexpected, Error::Problem)),
            false => Ok(PreviewAnswer { status, content_type, body: body.into() }),
        }
    }

    fn one_preview(
        &self,
        method: Method,
        id: &ProjectId,
        preview: &PreviewId,
        action: &str,
    ) -> RequestBuilder {
        self.project(method, id, &format!("/previews/{preview}{action}")).timeout(ANSWER_TIMEOUT)
    }
}
