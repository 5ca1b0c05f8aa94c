//! The credentials that are connected to a project.

use std::collections::{BTreeMap, BTreeSet};

use berth_protocol::tunnel::MIN_SECRET_BYTES;
use serde::{Deserialize, Serialize};

/// How many replaced or removed values stay masked. The oldest goes first.
const MOST_FORMER: usize = 64;

/// Values by name.
pub type Variables = BTreeMap<String, String>;

/// Stored as part of the project's encrypted spec.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    connected: BTreeMap<String, Connected>,
    /// A process that was started with one of these may still write it down.
    former: Vec<String>,
    /// The owner's, which are stored apart. The store fills them in whenever it reads a project.
    #[serde(skip)]
    pub inherited: Variables,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Connected {
    value: String,
    persist: bool,
}

impl Credentials {
    pub fn connect(&mut self, name: &str, value: String, persist: bool) {
        self.disconnect(name);
        self.former.retain(|former| *former != value);
        self.connected.insert(name.to_owned(), Connected { value, persist });
    }

    /// Says whether there was such a credential.
    pub fn disconnect(&mut self, name: &str) -> bool {
        let Some(Connected { value, .. }) = self.connected.remove(name) else { return false };
        self.keep_masking(&value);
        true
    }

    /// For a value that has been replaced or removed.
    pub fn keep_masking(&mut self, value: &str) {
        self.former.retain(|former| former != value);
        self.former.push(value.to_owned());
        self.former.drain(..self.former.len().saturating_sub(MOST_FORMER));
    }

    /// What is left of them after a close.
    pub fn persisting(&self) -> Self {
        let mut connected = self.connected.clone();
        connected.retain(|_, credential| credential.persist);
        Self { connected, former: Vec::new(), inherited: self.inherited.clone() }
    }

    /// Each name, and whether it persists.
    pub fn names(&self) -> impl Iterator<Item = (&str, bool)> {
        self.connected.iter().map(|(name, credential)| (name.as_str(), credential.persist))
    }

    pub fn variables(&self) -> Variables {
        self.connected.iter().map(|(name, credential)| (name.clone(), credential.value.clone())).collect()
    }

    /// What is masked in saved files, and refused in an agent's push.
    pub fn secrets(&self) -> Vec<String> {
        let values = self.connected.values().map(|credential| &credential.value).chain(&self.former);
        // An owner's that is overridden may be in a process that started before it was.
        let values = values.chain(self.inherited.values());
        // A value that was pasted with a newline is written down without it.
        let secrets: BTreeSet<_> = values.map(|value| value.trim()).collect();
        secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).map(str::to_owned).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_value_stays_secret_until_the_close() {
        let mut credentials = Credentials::default();
        credentials.connect("KEY", "the-first-long-value\n".into(), true);
        credentials.connect("KEY", "the-second-long-value".into(), true);
        credentials.connect("PIN", "1234".into(), false);
        assert_eq!(credentials.secrets(), ["the-first-long-value", "the-second-long-value"]);
        let closed = credentials.persisting();
        assert_eq!(closed.secrets(), ["the-second-long-value"]);
        assert!(closed.names().eq([("KEY", true)]));
    }
}
