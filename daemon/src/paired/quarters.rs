//! Where a paired computer's agents live: a home, an environment and a confinement for each.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_protocol::{AgentId, api::AgentRuntime, tunnel::MIN_SECRET_BYTES};
use serde_json::Value;

use super::{
    ask, config::Config, profile::Profile, reach::Reach, server::proxy_variables, service::tool_directories,
};
use crate::domain::{Domain, own_program, remove_tree};

/// The only variables of the owner's that every agent has, besides `PATH` and a proxy's.
const INHERITED: [&str; 7] =
    ["LANG", "LC_ALL", "TZ", "USER", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"];
/// Whose domain asks programs for their versions.
const PROBE: &str = "probe";
/// Codex runs its commands in a login shell, to which the system gives a `PATH` of its own.
const PROFILE: &str = "export PATH=\"$BERTH_PATH\"\n";
const MAX_LOGIN_BYTES: u64 = 256 << 10;

pub struct Quarters {
    profile: Profile,
    config: Arc<Config>,
    all: Mutex<HashMap<(AgentId, AgentRuntime), Domain>>,
}

impl Quarters {
    pub fn new(profile: Profile, config: Arc<Config>) -> anyhow::Result<Self> {
        #[cfg(target_os = "linux")]
        let possible = super::confine::is_possible();
        #[cfg(not(target_os = "linux"))]
        let possible = false;
        anyhow::ensure!(
            possible || !config.confine,
            "agents cannot be confined here, which takes Linux 6.2 with Landlock turned on; to give them all \
             your rights instead, set `confine = false` in {}",
            profile.config_file().display()
        );
        if !config.confine {
            tracing::warn!("agents are not confined, and have all your rights");
        }
        let reach = Reach::of(&profile, &config);
        let granted = config.read.iter().chain(&config.write).chain(config.logins.values().flatten());
        for place in granted.filter(|place| reach.steers(place)) {
            tracing::warn!("{} adds nothing, since agents can change where it leads", place.display());
        }
        Ok(Self { profile, config, all: Mutex::default() })
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.profile.dir.join("agents").join(name).join("home")
    }

    /// By runtime too, since that says whose login it may read.
    pub fn of(&self, agent: &AgentId, runtime: AgentRuntime) -> io::Result<Domain> {
        let logins = self.config.logins.get(&runtime).map_or(&[][..], Vec::as_slice);
        let (mut all, key) = (self.all(), (agent.clone(), runtime));
        let domain = match all.get(&key) {
            Some(domain) => domain.clone(),
            None => self.furnish(agent.as_str(), logins)?,
        };
        all.insert(key, domain.clone());
        // Again for each request, and with the agent's own rights: it may have put anything in its home.
        for login in logins.iter().cloned() {
            let link = domain.home().join(login.strip_prefix(&self.profile.home).map_err(io::Error::other)?);
            let _ = domain.run(move || {
                fs::create_dir_all(link.parent().unwrap_or(&link)).and_then(|()| symlink(login, link))
            });
        }
        Ok(domain)
    }

    /// One with no login, for what is not an agent's work.
    pub fn probe(&self) -> io::Result<Domain> {
        self.furnish(PROBE, &[])
    }

    /// For a command that the owner has approved. No program that an agent wrote is on its `PATH`.
    pub fn outside(&self) -> io::Result<Domain> {
        let reach = Reach::of(&self.profile, &self.config);
        let path = env::join_paths(tool_directories().into_iter().filter(|dir| !reach.fills(dir)));
        let env = env::vars_os().chain([("PATH".into(), path.map_err(io::Error::other)?)]).collect();
        Domain::new(self.config.directory.clone(), self.home("outside"), env, None)
    }

    /// What the configuration gives agents.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let names = INHERITED.into_iter().chain(self.config.pass_env.iter().map(String::as_str));
        let passed = names.filter_map(|name| Some((name.to_owned(), env::var(name).ok()?)));
        let proxy = proxy_variables(&self.config).into_iter();
        let proxy = proxy.flat_map(|(name, value)| [(name.to_lowercase(), value.clone()), (name, value)]);
        passed.chain(proxy).chain(self.config.env.clone()).collect()
    }

    pub async fn remove(&self, agent: &AgentId) -> io::Result<()> {
        let domains: Vec<_> = self.all().extract_if(|(whose, _), _| whose == agent).collect();
        domains.iter().for_each(|(_, domain)| self.empty(domain));
        remove_tree(self.home(agent.as_str()).with_file_name("")).await
    }

    /// Kills what has slipped out of its tree.
    pub fn kill_strays(&self) {
        self.all().values().for_each(|domain| self.empty(domain));
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn empty(&self, domain: &Domain) {
        #[cfg(target_os = "linux")]
        if self.config.confine {
            super::confine::kill_all_in(domain, self.profile.dir.clone());
        }
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn furnish(&self, name: &str, logins: &[PathBuf]) -> io::Result<Domain> {
        let home = self.home(name);
        let own = [home.clone(), home.with_file_name("tmp"), asks(&home)];
        let attachments = home.with_file_name("attachments");
        own.iter().chain([&attachments]).try_for_each(fs::create_dir_all)?;
        let mut env: Vec<(OsString, OsString)> = ["HOME", "TMPDIR", ask::VARIABLE]
            .map(OsString::from)
            .into_iter()
            .zip(own.clone().map(OsString::from))
            .collect();
        let own_directory = own_program().parent().map(Path::to_owned);
        let path =
            env::join_paths(tool_directories().into_iter().chain(own_directory)).map_err(io::Error::other)?;
        env.extend(["PATH", "BERTH_PATH"].map(|name| (name.into(), path.clone())));
        for name in [".profile", ".zprofile"] {
            // It follows no link that the agent has left.
            let _ = File::create_new(home.join(name)).and_then(|mut file| file.write_all(PROFILE.as_bytes()));
        }
        let workspace = self.config.directory.clone();
        #[cfg(target_os = "linux")]
        if self.config.confine {
            let Config { read, write, unix_sockets, .. } = &*self.config;
            let reach = Reach::of(&self.profile, &self.config);
            let tools = super::toolchain::readable(&self.profile, &self.config, &reach);
            let fixed = |place: &&PathBuf| !reach.steers(place);
            let readable = read.iter().filter(fixed).chain(&tools).chain([&attachments]);
            let writable = write.iter().chain(logins).chain([&workspace]).filter(fixed).chain(&own);
            let cell = Arc::new(super::confine::Cell::new(readable, writable, *unix_sockets)?);
            let domain = Domain::new(workspace, home, env, Some(cell.clone()))?;
            domain.run(move || cell.enter())?;
            return Ok(domain);
        }
        Domain::new(workspace, home, env, None)
    }

    fn all(&self) -> MutexGuard<'_, HashMap<(AgentId, AgentRuntime), Domain>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where the agent with this home leaves what it wants to have run.
pub fn asks(home: &Path) -> PathBuf {
    home.with_file_name("asks")
}

/// What may be a secret in a login's file: each long string of its JSON, or else each long word.
pub fn tokens_in(login: &Path) -> Vec<String> {
    let file = login.is_file().then(|| File::open(login).ok()).flatten();
    let text = file.and_then(|file| io::read_to_string(file.take(MAX_LOGIN_BYTES)).ok()).unwrap_or_default();
    let words = || text.split(|c: char| c.is_whitespace() || "\"'".contains(c)).collect();
    let (mut ahead, mut tokens) = (vec![serde_json::from_str(&text).unwrap_or_else(|_| words())], Vec::new());
    while let Some(value) = ahead.pop() {
        match value {
            Value::String(token) if token.len() >= MIN_SECRET_BYTES => tokens.push(token),
            Value::Array(items) => ahead.extend(items),
            Value::Object(fields) => ahead.extend(fields.into_values()),
            _ => {}
        }
    }
    tokens
}
