//! What a paired machine and the server say to each other.
//!
//! The daemon opens a WebSocket at [`PATH`] under the API's address, and sends a [`Knock`]. After
//! [`Admission::Welcome`] the connection is a tunnel, in which only the server opens streams.
//! `docs/paired-security.md` lists each field of [`Sent`], and a test keeps the two the same.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    MachineId,
    api::{Fault, Host},
    work::Report,
};

pub const SUBPROTOCOL: &str = "berth.paired.v1";
pub const PATH: &str = "/v1/tunnel";
pub const MAX_ADDRESSES: usize = 32;
/// Of a host's name, and of each other text in a [`Host`].
pub const MAX_NAME_BYTES: usize = 255;

/// All that a paired daemon can send.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Sent {
    Knock(Knock),
    Word(Word),
    Report(Report),
}

/// The daemon's first message.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Knock {
    Pair {
        code: String,
        host: Host,
    },
    Hello {
        machine: MachineId,
        key: String,
        host: Host,
    },
    /// `berthd unpair`: the key is to be revoked.
    Leave {
        machine: MachineId,
        key: String,
    },
}

/// The answer to a [`Knock`]. A server that cannot tell hangs up instead.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Admission {
    Paired {
        machine: MachineId,
        key: String,
        owner: String,
    },
    Welcome,
    /// For good. It is also the answer to [`Knock::Leave`].
    Refused {
        fault: Fault,
    },
}

/// The first message on a stream. The daemon answers any other with [`Word::Refused`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Call {
    /// It lasts as long as the connection. The server sends a [`Standing`] at once and on each
    /// change, and the daemon a [`Word::Heartbeat`] now and then.
    Presence,
    /// See [`crate::work`]. It is opened once the machine is approved and has a project.
    Work,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Standing {
    AwaitingApproval,
    Approved,
    /// Revoked or deleted. The daemon stops its work and exits.
    Ended {
        fault: Fault,
    },
    #[serde(other)]
    Unknown,
}

/// What the daemon says outside the work stream.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Word {
    Heartbeat {
        host: Host,
    },
    Refused {
        fault: Fault,
    },
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use serde_json::Value;

    use super::*;

    type Listing = BTreeMap<String, BTreeSet<String>>;

    /// The names of an object's fields, with those that it flattens, and its tag if it has one.
    fn fields(schema: &Value, all: &BTreeMap<String, Value>, names: &mut BTreeSet<String>) -> Option<String> {
        let referred = schema["$ref"].as_str().and_then(|path| all.get(path.rsplit('/').next()?));
        let parts = referred.into_iter().chain(schema["allOf"].as_array().into_iter().flatten());
        let mut tag = parts.fold(None, |tag, part| fields(part, all, names).or(tag));
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            match field["enum"].as_array().map(Vec::as_slice) {
                Some([Value::String(only)]) => tag = Some(only.clone()),
                _ => drop(names.insert(name.clone())),
            }
        }
        tag
    }

    /// By `Type` or `Type.tag`.
    fn in_the_types() -> Listing {
        let mut schemas = Vec::new();
        Sent::schemas(&mut schemas);
        let all: BTreeMap<_, _> =
            schemas.into_iter().map(|(name, schema)| (name, serde_json::to_value(schema).unwrap())).collect();
        let mut listing = Listing::new();
        for (name, schema) in &all {
            for variant in schema["oneOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice) {
                let mut names = BTreeSet::new();
                match fields(variant, &all, &mut names) {
                    // A variant that stands for those of later releases is read, and never sent.
                    Some(tag) if tag == "unknown" => {}
                    Some(tag) => drop(listing.insert(format!("{name}.{tag}"), names)),
                    None if names.is_empty() => {}
                    None => drop(listing.insert(name.clone(), names)),
                }
            }
        }
        // One that a variant flattens is listed there.
        let flattened = |name: &str| {
            let variants = all.values().filter_map(|schema| schema["oneOf"].as_array()).flatten();
            let mut parts = variants.filter_map(|variant| variant["allOf"].as_array()).flatten();
            parts.any(|part| part["$ref"].as_str().is_some_and(|path| path.ends_with(&format!("/{name}"))))
        };
        listing.retain(|name, _| !flattened(name));
        listing
    }

    fn in_the_docs() -> Listing {
        let page = include_str!("../../docs/paired-security.md");
        let section = page.split("\n## ").find(|section| section.starts_with("What is sent")).unwrap();
        let quoted =
            |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<BTreeSet<_>>();
        let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
        rows.map(|(name, rest)| (name.to_owned(), quoted(rest.split('|').next().unwrap()))).collect()
    }

    #[test]
    fn the_page_for_security_reviewers_lists_exactly_what_can_be_sent() {
        assert_eq!(in_the_docs(), in_the_types(), "bring docs/paired-security.md up to date");
    }
}
