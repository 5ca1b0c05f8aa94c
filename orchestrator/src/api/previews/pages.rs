//! What Berth itself says at a preview's host.

use axum::{
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS},
    },
    response::{Html, IntoResponse, Response},
};

use crate::{api::problem::ApiError, preview::crossing::ERROR_HEADER};

/// Whether a person will read the answer.
pub fn wants_words(headers: &HeaderMap) -> bool {
    headers
        .get(ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("text/html"))
}

pub fn error(error: ApiError, in_words: bool) -> Response {
    let problem = error.into_problem();
    let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut response = ApiError::new(status, &problem.code, &problem.detail).into_response();
    if in_words {
        *response.body_mut() = format!("{}\n", problem.detail).into();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    }
    if let Ok(code) = problem.code.try_into() {
        response.headers_mut().insert(ERROR_HEADER, code);
    }
    own(response)
}

/// Takes the ticket out of the address bar. After a redirect, the browser would still say that the
/// request came from the other site.
pub fn enter(url: &str) -> Response {
    let script = "<script>location.replace(document.links[0].href + location.hash)</script>";
    own(Html(page(&format!("<a href=\"{}\">Open the preview</a>{script}", escape(url)))).into_response())
}

pub fn ask(url: &str) -> Response {
    let url = escape(url);
    let text =
        format!("<p>Another site sent you to this private preview.<p>Go on to <a href=\"{url}\">{url}</a>");
    let headers = [("content-security-policy", "frame-ancestors 'none'"), (ERROR_HEADER, "cross_origin")];
    own((StatusCode::FORBIDDEN, headers, Html(page(&text))).into_response())
}

fn page(body: &str) -> String {
    format!("<!doctype html><html lang=\"en\"><title>Preview</title>{body}\n")
}

fn own(response: Response) -> Response {
    let headers =
        [(CACHE_CONTROL, "no-store"), (REFERRER_POLICY, "no-referrer"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, response).into_response()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;").replace('>', "&gt;")
}
