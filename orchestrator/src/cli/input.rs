//! A command's standard input, which the API takes whole before the command starts.

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
};

use anyhow::{Context, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use tokio::io::AsyncReadExt;

use super::{
    arguments::Command,
    terminal::{self, Progress},
};

const MAX_BYTES: u64 = 1 << 20;
/// CI runners, ssh and `subprocess` hand down a pipe that nobody writes to or closes.
const IDLE_MILLISECONDS: u16 = 1000;

pub async fn read(command: &Command) -> anyhow::Result<Option<String>> {
    let typed = io::stdin().is_terminal();
    if command.no_stdin || (typed && !command.stdin) {
        return Ok(None);
    }
    if !command.stdin && !tokio::task::spawn_blocking(stirs).await? {
        terminal::note("standard input is silent, so the command gets none; -i waits for it, -n skips it");
        return Ok(None);
    }

    let mut bytes = Vec::new();
    let mut stdin = tokio::io::stdin().take(MAX_BYTES + 1);
    let reading = stdin.read_to_end(&mut bytes);
    let read = if typed { reading.await } else { Progress::during("reading standard input", reading).await };
    let length = read.context("cannot read standard input, which -n skips")?;
    ensure!(length as u64 <= MAX_BYTES, "standard input is over the limit of 1 MiB; send it in parts");
    let text =
        String::from_utf8(bytes).ok().context("standard input is not UTF-8; send it through `base64`")?;
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// Whether standard input soon has something to read, or ends.
fn stirs() -> bool {
    poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::POLLIN)], IDLE_MILLISECONDS) != Ok(0)
}
