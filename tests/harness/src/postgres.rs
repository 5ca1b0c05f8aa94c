//! A real PostgreSQL that lasts for one test.

use std::{
    env,
    fs::{self, File},
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use nix::{sys::signal::Signal, unistd::geteuid};
use tempfile::TempDir;

use crate::{process, wait};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const ATTEMPTS: usize = 5;

/// An empty database on loopback, which ends when this is dropped.
pub struct Postgres {
    /// `postgres://`, with the password in it.
    pub url: String,
    server: Child,
    directory: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        Self::start_with(&["-F"]).await
    }

    /// It waits for the disk as in production, and can count its statements.
    pub async fn start_durable() -> Self {
        Self::start_with(&["-c", "shared_preload_libraries=pg_stat_statements"]).await
    }

    async fn start_with(options: &[&str]) -> Self {
        let programs = programs();
        let password: String = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let mut log = String::new();
        // PostgreSQL cannot choose its own port, and another test may take ours before it binds.
        for _ in 0..ATTEMPTS {
            let mut postgres = Self::launch(&programs, &password, options).await;
            if wait::until("PostgreSQL to start", async || postgres.started()).await {
                return postgres;
            }
            log = fs::read_to_string(postgres.directory.path().join("log")).unwrap_or_default();
        }
        panic!("PostgreSQL did not start:\n{log}");
    }

    async fn launch(programs: &Path, password: &str, options: &[&str]) -> Self {
        let directory = TempDir::with_prefix("berth-postgres-").expect("a temporary directory");
        let password_file = directory.path().join("password");
        fs::write(&password_file, password).expect("a password file");
        if geteuid().is_root() {
            for path in [directory.path(), &password_file] {
                chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give a file away");
            }
        }

        let mut initdb = command(&programs.join("initdb"), directory.path());
        initdb.args(["--pgdata=data", "--username=berth", "--pwfile=password", "--auth=password"]);
        initdb.args(["--encoding=UTF8", "--no-locale", "--no-sync"]);
        let made = tokio::process::Command::from(initdb).output().await.expect("initdb runs");
        assert!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        let port =
            TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a port").port();
        let server = command(&programs.join("postgres"), directory.path())
            .args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""])
            .args(options)
            .stdout(Stdio::null())
            .stderr(File::create(directory.path().join("log")).expect("a log file"))
            .spawn()
            .expect("postgres runs");
        Self { url: format!("postgres://berth:{password}@127.0.0.1:{port}/postgres"), server, directory }
    }

    /// Whether it takes connections or has given up; nothing while it is on its way.
    fn started(&mut self) -> Option<bool> {
        if self.server.try_wait().expect("postgres is our child").is_some() {
            return Some(false);
        }
        let status = fs::read_to_string(self.directory.path().join("data/postmaster.pid")).ok()?;
        status.lines().any(|line| line.trim() == "ready").then_some(true)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Ok(None) = self.server.try_wait() {
            // Unlike SIGKILL, this ends its workers too and frees its shared memory.
            process::signal(self.server.id(), Signal::SIGQUIT);
            let _ = self.server.wait();
        }
    }
}

fn command(program: &Path, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env_clear().stdin(Stdio::null());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// The directory with PostgreSQL's server programs, which Debian keeps off `PATH`.
fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    debian.sort();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = debian.into_iter().rev().chain(env::split_paths(&path));
    candidates
        .find(|directory| directory.join("initdb").is_file() && directory.join("postgres").is_file())
        .expect("these tests need PostgreSQL's server: `./dev test` installs it, or `apt install postgresql`")
}
