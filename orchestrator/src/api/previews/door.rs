//! Requests to a preview's host, which never reach the API.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header::SET_COOKIE},
    middleware::{self, Next},
    response::Response,
};

use super::{
    admission::{self, Admission, Visit},
    no_such_preview, pages, proxy,
};
use crate::{
    api::{Api, Shared, problem::ApiError},
    clock,
    preview::address::Host,
};

/// Serves previews beside the API, and ahead of all that the API does to a request.
pub fn with_previews(api: Arc<Api>, router: Router) -> Router {
    Router::new().fallback_service(router).layer(middleware::from_fn_with_state(api, divert))
}

async fn divert(State(api): Shared, request: Request, next: Next) -> Response {
    let Some(host) = Host::of(request.uri(), request.headers()) else { return next.run(request).await };
    let (began, in_words) = (Instant::now(), pages::wants_words(request.headers()));
    let mut cookies = HeaderMap::new();
    let served = serve(api, host, request, &mut cookies).await;
    let mut response = served.unwrap_or_else(|error| pages::error(error, in_words));
    for (name, cookie) in &cookies {
        response.headers_mut().append(name, cookie.clone());
    }
    // Neither the host nor the path: one opens a public preview, and the other may hold a ticket.
    let (status, milliseconds) = (response.status().as_u16(), began.elapsed().as_millis() as u64);
    tracing::debug!(status, milliseconds, "preview request");
    response
}

/// `cookies` go with any answer, so that a visitor who came before the app can simply reload.
async fn serve(
    api: Arc<Api>,
    host: Host,
    request: Request,
    cookies: &mut HeaderMap,
) -> Result<Response, ApiError> {
    let origin = api.previews.domain.origin_of(&host).ok_or_else(no_such_preview)?;
    let preview = api.store.preview_at(&host.label).await?.ok_or_else(no_such_preview)?;
    if preview.expires_at <= clock::now() {
        return Err(admission::expired());
    }
    if request.method() == Method::CONNECT || !request.uri().path().starts_with('/') {
        let detail = "A preview takes requests for a path, and opens no tunnel but a WebSocket.";
        return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail));
    }
    let (head, body) = request.into_parts();
    let target = api.previews.secrets.clean_target(&head.uri);
    let (key, by_ticket) = match admission::admit(&api, &preview, &origin, &head).await? {
        Admission::Enter { key, by_ticket } => (key, by_ticket),
        Admission::Ask => return Ok(pages::ask(&format!("{origin}{target}"))),
    };
    let visit = Visit::new(preview, origin, key);
    if by_ticket {
        cookies.extend(visit.cookies(&api).into_iter().map(|cookie| (SET_COOKIE, cookie)));
        if admission::is_navigation(&head) {
            return Ok(pages::enter(&format!("{}{target}", visit.origin)));
        }
    }
    proxy::forward(api, visit, &target, Request::from_parts(head, body)).await
}
