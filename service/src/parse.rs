//! Reading the settings that both servers have. An error says how to write the value.

use std::net::SocketAddr;

use url::Url;

use crate::database::Database;

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let numeric = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    numeric.as_deref().unwrap_or(text).parse().map_err(|_| {
        format!(
            "{text:?} is not an address and a port; write it like 127.0.0.1:7420, 0.0.0.0:7420 or [::]:7420"
        )
    })
}

pub fn http_url(text: &str) -> Result<Url, String> {
    url(text, &["http", "https"], "https://HOST or http://HOST:PORT")
}

pub fn url(text: &str, schemes: &[&str], example: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| schemes.contains(&url.scheme()));
    let url = url.ok_or_else(|| format!("it is not a URL that Berth can use; write it like {example}"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some() {
        return Err(format!("it may have no user, password, query or fragment; write it like {example}"));
    }
    Ok(url)
}

pub fn database(text: &str) -> Result<Database, String> {
    if let Some(path) = text.strip_prefix("sqlite://").or_else(|| text.strip_prefix("sqlite:")) {
        if path.is_empty() || path == ":memory:" || path.contains('?') {
            return Err(
                "SQLite needs a file and takes no options; write it like sqlite:/PATH/berth.db".to_owned()
            );
        }
        return Ok(Database::Sqlite(path.into()));
    }
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "postgres" | "postgresql") => Ok(Database::Postgres(text.into())),
        _ => Err("it is not a database's URL; write it like postgres://USER:PASSWORD@HOST/DATABASE, \
                  with any / # ? or @ in the password percent-encoded, or like sqlite:PATH"
            .to_owned()),
    }
}

/// `tracing` takes any bare word for a module's name, so a misspelt level would silence the log.
pub fn log_filter(text: &str) -> Result<String, String> {
    let is_clear =
        |part: &str| part.contains('=') || part.trim().parse::<tracing::metadata::LevelFilter>().is_ok();
    if !text.split(',').all(is_clear) || tracing_subscriber::EnvFilter::try_new(text).is_err() {
        return Err(format!(
            "{text:?} is not a log filter; give error, warn, info, debug or trace, then any MODULE=LEVEL after commas"
        ));
    }
    Ok(text.to_owned())
}
