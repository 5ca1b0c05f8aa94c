//! `berthd ask`, as an agent runs it.
//!
//! An agent may open no unix socket. So it leaves its wish as a file in a directory of its own, and reads
//! the outcome from a FIFO beside that, as frames: a [`Part`], a 32-bit length, and bytes.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::stat::Mode,
    unistd::mkfifo,
};
use serde::{Deserialize, Serialize};

/// Names the agent's directory for this.
pub const VARIABLE: &str = "BERTH_ASK";
pub const WISH: &str = "wish";
pub const OUTCOME: &str = "outcome";
pub const MAX_WISH_BYTES: usize = 16 << 10;
/// As `env` and `timeout` have it.
pub const DID_NOT_RUN: u8 = 125;
/// How long the daemon may take to pick a wish up.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub struct Wish {
    pub command: Vec<String>,
    pub cwd: PathBuf,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Part {
    Stdout = 1,
    Stderr,
    /// Last, with one byte.
    Exit,
}

pub fn run(command: Vec<String>) -> ExitCode {
    ExitCode::from(ask(command).unwrap_or_else(|error| {
        eprintln!("berthd: {error:#}");
        DID_NOT_RUN
    }))
}

fn ask(command: Vec<String>) -> anyhow::Result<u8> {
    let asks = env::var_os(VARIABLE).context("only an agent on a paired machine has anything to ask for")?;
    let wish = serde_json::to_vec(&Wish { command, cwd: env::current_dir()? })?;
    ensure!(wish.len() <= MAX_WISH_BYTES, "the command is too long for the owner to be shown");
    let dir = tempfile::tempdir_in(asks)?;
    let (fifo, file, draft) = (dir.path().join(OUTCOME), dir.path().join(WISH), dir.path().join("draft"));
    mkfifo(&fifo, Mode::S_IRUSR | Mode::S_IWUSR)?;
    let outcome = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(fifo)?;
    fs::write(&draft, wish).and_then(|()| fs::rename(&draft, &file))?;
    await_taking(&file)?;
    fcntl(&outcome, FcntlArg::F_SETFL(OFlag::empty()))?;
    relay(outcome).context("the request ended before the command did")
}

/// The daemon removes the file once it has opened the FIFO.
fn await_taking(wish: &Path) -> anyhow::Result<()> {
    let began = Instant::now();
    while wish.exists() {
        ensure!(
            began.elapsed() < PATIENCE,
            "nobody took the command: an agent can ask only during a request"
        );
        thread::sleep(POLL);
    }
    Ok(())
}

fn relay(mut outcome: File) -> io::Result<u8> {
    loop {
        let mut head = [0; 5];
        outcome.read_exact(&mut head)?;
        let [part, length @ ..] = head;
        let mut bytes = Vec::new();
        (&outcome).take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes)?;
        match part {
            _ if part == Part::Stdout as u8 => {
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?
            }
            _ if part == Part::Stderr as u8 => io::stderr().write_all(&bytes)?,
            _ => return Ok(bytes.first().copied().unwrap_or(DID_NOT_RUN)),
        }
    }
}
