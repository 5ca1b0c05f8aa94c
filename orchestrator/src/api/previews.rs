//! A machine's ports, and the previews that lead to them. [`door`] serves the previews themselves.

mod admission;
mod door;
mod pages;
mod proxy;

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    PreviewId, ProjectId,
    api::{CreatePreview, Page, Port, Preview},
    preview::{Listeners, MAX_LISTENERS},
    tunnel::ToDaemon,
};
pub use door::with_previews;

use super::{
    Api, Shared,
    access::{Caller, Ended, Working},
    extract::{Body, Nothing, Part, Query},
    keys::{Created, Once},
    paging::{self, Listed, Paging},
    problem::ApiError,
    validate,
};
use crate::{
    clock,
    preview::{
        address,
        pass::{Kind, Pass, TICKET_LIFE, TICKET_PARAMETER},
    },
    random,
    store::{PreviewRecord, Slice},
};

const DEFAULT_TTL: u64 = 8 * 3600;
const LONGEST_TTL: u64 = 7 * 24 * 3600;
const MOST_PREVIEWS: u32 = 100;
/// How long a preview's host goes on saying that it has expired.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// List the TCP ports that listen in the machine, lowest first
#[utoipa::path(get, path = "/v1/projects/{id}/ports", tag = "machine", params(("id" = ProjectId, Path), Paging),
    responses((status = 200, description = "A page of those that listen now.", body = Page<Port>)))]
pub async fn list_ports(
    State(api): Shared,
    Working(id): Working,
    Query(query): Query<Paging>,
) -> Listed<Port> {
    let limit = paging::slice(None, query.limit)?.limit as usize;
    let after: u16 = (query.cursor.map_or(Ok(0), |cursor| cursor.parse()))
        .map_err(|_| ApiError::invalid("`cursor` must be the `next_cursor` of an earlier page."))?;
    let (_, machine) = api.await_able_machine(&id).await?;
    let asking = async { api.links.call(&machine, &ToDaemon::Ports).await?.receive::<Listeners>().await };
    let Ok(Ok(listeners)) = tokio::time::timeout(ANSWER_LIMIT, asking).await else {
        return Err(ApiError::machine_unreachable("The machine did not list its ports. Try again."));
    };
    let mut ports = BTreeMap::<u16, Vec<IpAddr>>::new();
    for address in listeners.addresses.iter().take(MAX_LISTENERS).filter(|address| address.port() > after) {
        ports.entry(address.port()).or_default().push(address.ip());
    }
    let more = ports.len() > limit;
    let items: Vec<_> = (ports.into_iter().take(limit))
        .map(|(port, addresses)| Port { port, reachable: addresses.iter().any(is_reachable), addresses })
        .collect();
    let next_cursor = items.last().filter(|_| more).map(|last| last.port.to_string());
    Ok(Json(Page { items, next_cursor }))
}

/// Give a port of the machine an origin of its own
///
/// The preview ends when it expires or is deleted, or when the key or token that made it is revoked.
/// Until then it leads to whichever machine the project has.
#[utoipa::path(post, path = "/v1/projects/{id}/previews", tag = "machine", params(("id" = ProjectId, Path), Once),
    request_body = CreatePreview,
    responses((status = 201, description = "The preview, with a link that lets a browser in.", body = Preview)))]
pub async fn create_preview(
    State(api): Shared,
    Working(project): Working,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<CreatePreview>,
) -> Created<Preview> {
    validate::within("port", request.port.into(), 1..=65_535)?;
    let ttl = validate::within("ttl_seconds", request.ttl_seconds.unwrap_or(DEFAULT_TTL), 1..=LONGEST_TTL)?;
    api.await_able_machine(&project).await?;
    let now = clock::now();
    api.store.forget_previews_expired_before(now - REMEMBERED).await?;
    let live = api.store.previews(&project, &Slice { cursor: None, limit: MOST_PREVIEWS }, now).await?;
    if live.len() >= MOST_PREVIEWS as usize {
        let detail =
            format!("A project may have {MOST_PREVIEWS} previews. Delete one, or use one that it has.");
        let soonest = live.iter().map(|preview| preview.expires_at).min().unwrap_or(now);
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_previews", detail)
            .retry_after(clock::between(now, soonest)));
    }
    let wanted = clock::after(now, Duration::from_secs(ttl));
    let preview = PreviewRecord {
        id: PreviewId::from_bytes(random::bytes()),
        label: address::new_label(),
        project,
        port: request.port,
        public: request.public == Some(true),
        maker: caller.actor(),
        key: caller.key().map(|key| key.id.clone()),
        created_at: now,
        expires_at: caller.key().and_then(|key| key.expires_at).map_or(wanted, |end| end.min(wanted)),
    };
    if !api.store.add_preview(&preview).await? {
        api.project(&preview.project).await?;
        return Err(Ended::Revoked.into());
    }
    caller.made(preview.id.as_str());
    Ok((StatusCode::CREATED, Json(linked(&api, &caller, preview))))
}

