//! Who gets into a preview, and for how long.
//!
//! The cookie has to work in another site's frame, and previews may share a site, so `SameSite`
//! guards nothing here. Instead the cookie counts only on requests that the preview's own pages make.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderValue, Method, StatusCode, header::ORIGIN, request::Parts};
use berth_protocol::api::Role;
use jiff::Timestamp;
use tokio::time::sleep;

use super::no_such_preview;
use crate::{
    api::{Api, access::Ended, guard, problem::ApiError},
    clock,
    preview::{
        crossing::{self, KEY_HEADER},
        pass::{self, COOKIES, Kind, Pass, TICKET_PARAMETER},
        pipe::Traffic,
    },
    store::{KeyRecord, PreviewRecord},
};

/// How often an open connection looks whether it may go on, which any replica may have changed.
const CHECK: Duration = Duration::from_secs(2);
/// How long a connection may last into a shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one, and lives for one call")]
pub enum Admission {
    /// `key` is `None` for the operator and in a public preview.
    Enter { key: Option<KeyRecord>, by_ticket: bool },
    /// Another site sent the browser here, so its user has to say that it was meant.
    Ask,
}

/// Someone who was let in.
pub struct Visit {
    pub preview: PreviewRecord,
    pub origin: String,
    key: Option<String>,
    ends_at: Timestamp,
}

pub async fn admit(
    api: &Arc<Api>,
    preview: &PreviewRecord,
    origin: &str,
    request: &Parts,
) -> Result<Admission, ApiError> {
    if preview.public {
        return Ok(Admission::Enter { key: None, by_ticket: false });
    }
    if let Some(key) = presented_key(api, request) {
        let caller = guard::authenticate(api, key).await?;
        caller.act_in(&preview.project, Role::Member).await?;
        return Ok(Admission::Enter { key: caller.key().cloned(), by_ticket: false });
    }
    let check = |kind, text: &str| api.previews.passes.check(kind, &preview.label, text);
    let ticket = (request.uri.query().unwrap_or("").split('&'))
        .find_map(|pair| check(Kind::Ticket, pair.strip_prefix(TICKET_PARAMETER)?.strip_prefix('=')?));
    if let Some(ticket) = ticket.as_ref().filter(|ticket| ticket.expires_at > clock::now()) {
        return Ok(Admission::Enter { key: holder(api, ticket).await?, by_ticket: true });
    }

    let cookie = crossing::cookies(&request.headers).find_map(|pair| {
        let (name, text) = str::from_utf8(pair).ok()?.split_once('=')?;
        COOKIES.contains(&name).then(|| check(Kind::Cookie, text))?
    });
    let Some(cookie) = cookie else {
        let (code, detail) = match ticket {
            Some(_) => ("ticket_expired", "This link has expired. Open the preview from its project again."),
            None => (
                "preview_private",
                "This preview is private. Open it from its project, in a browser that allows its cookie, \
                 or send a member's key in `Berth-Key`.",
            ),
        };
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, code, detail));
    };
    let key = holder(api, &cookie).await?;
    by_cookie(request, origin, key, ticket.is_some_and(|ticket| ticket.key == cookie.key))
}

/// An old ticket shows that the page which loads its frame again was once given a link.
fn by_cookie(
    request: &Parts,
    origin: &str,
    key: Option<KeyRecord>,
    old_ticket: bool,
) -> Result<Admission, ApiError> {
    let by_ticket = old_ticket && is_navigation(request);
    if by_ticket || is_own(request, origin) {
        Ok(Admission::Enter { key, by_ticket })
    } else if is_navigation(request) && header(request, "sec-fetch-dest") == Some("document") {
        Ok(Admission::Ask)
    } else {
        let detail = "Another origin may not use a private preview. To show it in a frame, use a fresh link.";
        Err(ApiError::new(StatusCode::FORBIDDEN, "cross_origin", detail))
    }
}

pub fn is_navigation(request: &Parts) -> bool {
    request.method == Method::GET && header(request, "sec-fetch-mode") == Some("navigate")
}

