//! A program with all that it starts, kept together by a [`holder`](super::holder).

use std::{
    collections::{BTreeMap, HashSet},
    fs, io,
    os::fd::{AsRawFd, BorrowedFd},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use berth_protocol::RequestId;
use futures::future::join_all;
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixStream, unix::pipe},
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    census::{self, Stat},
    domain::{Domain, Serves},
};

/// It leads to the running program even after an upgrade has replaced its file.
pub const PROGRAM: &str = "/proc/self/exe";
/// How long processes have to clean up, as git does its locks.
const GRACE: Duration = Duration::from_secs(2);
/// The same, when the machine must be quiet within seconds.
const SHORT_GRACE: Duration = Duration::from_secs(1);
/// A process that waits for a device outlives even SIGKILL.
const KILL_LIMIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);
const KILLED: i32 = 128 + Signal::SIGKILL as i32;

/// Dropping this leaves it running.
pub struct Tree {
    holder: Pid,
    exit_code: watch::Receiver<Option<i32>>,
    /// Nothing is left, and the holder's id may be another's.
    gone: CancellationToken,
}

impl Tree {
    /// A program that cannot be started says so and exits with 127 or 126, as in a shell.
    pub fn start(
        domain: &Domain,
        argv: &[String],
        cwd: &Path,
        env: &BTreeMap<String, String>,
    ) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        let stdio = [Stdio::piped(), Stdio::piped(), Stdio::piped()];
        let (mut holder, socket) = hold(domain, None, cwd, env, stdio)?;
        let pipes = holder.stdin.take().zip(holder.stdout.take()).zip(holder.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((Self::watch(holder, socket, argv)?, stdin, stdout, stderr))
    }

    /// The same for one request's command, which has no input and one pipe for all its output.
    pub fn start_for(
        request: &RequestId,
        domain: &Domain,
        argv: &[String],
        cwd: &Path,
        env: &BTreeMap<String, String>,
    ) -> io::Result<(Self, pipe::Receiver)> {
        let (reader, writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        let stdio = [Stdio::null(), writer.try_clone()?.into(), writer.into()];
        let (holder, socket) = hold(domain, Some(request), cwd, env, stdio)?;
        Ok((Self::watch(holder, socket, argv)?, output))
    }

    fn watch(mut child: Child, mut socket: UnixStream, argv: &[String]) -> io::Result<Self> {
        let holder = Pid::from_raw(child.id().ok_or(io::ErrorKind::NotFound)?.cast_signed());
        let argv = serde_json::to_vec(argv)?;
        let ((exited, exit_code), gone) = (watch::channel(None), CancellationToken::new());
        let guard = gone.clone().drop_guard();
        tokio::spawn(async move {
            let _ = socket.write_all(&argv).await;
            let _ = socket.shutdown().await;
            if let Ok(code) = socket.read_u8().await {
                exited.send_replace(Some(code.into()));
            }
            drop(socket);
            // What a holder that was killed leaves could not be found later.
            if !child.wait().await.is_ok_and(|status| status.success()) {
                kill_tree(holder, GRACE).await;
            }
            drop((guard, exited));
        });
        Ok(Self { holder, exit_code, gone })
    }

    /// The exit code of the program itself, whose children may live on.
    pub async fn wait(&self) -> i32 {
        let mut exit_code = self.exit_code.clone();
        exit_code.wait_for(Option::is_some).await.ok().and_then(|code| *code).unwrap_or(KILLED)
    }

    pub async fn kill(&self) {
        if !self.gone.is_cancelled() {
            self.gone.run_until_cancelled(kill_tree(self.holder, GRACE)).await;
        }
    }
}

/// The holder's arguments say whose it is, for a later daemon too.
#[allow(unsafe_code)]
fn hold(
    domain: &Domain,
    request: Option<&RequestId>,
    cwd: &Path,
    env: &BTreeMap<String, String>,
    [stdin, stdout, stderr]: [Stdio; 3],
) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let (ours, socket) = (UnixStream::from_std(ours)?, theirs.as_raw_fd());
    let program = if cfg!(target_os = "linux") {
        PROGRAM.into()
    } else {
        crate::domain::own_program().display().to_string()
    };
    let mut argv = vec![program, "hold".into(), socket.to_string(), domain.home().display().to_string()];
    argv.extend(request.map(RequestId::to_string));
    let mut command = domain.command(&argv, cwd, env)?;
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: `theirs` is open until the spawn has returned. Between the fork and the exec this makes
    // one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            fcntl(BorrowedFd::borrow_raw(socket), FcntlArg::F_SETFD(FdFlag::empty()))?;
            Ok(())
        })
    };
    Ok((domain.spawn(command, request.cloned().map_or(Serves::EachRequest, Serves::Request))?, ours))
}

/// Whose a tree is.
pub struct Owner {
    pub home: PathBuf,
    /// None for one that serves many.
    pub request: Option<RequestId>,
}

/// Kills the chosen trees, also those of an earlier daemon.
pub async fn kill_where(chosen: impl Fn(&Owner) -> bool) {
    let holders = census::all().into_iter().filter(|it| owner(it.pid).is_some_and(|owner| chosen(&owner)));
    join_all(holders.map(|holder| kill_tree(holder.pid, GRACE))).await;
}

/// Kills every tree that this process has started.
pub async fn kill_own() {
    let holders = census::all().into_iter().filter(|it| it.parent == Pid::this());
    join_all(holders.map(|holder| kill_tree(holder.pid, SHORT_GRACE))).await;
}

/// None on a system without `/proc`, where only a daemon's own trees are found.
fn owner(holder: Pid) -> Option<Owner> {
    let cmdline = fs::read_to_string(format!("/proc/{holder}/cmdline")).ok()?;
    let mut args = cmdline.strip_prefix(PROGRAM)?.strip_prefix("\0hold\0")?.split('\0').skip(1);
    Some(Owner { home: args.next()?.into(), request: args.next().and_then(|id| id.parse().ok()) })
}

/// The holder is left to end by itself, which proves that nothing has slipped through.
async fn kill_tree(holder: Pid, grace: Duration) {
    let (started, mut warned) = (Instant::now(), HashSet::new());
    loop {
        let members = members(holder);
        if members.is_empty() {
            return;
        }
        for &Stat { pid, group, session, .. } in &members {
            if started.elapsed() > grace && pid != holder {
                // By group too, which a fork cannot slip out of. The daemon's is in no such session.
                if group != holder && session != nix::unistd::getsid(None).unwrap_or(session) {
                    let _ = killpg(group, Signal::SIGKILL);
                }
                let _ = kill(pid, Signal::SIGKILL);
            } else if pid != holder && warned.insert(pid) {
                let _ = (kill(pid, Signal::SIGTERM), kill(pid, Signal::SIGCONT));
            } else if pid == holder {
                let _ = kill(pid, Signal::SIGCONT);
            }
        }
        if started.elapsed() > grace + KILL_LIMIT {
            return tracing::warn!("an agent's process survives SIGKILL");
        }
        sleep(POLL).await;
    }
}

/// The holder and what is below it; and what is in its session, in case it has been killed.
fn members(holder: Pid) -> Vec<Stat> {
    let (mut found, mut others): (Vec<_>, Vec<_>) =
        census::all().into_iter().partition(|it| it.pid == holder || it.session == holder);
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|it| it.pid) {
        found.extend(others.extract_if(.., |it| it.parent == parent));
        next += 1;
    }
    found
}
