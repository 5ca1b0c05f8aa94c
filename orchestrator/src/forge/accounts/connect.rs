//! Connecting an owner's account: checking its token, and keeping it.

use berth_protocol::api::ForgeAccount;
use sha2::{Digest, Sha256};

use super::{
    Forges, Outcome,
    owned::{Client, for_owners},
};
use crate::{
    clock,
    forge::{Address, ForgeError, Trouble},
    store::{MOST_ACCOUNTS, Tokens},
};

/// An account that is to be connected.
pub(super) struct Candidate<'a> {
    pub address: &'a Address,
    pub organisation: Option<&'a str>,
    pub tokens: Tokens,
    pub web_flow: bool,
}

impl Forges {
    /// `address` is one of [`Self::allowed`].
    pub async fn connect(
        &self,
        owner: &str,
        address: &Address,
        token: &str,
        organisation: Option<&str>,
    ) -> Outcome<()> {
        let tokens = Tokens { access: token.to_owned(), refresh: None };
        self.admit(owner, Candidate { address, organisation, tokens, web_flow: false }).await
    }

    pub(super) async fn admit(&self, owner: &str, candidate: Candidate<'_>) -> Outcome<()> {
        let Candidate { address, organisation, tokens, web_flow } = candidate;
        let identified = match Client::new(address, &tokens.access, organisation, self.settings.actions)? {
            Client::GitHub(github) => github.identify(web_flow).await,
            Client::Gitea(gitea) => gitea.identify().await,
        };
        let identity = match identified {
            Ok(identity) => identity,
            Err(error) => {
                let detail = error.detail.replace("Berth tries again", "Try again");
                let detail = detail.replace("Berth waits and tries again", "Try again later");
                return Ok(Err(for_owners(ForgeError { detail, ..error })));
            }
        };
        // By the forge's id, which a rename keeps and whoever takes the old name does not get.
        let hash = Sha256::digest(format!("{owner} {} {}", address.base(), identity.id));
        let account = ForgeAccount {
            id: format!("acc_{}", hex::encode(&hash[..16])),
            kind: address.kind,
            url: address.base().to_owned(),
            login: identity.login,
            organisation: organisation.map(str::to_owned),
            web_flow,
            revoked: false,
            warning: identity.warning.map(str::to_owned),
            connected_at: clock::now(),
        };
        if !self.store.connect_account(owner, &account, &tokens).await? {
            let detail = format!(
                "The owner has {MOST_ACCOUNTS} accounts connected, which is the limit. Disconnect one with DELETE \
                 {}?account=ID.",
                super::route(owner)
            );
            return Ok(Err(ForgeError::new(Trouble::Forbidden, detail)));
        }
        tracing::info!(owner, account = account.id, "forge account connected");
        self.retry_now(&account.id).await.map(Ok)
    }

    /// Ends the pauses that the account's projects have earned with its earlier token.
    async fn retry_now(&self, account: &str) -> anyhow::Result<()> {
        for id in self.store.troubled_projects(account).await? {
            let Some(project) = self.store.project(&id).await? else { continue };
            let Some(mut trouble) = project.saves.trouble.clone() else { continue };
            trouble.fault.retry_at = Some(clock::now());
            self.store.record_trouble(&project, Some(&trouble)).await?;
            self.signals.changed(&id);
        }
        Ok(())
    }
}
