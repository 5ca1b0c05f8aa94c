//! Why a checkpoint or a restore failed, sorted by what would help.

use std::{fmt, io};

use berth_protocol::api::Fault;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, Clone)]
pub enum Failure {
    /// The gateway is out of reach, or said to try again later.
    Gateway(Fault),
    DiskFull,
    /// A signal ended git, or the machine is out of memory or processes.
    Interrupted(String),
    /// Something is wrong with the data, so the same attempt would fail the same way.
    Damaged(String),
    /// A rewind has left some files as they were.
    Incomplete(String),
}

impl Failure {
    pub fn fault(&self) -> Fault {
        match self {
            Self::Gateway(fault) => fault.clone(),
            Self::DiskFull => Fault::new(
                "disk_full",
                "The machine's disk is full. Remove some files; saving then goes on by itself.",
            ),
            Self::Incomplete(cause) => Fault::new(
                "restore_failed",
                format!("The checkpoint was not restored in full: {cause}. Mend that and restore it again."),
            ),
            Self::Interrupted(cause) | Self::Damaged(cause) => Fault::new(
                "checkpoint_failed",
                format!("The machine could not make a checkpoint, and keeps trying: {cause}"),
            ),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gateway(fault) => fault.fmt(f),
            Self::DiskFull => f.write_str("the disk is full"),
            Self::Interrupted(cause) | Self::Damaged(cause) | Self::Incomplete(cause) => f.write_str(cause),
        }
    }
}

impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            io::ErrorKind::OutOfMemory | io::ErrorKind::WouldBlock => Self::Interrupted(error.to_string()),
            _ => Self::Damaged(error.to_string()),
        }
    }
}
