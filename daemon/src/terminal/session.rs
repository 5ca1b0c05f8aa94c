//! A terminal's program on its pseudo-terminal, from its start to the end of its session.

use std::{
    collections::BTreeMap,
    future::pending,
    io::{self, ErrorKind},
    os::unix::process::ExitStatusExt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_protocol::{
    api::Fault,
    machine::WORKSPACE,
    terminal::{Open, Size},
};
use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
        termios::{InputFlags, SetArg, tcgetattr, tcsetattr},
    },
    unistd::{self, Pid, getsid},
};
use pty_process::{Pts, Pty, ReadPty, WritePty};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    sync::{OwnedSemaphorePermit, mpsc},
    time::sleep,
};

use super::{Exit, Terminal};
use crate::{census, domain::Serves, worker::Machine};

/// At most a burst in each tick, or 8 MiB a second: a flood leaves the daemon's one thread to others.
const BURST_BYTES: usize = 128 << 10;
const TICK: Duration = Duration::from_micros(15_625);
/// The kernel gives no more in one read.
const READ_BYTES: usize = 4096;
/// More than a pseudo-terminal holds. A child in the background could supply it for ever.
const DRAIN_BYTES: usize = 256 << 10;
/// How long a session has to act on SIGHUP, and then on SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

pub struct Session {
    pty: Pty,
    /// Held so that reading never fails because the program has closed its own copies.
    pts: Pts,
    child: Child,
    slot: OwnedSemaphorePermit,
}

impl Session {
    pub fn start(machine: &Machine, request: &Open, slot: OwnedSemaphorePermit) -> Result<Self, Fault> {
        let failed = |error: io::Error| {
            Fault::new("terminal_failed", format!("The machine cannot open a terminal: {error}."))
        };
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let argv = request.command.clone().unwrap_or_else(|| vec![shell.into()]);
        let mut env =
            BTreeMap::from([("TERM".into(), "xterm-256color".into()), ("SHELL".into(), shell.into())]);
        env.extend(machine.assignment.borrow().iter().flat_map(|assignment| assignment.env.clone()));

        let domain = machine.domains.of(request.agent.as_ref()).map_err(failed)?;
        let cwd = if request.agent.is_some() { domain.home() } else { Path::new(WORKSPACE) };
        let mut command = domain.command(&argv, cwd, &env).map_err(failed)?;
        if request.agent.is_some() {
            keep_orphans(&mut command);
        }
        let (pty, pts) = open_pty(request.size).map_err(failed)?;
        let spawned = domain.start(Serves::NoRequest, move || {
            let child = pty_process::Command::from(command).spawn_borrowed(&pts).map_err(plain)?;
            Ok((child, pts))
        });
        let (child, pts) = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                let program = argv.first().map_or("", String::as_str);
                Fault::new("invalid_command", format!("The terminal cannot run `{program}`: {error}."))
            }
            _ => failed(error),
        })?;
        Ok(Self { pty, pts, child, slot })
    }

    pub async fn run(self, machine: Arc<Machine>, terminal: Arc<Terminal>, typed: mpsc::Receiver<Vec<u8>>) {
        let Self { mut pty, pts, mut child, slot } = self;
        let stops = machine.notices.borrow().stops;
        let (reader, writer) = pty.split();
        tokio::select! {
            _ = child.wait() => {}
            () = terminal.hang_up.cancelled() => {}
            () = machine.ending.cancelled() => {}
            () = record(reader, &terminal) => {}
            () = feed(writer, &terminal, typed) => {}
        }
        drain(&pty, &terminal);
        // The id is there only until the program is reaped, so it cannot be another session's.
        let session = child.id().map(|id| Pid::from_raw(id.cast_signed()));
        drop((pty, pts));
        if let Some(session) = session {
            end(session, &mut child).await;
        }
        let status = child.try_wait().ok().flatten();
        let code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        if let Some(why) = machine.notices.borrow().stopped_after(stops).filter(|_| code > Some(128)) {
            terminal.print(format!("\r\nberthd: {}\r\n", why.detail).as_bytes());
        }
        drop(slot);
        let exit = Exit { code: code.unwrap_or(255), at: Instant::now() };
        terminal.screen.send_modify(|screen| screen.exit = Some(exit));
    }
}

