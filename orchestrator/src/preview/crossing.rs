//! What becomes of headers on their way to the app and back.
//!
//! The app sees a visitor at `http://localhost:PORT`, which every dev server trusts, and nothing
//! that is Berth's.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    header::{
        AUTHORIZATION, CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, COOKIE, HOST, LOCATION, ORIGIN, REFERER,
        SEC_WEBSOCKET_PROTOCOL, SET_COOKIE, TRANSFER_ENCODING, UPGRADE,
    },
};
use secrecy::{ExposeSecret, SecretString};

use super::pass::{COOKIES, TICKET_PARAMETER};

/// Carries a key where `Authorization` is the app's.
pub const KEY_HEADER: &str = "berth-key";
/// Marks an answer as Berth's own, with the problem's code.
pub const ERROR_HEADER: &str = "berth-error";

const HOP_BY_HOP: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// With any `X-Forwarded-` header, the last two would contradict the `Host` that the app is given.
const NOT_FOR_THE_APP: &[&str] =
    &[KEY_HEADER, "expect", "http2-settings", "forwarded", "x-original-forwarded-host"];
/// They would act on the neighbouring previews, on a proxy in front of Berth, or on a later ticket.
const NOT_FROM_THE_APP: &[&str] = &[ERROR_HEADER, "alt-svc", "clear-site-data", "nel", "x-accel-redirect"];

/// Recognises Berth's credentials.
pub struct Secrets {
    operator_key: SecretString,
}

/// One request's way through a preview.
pub struct Crossing<'a> {
    pub origin: &'a str,
    pub port: u16,
    pub public: bool,
    pub secrets: &'a Secrets,
}

impl Secrets {
    pub fn new(operator_key: SecretString) -> Self {
        Self { operator_key }
    }

    /// Whether the text holds the operator's key, or what looks like any key, token or pass.
    pub fn are_in(&self, text: &[u8]) -> bool {
        let issued = text.windows(25).any(|part| {
            let digits = part[8] == b'_' && part[9..].iter().all(u8::is_ascii_hexdigit);
            // A project token begins with a JWT.
            part.starts_with(b"berth_") && (digits || part.starts_with(b"berth_pt_eyJ"))
        });
        let key = self.operator_key.expose_secret().as_bytes();
        // No early exit within a comparison, whose time would tell how much of a guess is right.
        let is_key = |part: &[u8]| part.iter().zip(key).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0;
        issued || text.windows(key.len().max(1)).any(is_key)
    }

    /// The path and query, less the ticket and any other parameter that holds a credential.
    pub fn clean_target(&self, uri: &Uri) -> String {
        let Some(query) = uri.query() else { return uri.path().to_owned() };
        let is_ours =
            |pair: &str| pair.split('=').next() == Some(TICKET_PARAMETER) || self.are_in(pair.as_bytes());
        match query.split('&').filter(|pair| !is_ours(pair)).collect::<Vec<_>>() {
            kept if kept.is_empty() => uri.path().to_owned(),
            kept => format!("{}?{}", uri.path(), kept.join("&")),
        }
    }

    fn are_in_basic(&self, authorization: &[u8]) -> bool {
        let decoded = parts(authorization, b' ').last().and_then(|encoded| STANDARD.decode(encoded).ok());
        decoded.is_some_and(|text| self.are_in(&text))
    }
}

