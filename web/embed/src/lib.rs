//! Serves the dashboard and the canvas, which `build/` has made from the rest of web/.

#![forbid(unsafe_code)]

#[cfg(test)]
#[path = "../build/apps.rs"]
mod apps;
mod files;
mod notice;
mod policy;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, HeaderValue, Uri, header::CACHE_CONTROL},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use berth_service::{preview::Domain, problem::no_such_route};
pub use files::TEST_DIRECTORY;
use serde_json::json;
use url::Url;

use self::{files::Files, notice::Notice};

/// Vite names each file in it after its content.
const ASSETS: &str = "assets/";
const FOR_GOOD: &str = "public, max-age=31536000, immutable";

/// Where the canvas finds the rest of Berth, as browsers reach it.
#[derive(Debug, Clone)]
pub struct Addresses {
    pub api: Option<Url>,
    pub previews: Option<Domain>,
}

struct Site {
    title: &'static str,
    files: Result<Files, Notice>,
    /// `None` is the page's own address.
    api_url: Option<String>,
}

/// The dashboard's routes, to be served beside the API.
pub fn dashboard<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let site = Site { title: "dashboard", files: Files::of("dashboard", files::DASHBOARD), api_url: None };
    site.routes(policy::headers(None, None))
}

/// The canvas's routes, to be served beside the arbiter's.
pub fn canvas<S: Clone + Send + Sync + 'static>(addresses: &Addresses) -> Router<S> {
    let Addresses { api, previews } = addresses;
    let files = match (api, previews) {
        (Some(_), Some(_)) => Files::of("canvas", files::CANVAS),
        _ => Err(Notice::NoAddresses),
    };
    let api_url = api.as_ref().map(|url| url.as_str().trim_end_matches('/').to_owned());
    Site { title: "canvas", files, api_url }.routes(policy::headers(api.as_ref(), previews.as_ref()))
}

impl Site {
    fn routes<S: Clone + Send + Sync + 'static>(self, policy: HeaderMap) -> Router<S> {
        let mut router = Router::new()
            .route("/", get(page))
            .route("/config.json", get(config))
            .route(
                notice::STYLE_ROUTE,
                get(async || files::answer(notice::STYLE_ROUTE, notice::STYLE.into())),
            )
            .route(&format!("/{ASSETS}{{*name}}"), get(file));
        for name in self.files.iter().flat_map(Files::beside_the_page) {
            router = router.route(&format!("/{name}"), get(file));
        }
        let secure = move |mut response: Response| {
            response.headers_mut().extend(policy.clone());
            response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
            std::future::ready(response)
        };
        router.route_layer(map_response(secure)).with_state(Arc::new(self))
    }
}

async fn page(State(site): State<Arc<Site>>) -> Response {
    let page = match &site.files {
        Ok(files) => files.get(files::PAGE).ok_or(&Notice::NotBuilt("its build made no page")),
        Err(notice) => Err(notice),
    };
    files::answer(files::PAGE, page.unwrap_or_else(|notice| notice.page(site.title).into()))
}

async fn config(State(site): State<Arc<Site>>) -> Response {
    Json(json!({ "api_url": site.api_url })).into_response()
}

async fn file(State(site): State<Arc<Site>>, uri: Uri) -> Response {
    let name = uri.path().trim_start_matches('/');
    match site.files.as_ref().ok().and_then(|files| files.get(name)) {
        Some(content) if name.starts_with(ASSETS) => {
            ([(CACHE_CONTROL, FOR_GOOD)], files::answer(name, content)).into_response()
        }
        Some(content) => files::answer(name, content),
        None => no_such_route().into_response(),
    }
}
