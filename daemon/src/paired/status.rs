//! `berthd status`.

use std::{
    fs,
    io::{self, Write},
};

use berth_protocol::redact::{MASK, redact};
use serde_json::{Value, json};

use super::{config::Config, one_line, profile::Profile, service};

pub fn show(profile: &Profile, as_json: bool) -> anyhow::Result<()> {
    let mut config = Config::load(profile)?;
    config.env.values_mut().for_each(|value| *value = MASK.into());
    config.proxy = config.proxy.map(|proxy| redact(&proxy, &[]));
    let status = json!({
        "pid": profile.running().map(nix::unistd::Pid::as_raw),
        "standing": fs::read_to_string(profile.standing_file()).unwrap_or_else(|_| "never started".into()),
        "service": Some(service::file(profile)).filter(|file| file.exists()),
        "log": profile.log_file(),
        "crossings_log": profile.crossings_file(),
        "config_file": profile.config_file(),
        "config": config,
    });
    let mut out = io::stdout().lock();
    if as_json {
        return Ok(writeln!(out, "{status:#}")?);
    }
    let mut row = |name: &str, value: &Value| {
        let text = match value {
            Value::Null if name == "pid" => "not running".into(),
            Value::Null => "none".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        writeln!(out, "{name:<20}{}", one_line(&text))
    };
    for name in ["pid", "standing", "service", "log", "crossings_log", "config_file"] {
        row(name, &status[name])?;
    }
    for (name, value) in
        status["config"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        row(&format!("  {name} "), value)?;
    }
    Ok(())
}
