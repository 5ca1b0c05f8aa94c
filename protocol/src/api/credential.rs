//! Credentials: variables of a project's processes whose values are never read back or saved.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Credential {
    pub name: String,
    /// It outlasts a close.
    pub persist: bool,
}

/// Connects a credential, or replaces it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PutCredential {
    /// 1 byte to 16 KiB. From 16 bytes on, it is masked in all that is saved.
    pub value: String,
    /// Keep it after a close; by default it is forgotten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persist: Option<bool>,
}

impl PutCredential {
    pub fn new(value: impl Into<String>) -> Self {
        Self { value: value.into(), persist: None }
    }
}

impl fmt::Debug for PutCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PutCredential").field("persist", &self.persist).finish_non_exhaustive()
    }
}
