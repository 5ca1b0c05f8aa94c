//! The machine's own configuration: whom it is paired with, and what their requests may do.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use berth_protocol::{
    MachineId,
    api::{AgentRuntime, Rule},
    rules,
};
use serde::{Deserialize, Serialize};

use super::profile::{Profile, replace};
use crate::agents::acp::presets::PRESETS;

/// What `pair` writes after the pairing's own keys.
const TEMPLATE: &str = include_str!("config.toml");
const MAX_BYTES: u64 = 256 << 10;

/// A key that is left out has its strictest value.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub url: String,
    pub machine: MachineId,
    pub directory: PathBuf,
    pub ca: Option<PathBuf>,
    /// For when `HTTPS_PROXY` is not set, as in a service.
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
    #[serde(default)]
    pub approvals: Place,
    #[serde(default = "yes")]
    pub confine: bool,
    #[serde(default)]
    pub runtimes: Vec<AgentRuntime>,
    #[serde(default)]
    pub acp_command: Vec<String>,
    #[serde(default)]
    pub approve_requests: Whose,
    #[serde(default)]
    pub command_output: bool,
    #[serde(default)]
    pub artifacts: Vec<String>,
    #[serde(default)]
    pub read: Vec<PathBuf>,
    #[serde(default)]
    pub write: Vec<PathBuf>,
    #[serde(default)]
    pub unix_sockets: bool,
    #[serde(default)]
    pub pass_env: Vec<String>,
    #[serde(default)]
    pub rules: Vec<Rule>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub logins: HashMap<AgentRuntime, Vec<PathBuf>>,
}

/// Where the owner's approval may come from.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Also through the server, which is then believed about who the owner is.
    Anywhere,
    #[default]
    Here,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Whose {
    #[default]
    All,
    Others,
    None,
}

/// What `pair` has learnt.
#[derive(Serialize)]
pub struct Pairing {
    pub url: String,
    pub machine: MachineId,
    pub directory: PathBuf,
    pub ca: Option<PathBuf>,
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
}

fn yes() -> bool {
    true
}

impl Config {
    pub fn create(profile: &Profile, pairing: &Pairing, approvals: Place) -> anyhow::Result<()> {
        let mut text = toml::to_string(pairing)?;
        text += "\n# Where your approvals count: \"anywhere\" (the web app too) or only \"here\" (`berthd allow`).\n";
        text += &format!("approvals = {}\n", toml::Value::try_from(approvals)?);
        if !cfg!(target_os = "linux") {
            text += "\n# Only Linux can confine agents.\nconfine = false\n";
        }
        text += TEMPLATE;
        for preset in &PRESETS {
            let files = preset.login_files.iter().filter(|file| profile.home.join(file).is_file());
            let files: Vec<_> = files.map(|file| format!("~/{file}")).collect();
            text += &format!("{} = {}\n", preset.runtime, toml::Value::from(files));
        }
        Ok(replace(&profile.config_file(), &text)?)
    }

    pub fn load(profile: &Profile) -> anyhow::Result<Self> {
        let path = profile.config_file();
        let read = || {
            ensure!(fs::metadata(&path)?.len() <= MAX_BYTES, "it is over {} KiB", MAX_BYTES >> 10);
            Self::parse(&fs::read_to_string(&path)?, profile)
        };
        read().with_context(|| format!("in {}", path.display()))
    }