/// List the project's previews, oldest first
#[utoipa::path(get, path = "/v1/projects/{id}/previews", tag = "machine", params(("id" = ProjectId, Path), Paging),
    responses((status = 200, description = "A page of those that have not expired.", body = Page<Preview>)))]
pub async fn list_previews(
    State(api): Shared,
    Working(project): Working,
    Query(query): Query<Paging>,
) -> Listed<Preview> {
    let slice = paging::slice(query.cursor, query.limit)?;
    let previews = api.store.previews(&project, &slice, clock::now()).await?;
    let previews = previews.into_iter().map(|preview| view(&api, preview)).collect();
    Ok(paging::page(previews, &slice, |preview| (preview.created_at, preview.id.as_str())))
}

/// Read a preview
#[utoipa::path(get, path = "/v1/projects/{id}/previews/{preview}", tag = "machine",
    params(("id" = ProjectId, Path), ("preview" = PreviewId, Path)),
    responses((status = 200, description = "The preview, with no ticket in its `url`.", body = Preview)))]
pub async fn get_preview(
    State(api): Shared,
    Working(project): Working,
    Part(id): Part,
    _: Query<Nothing>,
) -> Result<Json<Preview>, ApiError> {
    Ok(Json(view(&api, find(&api, &project, &id).await?)))
}

/// Get a fresh link to a preview
///
/// A browser that follows it within five minutes stays in for as long as the caller's key or token counts.
#[utoipa::path(post, path = "/v1/projects/{id}/previews/{preview}/link", tag = "machine",
    params(("id" = ProjectId, Path), ("preview" = PreviewId, Path)),
    responses((status = 200, description = "The preview, with a link that lets a browser in.", body = Preview)))]
pub async fn link_to_preview(
    State(api): Shared,
    Working(project): Working,
    caller: Caller,
    Part(id): Part,
    _: Query<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<Preview>, ApiError> {
    Ok(Json(linked(&api, &caller, find(&api, &project, &id).await?)))
}

/// Delete a preview, and end its connections
#[utoipa::path(delete, path = "/v1/projects/{id}/previews/{preview}", tag = "machine",
    params(("id" = ProjectId, Path), ("preview" = PreviewId, Path)),
    responses((status = 204, description = "It is deleted.")))]
pub async fn delete_preview(
    State(api): Shared,
    Working(project): Working,
    Part(id): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    api.store.delete_preview(&find(&api, &project, &id).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn find(api: &Api, project: &ProjectId, id: &str) -> Result<PreviewRecord, ApiError> {
    let found = match id.parse() {
        Ok(id) => api.store.preview(project, &id).await?,
        Err(_) => None,
    };
    found.filter(|preview| preview.expires_at > clock::now()).ok_or_else(no_such_preview)
}

fn no_such_preview() -> ApiError {
    let detail = "There is no such preview. It has expired or was deleted, or its maker's access was revoked. \
                  A member of the project can make a new one.";
    ApiError::new(StatusCode::NOT_FOUND, "preview_not_found", detail)
}

fn is_reachable(address: &IpAddr) -> bool {
    address.is_unspecified() || *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST
}

fn linked(api: &Api, caller: &Caller, preview: PreviewRecord) -> Preview {
    if preview.public {
        return view(api, preview);
    }
    let ends = [Some(preview.expires_at), caller.key().and_then(|key| key.expires_at)];
    let expires_at = ends.into_iter().flatten().fold(clock::after(clock::now(), TICKET_LIFE), Ord::min);
    let pass = Pass { key: caller.key().map(|key| key.id.clone()), expires_at };
    let ticket = api.previews.passes.issue(Kind::Ticket, &preview.label, &pass);
    let plain = view(api, preview);
    let url = format!("{}?{TICKET_PARAMETER}={ticket}", plain.url);
    Preview { url, ticket_expires_at: Some(expires_at), ..plain }
}

fn view(api: &Api, preview: PreviewRecord) -> Preview {
    let origin = api.previews.domain.origin(&preview.label);
    Preview {
        id: preview.id,
        project_id: preview.project,
        port: preview.port,
        public: preview.public,
        url: format!("{origin}/"),
        origin,
        ticket_expires_at: None,
        created_by: preview.maker,
        created_at: preview.created_at,
        expires_at: preview.expires_at,
    }
}