/// What forks twice then still descends from the program, and so is known as its agent's.
#[allow(unsafe_code)]
fn keep_orphans(command: &mut Command) {
    // SAFETY: between the fork and the exec it makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(prctl::set_child_subreaper(true)?)) };
}

fn open_pty(size: Size) -> io::Result<(Pty, Pts)> {
    let (pty, pts) = pty_process::open().map_err(plain)?;
    pty.resize(window(size)).map_err(plain)?;
    // Without it, erasing takes one byte off a character.
    let mut modes = tcgetattr(&pts)?;
    modes.input_flags |= InputFlags::IUTF8;
    tcsetattr(&pts, SetArg::TCSANOW, &modes)?;
    Ok((pty, pts))
}

/// Never returns.
async fn record(mut pty: ReadPty<'_>, terminal: &Terminal) {
    let mut buffer = [0; READ_BYTES];
    let (mut began, mut burst) = (Instant::now(), 0);
    loop {
        match pty.read(&mut buffer).await {
            Ok(length @ 1..) => {
                terminal.print(&buffer[..length]);
                burst += length;
            }
            _ => return pending().await,
        }
        if burst >= BURST_BYTES {
            sleep(TICK.saturating_sub(began.elapsed())).await;
            (began, burst) = (Instant::now(), 0);
        }
    }
}

/// Never returns. A resize does not wait behind input that the program is not reading.
async fn feed(mut pty: WritePty<'_>, terminal: &Terminal, mut typed: mpsc::Receiver<Vec<u8>>) {
    let (mut size, mut waiting) = (terminal.size.subscribe(), Vec::new());
    size.mark_changed();
    loop {
        tokio::select! {
            biased;
            _ = size.changed() => drop(pty.resize(window(*size.borrow_and_update()))),
            written = pty.write(&waiting), if !waiting.is_empty() => {
                waiting.drain(..written.unwrap_or(waiting.len()));
            }
            Some(bytes) = typed.recv(), if waiting.is_empty() => waiting = bytes,
        }
    }
}

/// Takes what the program wrote last. The reads go past tokio, which may not have noticed it yet.
fn drain(pty: &Pty, terminal: &Terminal) {
    let (mut buffer, mut total) = ([0; READ_BYTES], 0);
    while total < DRAIN_BYTES
        && let Ok(length @ 1..) = unistd::read(pty, &mut buffer)
    {
        terminal.print(&buffer[..length]);
        total += length;
    }
}

/// By session, since a shell gives each of its jobs a process group of its own.
async fn end(session: Pid, leader: &mut Child) {
    let members = || census::processes().filter(|&process| getsid(Some(process)) == Ok(session));
    let signal_all = |signal: Signal| members().filter(|&process| kill(process, signal).is_ok()).count();
    signal_all(Signal::SIGHUP);
    // A stopped job cannot act on SIGHUP.
    signal_all(Signal::SIGCONT);
    let began = Instant::now();
    while began.elapsed() < 2 * GRACE {
        let _ = leader.try_wait();
        let left = if began.elapsed() < GRACE { members().count() } else { signal_all(Signal::SIGKILL) };
        if left == 0 {
            break;
        }
        sleep(POLL).await;
    }
}

fn window(size: Size) -> pty_process::Size {
    pty_process::Size::new(size.rows, size.columns)
}

fn plain(error: pty_process::Error) -> io::Error {
    match error {
        pty_process::Error::Io(error) => error,
        other => io::Error::other(other.to_string()),
    }
}
