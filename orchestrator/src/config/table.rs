//! Every setting, once. Its flag, its variable and its key in the file all come from this table.

use std::path::PathBuf;

use clap::{Arg, value_parser};

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// Its key in the file.
    pub key: &'static str,
    pub kind: Kind,
    pub scope: Scope,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// With the word that stands for it in the help.
    Plain(&'static str),
    /// Never a flag's value, since every user of the host can read a command line.
    Secret,
}

/// Which commands have its flag. Variables and the file reach them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everywhere,
    Server,
    Client,
}

macro_rules! settings {
    ($($name:ident: $key:literal, $kind:expr, $scope:ident, $default:expr, $help:literal;)*) => {
        $(pub const $name: &Setting =
            &Setting { key: $key, kind: $kind, scope: Scope::$scope, default: $default, help: $help };)*
        pub const ALL: &[&Setting] = &[$($name),*];
    };
}

use Kind::{Plain, Secret};

settings! {
    DATA_DIR: "data_dir", Plain("DIR"), Everywhere, None,
        "Where Berth keeps its state [default: ~/.local/share/berth]";
    URL: "url", Plain("URL"), Client, None, "The server to call [default: the data directory's]";
    KEY: "key", Secret, Client, None, "the key for that server";
    LISTEN: "listen", Plain("ADDRESS"), Server, Some("127.0.0.1:7420"), "Where the API listens";
    GATEWAY_LISTEN: "gateway_listen", Plain("ADDRESS"), Server, Some("127.0.0.1:7421"),
        "Where the gateway listens for Pods";
    GATEWAY_URL: "gateway_url", Plain("URL"), Server, None, "How Pods reach the gateway: ws://HOST:PORT, or wss:// with TLS";
    GATEWAY_TLS_CERT: "gateway_tls_cert", Plain("FILE"), Server, None, "The gateway's certificate chain, in PEM";
    GATEWAY_TLS_KEY_FILE: "gateway_tls_key_file", Plain("FILE"), Server, None, "That certificate's key, in PEM";
    GATEWAY_TLS_CA: "gateway_tls_ca", Plain("FILE"), Server, None,
        "The CA that machines trust, in PEM [default: their image's public roots]";
    PEER_LISTEN: "peer_listen", Plain("ADDRESS"), Server, None, "Where this replica listens for the others";
    PEER_ADDRESS: "peer_address", Plain("ADDRESS"), Server, None,
        "The IP or IP:PORT at which they reach it [default: where it listens]";
    ARBITER: "arbiter", Plain("BOOL"), Server, Some("true"), "Let files be reserved";
    ARBITER_URL: "arbiter_url", Plain("URL"), Server, None,
        "Where an arbiter runs [default: this server starts one]";
    ARBITER_PUBLIC_URL: "arbiter_public_url", Plain("URL"), Server, None,
        "The arbiter as browsers reach it [default: as this server does]";
    ARBITER_LISTEN: "arbiter_listen", Plain("ADDRESS"), Server, None,
        "Where the arbiter that this server starts listens [default: 127.0.0.1:7422, or a free port]";
    ARBITER_DATABASE_URL: "arbiter_database_url", Secret, Server, None, "that arbiter's postgres://... or sqlite:PATH";
    OPERATOR_KEY: "operator_key", Secret, Server, None, "the key that may do everything";
    ENCRYPTION_KEY: "encryption_key", Secret, Server, None, "the key that encrypts the store's secrets";
    OTHER_ENCRYPTION_KEY: "other_encryption_key", Secret, Server, None, "a second such key, only read with";
    DATABASE_URL: "database_url", Secret, Server, None, "postgres://... or sqlite:PATH";
    RUNTIME: "runtime", Plain("NAME"), Server, Some("local"), "Where machines run: local or kubernetes";
    NAMESPACE: "namespace", Plain("NAME"), Server, None, "The Kubernetes namespace for machines";
    IMAGE: "image", Plain("IMAGE"), Server, None, "The image of a Pod";
    DAEMON_IMAGE: "daemon_image", Plain("IMAGE"), Server, None, "An image whose berthd is added to each Pod";
    POD_OPTIONS: "pod_options", Plain("JSON"), Server, None,
        "What to add to each Pod, such as runtimeClassName, nodeSelector and tolerations";
    MACHINE_CPU: "machine_cpu", Plain("QUANTITY"), Server, Some("2"), "A Pod's CPU limit";
    MACHINE_MEMORY: "machine_memory", Plain("QUANTITY"), Server, Some("2Gi"), "A Pod's memory limit";
    MACHINE_DISK: "machine_disk", Plain("SIZE"), Server, Some("10GiB"), "A machine's disk quota";
    TOOLS: "tools", Plain("DIRECTORIES"), Server, None,
        "More directories of tools for embedded machines, with colons between";
    CATALOGUE: "catalogue", Plain("JSON"), Server, None, "The images and sizes on offer besides `default`";
    POOL_SIZE: "pool_size", Plain("NUMBER"), Server, Some("2"), "How many blank machines are kept ready";
    FORGE: "forge", Plain("NAME"), Server, Some("local"), "Where repositories live: local, github or gitea";
    FORGE_URL: "forge_url", Plain("URL"), Server, None,
        "The forge's API [default for github: https://api.github.com]";
    FORGE_TOKEN: "forge_token", Secret, Server, None, "the forge's access token";
    FORGE_APP_ID: "forge_app_id", Plain("NUMBER"), Server, None, "A GitHub App's id, in place of a token";
    FORGE_APP_KEY: "forge_app_key", Secret, Server, None, "the GitHub App's private key, in PEM";
    FORGE_ORG: "forge_org", Plain("NAME"), Server, None,
        "The organisation that gets the repositories [default: the token's own account]";
    FORGE_ACTIONS: "forge_actions", Plain("BOOL"), Server, Some("false"), "Leave Actions on in new repositories";
    FORGE_SHARED: "forge_shared", Plain("BOOL"), Server, Some("true"),
        "Owners without a forge account of their own use the operator's";
    OWNER_FORGES: "owner_forges", Plain("FORGES"), Server, None,
        "More forges that owners may connect: github=URL or gitea=URL, between commas";
    FORGE_CLIENT_ID: "forge_client_id", Plain("ID"), Server, None, "A GitHub App's Client ID, for its web flow";
    FORGE_CLIENT_SECRET: "forge_client_secret", Secret, Server, None, "that App's client secret";
    PUBLIC_URL: "public_url", Plain("URL"), Server, None,
        "The API as browsers and paired machines reach it [default: where it listens]";
    PREVIEW_URL: "preview_url", Plain("URL"), Server, None,
        "Where previews are, such as https://*.previews.example.net [default: http://*.localhost:PORT]";
    PUSH_INTERVAL: "push_interval", Plain("DURATION"), Server, Some("30s"), "How often new work is pushed";
    IDLE_TIMEOUT: "idle_timeout", Plain("DURATION"), Server, Some("30m"),
        "Close a project after this long without activity, or never";
    MAX_LIFETIME: "max_lifetime", Plain("DURATION"), Server, Some("never"),
        "Close a project this long after it opened, or never";
    BLOCKED_LIMIT: "blocked_limit", Plain("DURATION"), Server, Some("7d"),
        "Force a close that has been blocked this long, or never";
    START_TIMEOUT: "start_timeout", Plain("DURATION"), Server, Some("10m"),
        "How long a new machine may take to connect";
    CLOSE_PATIENCE: "close_patience", Plain("DURATION"), Server, Some("15s"),
        "How long a close waits for a silent forge or machine before it is blocked";
    OUTBOX_LIMIT: "outbox_limit", Plain("SIZE"), Server, Some("2GiB"),
        "The most that one project may have waiting to be pushed";
    CORS_ORIGINS: "cors_origins", Plain("ORIGINS"), Server, None,
        "The origins whose pages may call the API, between commas, or *";
    TRUSTED_PROXIES: "trusted_proxies", Plain("RANGES"), Server, None,
        "The proxies whose X-Forwarded-For gives a paired machine's address, between commas";
    MAX_MACHINES: "max_machines", Plain("NUMBER"), Server, Some("20"),
        "How many projects an owner without a quota of its own may have open, or unlimited";
    RATE_LIMIT: "rate_limit", Plain("NUMBER"), Server, Some("100"),
        "Requests a second for one owner on one replica, or unlimited";
    AUDIT_RETENTION: "audit_retention", Plain("DURATION"), Server, Some("90d"),
        "Drop an entry of the audit log after this long, or never";
    METRICS_LISTEN: "metrics_listen", Plain("ADDRESS"), Server, None,
        "Where /metrics is served with no key [default: on the API, to the operator]";
    WEBHOOK_ALLOW: "webhook_allow", Plain("RANGES"), Server, None,
        "Private address ranges that webhooks may reach, separated by commas";
    EVENT_RETENTION: "event_retention", Plain("DURATION"), Server, Some("30d"),
        "Forget a lifecycle event after this long, or never";
    TIMELINE_RETENTION: "timeline_retention", Plain("DURATION"), Server, Some("30d"),
        "Forget a timeline's event, and an ended request with its artifacts, after this long, or never";
    LOG: "log", Plain("FILTER"), Server, Some("info"), "What to log, such as warn or info,berth_orchestrator=debug";
    LOG_FORMAT: "log_format", Plain("NAME"), Server, None, "json or text [default: text on a terminal, else json]";
}

