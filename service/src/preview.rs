//! Where previews are: each at a random label under one domain.

use std::fmt;

use axum::http::{HeaderMap, Uri, header::HOST, uri::Authority};
use url::Url;

use crate::random;

const PREFIX: &str = "pv-";
const LABEL_BYTES: usize = 16;
const LONGEST_DOMAIN: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Domain {
    secure: bool,
    name: String,
    /// `None` is the scheme's own.
    port: Option<u16>,
}

/// A preview's host, as a request named it.
pub struct Host {
    pub label: String,
    domain: String,
    /// A port-forward can make it differ from the domain's.
    port: Option<u16>,
}

impl Domain {
    /// Browsers take every name under `localhost` for loopback.
    pub fn localhost(port: u16) -> Self {
        Self { secure: false, name: "localhost".into(), port: Some(port).filter(|&port| port != 80) }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let is_part = |part: &str| {
            !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let read = || {
            let (scheme, rest) = text.split_once("://*.")?;
            let url = Url::parse(&format!("{scheme}://{rest}")).ok()?;
            let name =
                url.domain().filter(|name| name.len() <= LONGEST_DOMAIN && name.split('.').all(is_part))?;
            let bare = url.as_str() == format!("{}/", url.origin().ascii_serialization());
            (bare && matches!(scheme, "http" | "https")).then(|| Self {
                secure: scheme == "https",
                name: name.to_owned(),
                port: url.port(),
            })
        };
        let domain = read().ok_or("write it like https://*.previews.example.net, with no path")?;
        if !domain.secure && domain.name.rsplit('.').next() != Some("localhost") {
            return Err("only https keeps a preview private, except under localhost; use https://".into());
        }
        Ok(domain)
    }

    pub fn is_secure(&self) -> bool {
        self.secure
    }

    pub fn origin(&self, label: &str) -> String {
        self.origin_at(label, self.port)
    }

    /// The origin as the visitor's browser knows it, if the host is under this domain.
    pub fn origin_of(&self, host: &Host) -> Option<String> {
        (host.domain == self.name).then(|| self.origin_at(&host.label, host.port))
    }

    fn origin_at(&self, label: &str, port: Option<u16>) -> String {
        let (scheme, usual) = if self.secure { ("https", 443) } else { ("http", 80) };
        let port = port.filter(|&port| port != usual).map(|port| format!(":{port}")).unwrap_or_default();
        format!("{scheme}://{label}.{}{port}", self.name)
    }
}

/// As [`Domain::parse`] reads it, which is also how a Content-Security-Policy names it.
impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin("*"))
    }
}

impl Host {
    /// Whatever its domain, so that a replica with another setting never serves the API there.
    pub fn of(uri: &Uri, headers: &HeaderMap) -> Option<Self> {
        let named = headers.get_all(HOST).iter().filter_map(|host| Authority::try_from(host.as_bytes()).ok());
        uri.authority().cloned().into_iter().chain(named).find_map(|authority| {
            let name = authority.host().to_ascii_lowercase();
            let (label, domain) = name.split_once('.')?;
            let digits = label.strip_prefix(PREFIX)?;
            (digits.len() == 2 * LABEL_BYTES && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
                .then(|| Self { label: label.into(), domain: domain.into(), port: authority.port_u16() })
        })
    }
}

pub fn new_label() -> String {
    format!("{PREFIX}{}", random::hex::<LABEL_BYTES>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_is_a_wildcard_origin_that_can_keep_a_preview_private() {
        for (text, origin) in [
            ("https://*.Previews.example.net/", "https://a.previews.example.net"),
            ("https://*.example.net:443", "https://a.example.net"),
            ("http://*.berth.localhost:8080", "http://a.berth.localhost:8080"),
        ] {
            assert_eq!(Domain::parse(text).unwrap().origin("a"), origin);
        }
        for text in [
            "example.net",
            "https://example.net",
            "http://*.example.net",
            "https://*.example.net/app",
            "https://*.user@example.net",
            "https://*.*.example.net",
            "https://*.10.0.0.1",
            "ws://*.localhost",
        ] {
            assert!(Domain::parse(text).is_err(), "{text}");
        }
    }
}
