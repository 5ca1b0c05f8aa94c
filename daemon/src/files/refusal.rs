//! Why a call about a file is not carried out.

use std::io;

use berth_protocol::api::Fault;
use nix::errno::Errno;

#[derive(Debug)]
pub enum Refusal {
    Fault(Fault),
    /// The stream is broken or out of step, so all that is left to do is to drop it.
    BrokenOff,
}

impl Refusal {
    pub fn new(code: &str, detail: &str) -> Self {
        Self::Fault(Fault::new(code, detail))
    }

    pub fn outside() -> Self {
        Self::new("outside_workspace", "The path leads out of /workspace, by itself or through a symlink.")
    }

    pub fn not_a_file() -> Self {
        Self::new("not_a_file", "The path is a FIFO, a socket or a device. Use a command for those.")
    }

    pub fn unmet() -> Self {
        let detail =
            "The file is not as `If-Match` or `If-None-Match` demands. Read it again for its present ETag.";
        Self::new("precondition_failed", detail)
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Self {
        let (code, detail) = match error {
            Errno::ENOENT => {
                ("file_not_found", "There is no such file. List its directory to see what is there.")
            }
            Errno::ENOTDIR => ("not_a_directory", "The path needs a directory where there is a file."),
            Errno::EISDIR => {
                ("is_a_directory", "The path is a directory. Name a file in it, or delete it first.")
            }
            Errno::ENOTEMPTY => (
                "directory_not_empty",
                "The directory is not empty. To delete all of it, add ?recursive=true.",
            ),
            Errno::EACCES | Errno::EPERM => (
                "file_not_permitted",
                "The mode of the file or of a directory forbids it. Change it with chmod.",
            ),
            Errno::ELOOP => ("invalid_path", "The path has too many symlinks or `..`, perhaps in a loop."),
            Errno::ENAMETOOLONG => (
                "invalid_path",
                "The path is too long. It may have 4,000 bytes and 200 directories, and 255 bytes in a name.",
            ),
            Errno::ENOSPC | Errno::EDQUOT => ("disk_full", "The machine's disk is full. Remove files."),
            other => return Self::new("file_failed", &format!("The machine's disk says: {}.", other.desc())),
        };
        Self::new(code, detail)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or(Errno::EIO, Errno::from_raw).into()
    }
}
