//! Rotating the key that encrypts the store.

use std::time::{Duration, Instant};

use axum::{Json, extract::State};
use berth_protocol::api::Encryption;

use super::{
    Shared,
    access::Operator,
    extract::{Body, Nothing, Query},
    problem::ApiError,
};

/// Well within what a proxy waits for an answer, and a shutdown for a request.
const ONE_CALL: Duration = Duration::from_secs(8);

/// Count the values that are under another encryption key
#[utoipa::path(get, path = "/v1/encryption", tag = "operating",
    responses((status = 200, description = "How far a rotation has got.", body = Encryption)))]
pub async fn get_encryption(
    State(api): Shared,
    _: Operator,
    _: Query<Nothing>,
) -> Result<Json<Encryption>, ApiError> {
    Ok(Json(api.store.encryption().await?))
}

/// Encrypt the store again, with the main key
///
/// It works for about 8 seconds. Call it again until `other_key_needed` is false.
#[utoipa::path(post, path = "/v1/encryption/rotate", tag = "operating",
    responses((status = 200, description = "How far the rotation has got.", body = Encryption)))]
pub async fn rotate_encryption(
    State(api): Shared,
    _: Operator,
    _: Query<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<Encryption>, ApiError> {
    Ok(Json(api.store.reencrypt(Instant::now() + ONE_CALL).await?))
}
