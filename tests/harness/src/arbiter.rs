//! A real `berth-arbiter` with a data directory of its own.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use nix::sys::signal::Signal;
use serde::Deserialize;
use tempfile::TempDir;

use crate::{process, wait};

const LOG_LINES_SHOWN: usize = 40;

/// An arbiter that ends when this is dropped.
pub struct Arbiter {
    pub url: String,
    /// Present when `BERTH_ARBITER_METRICS_LISTEN` was given.
    pub metrics_url: Option<String>,
    pub data_dir: PathBuf,
    command: Command,
    child: Option<Child>,
    scratch: TempDir,
}

/// The line of the log that says where it listens.
#[derive(Deserialize)]
struct Listening {
    url: String,
    metrics: Option<String>,
}

impl Arbiter {
    /// Starts `binary`, which is `env!("CARGO_BIN_EXE_berth-arbiter")`, on a free port with only these
    /// variables, and waits until it listens.
    pub async fn start(binary: impl AsRef<Path>, variables: &[(&str, &str)]) -> Self {
        let scratch = TempDir::with_prefix("berth-arbiter-").expect("a temporary directory");
        let data_dir = scratch.path().join("data");
        let mut command = command(binary, &data_dir);
        command.envs(variables.iter().copied());
        let mut arbiter =
            Self { url: String::new(), metrics_url: None, data_dir, command, child: None, scratch };
        arbiter.launch().await.unwrap_or_else(|status| panic!("berth-arbiter ended: {status}"));
        arbiter.command.env("BERTH_ARBITER_LISTEN", arbiter.url.replace("http://", ""));
        arbiter
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn stop(&mut self) -> ExitStatus {
        process::signal(self.pid(), Signal::SIGTERM);
        wait::until("berth-arbiter to end after SIGTERM", async || self.ended()).await
    }

    /// Starts one that was killed or stopped, on the same port and data.
    pub async fn start_again(&mut self) {
        assert!(self.child.is_none(), "kill or stop the arbiter first");
        wait::until("the arbiter's port to be free again", async || {
            match self.launch().await {
                Ok(()) => Some(()),
                // Another test's outgoing connection may have been given the port meanwhile.
                Err(_) if self.log().contains("in use") => None,
                Err(status) => panic!("berth-arbiter ended: {status}"),
            }
        })
        .await;
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the arbiter runs").id()
    }

    /// All that it has printed since its last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default()
    }

    async fn launch(&mut self) -> Result<(), ExitStatus> {
        let log = File::create(self.scratch.path().join("log")).expect("a log file");
        self.command.stdout(log.try_clone().expect("a second handle on the log")).stderr(log);
        self.child = Some(self.command.spawn().expect("berth-arbiter runs"));
        let listening: Listening = wait::until("berth-arbiter to say where it listens", async || {
            let said = self.log().lines().find_map(|line| serde_json::from_str(line).ok());
            said.map(Ok).or_else(|| self.ended().map(Err))
        })
        .await?;
        self.url = listening.url;
        self.metrics_url = listening.metrics.map(|address| format!("http://{address}/metrics"));
        Ok(())
    }

    fn ended(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut()?.try_wait().expect("the arbiter is our child")?;
        self.child = None;
        Some(status)
    }
}

/// `berth-arbiter` on a free port and this data directory, with none of the settings of whoever runs the tests.
pub fn command(binary: impl AsRef<Path>, data_dir: &Path) -> Command {
    let mut command = Command::new(binary.as_ref());
    command.env_clear().env("BERTH_DATA_DIR", data_dir).env("BERTH_ARBITER_LISTEN", "127.0.0.1:0");
    command.stdin(Stdio::null());
    command
}

impl Drop for Arbiter {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("---- the log of berth-arbiter ends with:\n{}", tail.join("\n"));
        }
    }
}
