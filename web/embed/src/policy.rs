//! The headers that confine a page.

use axum::http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS},
};
use berth_service::preview::Domain;
use url::Url;

const ALWAYS: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; connect-src 'self'";

/// For a page that may also call `api`, and show `previews` in frames.
pub fn headers(api: Option<&Url>, previews: Option<&Domain>) -> HeaderMap {
    let mut policy = ALWAYS.to_owned();
    // A URL's host may hold what would end a directive.
    if let Some(origin) =
        api.map(|url| url.origin().ascii_serialization()).filter(|it| !it.contains([';', ',']))
    {
        // A source with `http` does not cover a WebSocket to the same place.
        policy += &format!(" {origin} {}", origin.replacen("http", "ws", 1));
    }
    if let Some(previews) = previews {
        policy += &format!("; frame-src {previews}");
    }
    HeaderMap::from_iter([
        (CONTENT_SECURITY_POLICY, policy.try_into().unwrap_or(HeaderValue::from_static(ALWAYS))),
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (REFERRER_POLICY, HeaderValue::from_static("no-referrer")),
        (HeaderName::from_static("cross-origin-opener-policy"), HeaderValue::from_static("same-origin")),
    ])
}
