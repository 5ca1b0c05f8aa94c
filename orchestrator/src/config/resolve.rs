//! From what was given to settings that are complete and agree with each other.

use std::{
    env,
    path::{self, PathBuf},
};

use anyhow::{Context, bail};
use secrecy::SecretString;
use url::Url;

use super::{
    Config, Database, ForgeSettings, GitHubAuth, GitHubForge, GiteaForge, KubernetesRuntime, Limits,
    LocalRuntime, LogFormat, RuntimeSettings, parse,
    sources::{Parser, Sources},
    table::{self, Setting},
};
use crate::{data_dir::DataDir, runtime::local::find_program};

#[derive(Clone, Copy)]
enum RuntimeKind {
    Local,
    Kubernetes,
}

#[derive(Clone, Copy)]
enum ForgeKind {
    Local,
    GitHub,
    Gitea,
}

impl Sources {
    /// The server's settings. Only once they are all good does it make the data directory, and
    /// the keys that were not given.
    pub fn config(&self) -> anyhow::Result<Config> {
        let data_dir = self.data_dir()?;
        let runtime = self.runtime(&data_dir)?;
        let gateway_tls = self.gateway_tls(&runtime)?;
        let has_gateway =
            matches!(runtime, RuntimeSettings::Kubernetes(_)) || self.given(table::GATEWAY_LISTEN).is_some();
        let gateway_listen = self.get(table::GATEWAY_LISTEN, parse::address)?.filter(|_| has_gateway);
        let listen = self.value(table::LISTEN, parse::address)?;
        if gateway_listen == Some(listen) && listen.port() != 0 {
            bail!(
                "BERTH_LISTEN and BERTH_GATEWAY_LISTEN are both {listen}; give the gateway a port of its own"
            );
        }
        let limits = Limits {
            idle_timeout: self.value(table::IDLE_TIMEOUT, parse::limit)?,
            max_lifetime: self.value(table::MAX_LIFETIME, parse::limit)?,
            blocked_limit: self.value(table::BLOCKED_LIMIT, parse::limit)?,
            start_timeout: self.value(table::START_TIMEOUT, parse::duration)?,
            close_patience: self.value(table::CLOSE_PATIENCE, parse::duration)?,
        };
        let events = self.events()?;
        let push_interval = self.value(table::PUSH_INTERVAL, parse::duration)?;
        let outbox_limit = self.value(table::OUTBOX_LIMIT, parse::size)?;
        let (database, forge) = (self.database(&data_dir)?, self.forge(&data_dir)?);
        let operator_key = self.secret(table::OPERATOR_KEY, parse::key)?;
        let encryption_key = self.secret(table::ENCRYPTION_KEY, parse::key)?;

        let peering = self.peering(&database, &forge)?;
        let access = self.access()?;
        let accounts = self.accounts(&forge)?;
        let other_encryption_key = self.secret(table::OTHER_ENCRYPTION_KEY, parse::key)?;
        let pool = self.pool(&runtime)?;
        let public_url = self.get(table::PUBLIC_URL, parse::http_url)?;
        let preview_domain = self.get(table::PREVIEW_URL, crate::preview::address::Domain::parse)?;
        let arbiter = self.arbiter(&data_dir, &database, listen)?;

        data_dir.create()?;
        Ok(Config {
            peering,
            operator_key: operator_key.map_or_else(|| data_dir.generate_operator_key(), Ok)?,
            encryption_key: encryption_key.map_or_else(|| data_dir.generate_encryption_key(), Ok)?,
            data_dir: data_dir.path().to_owned(),
            listen,
            gateway_listen,
            gateway_tls,
            database,
            runtime,
            forge,
            accounts,
            other_encryption_key,
            push_interval,
            outbox_limit,
            events,
            limits,
            public_url,
            preview_domain,
            pool,
            access,
            arbiter,
        })
    }

