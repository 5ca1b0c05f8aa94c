//! The limits on what a request may hold.

use std::{collections::BTreeMap, ops::RangeInclusive};

use berth_protocol::api::Source;

use super::problem::ApiError;
use crate::project::Spec;

const LONGEST_CANVAS_ID: usize = 200;
const LONGEST_NAME: usize = 500;
const LONGEST_LIMIT_SECONDS: u64 = 366 * 24 * 3600;
/// Linux takes no single argument or variable of 128 KiB or more.
const LARGEST_STRING: usize = 120 << 10;
/// Three environments and a command together stay under the 2 MiB that Linux takes in all.
const LARGEST_LIST: usize = 256 << 10;
const MOST_ITEMS: usize = 4096;
const LARGEST_STDIN: usize = 1 << 20;
const LONGEST_PATH: usize = 4095;
const MOST_KEPT_PATHS: usize = 32;
const MOST_CREDENTIALS: usize = 64;
const LARGEST_CREDENTIAL: usize = 16 << 10;

pub fn canvas_id(canvas_id: &str) -> Result<(), ApiError> {
    label("canvas_id", canvas_id, LONGEST_CANVAS_ID)
}

pub fn spec(spec: &Spec) -> Result<(), ApiError> {
    let for_the_cloud = [
        ("`image`", spec.image.is_some()),
        ("`size`", spec.size.is_some()),
        ("`env`", !spec.env.is_empty()),
        ("`setup`", !spec.setup.is_empty()),
        ("`keep`", !spec.keep.is_empty()),
        ("`repository`", spec.source.is_some()),
        ("credential", spec.credentials.names().next().is_some()),
    ];
    if let Some((what, _)) = for_the_cloud.iter().find(|(_, given)| spec.paired_only && *given) {
        return Err(ApiError::invalid(format!(
            "A project with `cloud: false` takes no {what}. A paired machine has its own configuration."
        )));
    }
    label("name", &spec.name, LONGEST_NAME)?;
    env(&spec.own_environment())?;
    keep(&spec.keep)?;
    spec.source.as_ref().map(source).transpose()?;
    if !spec.setup.is_empty() {
        command("setup", &spec.setup)?;
    }
    within("idle_timeout_seconds", spec.idle_timeout_seconds.unwrap_or(0), 0..=LONGEST_LIMIT_SECONDS)?;
    within("max_lifetime_seconds", spec.max_lifetime_seconds.unwrap_or(0), 0..=LONGEST_LIMIT_SECONDS)?;
    Ok(())
}

pub fn env(env: &BTreeMap<String, String>) -> Result<(), ApiError> {
    for (name, value) in env {
        if name.is_empty() || name.len() > 255 || name.chars().any(|c| c == '=' || c.is_control()) {
            let name: String = name.chars().take(60).collect();
            let rule = "A name has 1 to 255 bytes, and no `=` or control character.";
            return Err(ApiError::invalid(format!("`env` cannot have a variable named {name:?}. {rule}")));
        }
        argument(&format!("env.{name}"), value)?;
    }
    list("env", env.iter().map(|(name, value)| name.len() + value.len()))
}

pub fn command(field: &str, words: &[String]) -> Result<(), ApiError> {
    if words.first().is_none_or(String::is_empty) {
        let example = r#"["sh", "-c", "make test"]"#;
        return Err(ApiError::invalid(format!("`{field}` must begin with a program, as in {example}.")));
    }
    for (index, word) in words.iter().enumerate() {
        argument(&format!("{field}[{index}]"), word)?;
    }
    list(field, words.iter().map(String::len))
}

/// `connected` is how many there would be with this one.
pub fn credential(name: &str, value: &str, connected: usize) -> Result<(), ApiError> {
    let sound = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !sound || name.len() > 255 || name.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(ApiError::invalid(
            "A credential's name is up to 255 of A-Z, a-z, 0-9 and _, and starts with no digit.",
        ));
    }
    if value.is_empty() {
        return Err(ApiError::invalid("`value` must not be empty. To remove a credential, DELETE it."));
    }
    if connected > MOST_CREDENTIALS {
        return Err(ApiError::too_large(format!(
            "A project or an owner may have {MOST_CREDENTIALS} credentials. Remove one."
        )));
    }
    bytes("value", value.len(), LARGEST_CREDENTIAL)?;
    argument("value", value)
}

