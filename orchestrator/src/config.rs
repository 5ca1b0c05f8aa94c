//! The server's settings, checked and complete.

mod access;
mod accounts;
mod arbiter;
mod events;
pub mod parse;
mod pods;
mod pool;
mod replicas;
mod resolve;
mod sources;
pub mod table;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub use berth_service::{database::Database, log::LogFormat};
use secrecy::SecretString;

pub use self::{
    access::AccessSettings,
    accounts::{AccountSettings, WebFlowSettings},
    arbiter::{ArbiterChild, ArbiterPlace, ArbiterSettings},
    pods::PodOptions,
    pool::{ImageOffer, Offers, PoolSettings, SizeOffer},
    sources::Sources,
    table::{Scope, flags},
};

/// All that a server needs to start.
#[derive(Debug, Clone)]
pub struct Config {
    /// Absolute, existing, and locked by the caller.
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    /// Absent when every machine's tunnel is a unix socket.
    pub gateway_listen: Option<SocketAddr>,
    /// Absent if no other replica is to reach this one.
    pub peering: Option<replicas::Peering>,
    pub gateway_tls: Option<crate::tls::Tls>,
    pub operator_key: SecretString,
    /// Random text, from which the key that encrypts the store's secrets is derived.
    pub encryption_key: SecretString,
    /// Only read with, during a rotation.
    pub other_encryption_key: Option<SecretString>,
    pub database: Database,
    pub runtime: RuntimeSettings,
    pub forge: ForgeSettings,
    pub accounts: AccountSettings,
    pub push_interval: Duration,
    /// The most that one project may have waiting in the outbox, in bytes.
    pub outbox_limit: u64,
    pub events: events::EventSettings,
    pub limits: Limits,
    /// Absent if browsers reach the API where it listens.
    pub public_url: Option<url::Url>,
    /// Absent for names under `localhost`, on the API's port.
    pub preview_domain: Option<crate::preview::address::Domain>,
    pub pool: PoolSettings,
    pub access: AccessSettings,
    /// Absent if nobody reserves files.
    pub arbiter: Option<ArbiterSettings>,
}

/// The operator's limits on a project's life. `None` is never.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// For a project that names none.
    pub idle_timeout: Option<Duration>,
    /// For a project that names none.
    pub max_lifetime: Option<Duration>,
    pub blocked_limit: Option<Duration>,
    /// How long a new machine's daemon may take to connect.
    pub start_timeout: Duration,
    /// How long a close puts up with a silent forge or machine before it is `blocked`.
    pub close_patience: Duration,
}

impl Limits {
    /// Long enough for a daemon to reconnect.
    pub fn silence_limit(&self) -> Duration {
        self.close_patience.saturating_mul(2)
    }
}

#[derive(Debug, Clone)]
pub enum RuntimeSettings {
    Local(LocalRuntime),
    Kubernetes(KubernetesRuntime),
}

#[derive(Debug, Clone)]
pub struct LocalRuntime {
    /// Hidden from machines. They live in its `machines` directory.
    pub data_dir: PathBuf,
    /// The `berthd` program.
    pub daemon: PathBuf,
    /// A new machine's disk quota, in bytes.
    pub disk: u64,
    /// More directories that machines see, each with a `bin` for their PATH.
    pub tools: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct KubernetesRuntime {
    pub namespace: String,
    pub image: String,
    /// How machines reach the gateway: `ws://HOST:PORT` or `wss://HOST:PORT`.
    pub gateway_url: String,
    pub gateway_ca: Option<crate::tls::Authority>,
    /// Holds the `berthd` that is added to each Pod. Without it, the machine's image must have one.
    pub daemon_image: Option<String>,
    pub options: Box<PodOptions>,
    /// A machine's CPU limit, as a Kubernetes quantity.
    pub cpu: String,
    /// A machine's memory limit, as a Kubernetes quantity.
    pub memory: String,
    /// A new machine's disk quota, in bytes.
    pub disk: u64,
}

#[derive(Debug, Clone)]
pub enum ForgeSettings {
    /// Bare repositories in this directory.
    Local(PathBuf),
    GitHub(GitHubForge),
    Gitea(GiteaForge),
}

#[derive(Debug, Clone)]
pub struct GitHubForge {
    /// The API's base, such as `https://api.github.com` or `https://HOST/api/v3`.
    pub url: url::Url,
    pub auth: GitHubAuth,
    /// Absent for the token's own account.
    pub organisation: Option<String>,
    /// Leave GitHub Actions on in new repositories.
    pub actions: bool,
}

#[derive(Debug, Clone)]
pub enum GitHubAuth {
    Token(crate::forge::Token),
    /// `key` is the App's private key in PEM.
    App {
        id: u64,
        key: SecretString,
    },
}

#[derive(Debug, Clone)]
pub struct GiteaForge {
    /// The API's base, `https://HOST/api/v1`. The server's own address will do too.
    pub url: url::Url,
    pub token: crate::forge::Token,
    /// Absent for the token's own account.
    pub organisation: Option<String>,
    /// Leave Actions on in new repositories.
    pub actions: bool,
}
