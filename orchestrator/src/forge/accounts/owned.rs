//! An owner's account as a [`Forge`]: held to the address that the operator allowed, and with errors
//! worded for the owner.

use async_trait::async_trait;
use berth_protocol::api::ForgeKind;

use crate::{
    config::{GitHubAuth, GitHubForge, GiteaForge},
    forge::{
        Address, Credential, Forge, ForgeError, Repository, Trouble, excerpt::excerpt, gitea::Gitea,
        github::GitHub,
    },
    store::{Account, Tokens},
};

/// A client with one user's token. It is never given the App's key, so it can mint no other.
pub enum Client {
    GitHub(Box<GitHub>),
    Gitea(Box<Gitea>),
}

impl Client {
    pub fn new(
        address: &Address,
        token: &str,
        organisation: Option<&str>,
        actions: bool,
    ) -> anyhow::Result<Self> {
        let (url, token, organisation) = (address.url.clone(), token.into(), organisation.map(str::to_owned));
        Ok(match address.kind {
            ForgeKind::GitHub => {
                let auth = GitHubAuth::Token(token);
                Self::GitHub(GitHub::new(&GitHubForge { url, auth, organisation, actions })?.into())
            }
            _ => Self::Gitea(Gitea::new(&GiteaForge { url, token, organisation, actions })?.into()),
        })
    }
}

pub struct Owned {
    forge: Box<dyn Forge>,
    address: Address,
    /// What to say when the forge does not accept the token.
    refused: ForgeError,
}

impl Owned {
    pub fn new(address: &Address, account: &Account, tokens: &Tokens, actions: bool) -> anyhow::Result<Self> {
        let organisation = account.description.organisation.as_deref();
        let forge: Box<dyn Forge> = match Client::new(address, &tokens.access, organisation, actions)? {
            Client::GitHub(github) => github,
            Client::Gitea(gitea) => gitea,
        };
        Ok(Self { forge, address: address.clone(), refused: super::refused(account) })
    }

    fn confine(&self, repository: &Repository) -> Result<(), ForgeError> {
        if self.address.hosts(&repository.clone_url) {
            return Ok(());
        }
        let detail = format!(
            "The forge's clone URL ({}) is not at {}, which is all that the operator has allowed. The operator \
             must list the forge by the address that it has for itself (ROOT_URL in Gitea).",
            excerpt(&repository.clone_url),
            self.address.site()
        );
        Err(ForgeError::new(Trouble::Forbidden, detail))
    }

    fn vetted(&self, outcome: Result<Repository, ForgeError>) -> Result<Repository, ForgeError> {
        let repository = outcome.map_err(|error| match error.trouble {
            Trouble::Unauthorized => self.refused.clone(),
            _ => for_owners(error),
        })?;
        self.confine(&repository).map(|()| repository)
    }
}

#[async_trait]
impl Forge for Owned {
    async fn create(&self, name: &str, marker: &str) -> Result<Repository, ForgeError> {
        self.vetted(self.forge.create(name, marker).await)
    }

    async fn find(&self, full_name: &str) -> Result<Repository, ForgeError> {
        self.vetted(self.forge.find(full_name).await)
    }

    async fn inspect(&self, known: &Repository) -> Result<Repository, ForgeError> {
        self.vetted(self.forge.inspect(known).await)
    }

    async fn credential(&self, repository: &Repository) -> Result<Option<Credential>, ForgeError> {
        self.confine(repository)?;
        self.forge.credential(repository).await
    }

    async fn check(&self) -> Result<String, ForgeError> {
        self.forge.check().await.map_err(for_owners)
    }
}

/// The forges name the operator's settings, which have no part in an owner's account.
pub fn for_owners(error: ForgeError) -> ForgeError {
    let detail = error
        .detail
        .replace("BERTH_FORGE_ORG", "`organisation`")
        .replace("BERTH_FORGE_URL", "the account's `url`");
    ForgeError { detail, ..error }
}
