//! A personal access token, which follows its file so that replacing it needs no restart.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use secrecy::{ExposeSecret, SecretString};

use super::rest;

const LARGEST_FILE: u64 = 64 << 10;

/// A token as the operator gave it.
#[derive(Debug, Clone)]
pub struct Token {
    pub secret: SecretString,
    /// Where it was read from.
    pub file: Option<PathBuf>,
}

impl<T: Into<SecretString>> From<T> for Token {
    fn from(secret: T) -> Self {
        Self { secret: secret.into(), file: None }
    }
}

impl ExposeSecret<str> for Token {
    fn expose_secret(&self) -> &str {
        self.secret.expose_secret()
    }
}

/// A token in use.
pub(super) struct Followed {
    last: Mutex<SecretString>,
    file: Option<PathBuf>,
}

impl Followed {
    pub fn new(token: &Token) -> anyhow::Result<Self> {
        Ok(Self { last: Mutex::new(rest::token(&token.secret)?), file: token.file.clone() })
    }

    /// A file that is missing or malformed may be halfway through its replacement, so the last token stands.
    pub async fn current(&self) -> SecretString {
        let read = self.read().await;
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(token) = read {
            *last = token;
        }
        last.clone()
    }

    async fn read(&self) -> Option<SecretString> {
        let file = self.file.as_ref()?;
        // A pipe can be read only once.
        tokio::fs::metadata(file)
            .await
            .ok()
            .filter(|found| found.is_file() && found.len() <= LARGEST_FILE)?;
        let text = SecretString::from(tokio::fs::read_to_string(file).await.ok()?);
        rest::token(&text.expose_secret().trim_start_matches('\u{feff}').into()).ok()
    }
}
