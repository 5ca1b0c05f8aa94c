//! Flags and variables.

use std::{
    env,
    fs::{DirBuilder, File},
    io::Read,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail};
use axum::http::HeaderValue;
use berth_service::{cors, database::Database, log::LogFormat, parse, preview::Domain};
use berth_web::Addresses;
use clap::Parser;

use crate::keys::Source;

pub const DATABASE_URL: &str = "BERTH_ARBITER_DATABASE_URL";
pub const LISTEN: &str = "BERTH_ARBITER_LISTEN";
pub const METRICS_LISTEN: &str = "BERTH_ARBITER_METRICS_LISTEN";
const DATABASE_URL_FILE: &str = "BERTH_ARBITER_DATABASE_URL_FILE";
const PUBLIC_KEY: &str = "BERTH_ARBITER_PUBLIC_KEY";
const KEYS_URL: &str = "BERTH_ARBITER_KEYS_URL";
const CORS_ORIGINS: &str = "BERTH_CORS_ORIGINS";
const PUBLIC_URL: &str = "BERTH_PUBLIC_URL";
const PREVIEW_URL: &str = "BERTH_PREVIEW_URL";
const LOG: &str = "BERTH_LOG";
const LOG_FORMAT: &str = "BERTH_LOG_FORMAT";

const USUAL_PORT: u16 = 7422;
const LONGEST_SECRET: u64 = 64 << 10;

/// Decides who holds the files of Berth's projects
#[derive(Parser)]
#[command(name = "berth-arbiter", version, after_help = AFTER_HELP)]
struct Flags {
    /// Where to serve the API [default: 127.0.0.1:7422]
    #[arg(long, env = LISTEN, value_name = "ADDRESS")]
    listen: Option<String>,
    /// A file that holds the database's URL
    #[arg(long, env = DATABASE_URL_FILE, value_name = "FILE")]
    database_url_file: Option<String>,
    /// Where arbiter.db is, if no database is given [default: ~/.local/share/berth]
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIRECTORY")]
    data_dir: Option<String>,
    /// The key that tokens are checked with: the `x` of the orchestrator's /.well-known/jwks.json
    #[arg(long, env = PUBLIC_KEY, value_name = "KEY", allow_hyphen_values = true)]
    public_key: Option<String>,
    /// The address of the orchestrator's /.well-known/jwks.json, in place of the key
    #[arg(long, env = KEYS_URL, value_name = "URL")]
    keys_url: Option<String>,
    /// Where to serve /metrics [default: with the API]
    #[arg(long, env = METRICS_LISTEN, value_name = "ADDRESS")]
    metrics_listen: Option<String>,
    /// The origins whose pages may call, between commas, or `*`
    #[arg(long, env = CORS_ORIGINS, value_name = "ORIGINS")]
    cors_origins: Option<String>,
    /// For the canvas: the orchestrator's API as browsers reach it
    #[arg(long, env = PUBLIC_URL, value_name = "URL")]
    public_url: Option<String>,
    /// For the canvas: where previews are, such as https://*.previews.example.net
    #[arg(long, env = PREVIEW_URL, value_name = "URL")]
    preview_url: Option<String>,
    /// error, warn, info, debug or trace, then any MODULE=LEVEL after commas [default: info]
    #[arg(long, env = LOG, value_name = "FILTER")]
    log: Option<String>,
    /// json or text [default: text on a terminal]
    #[arg(long, env = LOG_FORMAT, value_name = "FORMAT")]
    log_format: Option<String>,
    /// Standard input is the listening socket, and standard output a socket that ends with the parent
    #[arg(long, hide = true)]
    supervised: bool,
}

const AFTER_HELP: &str = "BERTH_ARBITER_DATABASE_URL is postgres://USER:PASSWORD@HOST/DATABASE or sqlite:PATH.\n\
                          It has no flag, because other users can read a command line.";

