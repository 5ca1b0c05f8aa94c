//! What the operator gave, and where: a flag wins over a variable, and a variable over the file.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::ArgMatches;
use secrecy::{ExposeSecret, SecretString};

use super::table::{self, Setting};

/// For the file of settings, and for the file of each secret.
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// The settings as they were given, not yet checked.
pub struct Sources {
    /// The strongest first.
    layers: Vec<Layer>,
}

struct Layer {
    origin: Origin,
    /// Trimmed, and never empty: an empty variable is one that is not set.
    values: BTreeMap<String, SecretString>,
}

enum Origin {
    Flags,
    Variables,
    File(PathBuf),
}

/// One value. It displays as the place that it came from, never as its text.
pub struct Given<'a> {
    layer: &'a Layer,
    key: String,
    text: &'a str,
    /// Lower wins.
    pub rank: usize,
}

impl Sources {
    /// Reads the command's flags, this process's variables, and the file that either names.
    pub fn load(flags: &ArgMatches) -> anyhow::Result<Self> {
        Self::gather(flags, |name| env::var_os(name))
    }

    pub(super) fn gather(
        flags: &ArgMatches,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> anyhow::Result<Self> {
        let mut from_flags = Layer::new(Origin::Flags);
        for key in table::ALL.iter().map(|setting| setting.flag_key()) {
            if let Ok(Some(text)) = flags.try_get_one::<String>(&key) {
                from_flags.set(&key, text);
            }
        }
        let mut from_variables = Layer::new(Origin::Variables);
        for key in keys() {
            let name = table::variable(&key);
            if let Some(text) = variable(&name) {
                from_variables.set(&key, text.to_str().with_context(|| format!("{name} is not UTF-8 text"))?);
            }
        }
        let mut layers = vec![from_flags, from_variables];
        let file = flags.try_get_one::<PathBuf>(table::CONFIG).ok().flatten().cloned();
        if let Some(file) =
            file.or_else(|| variable("BERTH_CONFIG").filter(|v| !v.is_empty()).map(Into::into))
        {
            layers.push(Layer::read(&file).with_context(|| format!("the settings in {}", file.display()))?);
        }
        Ok(Self { layers })
    }

    /// The strongest value of a setting, which for a secret may be the name of its file.
    pub fn given(&self, setting: &Setting) -> Option<Given<'_>> {
        let keys = [Some(setting.key.to_owned()), setting.file_key()];
        self.layers.iter().enumerate().find_map(|(rank, layer)| {
            let (key, text) = keys.iter().flatten().find_map(|key| layer.values.get_key_value(key))?;
            Some(Given { layer, key: key.clone(), text: text.expose_secret(), rank })
        })
    }

    /// A setting, or its default, read by `parse`, whose error says what would be right.
    pub(super) fn get<T>(&self, setting: &Setting, parse: Parser<T>) -> anyhow::Result<Option<T>> {
        match self.given(setting) {
            Some(given) => parse(given.text).map(Some).map_err(|problem| anyhow!("{given}: {problem}")),
            None => setting.default.map(parse).transpose().map_err(|problem| anyhow!(problem)),
        }
    }

    /// A secret, from wherever it is given. `parse` must not quote it.
    pub(super) fn secret<T>(&self, setting: &Setting, parse: Parser<T>) -> anyhow::Result<Option<T>> {
        let Some(given) = self.given(setting) else { return Ok(None) };
        if given.key == setting.key {
            let file_key = setting.flag_key();
            let file = given.layer.origin.place(&file_key);
            ensure!(!given.layer.values.contains_key(&file_key), "{given} and {file} are both set; keep one");
            return self.get(setting, parse);
        }
        // The path goes unquoted, since it may be the secret itself, given in the wrong place.
        let text = read_text(&given.path()).with_context(|| format!("the file that {given} names"))?;
        ensure!(!text.trim().is_empty(), "the file that {given} names is empty; put the secret in it");
        parse(text.trim()).map(Some).map_err(|problem| anyhow!("the file that {given} names: {problem}"))
    }

    /// The file that a secret is read from, if it is.
    pub(super) fn secret_file(&self, setting: &Setting) -> Option<PathBuf> {
        self.given(setting).filter(|given| given.key != setting.key).map(|given| given.path())
    }
}

pub type Parser<T> = fn(&str) -> Result<T, String>;

impl Given<'_> {
    /// The value as a path. `~` is the home directory, and the file's paths start from the file.
    pub fn path(&self) -> PathBuf {
        self.locate(Path::new(self.text))
    }

    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~").ok().zip(env::home_dir()), &self.layer.origin) {
            (Some((rest, home)), _) => home.join(rest),
            (None, Origin::File(file)) => file.parent().unwrap_or(file).join(path),
            (None, _) => path.to_owned(),
        }
    }
}

impl fmt::Display for Given<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.layer.origin.place(&self.key))
    }
}

impl Origin {
    fn place(&self, key: &str) -> String {
        match self {
            Self::Flags => format!("--{}", key.replace('_', "-")),
            Self::Variables => table::variable(key),
            Self::File(file) => format!("`{key}` in {}", file.display()),
        }
    }
}

impl Layer {
    fn new(origin: Origin) -> Self {
        Self { origin, values: BTreeMap::new() }
    }

    fn set(&mut self, key: &str, text: &str) {
        if !text.trim().is_empty() {
            self.values.insert(key.to_owned(), text.trim().into());
        }
    }

    fn read(file: &Path) -> anyhow::Result<Self> {
        let text = read_text(file)?;
        // The parser's own display quotes the line, which may hold a secret.
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            anyhow!("line {line} is not TOML ({}); write it as: key = \"value\"", error.message().trim())
        })?;
        let mut layer = Self::new(Origin::File(file.to_owned()));
        for (key, value) in table {
            ensure!(
                !value.is_table(),
                "[{key}] is a section, and there are none; write keys such as forge_url"
            );
            ensure!(keys().any(|known| known == key), "`{key}` is not a setting; {}", suggestion(&key));
            match value {
                toml::Value::String(text) => layer.set(&key, &text),
                toml::Value::Integer(number) => layer.set(&key, &number.to_string()),
                toml::Value::Float(number) => layer.set(&key, &number.to_string()),
                toml::Value::Boolean(truth) => layer.set(&key, &truth.to_string()),
                other => bail!("`{key}` takes one value in quotes, not this {}", other.type_str()),
            }
        }
        Ok(layer)
    }
}

fn keys() -> impl Iterator<Item = String> {
    table::ALL.iter().flat_map(|setting| [Some(setting.key.to_owned()), setting.file_key()]).flatten()
}

fn suggestion(unknown: &str) -> String {
    let meant = unknown.to_lowercase();
    let likeness = |key: &String| strsim::jaro_winkler(meant.trim_start_matches("berth_"), key);
    match keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|key| likeness(key) > 0.85) {
        Some(key) => format!("did you mean `{key}`?"),
        None => "`berth serve --help` lists them".to_owned(),
    }
}

/// A small text file, however its editor marks the encoding and ends lines.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let length = read.context("cannot read it")?;
    ensure!(length as u64 <= MAX_FILE_BYTES, "it is larger than 64 KiB; check that it is the right file");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
