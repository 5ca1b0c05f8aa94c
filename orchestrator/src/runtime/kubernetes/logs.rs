//! The end of a Pod's log.

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};

use super::{
    manifest::CONTAINER,
    request::{Failure, optional, send},
};
use crate::runtime::MAX_LOG_BYTES;

/// The API server's limit keeps the start of the lines, so it is only a bound on what is read.
const READ_LIMIT: i64 = 8 * MAX_LOG_BYTES as i64;

/// Empty for a Pod that is gone or has not started.
pub async fn tail(pods: &Api<Pod>, name: &str, lines: i64) -> Result<String, Failure> {
    let params = LogParams {
        container: Some(CONTAINER.into()),
        tail_lines: Some(lines),
        limit_bytes: Some(READ_LIMIT),
        ..LogParams::default()
    };
    // As a stream, because kube's `logs` fails on a log that is not UTF-8.
    let read = async {
        let mut bytes = Vec::new();
        let mut stream = Box::pin(pods.log_stream(name, &params).await?);
        stream.read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
        Ok(bytes)
    };
    let bytes = match optional(send(read).await) {
        Err(Failure::Answered(status)) if status.code == 400 => Vec::new(),
        reply => reply?.unwrap_or_default(),
    };
    Ok(String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(MAX_LOG_BYTES)..]).into_owned())
}
