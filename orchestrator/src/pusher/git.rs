//! Running git on what machines sent: with a clean environment, and bounded memory, time and output.

use std::{
    env,
    ffi::OsStr,
    io,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, bail};
use nix::{libc, sys::resource::Resource};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    process::{Child, Command},
};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Heap, not mapped packs. Resolving a delta between two of the largest files takes about a third.
const MEMORY_LIMIT: u64 = 1 << 30;
const STDOUT_LIMIT: u64 = 16 << 20;
const STDERR_LIMIT: u64 = 64 << 10;

/// All that git takes from the orchestrator's environment.
const INHERITED: &[&str] = &[
    "PATH",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "HTTPS_PROXY",
    "https_proxy",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
];

const CONFIG: &[(&str, &str)] = &[
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("core.hooksPath", "/dev/null"),
    // The cache can be rebuilt, so nothing in it is worth a wait for the disk.
    ("core.fsync", "none"),
    ("core.bigFileThreshold", "8m"),
    ("core.deltaBaseCacheLimit", "16m"),
    ("core.packedGitLimit", "32m"),
    ("core.packedGitWindowSize", "8m"),
    ("pack.threads", "1"),
    ("pack.windowMemory", "16m"),
    ("pack.deltaCacheSize", "8m"),
    // A redirect could lead to a repository that was never inspected.
    ("http.followRedirects", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "60"),
];

/// These start other gits at once, which a limit that is set from outside could miss.
const PARENTS: &[&str] = &["fetch", "ls-remote", "push", "repack"];

/// Of a git that nobody waits for.
const NICENESS: i32 = 10;

tokio::task_local! {
    /// Whether the task's gits give way to the API when cores are short.
    pub static UNHURRIED: bool;
}

/// One run of git in one repository.
pub struct Git {
    command: Command,
    name: String,
    settings: usize,
    limits: Vec<(Resource, u64)>,
}