pub struct Settings {
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub database: Database,
    pub keys: Source,
    pub cors_origins: Vec<HeaderValue>,
    pub canvas: Addresses,
    pub log: String,
    pub log_format: Option<LogFormat>,
    pub supervised: bool,
}

impl Settings {
    /// It makes the data directory if the database is to be there.
    pub fn read() -> anyhow::Result<Self> {
        let flags = Flags::parse();
        let key = read(PUBLIC_KEY, flags.public_key, str::parse)?;
        let keys = match (key, read(KEYS_URL, flags.keys_url, parse::http_url)?) {
            (Some(key), None) => Source::Given(key),
            (None, Some(url)) => Source::Url(url),
            _ => bail!(
                "set exactly one of {KEYS_URL}, which is the orchestrator's /.well-known/jwks.json, \
                 and {PUBLIC_KEY}, which is the `x` in that document"
            ),
        };
        let usual = (Ipv4Addr::LOCALHOST, USUAL_PORT).into();
        Ok(Self {
            listen: read(LISTEN, flags.listen, parse::address)?.unwrap_or(usual),
            metrics_listen: read(METRICS_LISTEN, flags.metrics_listen, parse::address)?,
            keys,
            cors_origins: read(CORS_ORIGINS, flags.cors_origins, cors::origins)?.unwrap_or_default(),
            canvas: Addresses {
                api: read(PUBLIC_URL, flags.public_url, parse::http_url)?,
                previews: read(PREVIEW_URL, flags.preview_url, Domain::parse)?,
            },
            log: read(LOG, flags.log, parse::log_filter)?.unwrap_or_else(|| "info".to_owned()),
            log_format: read(LOG_FORMAT, flags.log_format, log_format)?,
            supervised: flags.supervised,
            database: database(given(flags.database_url_file), given(flags.data_dir))?,
        })
    }
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn read<T>(
    name: &str,
    text: Option<String>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> anyhow::Result<Option<T>> {
    given(text).map(|text| parse(text.trim()).map_err(|advice| anyhow!("{name}: {advice}"))).transpose()
}

fn log_format(text: &str) -> Result<LogFormat, String> {
    match text {
        "json" => Ok(LogFormat::Json),
        "text" => Ok(LogFormat::Text),
        _ => Err(format!("{text:?} is not a format; give json or text")),
    }
}

fn database(file: Option<String>, data_dir: Option<String>) -> anyhow::Result<Database> {
    let url = env::var_os(DATABASE_URL).map(|url| url.into_string()).transpose();
    let url = url.map_err(|_| anyhow!("{DATABASE_URL} is not UTF-8"))?;
    let (name, url) = match (given(url), file) {
        (Some(_), Some(_)) => bail!("set only one of {DATABASE_URL} and {DATABASE_URL_FILE}"),
        (Some(url), None) => (DATABASE_URL, url),
        (None, Some(path)) => {
            let mut url = String::new();
            // The path is left out, since it may be the URL itself in the wrong variable.
            File::open(path)
                .and_then(|file| file.take(LONGEST_SECRET).read_to_string(&mut url))
                .with_context(|| format!("cannot read the file that {DATABASE_URL_FILE} names"))?;
            (DATABASE_URL_FILE, url)
        }
        (None, None) => {
            return Ok(Database::Sqlite(make_data_dir(data_dir)?.join("arbiter.db")));
        }
    };
    parse::database(url.trim()).map_err(|advice| anyhow!("{name}: {advice}"))
}

fn make_data_dir(given: Option<String>) -> anyhow::Result<PathBuf> {
    let path = match given {
        Some(path) => PathBuf::from(path),
        None => (env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute()))
            .or_else(|| Some(env::home_dir()?.join(".local/share")))
            .context("there is no home directory to keep the database in; set BERTH_DATA_DIR")?
            .join("berth"),
    };
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    made.with_context(|| format!("cannot make {}; set BERTH_DATA_DIR or {DATABASE_URL}", path.display()))?;
    Ok(std::path::absolute(path)?)
}
