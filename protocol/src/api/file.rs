//! The files of a workspace.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One name in a directory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// Bytes that are not UTF-8 become U+FFFD, and make the kind `other`.
    pub name: String,
    pub kind: FileKind,
    /// In bytes. It is 0 for all but a file.
    pub size: u64,
    pub executable: bool,
    /// By the machine's clock.
    #[schema(value_type = String, format = DateTime)]
    pub modified_at: Timestamp,
    /// Where a symlink points.
    pub target: Option<String>,
}

impl FileEntry {
    /// The header of a download that says `true` or `false`.
    pub const EXECUTABLE_HEADER: &str = "berth-executable";

    /// Whether the name is one step down from its directory, as an honest machine's always is.
    pub fn has_plain_name(&self) -> bool {
        !matches!(self.name.as_str(), "" | "." | "..") && !self.name.contains(['/', '\0'])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    /// What cannot be read through the API: a FIFO, a socket, a device, or a name that is not UTF-8.
    Other,
    /// A kind of a later release.
    #[serde(other)]
    Unknown,
}
