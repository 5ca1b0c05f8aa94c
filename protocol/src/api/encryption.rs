//! The state of the store's encryption.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How far a rotation of the encryption key has got, as the replica that answers sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Encryption {
    /// The id of the key that this replica writes with.
    pub key: String,
    /// The id of the key that it only reads with.
    pub other_key: Option<String>,
    /// How many values are under the other key.
    pub left: u64,
    /// How many values neither key can read.
    pub unreadable: u64,
    /// While this is true, a server does not start without the other key.
    pub other_key_needed: bool,
}

impl Encryption {
    pub fn new(key: String, other_key: Option<String>) -> Self {
        Self { key, other_key, left: 0, unreadable: 0, other_key_needed: false }
    }
}
