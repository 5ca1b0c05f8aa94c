//! What the gateway and the daemon say on a stream that reads or changes the workspace's files.

use serde::{Deserialize, Serialize};

use crate::api::{Fault, FileEntry, Page};

/// The largest file that can be written.
pub const MAX_UPLOAD_BYTES: u64 = 1 << 30;
/// The largest frame of a file's content.
pub const CHUNK_BYTES: usize = 64 << 10;

/// The daemon answers with a [`FileReply`], which is `Refused` if nothing was done.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileCall {
    /// The project's generation when the API admitted the call.
    pub generation: i64,
    /// Relative to the workspace, unless absolute. The daemon confines it.
    pub path: String,
    pub conditions: Conditions,
    pub operation: Operation,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Gives `File`, `Unchanged` or `Directory`. The page is of a directory.
    Read { cursor: Option<String>, limit: usize },
    /// Gives `Send`, takes the content as a body, and gives `Written`. It may refuse at any point.
    Write { length: Option<u64>, executable: Option<bool> },
    /// Gives `Written`.
    MakeDirectory,
    /// Gives `Deleted`.
    Delete { recursive: bool },
    /// Gives `Located`. `follow` is about a symlink in which the path ends.
    Locate { follow: bool },
}

/// `If-Match` and `If-None-Match`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions {
    pub one_of: Option<Versions>,
    pub none_of: Option<Versions>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Versions {
    Any,
    /// Without their quotes.
    Tagged(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileReply {
    /// Exactly `size` bytes follow, in frames that are not empty. The last one is withheld unless
    /// they were all in the file at one time.
    File {
        tag: String,
        size: u64,
        executable: bool,
    },
    Unchanged {
        tag: String,
    },
    Directory(Page<FileEntry>),
    Send,
    /// A directory has no tag.
    Written {
        entry: FileEntry,
        tag: Option<String>,
        created: bool,
    },
    Deleted,
    /// Where the path leads, relative to the workspace and through no symlink. A directory ends in `/`.
    Located {
        path: String,
    },
    Refused(Fault),
}

/// The refusal of a file over [`MAX_UPLOAD_BYTES`].
pub fn too_large() -> Fault {
    Fault::new(
        "too_large",
        "The file is over the limit of 1 GiB. Send it in parts, and join them with a command.",
    )
}
