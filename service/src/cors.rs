//! Which origins' pages may call.

use std::time::Duration;

use axum::http::{
    HeaderName, HeaderValue, Method,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, ETAG, IF_MATCH, RETRY_AFTER},
};
use berth_protocol::api::FileEntry;
use tower_http::cors::{AllowOrigin, CorsLayer};
use url::{Host, Url};

const PREFLIGHT_LIFE: Duration = Duration::from_secs(3600);

/// `None` if no origin is allowed. It never allows cookies: a key is the only proof.
pub fn layer(origins: &[HeaderValue]) -> Option<CorsLayer> {
    let origins = match origins {
        [] => return None,
        [any] if any == "*" => AllowOrigin::any(),
        origins => AllowOrigin::list(origins.iter().cloned()),
    };
    let own = ["idempotency-key", "if-none-match", "last-event-id"].map(HeaderName::from_static);
    let headers: Vec<_> = [ACCEPT, AUTHORIZATION, CONTENT_TYPE, IF_MATCH].into_iter().chain(own).collect();
    let layer = CorsLayer::new()
        .allow_origin(origins)
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(headers)
        .expose_headers([RETRY_AFTER, ETAG, HeaderName::from_static(FileEntry::EXECUTABLE_HEADER)])
        .max_age(PREFLIGHT_LIFE);
    Some(layer)
}

/// Adds the origin of the page at `url`. One on loopback has two names.
pub fn allow(origins: &mut Vec<HeaderValue>, url: &str) {
    let Some(url) = Url::parse(url).ok().filter(|_| *origins != ["*"]) else { return };
    let mut alias = url.clone();
    let _ = match url.host() {
        Some(Host::Ipv4(address)) if address.is_loopback() => alias.set_host(Some("localhost")),
        Some(Host::Ipv6(address)) if address.is_loopback() => alias.set_host(Some("localhost")),
        Some(Host::Domain("localhost")) => alias.set_host(Some("127.0.0.1")),
        _ => Ok(()),
    };
    for origin in [url, alias].map(|url| HeaderValue::try_from(url.origin().ascii_serialization())) {
        let new = origin.ok().filter(|origin| !origins.contains(origin));
        origins.extend(new);
    }
}

/// Reads `BERTH_CORS_ORIGINS`.
pub fn origins(text: &str) -> Result<Vec<HeaderValue>, String> {
    if text == "*" {
        return Ok(vec![HeaderValue::from_static("*")]);
    }
    let origin = |text: &str| {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        // Browsers send it in this form, and it is compared byte for byte.
        let origin = url.origin().ascii_serialization();
        HeaderValue::from_str(&origin)
            .ok()
            .filter(|_| url.as_str() == format!("{origin}/") && !origin.contains('*'))
    };
    let rule =
        "give origins such as https://canvas.example, with no path or wildcard, between commas; or `*` alone";
    text.split(',').map(|text| origin(text.trim()).ok_or_else(|| rule.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_allowed_beside_the_listed_origins() {
        let check = |listed: &str, page, expected: &[&str]| {
            let mut all = origins(listed).unwrap();
            allow(&mut all, page);
            assert_eq!(all, expected);
        };
        check("*", "https://a.example", &["*"]);
        check("https://a.example", "https://a.example/arbiter", &["https://a.example"]);
        check("http://a", "http://127.0.0.1:1", &["http://a", "http://127.0.0.1:1", "http://localhost:1"]);
        check("http://a", "http://localhost:1", &["http://a", "http://localhost:1", "http://127.0.0.1:1"]);
    }

    #[test]
    fn an_origin_is_read_as_a_browser_sends_it() {
        let read = origins("https://Canvas.example:443/, http://localhost:5173").unwrap();
        assert_eq!(read, ["https://canvas.example", "http://localhost:5173"]);
        for text in
            ["canvas.example", "https://a.example/app", "https://*.example", "*, https://a.example", "null"]
        {
            assert!(origins(text).is_err(), "{text}");
        }
    }
}
