//! Where repositories live. A forge makes and describes them; pushing is git's work, not its own.

mod accounts;
mod address;
mod excerpt;
mod gitea;
mod github;
mod hold;
mod local;
pub mod refusal;
mod rest;
mod token;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use berth_protocol::api::ForgeRate;
use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

pub(crate) use self::rest::is_segment;
pub use self::{accounts::Forges, address::Address, token::Token};
use crate::config::ForgeSettings;

/// The forge that `settings` describe. Nothing is sent: [`Forge::check`] tries the credential.
/// Call it within the Tokio runtime that will use the forge.
pub fn connect(settings: &ForgeSettings) -> anyhow::Result<Arc<dyn Forge>> {
    Ok(match settings {
        ForgeSettings::Local(root) => Arc::new(local::Local::new(root)?),
        ForgeSettings::GitHub(settings) => Arc::new(github::GitHub::new(settings)?),
        ForgeSettings::Gitea(settings) => Arc::new(gitea::Gitea::new(settings)?),
    })
}

/// A host of git repositories. No call sleeps or retries: each fails quickly, and says when to
/// come back. None deletes a repository.
#[async_trait]
pub trait Forge: Send + Sync {
    /// Creates an empty private repository, marked as this project's. Calling it again, also after
    /// a lost reply, gives the same one; a repository that lacks the marker is never adopted.
    ///
    /// `name` is 1 to 100 of `a-z0-9-`. `marker` is one line of at most 200 ASCII characters.
    async fn create(&self, name: &str, marker: &str) -> Result<Repository, ForgeError>;

    /// Someone's existing repository, by the name that it has now.
    async fn find(&self, full_name: &str) -> Result<Repository, ForgeError>;

    /// The repository as it is now, followed by its id through a rename. Another one that has
    /// taken its name is [`Trouble::Missing`].
    async fn inspect(&self, known: &Repository) -> Result<Repository, ForgeError>;

    /// What git needs to fetch from and push to the repository for the next ten minutes.
    async fn credential(&self, repository: &Repository) -> Result<Option<Credential>, ForgeError>;

    /// Checks, changing nothing, that repositories can be created, and says where they would go.
    async fn check(&self) -> Result<String, ForgeError>;

    /// What its latest reply to this process said of its rate limit. Nothing is sent.
    fn budget(&self) -> Option<Budget> {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    pub rate: ForgeRate,
    pub heard_at: Timestamp,
}

/// A repository as the forge describes it. The store keeps it as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    /// The forge's own id, which a rename does not change.
    pub id: String,
    pub full_name: String,
    pub url: String,
    /// `https://`, `http://` or `file://`, with no credential in it.
    pub clone_url: String,
    pub private: bool,
    pub archived: bool,
}

/// For HTTP Basic authentication.
#[derive(Debug, Clone)]
pub struct Credential {
    pub user: String,
    pub password: SecretString,
}

/// Why a forge did not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct ForgeError {
    pub trouble: Trouble,
    /// The cause and the remedy, for the project's owner. It holds no secret.
    pub detail: String,
    /// How long the forge wants to be left alone.
    pub retry_after: Option<Duration>,
    /// The files that the forge named.
    pub paths: Vec<String>,
}

impl ForgeError {
    fn not_found(full_name: &str) -> Self {
        let detail = format!(
            "The forge has no repository {full_name} that Berth's credential can see. Check the name, and give Berth access."
        );
        Self::new(Trouble::Missing, detail)
    }

    pub fn new(trouble: Trouble, detail: impl Into<String>) -> Self {
        Self { trouble, detail: detail.into(), retry_after: None, paths: Vec::new() }
    }

    fn after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    fn name_taken(name: &str) -> Self {
        let detail =
            format!("The name {name} belongs to a repository that is not this project's. Rename that one.");
        Self::new(Trouble::NameTaken, detail)
    }

    fn missing(known: &Repository) -> Self {
        let detail = match known.clone_url.starts_with("file:") {
            true => {
                format!(
                    "The repository at {} was deleted, moved or replaced. Put it back, or move the project to a new one.",
                    known.clone_url
                )
            }
            false => format!(
                "The repository {} was deleted or replaced, or is out of the credential's reach. Restore it, or \
                 the credential's access to it, or move the project to a new one.",
                known.full_name
            ),
        };
        Self::new(Trouble::Missing, detail)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// No answer, a time-out, a server error or an answer that makes no sense.
    Unavailable,
    /// A rate limit, or the throttle on creating repositories.
    RateLimited,
    /// The credential is wrong, expired or revoked.
    Unauthorized,
    /// The credential lacks a permission.
    Forbidden,
    /// The name belongs to a repository that is not this project's.
    NameTaken,
    /// Deleted, replaced, out of the credential's reach, or too new to be seen.
    Missing,
    Public,
    Archived,
    /// A push was refused because of the branch that it would move.
    Protected,
    /// A push was refused because of what is in it: a secret, a workflow, a huge or malformed object.
    ContentRefused,
    /// The owner's account that has the repository is disconnected, or its forge no longer allowed.
    Disconnected,
    /// The owner has no account for a new repository, and the operator's will not do.
    NotConnected,
}

impl Trouble {
    /// The stable `code` that the API shows.
    pub fn code(self) -> &'static str {
        match self {
            Self::Unavailable => "forge_unavailable",
            Self::RateLimited => "forge_rate_limited",
            Self::Unauthorized => "forge_unauthorized",
            Self::Forbidden => "forge_forbidden",
            Self::NameTaken => "repository_name_taken",
            Self::Missing => "repository_missing",
            Self::Public => "repository_public",
            Self::Archived => "repository_archived",
            Self::Protected => "branch_protected",
            Self::ContentRefused => "content_refused",
            Self::Disconnected => "forge_disconnected",
            Self::NotConnected => "forge_not_connected",
        }
    }
}

/// Holds [`Forge::create`]'s caller to its terms. GitHub would silently alter any other name.
fn check_request(name: &str, marker: &str) -> Result<(), ForgeError> {
    let name_fits = (1..=100).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let marker_fits = marker.len() <= 200
        && !marker.trim().is_empty()
        && marker.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if name_fits && marker_fits {
        return Ok(());
    }
    let detail = "A repository needs a name of 1 to 100 of a-z, 0-9 and '-', and a marker of 1 to 200 ASCII characters.";
    Err(ForgeError::new(Trouble::Forbidden, detail))
}

/// Compares word by word, because a forge may tidy a description's spaces.
fn is_marker(description: &str, marker: &str) -> bool {
    description.split_whitespace().eq(marker.split_whitespace())
}