/// How a run ended.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Git {
    pub fn new(directory: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new(crate::runtime::git_program());
        if arguments.first().is_some_and(|name| PARENTS.contains(name)) {
            let script =
                format!(r#"{{ ulimit -c 0; ulimit -d {}; }} 2>/dev/null; exec "$@""#, MEMORY_LIMIT >> 10);
            command = Command::new("/bin/sh");
            command.args(["-c", &script, "sh"]).arg(crate::runtime::git_program());
        }
        command.args(arguments).env_clear().kill_on_drop(true);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("GIT_DIR", directory).env("HOME", directory).envs([
            ("LC_ALL", "C"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_LITERAL_PATHSPECS", "1"),
            ("GIT_ALLOW_PROTOCOL", "file:http:https"),
        ]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let name = format!("git {}", arguments.first().unwrap_or(&""));
        let git = Self { command, name, settings: 0, limits: vec![(Resource::RLIMIT_CORE, 0)] };
        CONFIG
            .iter()
            .fold(git.limit(Resource::RLIMIT_DATA, MEMORY_LIMIT), |git, (key, value)| git.config(key, value))
    }

    pub fn limit(mut self, resource: Resource, limit: u64) -> Self {
        self.limits.push((resource, limit));
        self
    }

    /// The limits are set from outside, before git has any input, or else by a shell. Setting them in the
    /// child would take a fork, which stalls the whole server for as long as its page tables are copied.
    #[allow(unsafe_code)]
    async fn spawn(self) -> anyhow::Result<Child> {
        let (Self { mut command, limits, .. }, unhurried) = (self, UNHURRIED.try_get().unwrap_or(false));
        let spawning = tokio::task::spawn_blocking(move || {
            let child = command.spawn().context("cannot run git; is it installed?")?;
            let pid = child.id().context("git has no process id")?;
            for (resource, limit) in limits {
                // The hard limit is one higher, so that a run which uses up its CPU time ends in SIGXCPU.
                let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit + 1 };
                // SAFETY: it only reads `limit`. It fails only if a limit is lower already.
                unsafe { libc::prlimit(pid.cast_signed(), resource as _, &limit, std::ptr::null_mut()) };
            }
            if unhurried {
                // SAFETY: the call takes no memory.
                unsafe { libc::setpriority(libc::PRIO_PROCESS, pid, NICENESS) };
            }
            Ok(child)
        });
        spawning.await?
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets it through the environment, which unlike the arguments is hidden from other users.
    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.command.env(format!("GIT_CONFIG_KEY_{}", self.settings), key);
        self.command.env(format!("GIT_CONFIG_VALUE_{}", self.settings), value);
        self.settings += 1;
        self.command.env("GIT_CONFIG_COUNT", self.settings.to_string());
        self
    }

    pub fn output_to(mut self, file: std::fs::File) -> Self {
        self.command.stdout(file);
        self
    }

    /// What it printed, trimmed, if it succeeded.
    pub async fn text(self, input: &[u8]) -> anyhow::Result<String> {
        let name = self.name.clone();
        let outcome = self.run(input).await?;
        if !outcome.status.success() {
            bail!("{name} failed ({}): {}", outcome.status, outcome.stderr.trim());
        }
        Ok(String::from_utf8_lossy(&outcome.stdout).trim_end().to_owned())
    }

    /// The first `limit` bytes that it prints. It is stopped there, and its status is ignored.
    pub async fn beginning(self, limit: u64) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.print_into(&mut bytes, limit).await?;
        Ok(bytes)
    }

    /// It is stopped at `limit`, and its status is ignored.
    pub async fn prints_more_than(self, limit: u64) -> anyhow::Result<bool> {
        Ok(self.print_into(&mut tokio::io::sink(), limit + 1).await? > limit)
    }

    async fn print_into(mut self, sink: &mut (impl AsyncWrite + Unpin), limit: u64) -> anyhow::Result<u64> {
        self.command.stdin(Stdio::null()).stderr(Stdio::null());
        let mut child = self.spawn().await?;
        let mut stdout = child.stdout.take().context("git has no output")?.take(limit);
        Ok(tokio::time::timeout(TIME_LIMIT, tokio::io::copy(&mut stdout, sink)).await??)
    }

    /// For a command that answers a question by exiting with 0 or 1.
    pub async fn answer(self) -> anyhow::Result<bool> {
        let name = self.name.clone();
        let outcome = self.run(&[][..]).await?;
        match outcome.status.code() {
            Some(0) => Ok(true),
            Some(1) => Ok(false),
            _ => bail!("{name} failed ({}): {}", outcome.status, outcome.stderr.trim()),
        }
    }

    /// An error is a failure to run it or to read `input`, not its own failure.
    pub async fn run(self, input: impl AsyncRead + Unpin) -> anyhow::Result<Outcome> {
        let (name, child) = (self.name.clone(), self.spawn().await?);
        let outcome = tokio::time::timeout(TIME_LIMIT, converse(child, input)).await;
        outcome.with_context(|| format!("{name} took over 30 minutes"))?.context(name)
    }
}

async fn converse(mut child: Child, mut input: impl AsyncRead + Unpin) -> io::Result<Outcome> {
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        let Some(mut stdin) = stdin else { return Ok(()) };
        match tokio::io::copy(&mut input, &mut stdin).await {
            // git has stopped reading, and its status will say why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            copied => copied.and(stdin.flush().await),
        }
    };
    let ((), (stdout, cut), (stderr, _)) =
        tokio::try_join!(feed, collect(stdout, STDOUT_LIMIT), collect(stderr, STDERR_LIMIT))?;
    if cut {
        return Err(io::Error::other("it printed more than 16 MiB"));
    }
    Ok(Outcome { status: child.wait().await?, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() })
}

/// The first `limit` bytes, and whether there were more.
async fn collect(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<(Vec<u8>, bool)> {
    let mut bytes = Vec::new();
    let Some(mut pipe) = pipe else { return Ok((bytes, false)) };
    (&mut pipe).take(limit).read_to_end(&mut bytes).await?;
    Ok((bytes, tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await? > 0))
}

#[cfg(test)]
mod tests {
    use crate::pusher::cache::Cache;

    #[tokio::test]
    async fn what_a_fetch_starts_has_the_limits_too() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = Cache::create(scratch.path()).await.unwrap();
        let fetch = cache.git(&["fetch", "--upload-pack=echo $(ulimit -c) $(ulimit -d) >&2; false", "/"]);
        assert_eq!(fetch.run(&[][..]).await.unwrap().stderr.lines().next(), Some("0 1048576"));
    }
}
