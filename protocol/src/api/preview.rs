//! The ports that listen in a machine, and the previews that lead to them.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Actor;
use crate::{PreviewId, ProjectId};

/// A TCP port on which something in the machine listens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Port {
    pub port: u16,
    /// The addresses that it is bound to.
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<IpAddr>,
    /// Whether a preview reaches it: one of them is `127.0.0.1`, `::1`, `0.0.0.0` or `::`.
    pub reachable: bool,
}

/// A preview to make.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CreatePreview {
    /// 1 to 65,535. Nothing need listen on it yet.
    pub port: u16,
    /// Let in whoever knows its address. False by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public: Option<bool>,
    /// 1 to 604,800; 28,800 by default. It expires no later than the token that makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

impl CreatePreview {
    pub fn new(port: u16) -> Self {
        Self { port, public: None, ttl_seconds: None }
    }
}

/// An origin of its own that leads to a port in the project's machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub id: PreviewId,
    pub project_id: ProjectId,
    pub port: u16,
    pub public: bool,
    /// Its scheme, host and port.
    pub origin: String,
    /// Where to send a browser. When a private preview is made, or a link to it is asked for, this
    /// holds a ticket that lets the browser in.
    pub url: String,
    /// Until when that ticket counts. Null if `url` holds none.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ticket_expires_at: Option<Timestamp>,
    pub created_by: Actor,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