pub fn owner_credentials(variables: &BTreeMap<String, String>) -> Result<(), ApiError> {
    list("credentials", variables.iter().map(|(name, value)| name.len() + value.len()))
}

fn keep(paths: &[String]) -> Result<(), ApiError> {
    if paths.len() > MOST_KEPT_PATHS {
        return Err(ApiError::too_large(format!(
            "`keep` has {} paths, and may have {MOST_KEPT_PATHS}.",
            paths.len()
        )));
    }
    for (index, path) in paths.iter().enumerate() {
        label(&format!("keep[{index}]"), path, 1000)?;
        if path.split('/').any(|part| matches!(part, "" | "." | ".." | ".git")) {
            let rule = "such as `.env` or `config/local`, with no empty part, `.`, `..` or `.git`";
            return Err(ApiError::invalid(format!(
                "`keep[{index}]` must be a path inside the workspace, {rule}."
            )));
        }
    }
    Ok(())
}

fn source(source: &Source) -> Result<(), ApiError> {
    label("repository.full_name", &source.full_name, 201)?;
    let Some(branch) = &source.branch else { return Ok(()) };
    label("repository.branch", branch, 200)?;
    if !berth_protocol::history::is_ref_name(branch) || branch.starts_with('-') || branch == "HEAD" {
        return Err(ApiError::invalid("`repository.branch` is not a name that git allows for a branch."));
    }
    if branch.split('/').next() == Some("berth") {
        return Err(ApiError::invalid(
            "Branches under `berth/` are Berth's own. Leave `repository.branch` out to get one.",
        ));
    }
    Ok(())
}

pub fn cwd(cwd: &str) -> Result<(), ApiError> {
    bytes("cwd", cwd.len(), LONGEST_PATH)?;
    argument("cwd", cwd)
}

pub fn stdin(stdin: &str) -> Result<(), ApiError> {
    bytes("stdin", stdin.len(), LARGEST_STDIN)
}

pub fn within(field: &str, value: u64, range: RangeInclusive<u64>) -> Result<u64, ApiError> {
    if !range.contains(&value) {
        let (least, most) = range.into_inner();
        return Err(ApiError::invalid(format!("`{field}` is {value}, and must be from {least} to {most}.")));
    }
    Ok(value)
}

/// One line of text in any script.
pub fn label(field: &str, text: &str, longest: usize) -> Result<(), ApiError> {
    let length = text.chars().count();
    if text.trim().is_empty() {
        return Err(ApiError::invalid(format!("`{field}` must not be empty.")));
    }
    if length > longest {
        return Err(ApiError::invalid(format!("`{field}` has {length} characters, and may have {longest}.")));
    }
    match text.chars().find(|c| c.is_control()) {
        Some(c) => Err(ApiError::invalid(format!("`{field}` must not hold the control character {c:?}."))),
        None => Ok(()),
    }
}

fn argument(field: &str, text: &str) -> Result<(), ApiError> {
    if text.contains('\0') {
        return Err(ApiError::invalid(format!("`{field}` holds a NUL, which no program can be given.")));
    }
    bytes(field, text.len(), LARGEST_STRING)
}

fn list(field: &str, sizes: impl ExactSizeIterator<Item = usize>) -> Result<(), ApiError> {
    if sizes.len() > MOST_ITEMS {
        return Err(ApiError::too_large(format!(
            "`{field}` has {} items, and may have {MOST_ITEMS}.",
            sizes.len()
        )));
    }
    bytes(field, sizes.sum(), LARGEST_LIST)
}

fn bytes(field: &str, size: usize, largest: usize) -> Result<(), ApiError> {
    match size > largest {
        true => Err(ApiError::too_large(format!("`{field}` has {size} bytes, and may have {largest}."))),
        false => Ok(()),
    }
}
