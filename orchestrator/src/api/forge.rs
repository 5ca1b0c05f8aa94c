//! An owner's own account on a forge.

use axum::{
    Json,
    extract::State,
    http::{
        StatusCode,
        header::{CACHE_CONTROL, REFERRER_POLICY},
    },
    response::{IntoResponse, Redirect, Response},
};
use berth_protocol::api::{AuthorizeForge, ConfirmForge, ConnectForge, ForgeAuthorization, OwnerForge};
use serde::Deserialize;
use url::{Origin, Url};
use utoipa::IntoParams;

use super::{
    Shared,
    access::{Caller, ForOwner, is_id},
    extract::{Body, Nothing, Query},
    problem::ApiError,
};
use crate::forge::{self, Address, ForgeError, Trouble};

const LONGEST_TOKEN: usize = 4096;
const LONGEST_URL: usize = 2048;
const LONGEST_CODE: usize = 512;

/// Read where an owner's repositories go
#[utoipa::path(get, path = "/v1/owners/{owner}/forge", tag = "forge", params(("owner" = String, Path)),
    responses((status = 200, description = "The owner's accounts, without their tokens.", body = OwnerForge)))]
pub async fn get_forge(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    _: Query<Nothing>,
) -> Result<Json<OwnerForge>, ApiError> {
    Ok(Json(api.forges.describe(&owner).await?))
}

/// Connect an owner's forge account by a token
///
/// The token is checked at once. New projects go to this account, and those that began on it use this
/// token from now on. Others stay where they are.
#[utoipa::path(put, path = "/v1/owners/{owner}/forge", tag = "forge", params(("owner" = String, Path)),
    request_body = ConnectForge, responses((status = 200, description = "It is connected.", body = OwnerForge)))]
pub async fn connect_forge(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<ConnectForge>,
) -> Result<Json<OwnerForge>, ApiError> {
    caller.over_credentials()?;
    let token = request.token.trim();
    if !(1..=LONGEST_TOKEN).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ApiError::invalid(
            "`token` must be 1 to 4,096 ASCII characters with no space or line break.",
        ));
    }
    check_organisation(request.organisation.as_deref())?;
    let address = address(api.forges.allowed(), request.url.as_deref())?;
    api.forges.connect(&owner, address, token, request.organisation.as_deref()).await??;
    Ok(Json(api.forges.describe(&owner).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Which {
    /// The id of the one account to disconnect. By default, all are.
    account: Option<String>,
}

/// Disconnect an owner's forge accounts
///
/// Their tokens are forgotten. Their projects push nothing until the account is connected again, or
/// they are moved.
#[utoipa::path(delete, path = "/v1/owners/{owner}/forge", tag = "forge", params(("owner" = String, Path), Which),
    responses((status = 204, description = "They are disconnected.")))]
pub async fn disconnect_forge(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    Query(which): Query<Which>,
) -> Result<StatusCode, ApiError> {
    caller.over_credentials()?;
    let only = which.account.as_deref();
    let found = only.is_none_or(is_id) && api.store.disconnect_accounts(&owner, only).await?;
    if only.is_some() && !found {
        let detail = "The owner has no such account connected. A GET of this route lists them.";
        return Err(ApiError::new(StatusCode::NOT_FOUND, "account_not_found", detail));
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Begin the GitHub App's web flow
///
/// The browser comes back to `return_url` with a `berth_confirmation`, which `confirm` takes.
#[utoipa::path(post, path = "/v1/owners/{owner}/forge/authorize", tag = "forge", params(("owner" = String, Path)),
    request_body = AuthorizeForge,
    responses((status = 200, description = "Where to send the browser.", body = ForgeAuthorization)))]
pub async fn authorize_forge(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<AuthorizeForge>,
) -> Result<Json<ForgeAuthorization>, ApiError> {
    caller.lasting()?;
    check_organisation(request.organisation.as_deref())?;
    let origins = api.forges.return_origins().ok_or_else(|| {
        let detail = "The operator has not set up the GitHub App's web flow (BERTH_FORGE_CLIENT_ID). Connect the \
                      account by a token.";
        ApiError::new(StatusCode::CONFLICT, "no_web_flow", detail)
    })?;
    let return_url = return_url(origins, &request.return_url)?;
    Ok(Json(api.forges.authorize(&owner, &return_url, request.organisation).await?))
}

