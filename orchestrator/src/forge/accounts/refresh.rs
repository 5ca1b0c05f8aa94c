//! Keeping a user token of the App alive. Its refresh token works once, so a lease in the store lets
//! one replica at a time use it.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Forges, Outcome, disconnected, refused};
use crate::{
    clock,
    forge::{ForgeError, Trouble, github::OAuth, rest},
    store::{Account, Store, Tokens},
};

/// Twice as long as a request may take.
const LEASE: Duration = Duration::from_secs(30);
/// How long to wait for the lease's holder, whose success ends the present access token.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
/// How long new tokens, which exist nowhere else, are held for a store that is out of reach.
const KEEPING: Duration = Duration::from_secs(60 * 60);
const ROUND: Duration = Duration::from_secs(60 * 60);

impl Forges {
    /// Renews the tokens that no project has used for months. It never returns.
    pub async fn keep_alive(self: Arc<Self>) {
        loop {
            if let Err(error) = self.renew_idle().await {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "cannot renew the tokens of idle forge accounts"
                );
            }
            sleep(ROUND).await;
        }
    }

    async fn renew_idle(&self) -> anyhow::Result<()> {
        for id in self.store.accounts_to_renew(clock::now()).await? {
            if let Err(error) = self.fresh(&id).await? {
                tracing::warn!(account = id, %error, "cannot renew a forge account's token");
            }
        }
        Ok(())
    }

    /// The account, with tokens that can be used.
    pub(super) async fn fresh(&self, id: &str) -> Outcome<(Account, Tokens)> {
        let (deadline, mut tried, mut failure) = (Instant::now() + PATIENCE, false, None);
        loop {
            let account =
                self.store.account(id).await?.context("a project's forge account is not in the store")?;
            let Some(tokens) = account.tokens.clone() else { return Ok(Err(disconnected(&account))) };
            if account.description.revoked {
                return Ok(Err(refused(&account)));
            }
            let now = clock::now();
            let due = tokens.refresh.as_ref().filter(|refresh| refresh.due_at.min(refresh.renew_at) <= now);
            let Some(refresh) = due else { return Ok(Ok((account, tokens))) };
            if tried || Instant::now() >= deadline {
                return Ok(match now < refresh.access_expires_at {
                    true => Ok((account, tokens)),
                    false => Err(failure.unwrap_or_else(busy)),
                });
            }
            let oauth = self.oauth.clone().filter(|oauth| oauth.settings.github.is(&account.description.url));
            let until = clock::after(now, LEASE);
            match oauth {
                None => (tried, failure) = (true, Some(no_app())),
                Some(oauth) if self.store.lease_account(&account, now, until).await? => {
                    // In a task of its own: a caller that is cancelled must not drop the new tokens.
                    let rotation = rotate(oauth, self.store.clone(), account, refresh.token.clone(), until);
                    (tried, failure) = (true, tokio::spawn(rotation).await??.err());
                }
                Some(_) => sleep(POLL).await,
            }
        }
    }
}

async fn rotate(
    oauth: Arc<OAuth>,
    store: Store,
    account: Account,
    token: String,
    lease: Timestamp,
) -> Outcome<()> {
    let id = &account.description.id;
    let tokens = match oauth.refresh(&token).await {
        Ok(tokens) => tokens,
        Err(error) => {
            tracing::warn!(account = id, %error, "cannot refresh a forge account's token");
            store.release_account(&account, lease, error.trouble == Trouble::Unauthorized).await?;
            return Ok(Err(error));
        }
    };
    let deadline = Instant::now() + KEEPING;
    while let Err(error) = store.replace_tokens(&account, &tokens).await {
        if Instant::now() >= deadline {
            return Err(error);
        }
        tracing::warn!(
            account = id,
            error = format!("{error:#}"),
            "cannot store a forge account's new token yet"
        );
        sleep(rest::SETTLING).await;
    }
    Ok(Ok(()))
}

fn busy() -> ForgeError {
    ForgeError::new(Trouble::Unavailable, "The account's token is being renewed. Berth tries again.")
        .after(rest::SETTLING)
}

fn no_app() -> ForgeError {
    let detail = "The account's token has expired, and this server has no App at that GitHub to renew it with. The \
                  operator must set BERTH_FORGE_CLIENT_ID again, or the owner connect the account by a token.";
    ForgeError::new(Trouble::Unauthorized, detail)
}