    /// It may not exist yet.
    pub fn data_dir(&self) -> anyhow::Result<DataDir> {
        let path = match self.given(table::DATA_DIR) {
            Some(given) => given.path(),
            None => (env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute()))
                .or_else(|| Some(env::home_dir()?.join(".local/share")))
                .context("there is no home directory to keep Berth's data in; set BERTH_DATA_DIR")?
                .join("berth"),
        };
        Ok(DataDir::new(path::absolute(path).context("cannot find the data directory; give a full path")?))
    }

    /// The server that the command line was told to call.
    pub fn url(&self) -> anyhow::Result<Option<Url>> {
        self.get(table::URL, parse::http_url)
    }

    /// The key that the command line was told to call with.
    pub fn key(&self) -> anyhow::Result<Option<SecretString>> {
        self.secret(table::KEY, parse::token)
    }

    pub fn operator_key(&self) -> anyhow::Result<Option<SecretString>> {
        self.secret(table::OPERATOR_KEY, parse::key)
    }

    pub fn log_filter(&self) -> anyhow::Result<String> {
        self.value(table::LOG, parse::log_filter)
    }

    pub fn log_format(&self) -> anyhow::Result<Option<LogFormat>> {
        self.get(table::LOG_FORMAT, |text| {
            parse::choice(text, &[("json", LogFormat::Json), ("text", LogFormat::Text)])
        })
    }

    fn database(&self, data_dir: &DataDir) -> anyhow::Result<Database> {
        Ok(self.given_database(table::DATABASE_URL)?.unwrap_or_else(|| Database::Sqlite(data_dir.database())))
    }

    pub(super) fn given_database(&self, setting: &Setting) -> anyhow::Result<Option<Database>> {
        Ok(match self.secret(setting, parse::database)?.zip(self.given(setting)) {
            Some((Database::Sqlite(file), given)) => {
                Some(Database::Sqlite(path::absolute(given.locate(&file))?))
            }
            other => other.map(|(postgres, _)| postgres),
        })
    }

    fn runtime(&self, data_dir: &DataDir) -> anyhow::Result<RuntimeSettings> {
        use table::{GATEWAY_URL, IMAGE, MACHINE_CPU, MACHINE_MEMORY, NAMESPACE, RUNTIME};
        let kind = self.value(RUNTIME, |text| {
            parse::choice(text, &[("local", RuntimeKind::Local), ("kubernetes", RuntimeKind::Kubernetes)])
        })?;
        let disk = self.value(table::MACHINE_DISK, parse::disk)?;
        let why = "the kubernetes runtime";
        if matches!(kind, RuntimeKind::Kubernetes) {
            self.refuse(&[table::TOOLS], RUNTIME, "local")?;
        }
        Ok(match kind {
            RuntimeKind::Local => {
                self.refuse(
                    &[NAMESPACE, IMAGE, GATEWAY_URL, MACHINE_CPU, MACHINE_MEMORY],
                    RUNTIME,
                    "kubernetes",
                )?;
                let tls = [table::GATEWAY_TLS_CERT, table::GATEWAY_TLS_KEY_FILE, table::GATEWAY_TLS_CA];
                self.refuse(&tls, RUNTIME, "kubernetes")?;
                self.refuse(&[table::DAEMON_IMAGE, table::POD_OPTIONS], RUNTIME, "kubernetes")?;
                RuntimeSettings::Local(LocalRuntime {
                    data_dir: data_dir.path().to_owned(),
                    daemon: daemon()?,
                    tools: self
                        .get(table::TOOLS, |text| Ok(std::env::split_paths(text).collect()))?
                        .unwrap_or_default(),
                    disk,
                })
            }
            RuntimeKind::Kubernetes => RuntimeSettings::Kubernetes(KubernetesRuntime {
                namespace: self.get(NAMESPACE, parse::namespace)?.with_context(|| needs(why, NAMESPACE))?,
                image: self.get(IMAGE, parse::image)?.with_context(|| needs(why, IMAGE))?,
                gateway_url: self
                    .get(GATEWAY_URL, parse::gateway_url)?
                    .with_context(|| needs(why, GATEWAY_URL))?,
                gateway_ca: self.gateway_ca(&self.value(GATEWAY_URL, parse::gateway_url)?)?,
                daemon_image: self.get(table::DAEMON_IMAGE, parse::image)?,
                options: self.get(table::POD_OPTIONS, super::pods::options)?.unwrap_or_default().into(),
                cpu: self.value(MACHINE_CPU, parse::cpu)?,
                memory: self.value(MACHINE_MEMORY, parse::memory)?,
                disk,
            }),
        })
    }

    fn forge(&self, data_dir: &DataDir) -> anyhow::Result<ForgeSettings> {
        use table::{FORGE, FORGE_ACTIONS, FORGE_APP_ID, FORGE_APP_KEY, FORGE_ORG, FORGE_TOKEN, FORGE_URL};
        let kind = self.value(FORGE, |text| {
            use ForgeKind::{GitHub, Gitea, Local};
            parse::choice(text, &[("local", Local), ("github", GitHub), ("gitea", Gitea), ("forgejo", Gitea)])
        })?;
        let url = self.get(FORGE_URL, parse::http_url)?;
        let organisation = self.get(FORGE_ORG, parse::organisation)?;
        let actions = self.value(FORGE_ACTIONS, parse::boolean)?;
        Ok(match kind {
            ForgeKind::Local => {
                // Going on would leave on this disk what the operator believes to be on a forge.
                self.refuse(&[FORGE_URL, FORGE_TOKEN, FORGE_ORG], FORGE, "github or gitea")?;
                self.refuse(&[FORGE_APP_ID, FORGE_APP_KEY], FORGE, "github")?;
                ForgeSettings::Local(data_dir.repositories())
            }
            ForgeKind::GitHub => {
                let url = url.map_or_else(|| "https://api.github.com".parse(), Ok)?;
                ForgeSettings::GitHub(GitHubForge { url, auth: self.github_auth()?, organisation, actions })
            }
            ForgeKind::Gitea => {
                self.refuse(&[FORGE_APP_ID, FORGE_APP_KEY], FORGE, "github")?;
                let why = "the gitea forge";
                let url = url.with_context(|| needs(why, FORGE_URL))?;
                let token = self.forge_token()?.with_context(|| needs(why, FORGE_TOKEN))?;
                ForgeSettings::Gitea(GiteaForge { url, token, organisation, actions })
            }
        })
    }

    fn forge_token(&self) -> anyhow::Result<Option<crate::forge::Token>> {
        let file = self.secret_file(table::FORGE_TOKEN);
        Ok(self.secret(table::FORGE_TOKEN, parse::token)?.map(|secret| crate::forge::Token { secret, file }))
    }

    fn github_auth(&self) -> anyhow::Result<GitHubAuth> {
        use table::{FORGE_APP_ID, FORGE_APP_KEY, FORGE_TOKEN};
        let token = self.forge_token()?;
        match (token, self.get(FORGE_APP_ID, parse::app_id)?, self.secret(FORGE_APP_KEY, parse::private_key)?)
        {
            (Some(token), None, None) => Ok(GitHubAuth::Token(token)),
            (None, Some(id), Some(key)) => Ok(GitHubAuth::App { id, key }),
            (None, Some(_), None) => bail!(needs("a GitHub App", FORGE_APP_KEY)),
            (None, None, Some(_)) => bail!(needs("a GitHub App", FORGE_APP_ID)),
            (None, None, None) => {
                bail!(
                    "{}; or set BERTH_FORGE_APP_ID and BERTH_FORGE_APP_KEY",
                    needs("the github forge", FORGE_TOKEN)
                )
            }
            (Some(_), ..) => {
                bail!(
                    "BERTH_FORGE_TOKEN and an App (BERTH_FORGE_APP_ID, BERTH_FORGE_APP_KEY) are both set; keep one"
                )
            }
        }
    }

    /// A setting that has a default.
    pub(super) fn value<T>(&self, setting: &Setting, parse: Parser<T>) -> anyhow::Result<T> {
        self.get(setting, parse)?.with_context(|| needs("Berth", setting))
    }

    /// Fails if one of `idle` is given although `choice` makes no use of it. A choice from a
    /// stronger source overrides them on purpose, as `--forge local` does a file's forge.
    pub(super) fn refuse(&self, idle: &[&Setting], choice: &Setting, wanted: &str) -> anyhow::Result<()> {
        let chosen = self.given(choice).map_or(usize::MAX, |given| given.rank);
        match idle.iter().filter_map(|setting| self.given(setting)).find(|given| given.rank <= chosen) {
            Some(given) => {
                bail!("{given} would have no effect; remove it, or set {} to {wanted}", choice.variable())
            }
            None => Ok(()),
        }
    }
}

fn needs(who: &str, setting: &Setting) -> String {
    let flag = setting.flag_key().replace('_', "-");
    format!(
        "{who} needs {}: set that variable, --{flag}, or `{}` in the file",
        setting.variable(),
        setting.key
    )
}

fn daemon() -> anyhow::Result<PathBuf> {
    companion("berthd").context(
        "berthd is neither beside berth nor on PATH, and machines need it; `cargo install` puts the two together",
    )
}

/// Another of Berth's programs: the one beside this, or else the one on PATH.
pub(super) fn companion(name: &str) -> Option<PathBuf> {
    let beside = env::current_exe().ok().map(|berth| berth.with_file_name(name));
    beside.filter(|path| path.is_file()).or_else(|| find_program(name))
}