impl Crossing<'_> {
    pub fn request(&self, headers: &HeaderMap) -> HeaderMap {
        let local = format!("http://localhost:{}", self.port);
        let mut passed = HeaderMap::new();
        passed.extend(HeaderValue::try_from(format!("localhost:{}", self.port)).map(|host| (HOST, host)));
        for (name, value) in end_to_end(headers) {
            let value = value.as_bytes();
            let value = match *name {
                HOST | COOKIE => continue,
                AUTHORIZATION if self.secrets.are_in_basic(value) => continue,
                ORIGIN | REFERER => rebase(value, self.origin, &local).unwrap_or_else(|| value.to_vec()),
                SEC_WEBSOCKET_PROTOCOL => match self.without_secrets(parts(value, b','), b", ") {
                    Some(protocols) => protocols,
                    None => continue,
                },
                _ if NOT_FOR_THE_APP.contains(&name.as_str()) => continue,
                _ if name.as_str().starts_with("x-forwarded-") => continue,
                _ => value.to_vec(),
            };
            if !self.secrets.are_in(&value) && !self.secrets.are_in(name.as_ref()) {
                append(&mut passed, name, &value);
            }
        }
        let theirs = cookies(headers).filter(|cookie| !is_our_cookie(cookie));
        if let Some(cookies) = self.without_secrets(theirs, b"; ") {
            append(&mut passed, &COOKIE, &cookies);
        }
        passed
    }

    pub fn response(&self, headers: &HeaderMap) -> HeaderMap {
        let mut passed = HeaderMap::new();
        for (name, value) in end_to_end(headers) {
            let value = value.as_bytes();
            let value = match *name {
                SET_COOKIE if parts(value, b';').next().is_none_or(is_our_cookie) => continue,
                SET_COOKIE => host_only(value),
                LOCATION => ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"]
                    .iter()
                    .find_map(|host| rebase(value, &format!("http://{host}:{}", self.port), self.origin))
                    .unwrap_or_else(|| value.to_vec()),
                _ if NOT_FROM_THE_APP.contains(&name.as_str()) => continue,
                _ => value.to_vec(),
            };
            append(&mut passed, name, &value);
        }
        if !self.public {
            // A shared cache in front of Berth would hand it to anyone.
            passed.append(CACHE_CONTROL, HeaderValue::from_static("private"));
        }
        passed
    }

    fn without_secrets<'a>(&self, list: impl Iterator<Item = &'a [u8]>, between: &[u8]) -> Option<Vec<u8>> {
        let kept: Vec<_> = list.filter(|item| !item.is_empty() && !self.secrets.are_in(item)).collect();
        (!kept.is_empty()).then(|| kept.join(between))
    }
}

/// No other upgrade is passed on: after one to HTTP/2, headers would cross unseen.
pub fn is_websocket(headers: &HeaderMap) -> bool {
    lists(headers, CONNECTION, "upgrade") && lists(headers, UPGRADE, "websocket")
}

pub fn mark_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Each as `NAME=VALUE`.
pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    headers.get_all(COOKIE).into_iter().flat_map(|header| parts(header.as_bytes(), b';'))
}

fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    headers.iter().filter(move |(name, _)| {
        let overruled = **name == CONTENT_LENGTH && headers.contains_key(TRANSFER_ENCODING);
        !overruled && !HOP_BY_HOP.contains(&name.as_str()) && !lists(headers, CONNECTION, name.as_str())
    })
}

fn lists(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let mut words = headers.get_all(name).into_iter().flat_map(|value| parts(value.as_bytes(), b','));
    words.any(|listed| listed.eq_ignore_ascii_case(word.as_bytes()))
}

/// A cookie without a name is sent back as its value alone, which could then pass for ours.
fn is_our_cookie(cookie: &[u8]) -> bool {
    let name = parts(cookie, b'=').find(|part| !part.is_empty()).unwrap_or_default();
    COOKIES.iter().any(|ours| name.eq_ignore_ascii_case(ours.as_bytes()))
}

fn host_only(cookie: &[u8]) -> Vec<u8> {
    let is_domain =
        |part: &[u8]| parts(part, b'=').next().is_some_and(|name| name.eq_ignore_ascii_case(b"domain"));
    let kept = parts(cookie, b';').enumerate().filter(|(index, part)| *index == 0 || !is_domain(part));
    kept.map(|(_, part)| part).collect::<Vec<_>>().join(&b"; "[..])
}

/// The same URL at another origin, if it is at `from`.
fn rebase(url: &[u8], from: &str, to: &str) -> Option<Vec<u8>> {
    let rest = url.strip_prefix(from.as_bytes())?;
    rest.first().is_none_or(|next| b"/?#".contains(next)).then(|| [to.as_bytes(), rest].concat())
}

fn parts(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    list.split(move |&byte| byte == separator).map(<[u8]>::trim_ascii)
}

fn append(headers: &mut HeaderMap, name: &HeaderName, value: &[u8]) {
    if let Ok(value) = HeaderValue::from_bytes(value) {
        headers.append(name, value);
    }
}
