//! `berthd hold`: starts a program, and stays the ancestor of all that it starts until they have ended.
//!
//! Linux gives a subreaper the orphans below it, so neither a double fork nor `setsid` leaves the tree.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::{
        fd::{FromRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitCode},
};

use anyhow::{Context, ensure};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    libc,
    sys::signal::SigSet,
    unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid},
};

/// The program and its arguments come on `socket`, so that `pkill -f` does not take this for the
/// program. Its exit code goes back the same way.
#[allow(unsafe_code)]
pub fn run(socket: RawFd) -> anyhow::Result<ExitCode> {
    ensure!(socket > 2, "only the daemon may start this");
    // SAFETY: the daemon left this descriptor open for this use, and nothing else here has it.
    let mut socket = unsafe { UnixStream::from_raw_fd(socket) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    setsid()?;
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_child_subreaper(true)?;
        nix::sys::prctl::set_name(c"berthd-hold")?;
    }
    SigSet::all().thread_block()?;
    let argv: Vec<String> = serde_json::from_slice(io::read_to_string(&socket)?.as_bytes())?;
    let (program, args) = argv.split_first().context("there is no program to run")?;

    let mut command = Command::new(program);
    // SAFETY: between the fork and the exec it makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    let main = match command.args(args).process_group(0).spawn() {
        Ok(child) => child.id().cast_signed(),
        Err(error) => {
            let (exit_code, cause) = match error.kind() {
                ErrorKind::NotFound => (127, "command not found".to_owned()),
                _ => (126, error.to_string()),
            };
            let _ = writeln!(io::stderr(), "berthd: {program}: {cause}");
            socket.write_all(&[exit_code])?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    // The pipes are to close when the program closes them.
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
    }
    let _ = std::env::set_current_dir("/");
    loop {
        let mut status = 0;
        // SAFETY: the pointer is to a live integer. (`nix` cannot report a death by a real-time signal.)
        match Errno::result(unsafe { libc::wait(&raw mut status) }) {
            Ok(pid) if pid == main => {
                let signalled = libc::WIFSIGNALED(status);
                let code = if signalled { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
                let _ = socket.write_all(&[code as u8]);
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return Ok(ExitCode::SUCCESS),
        }
    }
}