pub fn expired() -> ApiError {
    let detail = "This preview has expired. A member of the project can make a new one.";
    ApiError::new(StatusCode::GONE, "preview_expired", detail)
}

/// A browser says where a request comes from: in `Origin` for a WebSocket, else in `Sec-Fetch-Site`.
fn is_own(request: &Parts, origin: &str) -> bool {
    match header(request, "sec-fetch-site") {
        Some(site) => matches!(site, "same-origin" | "none"),
        None => request.headers.get_all(ORIGIN).iter().all(|from| from == origin),
    }
}

fn presented_key<'a>(api: &Api, request: &'a Parts) -> Option<&'a str> {
    let bearer = || {
        let (scheme, key) = header(request, "authorization")?.split_once(' ')?;
        (scheme.eq_ignore_ascii_case("bearer") && api.previews.secrets.are_in(key.as_bytes())).then_some(key)
    };
    header(request, KEY_HEADER).or_else(bearer).map(str::trim)
}

async fn holder(api: &Api, pass: &Pass) -> Result<Option<KeyRecord>, ApiError> {
    let Some(id) = &pass.key else { return Ok(None) };
    match api.store.key(id).await? {
        Some(key) if key.expires_at.is_none_or(|end| end > clock::now()) => Ok(Some(key)),
        _ => {
            let detail = "Your access has expired or was revoked. Open the preview from its project again.";
            Err(ApiError::new(StatusCode::UNAUTHORIZED, "access_ended", detail))
        }
    }
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}

impl Visit {
    pub fn new(preview: PreviewRecord, origin: String, key: Option<KeyRecord>) -> Self {
        let ends_at = key.iter().filter_map(|key| key.expires_at).fold(preview.expires_at, Ord::min);
        Self { preview, origin, key: key.map(|key| key.id), ends_at }
    }

    pub fn cookies(&self, api: &Api) -> Vec<HeaderValue> {
        let pass = Pass { key: self.key.clone(), expires_at: self.ends_at };
        let text = api.previews.passes.issue(Kind::Cookie, &self.preview.label, &pass);
        pass::set_cookies(&text, clock::between(clock::now(), self.ends_at), api.previews.domain.is_secure())
    }

    /// Counts a connection's traffic as activity, until the visit may not go on. An outage of the
    /// store ends nothing.
    pub async fn watch(&self, api: &Api, traffic: Traffic) -> ApiError {
        let checks = async {
            loop {
                sleep(CHECK).await;
                if matches!(api.store.preview_at(&self.preview.label).await, Ok(None)) {
                    return no_such_preview();
                }
                if let Some(key) = &self.key
                    && matches!(api.store.key(key).await, Ok(None))
                {
                    return Ended::Revoked.into();
                }
                if traffic.take() {
                    api.note_activity(&self.preview.project).await;
                }
            }
        };
        let shutdown = async {
            api.stopping.cancelled().await;
            sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            why = checks => why,
            () = sleep(clock::between(clock::now(), self.ends_at)) => {
                if self.ends_at < self.preview.expires_at { Ended::Expired.into() } else { expired() }
            }
            () = shutdown => ApiError::machine_unreachable("The server is restarting. Try again."),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    #[test]
    fn an_old_ticket_lets_another_site_load_its_frame_again_and_do_nothing_else() {
        let enters = |method, mode, old_ticket| {
            let request = Request::builder().method(method).header("sec-fetch-site", "cross-site");
            let request = request.header("sec-fetch-mode", mode).header("sec-fetch-dest", "iframe");
            let (request, ()) = request.body(()).unwrap().into_parts();
            matches!(by_cookie(&request, "https://a", None, old_ticket), Ok(Admission::Enter { .. }))
        };
        assert!(enters("GET", "navigate", true));
        assert!(!enters("GET", "navigate", false));
        assert!(!enters("POST", "navigate", true));
        assert!(!enters("GET", "no-cors", true));
    }
}
