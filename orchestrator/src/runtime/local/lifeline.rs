//! Knowing whether a machine runs, without trusting a process id that a reboot gives to another.
//!
//! The lifeline is a FIFO in the machine's directory. Bubblewrap's outer process holds it open for
//! writing, out of the machine's reach, until every process inside has ended. So the kernel tells
//! any reader when that is: this orchestrator, a later one, or slirp4netns.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
};

use nix::libc;
use tokio::net::unix::pipe;

use super::directory::Directory;

/// The reading end, of a machine that ran when it was opened.
pub struct Lifeline(pipe::Receiver);

impl Lifeline {
    /// Nothing, if the machine does not run.
    pub fn find(directory: &Directory) -> io::Result<Option<Self>> {
        let mut fifo =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(directory.lifeline())?;
        // Polling would not do: it reports no hang-up to a reader that came after the last writer.
        match io::copy(&mut fifo.by_ref(), &mut io::sink()) {
            Ok(_) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                pipe::Receiver::from_file(fifo).map(Self).map(Some)
            }
            Err(error) => Err(error),
        }
    }

    /// A lifeline for a machine that is about to start, and the end for bubblewrap to hold.
    pub fn tie(directory: &Directory) -> io::Result<(Self, File)> {
        // Open for reading too, or bubblewrap's writes would fail while no orchestrator runs.
        let held = File::options().read(true).write(true).open(directory.lifeline())?;
        Ok((Self(pipe::OpenOptions::new().open_receiver(directory.lifeline())?), held))
    }

    /// Returns when the machine's processes have ended.
    pub async fn ended(&mut self) {
        let _ = tokio::io::copy(&mut self.0, &mut tokio::io::sink()).await;
    }
}

impl AsFd for Lifeline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