/// The id of the flag that names the file, which is no setting since the file cannot hold it.
pub const CONFIG: &str = "config";

impl Setting {
    /// The key under which a secret's file is named.
    pub fn file_key(&self) -> Option<String> {
        (self.kind == Secret).then(|| format!("{}_file", self.key))
    }

    /// The key that its flag sets.
    pub fn flag_key(&self) -> String {
        self.file_key().unwrap_or_else(|| self.key.to_owned())
    }

    pub fn variable(&self) -> String {
        variable(self.key)
    }

    fn flag(&self) -> Arg {
        let key = self.flag_key();
        let (word, help) = match self.kind {
            Plain(word) => (word, self.help.to_owned()),
            Secret => ("FILE", format!("A file with {}", self.help)),
        };
        let default = self.default.map(|default| format!(" [default: {default}]")).unwrap_or_default();
        let help = format!("{help}{default} [env: {}]", variable(&key));
        Arg::new(&key).long(key.replace('_', "-")).value_name(word).help(help)
    }
}

pub fn variable(key: &str) -> String {
    format!("BERTH_{}", key.to_uppercase())
}

/// The flags of one scope.
pub fn flags(scope: Scope) -> impl Iterator<Item = Arg> {
    let everywhere = scope == Scope::Everywhere;
    let config = Arg::new(CONFIG).long(CONFIG).value_name("FILE").value_parser(value_parser!(PathBuf));
    let config = everywhere.then(|| config.help("A TOML file of settings [env: BERTH_CONFIG]"));
    let settings = ALL.iter().filter(move |setting| setting.scope == scope).map(|setting| setting.flag());
    let flags = config.into_iter().chain(settings).zip(if everywhere { 0.. } else { ALL.len().. });
    flags.map(move |(flag, order)| flag.global(everywhere).help_heading("Settings").display_order(order))
}
