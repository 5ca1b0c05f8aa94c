//! Pairing an owner's own computer, and what that says of itself.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::DetectedRuntime;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreatePairing {
    /// An owner's id. An application must give it; the default is the key's owner, or `default` for the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// 1 to 3,600; 600 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

/// An invitation to one computer, for `berthd pair URL CODE`. It is gone once it is used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pairing {
    pub id: String,
    pub owner: String,
    pub url: String,
    /// Shown only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// What only a paired machine has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PairedDetails {
    /// As of its last heartbeat.
    pub host: Host,
    /// Where the server saw it come from.
    #[schema(value_type = String)]
    pub public_address: IpAddr,
    #[schema(value_type = String, format = DateTime)]
    pub seen_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub approved_at: Option<Timestamp>,
}

/// All that a paired machine reports of itself. It is the machine's own word.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub name: String,
    /// Such as `linux` or `macos`.
    pub platform: String,
    /// Such as `x86_64` or `aarch64`.
    pub architecture: String,
    pub daemon_version: String,
    /// Those that it has, and that its configuration allows.
    pub runtimes: Vec<DetectedRuntime>,
    #[schema(value_type = Vec<String>)]
    pub local_addresses: Vec<IpAddr>,
    /// Its daemon runs as a service.
    pub service: bool,
}
