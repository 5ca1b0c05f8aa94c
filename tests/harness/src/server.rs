//! A real `berth serve` with a data directory of its own.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use berth_client::Client;
use nix::sys::signal::Signal;
use serde::Deserialize;
use tempfile::TempDir;

use crate::{process, wait};

const LOG_LINES_SHOWN: usize = 200;

/// A server that ends, with its embedded machines, when this is dropped.
pub struct Server {
    /// Holds the operator key.
    pub client: Client,
    pub url: String,
    pub key: String,
    pub data_dir: PathBuf,
    /// Present on Kubernetes, or when `BERTH_GATEWAY_LISTEN` was given.
    pub gateway_address: Option<SocketAddr>,
    /// Absent if there is no arbiter.
    pub arbiter_url: Option<String>,
    instance: Instance,
}

impl Server {
    /// Starts `binary`, which is `env!("CARGO_BIN_EXE_berth")`, on a free port with these variables
    /// added, and waits until it is ready.
    pub async fn start(binary: impl AsRef<Path>, variables: &[(&str, &str)]) -> Self {
        let scratch = TempDir::with_prefix("berth-test-").expect("a temporary directory");
        let data_dir = scratch.path().join("data");
        let variables = [("BERTH_LISTEN", "127.0.0.1:0")].iter().chain(variables);
        let mut instance = Instance {
            binary: binary.as_ref().to_owned(),
            variables: variables.map(|&(name, value)| (name.to_owned(), value.to_owned())).collect(),
            data_dir: data_dir.clone(),
            child: None,
            scratch,
        };
        let announced = instance.start().await.unwrap_or_else(|status| panic!("berth serve ended: {status}"));

        instance.variables.insert("BERTH_LISTEN".into(), announced.url.replace("http://", ""));
        if let Some(address) = announced.gateway_address {
            instance.variables.insert("BERTH_GATEWAY_LISTEN".into(), address.to_string());
        }
        let elsewhere = ["BERTH_ARBITER_URL", "BERTH_ARBITER_PUBLIC_URL"]
            .map(|name| instance.variables.contains_key(name));
        if let (Some(url), [false, false]) = (&announced.arbiter_url, elsewhere) {
            instance.variables.insert("BERTH_ARBITER_LISTEN".into(), url.replace("http://", ""));
        }
        let key = instance.operator_key();
        let client = Client::new(&announced.url, &key).expect("the server announces a usable address");
        let Announcement { url, gateway_address, arbiter_url, .. } = announced;
        let server = Self { client, url, key, data_dir, gateway_address, arbiter_url, instance };
        server.ready().await;
        server
    }

    /// `kill -9`. Its machines go on.
    pub fn kill(&mut self) {
        self.instance.kill();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn stop(&mut self) -> ExitStatus {
        process::signal(self.pid(), Signal::SIGTERM);
        wait::until("berth serve to end after SIGTERM", async || self.instance.ended()).await
    }

    /// How it ended, if it has done so by itself. That is told once.
    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.instance.ended()
    }

    /// Starts a server that was killed or stopped, on the same ports and data.
    pub async fn start_again(&mut self) {
        assert!(self.instance.child.is_none(), "kill or stop the server first");
        wait::until("the server's ports to be free again", async || match self.instance.start().await {
            Ok(_) => Some(()),
            // Another test's outgoing connection may have been given the port meanwhile.
            Err(_) if self.log().lines().last().is_some_and(|line| line.contains("in use")) => None,
            Err(status) => panic!("berth serve ended: {status}"),
        })
        .await;
        self.ready().await;
    }

    /// Sets a variable for the next [`Server::start_again`].
    pub fn set(&mut self, name: &str, value: &str) {
        self.instance.variables.insert(name.to_owned(), value.to_owned());
    }

    pub fn pid(&self) -> u32 {
        self.instance.child.as_ref().expect("the server runs").id()
    }

    /// All that the server has printed, over all its starts.
    pub fn log(&self) -> String {
        self.instance.log()
    }

    /// A directory for the test's own files, removed with the server.
    pub fn scratch(&self) -> &Path {
        self.instance.scratch.path()
    }

