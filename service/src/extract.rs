//! Reading a request, with an error that names whatever is wrong with it.

use std::time::Duration;

use axum::{
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
    http::{StatusCode, request::Parts},
};
use futures::StreamExt;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::problem::Refusal;

const BODY_LIMIT: usize = 4 << 20;
/// Has room for 8 MiB of attachments in base64, and a prompt.
const LARGE_BODY_LIMIT: usize = 12 << 20;
const BODY_TIME_LIMIT: Duration = Duration::from_secs(60);
/// A parser's message quotes what it did not like, which may be long.
const LONGEST_MESSAGE: usize = 600;

/// A JSON object, whatever the `Content-Type` says. An empty body is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        parse(&bytes(request).await?).map(Self)
    }
}

/// A [`Body`] that may hold attachments.
pub struct LargeBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for LargeBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        parse(&bytes_within(request, LARGE_BODY_LIMIT).await?).map(Self)
    }
}

/// The whole body, within the limits on its size and on the time that it takes.
pub async fn bytes(request: Request) -> Result<Vec<u8>, Refusal> {
    bytes_within(request, BODY_LIMIT).await
}

async fn bytes_within(request: Request, limit: usize) -> Result<Vec<u8>, Refusal> {
    let late = |_| {
        Refusal::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "The body took over 60 s to arrive.")
    };
    tokio::time::timeout(BODY_TIME_LIMIT, read(request, limit)).await.map_err(late)?
}

/// The body of a route that takes none, which must not be ignored in silence.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

async fn read(request: Request, limit: usize) -> Result<Vec<u8>, Refusal> {
    let mut chunks = request.into_body().into_data_stream();
    let (mut bytes, mut length) = (Vec::new(), 0);
    // Reading on for a while lets a client that is still sending see the answer, not a reset.
    while length <= 4 * limit
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|_| Refusal::invalid("The body broke off."))?;
        length += chunk.len();
        if length <= limit {
            bytes.extend_from_slice(&chunk);
        }
    }
    if length > limit {
        return Err(Refusal::too_large(format!("The body is over the limit of {} MiB.", limit >> 20)));
    }
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    let malformed = |detail: String| Refusal::new(StatusCode::BAD_REQUEST, "malformed_json", detail);
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let bytes = match bytes.trim_ascii_start().first() {
        None => b"{}",
        Some(b'{') => bytes,
        Some(_) => return Err(malformed("The body must be a JSON object.".into())),
    };
    // The syntax is checked apart, because the typed parser reports some wrong values as bad syntax.
    serde_json::from_slice::<IgnoredAny>(bytes)
        .map_err(|error| malformed(format!("The body is not JSON: {error}.")))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
        .map_err(|error| Refusal::invalid(format!("The body is not valid: {}.", cut(&error))))
}

/// The query string.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        match axum::extract::Query::try_from_uri(&parts.uri) {
            Ok(query) => Ok(Self(query.0)),
            Err(rejection) => Err(Refusal::invalid(format!("{}.", cut(&rejection.body_text())))),
        }
    }
}

/// What the path names within the project.
pub struct Part(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Part {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        segment(parts, state, 1).await.map(Self).ok_or_else(|| Refusal::invalid("The path is not UTF-8."))
    }
}

async fn segment<S: Send + Sync>(parts: &mut Parts, state: &S, index: usize) -> Option<String> {
    let segments = RawPathParams::from_request_parts(parts, state).await.ok()?;
    segments.iter().nth(index).map(|(_, value)| value.to_owned())
}

fn cut(message: &impl ToString) -> String {
    let mut message = message.to_string();
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        message.push('…');
    }
    message
}
