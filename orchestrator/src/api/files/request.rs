//! Which file a request is about, and on what conditions.

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{
        HeaderMap, HeaderName,
        header::{CONTENT_ENCODING, CONTENT_RANGE, IF_MATCH, IF_NONE_MATCH},
        request::Parts,
    },
};
use berth_protocol::files::{Conditions, Versions};

use crate::api::problem::ApiError;

const LONGEST_PATH: usize = 4095;
const MOST_TAGS: usize = 64;

/// It comes first among a handler's extractors: to the others, a path that is not UTF-8 names no project.
pub struct Target {
    pub path: String,
    pub conditions: Conditions,
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let parameters = RawPathParams::from_request_parts(parts, state).await;
        let parameters = parameters.map_err(|_| ApiError::invalid("The path is not UTF-8."))?;
        let path = parameters.iter().find(|(name, _)| *name == "path").map_or("", |(_, path)| path);
        if path.len() > LONGEST_PATH || path.contains('\0') {
            return Err(ApiError::invalid(format!("A path may have {LONGEST_PATH} bytes, and no NUL.")));
        }
        let one_of = versions(&parts.headers, &IF_MATCH)?;
        let none_of = versions(&parts.headers, &IF_NONE_MATCH)?;
        Ok(Self { path: path.to_owned(), conditions: Conditions { one_of, none_of } })
    }
}

/// A condition that is not understood is an error, since ignoring it could overwrite someone's work.
fn versions(headers: &HeaderMap, name: &HeaderName) -> Result<Option<Versions>, ApiError> {
    let wrong =
        || ApiError::invalid(format!("`{name}` must be *, or up to {MOST_TAGS} ETags with their quotes."));
    let mut items = Vec::new();
    for value in headers.get_all(name) {
        items.extend(value.to_str().map_err(|_| wrong())?.split(',').map(str::trim));
    }
    match items[..] {
        [] => return Ok(None),
        ["*"] => return Ok(Some(Versions::Any)),
        _ if items.len() > MOST_TAGS => return Err(wrong()),
        _ => {}
    }
    let mut tags = Vec::new();
    for item in items {
        let weak = item.strip_prefix("W/");
        let tag =
            weak.unwrap_or(item).strip_prefix('"').and_then(|tag| tag.strip_suffix('"')).ok_or_else(wrong)?;
        // RFC 9110 has `If-Match` compare strongly.
        if weak.is_none() || name == IF_NONE_MATCH {
            tags.push(tag.to_owned());
        }
    }
    Ok(Some(Versions::Tagged(tags)))
}

/// A body that is a part of the file, or a compressed form, must not be stored as if it were the file.
pub fn check_whole(headers: &HeaderMap) -> Result<(), ApiError> {
    let encoded = headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
    if encoded || headers.contains_key(CONTENT_RANGE) {
        return Err(ApiError::invalid(
            "Send the whole file as it is, with no `Content-Range` or `Content-Encoding`.",
        ));
    }
    Ok(())
}
