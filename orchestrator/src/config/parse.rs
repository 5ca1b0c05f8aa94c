//! Reading one value. Each error says what would be right, and quotes nothing that may be secret.

use std::time::Duration;

use berth_service::parse::url;
pub use berth_service::parse::{address, database, http_url, log_filter};
use secrecy::SecretString;

const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);
const SMALLEST_DISK: u64 = 16 << 20;
const SHORTEST_KEY: usize = 16;

pub fn duration(text: &str) -> Result<Duration, String> {
    match length(text, "")? {
        Duration::ZERO => Err("it must be longer than zero, such as 500ms or 30s".to_owned()),
        length => Ok(length),
    }
}

/// `never` is none, and so is zero, as in the API.
pub fn limit(text: &str) -> Result<Option<Duration>, String> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(None);
    }
    length(text, ", or never").map(|length| Some(length).filter(|length| !length.is_zero()))
}

fn length(text: &str, or_else: &str) -> Result<Duration, String> {
    // To humantime `30M` is thirty months, which nobody who writes it here means.
    let months = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
    match humantime::parse_duration(text) {
        Ok(length) if !months && length <= LONGEST => Ok(length),
        Ok(_) if !months => Err(format!("{text:?} is more than ten years; give less{or_else}")),
        _ => Err(format!("{text:?} is not a duration; write it like 500ms, 30s, 10m, 2h or 7d{or_else}")),
    }
}

pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = split_number(text);
    let unit = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1000),
        "mb" => Some(1000_u64.pow(2)),
        "gb" => Some(1000_u64.pow(3)),
        "kib" | "ki" => Some(1 << 10),
        "mib" | "mi" => Some(1 << 20),
        "gib" | "gi" => Some(1 << 30),
        _ => None,
    };
    let bytes = unit.and_then(|unit| number.parse::<u64>().ok()?.checked_mul(unit));
    bytes.filter(|&bytes| bytes > 0 && i64::try_from(bytes).is_ok()).ok_or_else(|| {
        format!("{text:?} is not a size; write a whole number and a unit, like 512MiB or 2GiB")
    })
}

pub fn disk(text: &str) -> Result<u64, String> {
    match size(text)? {
        bytes if bytes < SMALLEST_DISK => {
            Err(format!("{text:?} is too little for a machine; give 16MiB or more"))
        }
        bytes => Ok(bytes),
    }
}

pub fn cpu(text: &str) -> Result<String, String> {
    quantity(text, &["", "m"])
        .ok_or_else(|| format!("{text:?} is not a number of CPUs; write it like 2 or 500m"))
}

/// A unit is required: to Kubernetes `512` is that many bytes, and `512m` half of one.
pub fn memory(text: &str) -> Result<String, String> {
    quantity(text, &["Ki", "Mi", "Gi", "Ti", "k", "M", "G", "T"])
        .ok_or_else(|| format!("{text:?} is not a Kubernetes quantity of memory; write it like 512Mi or 4Gi"))
}

fn quantity(text: &str, units: &[&str]) -> Option<String> {
    let (number, unit) = split_number(text);
    (number.parse().is_ok_and(|number: f64| number > 0.0) && units.contains(&unit)).then(|| text.to_owned())
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub fn gateway_url(text: &str) -> Result<String, String> {
    let url = url(text, &["ws", "wss", "http", "https"], "ws://HOST:PORT, or wss://HOST:PORT with TLS")?;
    let scheme = if matches!(url.scheme(), "wss" | "https") { "wss" } else { "ws" };
    let address = url[url::Position::BeforeHost..].trim_end_matches('/');
    Ok(format!("{scheme}://{address}"))
}

/// Something that fits in an HTTP header.
pub fn token(text: &str) -> Result<SecretString, String> {
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(
            "it has a space, a second line or a character outside ASCII; give the secret alone".to_owned()
        );
    }
    Ok(text.into())
}

pub fn key(text: &str) -> Result<SecretString, String> {
    if text.len() < SHORTEST_KEY {
        return Err(format!(
            "it is shorter than {SHORTEST_KEY} characters; make one with `openssl rand -hex 32`"
        ));
    }
    token(text)
}

pub fn private_key(text: &str) -> Result<SecretString, String> {
    if !text.contains("-----BEGIN ") || !text.contains("PRIVATE KEY-----") {
        return Err(
            "it is not a private key in PEM; give the .pem file from the App's settings page".to_owned()
        );
    }
    Ok(text.into())
}

pub fn app_id(text: &str) -> Result<u64, String> {
    text.parse()
        .map_err(|_| "it is not a number; give the App ID from the App's page, not its Client ID".to_owned())
}

pub fn organisation(text: &str) -> Result<String, String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.len() > 100 || text.starts_with('.') || !text.chars().all(fits) {
        return Err(format!(
            "{text:?} is not an organisation's name; write it as it appears in the forge's URLs"
        ));
    }
    Ok(text.to_owned())
}

pub fn namespace(text: &str) -> Result<String, String> {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if text.len() > 63 || text.starts_with('-') || text.ends_with('-') || !text.chars().all(fits) {
        return Err(format!(
            "{text:?} is not a namespace's name; use up to 63 of a-z, 0-9 and inner hyphens"
        ));
    }
    Ok(text.to_owned())
}

pub fn image(text: &str) -> Result<String, String> {
    if text.contains("://") || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{text:?} is not an image's reference; write it like REGISTRY/NAME:TAG"));
    }
    Ok(text.to_owned())
}

/// One of a few words, in any case.
pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices.iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|&(_, choice)| choice).ok_or_else(
        || {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            format!("{text:?} is not one of {}", words.join(", "))
        },
    )
}