    fn parse(text: &str, profile: &Profile) -> anyhow::Result<Self> {
        // The parser's own display would quote the line, which may hold a key.
        let mut config: Self = toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .map_or(0, |span| text[..text.floor_char_boundary(span.start)].matches('\n').count());
            anyhow::anyhow!("line {}: {}", line + 1, error.message())
        })?;
        let mut named = config.runtimes.iter().chain(config.logins.keys());
        ensure!(
            named.all(|runtime| *runtime != AgentRuntime::Unknown),
            "a runtime must be one of shell, acp, claude_code, codex, gemini"
        );
        ensure!(
            !config.runtimes.contains(&AgentRuntime::Acp) || !config.acp_command.is_empty(),
            "the runtime `acp` needs `acp_command`, a program and its arguments"
        );
        for (index, rule) in config.rules.iter().enumerate() {
            if let Some((field, why)) = rules::fault(rule) {
                bail!("`rules[{index}].{field}` {why}");
            }
        }
        let logins = config.logins.values_mut().flatten();
        let others = config.read.iter_mut().chain(&mut config.write).chain(&mut config.ca);
        for path in logins.chain(others).chain([&mut config.directory]) {
            if let Ok(rest) = path.strip_prefix("~") {
                *path = profile.home.join(rest);
            }
            let plain = path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
            ensure!(plain, "{} must be absolute or begin with ~/, and have no `..`", path.display());
        }
        if let Some(login) = config.logins.values().flatten().find(|login| !login.starts_with(&profile.home))
        {
            bail!("the login {} is not in your home; name it in `read` or `write`", login.display());
        }
        for path in config.read.iter().chain(&config.write).chain(config.logins.values().flatten()) {
            check_apart(path, profile)?;
        }
        Ok(config)
    }
}

/// The working directory, as the kernel names it.
pub fn check_directory(directory: &Path, profile: &Profile) -> anyhow::Result<PathBuf> {
    let real = directory.canonicalize().ok().filter(|real| real.is_dir());
    let real = real.with_context(|| format!("the working directory {} is not there", directory.display()))?;
    ensure!(
        !profile.home.starts_with(&real),
        "{} holds your whole home, with its keys, and agents may read all of their working directory; use the \
         project's own",
        real.display()
    );
    ensure!(real.to_str().is_some(), "the working directory's name must be UTF-8");
    check_apart(&real, profile)?;
    Ok(real)
}

/// An agent that could reach a profile could read its key, or approve for the owner.
fn check_apart(path: &Path, profile: &Profile) -> anyhow::Result<()> {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    ensure!(
        !profile.all().starts_with(&real) && !real.starts_with(profile.all()),
        "{} would open berthd's own directory, {}, to agents; name something narrower",
        path.display(),
        profile.all().display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(more: &str) -> anyhow::Result<Config> {
        let profile = Profile { name: "a".into(), dir: "/h/.local/state/berthd/a".into(), home: "/h".into() };
        let pairing = "url = 'https://a.test'\nmachine = 'mch_00000000000000000000'\ndirectory = '~/work'\n";
        Config::parse(&format!("{pairing}{more}"), &profile)
    }

    #[test]
    fn what_pair_writes_has_the_shell_off_and_asks_about_others() {
        let config = parse(TEMPLATE).unwrap();
        assert!(!config.runtimes.contains(&AgentRuntime::Shell) && config.approve_requests == Whose::Others);
        assert!(config.confine && !config.command_output && !config.unix_sockets && config.rules.is_empty());
        assert_eq!(config.directory, Path::new("/h/work"));
    }

    #[test]
    fn a_mistake_is_named_and_its_line_is_not_quoted() {
        for (text, said) in [
            ("shel = true", "line 4: unknown field `shel`"),
            ("runtimes = ['bash']", "must be one of shell"),
            ("runtimes = ['acp']", "needs `acp_command`"),
            ("approvals = 'nowhere'", "`anywhere` or `here`"),
            ("rules = [{ action = 'allow', command = 'a; b' }]", "`rules[0].command` must be plain"),
            ("read = ['docs']", "must be absolute"),
            ("write = ['~/a/..']", "have no `..`"),
            ("read = ['~']", "berthd's own directory"),
            ("write = ['~/.local/state/berthd/b']", "berthd's own directory"),
            ("[logins]\ncodex = ['/etc/shadow']", "not in your home"),
            ("[env]\nKEY = hidden-value", "line 5"),
        ] {
            let error = format!("{:#}", parse(text).err().unwrap());
            assert!(error.contains(said) && !error.contains("hidden-value"), "{text}: {error}");
        }
    }
}
