//! Registering, reading and deleting webhooks.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use berth_protocol::api::{CreateWebhook, Page, Webhook};
use serde::Deserialize;
use url::Url;
use utoipa::IntoParams;

use super::{
    Api, Shared,
    access::{self, Caller, Scope},
    extract::{Body, Nothing, Query},
    problem::ApiError,
    validate,
};
use crate::{
    clock,
    store::{Endpoint, Holder, MOST_WEBHOOKS},
    webhooks,
};

const LONGEST_URL: usize = 2000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// The path's webhook, which is the caller's or of an owner that the caller acts for.
pub struct Held(Webhook);

/// Register a webhook
///
/// It is sent every event from now on that the caller may see, signed as Standard Webhooks specifies.
#[utoipa::path(post, path = "/v1/webhooks", tag = "events", request_body = CreateWebhook,
    params(("Idempotency-Key" = Option<String>, Header,
        description = "For a day, repeating the request with this key gives the same webhook.")),
    responses((status = 201, description = "The webhook, with its secret.", body = Webhook)))]
pub async fn create_webhook(
    State(api): Shared,
    holder: Holder,
    _: Query<Nothing>,
    Body(request): Body<CreateWebhook>,
) -> Result<(StatusCode, Json<Webhook>), ApiError> {
    let url = read_url(&request.url)?;
    api.webhook_guard.check_literal(&url).map_err(|refusal| {
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "address_not_allowed", refusal.to_string())
    })?;
    let endpoint = Endpoint { url: url.into(), secret: webhooks::new_secret() };
    let Some(webhook) = api.store.add_webhook(&holder, &endpoint, clock::now()).await? else {
        let detail = format!("The limit is {MOST_WEBHOOKS} webhooks. Delete one first.");
        return Err(ApiError::new(StatusCode::CONFLICT, "too_many_webhooks", detail));
    };
    Ok((StatusCode::CREATED, Json(webhook)))
}

/// List webhooks
///
/// The caller's own, and those of the applications and owners that it acts for.
#[utoipa::path(get, path = "/v1/webhooks", tag = "events", params(Listing),
    responses((status = 200, description = "A page of webhooks.", body = Page<Webhook>)))]
pub async fn list_webhooks(
    State(api): Shared,
    holder: Holder,
    Query(listing): Query<Listing>,
) -> Result<Json<Page<Webhook>>, ApiError> {
    let limit = validate::within("limit", listing.limit.unwrap_or(100), 1..=500)? as usize;
    if listing.cursor.as_deref().is_some_and(|cursor| !access::is_id(cursor)) {
        return Err(ApiError::invalid("`cursor` must be the `next_cursor` of an earlier page."));
    }
    let mut items =
        api.store.webhooks(&holder, &listing.cursor.unwrap_or_default(), limit as u32 + 1).await?;
    let more = items.len() > limit;
    items.truncate(limit);
    let next_cursor = items.last().filter(|_| more).map(|webhook| webhook.id.clone());
    Ok(Json(Page { items, next_cursor }))
}

/// Read a webhook
#[utoipa::path(get, path = "/v1/webhooks/{webhook}", tag = "events", params(("webhook" = String, Path)),
    responses((status = 200, description = "The webhook, without its secret.", body = Webhook)))]
pub async fn get_webhook(Held(webhook): Held, _: Query<Nothing>) -> Json<Webhook> {
    Json(webhook)
}

/// Delete a webhook
///
/// What it is still owed is dropped. An attempt that is under way may yet arrive.
#[utoipa::path(delete, path = "/v1/webhooks/{webhook}", tag = "events", params(("webhook" = String, Path)),
    responses((status = 204, description = "It is deleted.")))]
pub async fn delete_webhook(
    State(api): Shared,
    Held(webhook): Held,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    api.store.delete_webhook(&webhook.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// No token has to do with webhooks: one would outlast it, and a URL may be a secret.
impl FromRequestParts<Arc<Api>> for Holder {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, api).await?;
        caller.lasting()?;
        match caller.scope() {
            Scope::All => Ok(Self::Operator),
            Scope::Application(id) => Ok(Self::Application(id)),
            Scope::Owner(id) => Ok(Self::Owner(id)),
            Scope::Project(_) => {
                Err(access::forbidden("A project token has no webhooks. Use the owner's key."))
            }
        }
    }
}

impl FromRequestParts<Arc<Api>> for Held {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let holder = Holder::from_request_parts(parts, api).await?;
        let webhook = match access::parameter(parts, "webhook").await.filter(|id| access::is_id(id)) {
            Some(id) => api.store.webhook(&holder, &id).await?,
            None => None,
        };
        let detail = "There is no such webhook. GET /v1/webhooks lists them.";
        webhook.map(Self).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "webhook_not_found", detail))
    }
}

fn read_url(text: &str) -> Result<Url, ApiError> {
    validate::label("url", text, LONGEST_URL)?;
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.filter(|url| url.as_str().parse::<http::Uri>().is_ok());
    let url = url.ok_or_else(|| {
        ApiError::invalid("`url` must look like https://HOST/PATH or http://HOST:PORT/PATH.")
    })?;
    if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
        return Err(ApiError::invalid(
            "`url` may have no user, password or fragment. The signature proves the sender.",
        ));
    }
    Ok(url)
}