    /// `berth`, ready for arguments, set up to find this server.
    pub fn cli(&self) -> Command {
        let mut command = berth(&self.instance.binary, &self.data_dir);
        command.env("BERTH_URL", &self.url).env("BERTH_KEY", &self.key);
        command
    }

    async fn ready(&self) {
        wait::until("the server to be ready", async || self.client.ready().await.ok()).await;
    }
}

/// `berth` on this data directory, with none of the settings or clusters of whoever runs the tests.
pub fn berth(binary: impl AsRef<Path>, data_dir: &Path) -> Command {
    let mut command = Command::new(binary.as_ref());
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("BERTH_") || name.starts_with("KUBERNETES_")) {
            command.env_remove(name);
        }
    }
    // Merely unset, it would default to the caller's ~/.kube/config.
    command.env("KUBECONFIG", "/dev/null").env("BERTH_DATA_DIR", data_dir).stdin(Stdio::null());
    // A test that is not about the pool knows every machine by its project.
    command.env("BERTH_POOL_SIZE", "0");
    command
}

/// Copies of the three programs, which a build during a long run does not replace.
pub struct Binaries(TempDir);

impl Binaries {
    pub fn copy(berth: impl AsRef<Path>) -> Self {
        let (berth, directory) = (berth.as_ref(), TempDir::with_prefix("berth-bin-").expect("a directory"));
        // A copy that this process wrote could still be open in a fork of it, and so refuse to run.
        let others = ["berthd", "berth-arbiter"].map(|name| berth.with_file_name(name));
        let copied = Command::new("cp").arg(berth).args(others).arg(directory.path()).status();
        assert!(copied.expect("cp runs").success(), "cannot copy {}", berth.display());
        Self(directory)
    }

    pub fn berth(&self) -> PathBuf {
        self.0.path().join("berth")
    }
}

/// The data directory's `server.json`.
#[derive(Deserialize)]
struct Announcement {
    pid: u32,
    url: String,
    gateway_address: Option<SocketAddr>,
    arbiter_url: Option<String>,
}

/// The process and its files, apart from [`Server`] so that a start which fails is cleaned up too.
struct Instance {
    binary: PathBuf,
    variables: BTreeMap<String, String>,
    data_dir: PathBuf,
    child: Option<Child>,
    scratch: TempDir,
}

impl Instance {
    async fn start(&mut self) -> Result<Announcement, ExitStatus> {
        let log = File::options().create(true).append(true).open(self.log_path()).expect("a log file");
        let child = berth(&self.binary, &self.data_dir)
            .arg("serve")
            .envs(&self.variables)
            .stdout(log.try_clone().expect("a second handle on the log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.binary.display()));
        let pid = self.child.insert(child).id();
        wait::until("berth serve to announce its address", async || {
            if let Some(status) = self.ended() {
                return Some(Err(status));
            }
            let text = fs::read(self.data_dir.join("server.json")).ok()?;
            serde_json::from_slice(&text).ok().filter(|found: &Announcement| found.pid == pid).map(Ok)
        })
        .await
    }

    fn ended(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut()?.try_wait().expect("the server is our child")?;
        self.child = None;
        Some(status)
    }

    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    fn operator_key(&self) -> String {
        self.variables.get("BERTH_OPERATOR_KEY").cloned().unwrap_or_else(|| {
            let file = self.variables.get("BERTH_OPERATOR_KEY_FILE").map(PathBuf::from);
            let file = file.unwrap_or_else(|| self.data_dir.join("operator.key"));
            fs::read_to_string(file).expect("the operator key's file").trim().to_owned()
        })
    }

    fn log_path(&self) -> PathBuf {
        self.scratch.path().join("server.log")
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            show("berth serve", &self.log_path());
            for machine in process::machines_in(&self.data_dir) {
                show(machine.as_str(), &self.data_dir.join("machines").join(machine.as_str()).join("log"));
            }
        }
        process::end_machines_in(&self.data_dir);
    }
}

fn show(title: &str, log: &Path) {
    let log = fs::read(log).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.lines().collect();
    let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
    eprintln!("---- the log of {title} ends with:\n{}", tail.join("\n"));
}