/// What GitHub adds besides, such as `installation_id`, is ignored: anyone can write it.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Callback {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

/// Where GitHub sends the browser back to
///
/// It takes no key, and connects nothing.
#[utoipa::path(get, path = "/v1/forge/callback", tag = "forge", security(()), params(Callback),
    responses((status = 303, description = "To `return_url`, with `berth_confirmation` or `berth_error`.")))]
pub async fn forge_callback(
    State(api): Shared,
    Query(callback): Query<Callback>,
) -> Result<Response, ApiError> {
    let error = callback.error.as_deref().filter(|error| is_id(error)).unwrap_or("no_code");
    let code = callback.code.filter(|code| (1..=LONGEST_CODE).contains(&code.len())).ok_or(error);
    let next = api.forges.come_back(&callback.state.unwrap_or_default(), code).await?.ok_or_else(|| {
        let detail = "This link is unknown, used or over 10 minutes old. Start again from the application.";
        ApiError::new(StatusCode::BAD_REQUEST, "authorization_not_found", detail)
    })?;
    let headers = [(CACHE_CONTROL, "no-store"), (REFERRER_POLICY, "no-referrer")];
    Ok((headers, Redirect::to(next.as_str())).into_response())
}

/// End the GitHub App's web flow
///
/// Call it for the owner who is signed in to the browser that brought the confirmation, and never for one
/// that its URL names. That is what keeps one owner from collecting another's authorisation.
#[utoipa::path(post, path = "/v1/owners/{owner}/forge/confirm", tag = "forge", params(("owner" = String, Path)),
    request_body = ConfirmForge, responses((status = 200, description = "It is connected.", body = OwnerForge)))]
pub async fn confirm_forge(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    caller: Caller,
    _: Query<Nothing>,
    Body(request): Body<ConfirmForge>,
) -> Result<Json<OwnerForge>, ApiError> {
    caller.lasting()?;
    if !api.forges.confirm(&owner, &request.confirmation).await?? {
        let detail =
            "The confirmation is unknown, used, over 10 minutes old or another owner's. Authorise again.";
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "authorization_not_found", detail));
    }
    Ok(Json(api.forges.describe(&owner).await?))
}

fn address<'a>(allowed: &'a [Address], url: Option<&str>) -> Result<&'a Address, ApiError> {
    let found = match (url, allowed) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(url), _) => allowed.iter().find(|address| address.is(url)),
    };
    found.ok_or_else(|| {
        let urls: Vec<_> = allowed.iter().map(Address::base).collect();
        let detail = match urls.is_empty() {
            true => {
                "The operator lets owners connect no forge. Ask for one in BERTH_OWNER_FORGES.".to_owned()
            }
            false => {
                format!("`url` must be one of the forges that the operator allows: {}.", urls.join(", "))
            }
        };
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "forge_not_allowed", detail)
    })
}

fn check_organisation(name: Option<&str>) -> Result<(), ApiError> {
    match name.is_none_or(forge::is_segment) {
        true => Ok(()),
        false => Err(ApiError::invalid(
            "`organisation` must be its name as in its URL: 1 to 100 letters, digits, '-', '_' and '.'.",
        )),
    }
}

fn return_url(origins: &[Origin], text: &str) -> Result<Url, ApiError> {
    let plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.as_str().len() <= LONGEST_URL
            && url.query_pairs().all(|(name, _)| !name.starts_with("berth_"))
    };
    let url = Url::parse(text).ok().filter(plain).ok_or_else(|| {
        ApiError::invalid(
            "`return_url` must be an HTTP or HTTPS URL of up to 2,048 bytes, with no user, password or \
             `berth_` parameter.",
        )
    })?;
    match origins.contains(&url.origin()) {
        true => Ok(url),
        false => Err(ApiError::invalid(
            "`return_url` must be at the API's own origin, or at one that the operator names in BERTH_CORS_ORIGINS.",
        )),
    }
}

/// Never a 401, which would be about the caller's own key.
impl From<ForgeError> for ApiError {
    fn from(error: ForgeError) -> Self {
        let status = match error.trouble {
            Trouble::Unavailable | Trouble::RateLimited => StatusCode::SERVICE_UNAVAILABLE,
            Trouble::NotConnected | Trouble::Disconnected => StatusCode::CONFLICT,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, error.trouble.code(), error.detail)
    }
}
