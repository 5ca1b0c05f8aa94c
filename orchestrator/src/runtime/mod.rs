//! Where machines run. A runtime knows machines by their id, and nothing of projects.

pub mod kubernetes;
pub mod local;

use std::sync::Arc;

use async_trait::async_trait;
use berth_protocol::{MachineId, api::Fault};
use secrecy::SecretString;
use sha2::{Digest, Sha256};
use tokio::{net::UnixStream, sync::mpsc};

use crate::config::RuntimeSettings;

/// The runtime that the settings name, with the machines that it has adopted.
pub async fn connect(settings: &RuntimeSettings, wiring: Wiring) -> anyhow::Result<Arc<dyn Runtime>> {
    Ok(match settings {
        RuntimeSettings::Local(settings) => Arc::new(local::Local::connect(settings, wiring).await?),
        RuntimeSettings::Kubernetes(settings) => {
            Arc::new(kubernetes::Kubernetes::connect(settings, wiring).await?)
        }
    })
}

/// Something that runs isolated machines. They outlive this value and this process, and a runtime
/// that is made later with the same settings and installation adopts them.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// What a machine is made as, unless its project asks for something else.
    fn default_shape(&self) -> Shape;

    /// Changes whenever a machine of this shape, made now, would differ from one made before.
    fn fingerprint(&self, shape: &Shape) -> String;

    /// Makes the machine and starts its daemon, without waiting for it. The key reaches the machine
    /// as a file. After a failure, or a crash halfway, [`Runtime::destroy`] removes what was made.
    async fn create(
        &self,
        machine: &MachineId,
        key: &SecretString,
        shape: &Shape,
    ) -> Result<(), RuntimeError>;

    /// Marks the machine as one that holds work, which autoscalers must not disrupt. Until then they may.
    async fn claim(&self, machine: &MachineId) -> Result<(), RuntimeError>;

    /// Empty for a machine that is gone.
    async fn describe(&self, machine: &MachineId) -> Result<Description, RuntimeError>;

    /// The end of what the daemon has printed, at most [`MAX_LOG_BYTES`] of it. Agents can write there too.
    async fn logs(&self, machine: &MachineId) -> Result<String, RuntimeError>;

    /// Starts a machine that is [`Observed::Stopped`] again, with its files.
    async fn restart(&self, machine: &MachineId) -> Result<(), RuntimeError>;

    async fn observe(&self, machine: &MachineId) -> Observed;

    /// Ends the machine's processes without grace and removes its disk and key. It returns once
    /// they are gone, which they may be already.
    async fn destroy(&self, machine: &MachineId) -> Result<(), RuntimeError>;

    /// Every machine of this installation of which anything is left.
    async fn list(&self) -> Result<Vec<MachineId>, RuntimeError>;
}

pub const MAX_LOG_BYTES: usize = 256 << 10;

/// What a machine is made from, and its limits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shape {
    pub image: String,
    /// A Kubernetes quantity. Empty on the embedded runtime, which sets no such limit.
    pub cpu: String,
    /// Like `cpu`.
    pub memory: String,
    /// The disk quota, in bytes.
    pub disk: u64,
}

/// Where and what a machine really runs, as far as its runtime knows yet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub pod: Option<String>,
    pub node: Option<String>,
    /// Of its image, as `sha256:HEX`.
    pub digest: Option<String>,
    /// How its daemon last ended, such as `OOMKilled (status 137) at 2026-01-01T12:00:00Z`.
    pub last_termination: Option<String>,
}

/// 32 hexadecimal digits that stand for `parts`, and for this version of Berth.
fn fingerprint_of(parts: &[&[u8]]) -> String {
    let version = env!("CARGO_PKG_VERSION").as_bytes();
    let digests: Vec<u8> = parts.iter().chain([&version]).flat_map(Sha256::digest).collect();
    hex::encode(&Sha256::digest(digests)[..16])
}

/// What ties a runtime to its orchestrator.
#[derive(Debug, Clone)]
pub struct Wiring {
    /// 20 hexadecimal digits that tell this installation's machines from those of another.
    pub installation: String,
    /// Takes each machine whose [`Observed`] may have changed.
    pub changed: mpsc::UnboundedSender<MachineId>,
    /// Takes each connection to a machine's own socket, on a runtime whose tunnels are unix sockets.
    pub connections: mpsc::Sender<UnixStream>,
}

/// What a runtime can say about a machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Observed {
    /// The runtime did not answer. This never means gone.
    Unknown(Fault),
    /// Its disk is certainly gone, or was never made.
    Gone,
    /// Its disk is there, but nothing runs until it is restarted.
    Stopped,
    /// It is on its way up, for the first time or after a crash, perhaps held up by something.
    Pending(Option<Fault>),
    /// Its daemon does not run, and will not without a person: its image cannot be pulled, say.
    Stuck(Fault),
    Up,
}

/// Why a runtime did not do what was asked. The fault names the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RuntimeError {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(Fault),
    /// Someone has to mend something first.
    #[error("{0}")]
    Refused(Fault),
}

/// One prerequisite, as `berth doctor` reports it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// What was checked, such as `bubblewrap`.
    pub name: &'static str,
    pub verdict: Verdict,
    /// What was found, and how to mend it if it needs that.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// Berth works, with less than it could have.
    Warning,
    Failed,
}

/// By its whole path: given a bare name and a changed environment, the standard library forks.
pub(crate) fn git_program() -> &'static std::path::Path {
    static GIT: std::sync::LazyLock<Option<std::path::PathBuf>> =
        std::sync::LazyLock::new(|| local::find_program("git"));
    GIT.as_deref().unwrap_or("git".as_ref())
}
