//! Running git so that nothing in the machine's environment, home or workspace steers it.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use berth_protocol::CommitId;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::failure::{Failure, Result};
use crate::agents::acp::detect;
use crate::settings::DEFAULT_PATH;

/// How much of git's complaint goes into a failure.
const COMPLAINT_BYTES: usize = 1000;

/// By its whole path: given a bare name and a changed environment, the standard library forks.
static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| detect::find("git", &search_path()));

/// One run of git. Its input and output are files in memory, which unlike pipes cannot deadlock
/// and unlike files on disk still work when the disk is full.
pub struct Git {
    command: Command,
    name: &'static str,
    stdout: Option<File>,
    piped: bool,
    time_limit: Option<Duration>,
}

impl Git {
    /// The directory is named outright, so git never goes looking for another.
    pub fn new(git_dir: &Path, name: &'static str) -> Self {
        let mut command = Command::new(PROGRAM.as_deref().unwrap_or("git".as_ref()));
        command.arg(name).current_dir("/").stdin(Stdio::null()).env_clear();
        command.env("PATH", search_path());
        command.env("GIT_DIR", git_dir).envs([
            ("LC_ALL", "C"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_ATTR_NOSYSTEM", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            // A partial clone would otherwise fetch what it lacks, through programs of its choice.
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_ALLOW_PROTOCOL", "none"),
            ("GIT_CONFIG_COUNT", "2"),
            ("GIT_CONFIG_KEY_0", "core.fsmonitor"),
            ("GIT_CONFIG_VALUE_0", "false"),
            ("GIT_CONFIG_KEY_1", "core.hooksPath"),
            ("GIT_CONFIG_VALUE_1", "/dev/null"),
        ]);
        Self { command, name, stdout: None, piped: false, time_limit: None }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Lets git read the objects of another repository as well.
    pub fn borrowing(self, objects: Option<&Path>) -> Self {
        match objects {
            Some(objects) => self.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects),
            None => self,
        }
    }

    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    pub fn input(self, bytes: impl AsRef<[u8]>) -> Result<Self> {
        let mut file = memory_file()?;
        file.write_all(bytes.as_ref())?;
        self.input_file(file)
    }

    pub fn input_file(mut self, mut file: File) -> Result<Self> {
        file.rewind()?;
        self.command.stdin(file);
        Ok(self)
    }

    /// Gives what git printed.
    pub fn run(self) -> Result<Vec<u8>> {
        self.spawn()?.finish()
    }

    /// Gives what git printed, as text.
    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).into_owned())
    }

    /// Has git print into `file`.
    pub fn run_into(mut self, file: &File) -> Result<()> {
        self.stdout = Some(file.try_clone()?);
        self.spawn()?.wait()
    }

    /// Starts git for input that is too large to hold.
    pub fn feed(mut self) -> Result<(Running, ChildStdin)> {
        self.command.stdin(Stdio::piped());
        let mut running = self.spawn()?;
        let stdin = running.child.stdin.take().expect("standard input is piped");
        Ok((running, stdin))
    }

    /// Starts a git that answers each line of input before it reads the next.
    pub fn converse(mut self) -> Result<(Running, ChildStdin, ChildStdout)> {
        self.piped = true;
        let (mut running, stdin) = self.feed()?;
        let stdout = running.child.stdout.take().expect("standard output is piped");
        Ok((running, stdin, stdout))
    }

    fn spawn(self) -> Result<Running> {
        let Self { mut command, name, stdout, piped, time_limit } = self;
        let stdout = stdout.map_or_else(memory_file, Ok)?;
        let stderr = memory_file()?;
        command
            .stdout(if piped { Stdio::piped() } else { stdout.try_clone()?.into() })
            .stderr(stderr.try_clone()?);
        let child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::Damaged("the machine's image has no `git` on PATH".into()),
            _ => Failure::Interrupted(format!("git could not be started: {error}")),
        })?;
        Ok(Running { child, name, stdout, stderr, time_limit })
    }
}

/// A git that has been started. Dropping it kills it.
pub struct Running {
    child: Child,
    name: &'static str,
    stdout: File,
    stderr: File,
    time_limit: Option<Duration>,
}

impl Running {
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.wait()?;
        Ok(contents(&mut self.stdout)?)
    }

    fn wait(&mut self) -> Result<()> {
        let name = self.name;
        let Some(status) = self.status()? else {
            return Err(Failure::Damaged(format!("git {name} did not finish in time")));
        };
        if status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&contents(&mut self.stderr)?).into_owned();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
        let short = complaint[..complaint.floor_char_boundary(COMPLAINT_BYTES)].trim();
        let cause = format!("git {name} ended with {status}: {short}");
        Err(if says(&["No space left on device", "Out of diskspace", "Disk quota exceeded"]) {
            Failure::DiskFull
        } else if status.code().is_none() || says(&["Out of memory", "Resource temporarily unavailable"]) {
            Failure::Interrupted(cause)
        } else {
            Failure::Damaged(cause)
        })
    }

    fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        let Some(limit) = self.time_limit else { return self.child.wait().map(Some) };
        let started = Instant::now();
        while started.elapsed() < limit {
            if let Some(status) = self.child.try_wait()? {
                return Ok(Some(status));
            }
            thread::sleep(Duration::from_micros(500) + started.elapsed() / 16);
        }
        Ok(None)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both do nothing once git has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads an id that git printed.
pub fn commit_id(text: &str) -> Result<CommitId> {
    text.trim().parse().map_err(|error| Failure::Damaged(format!("git printed what is {error}")))
}

fn search_path() -> OsString {
    env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into())
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("git", MFdFlags::MFD_CLOEXEC)?.into())
}

fn contents(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
