//! Connecting an account through the GitHub App: authorise, come back, confirm.
//!
//! The callback connects nothing. Anyone can be lured to another owner's `authorize_url`, so the browser
//! carries a confirmation to a page that the operator trusts, which redeems it for its signed-in owner.

use std::time::Duration;

use berth_protocol::api::ForgeAuthorization;
use sha2::{Digest, Sha256};
use url::{Origin, Url};

use super::{Forges, Outcome, connect::Candidate};
use crate::{clock, random, store::Authorization};

/// For each of the two steps. GitHub's code lasts as long.
const LIFE: Duration = Duration::from_secs(10 * 60);

impl Forges {
    /// Where a browser may be sent at the end. `None` if there is no web flow.
    pub fn return_origins(&self) -> Option<&[Origin]> {
        self.oauth.as_ref().map(|oauth| &oauth.settings.return_origins[..])
    }

    /// `return_url` is at one of [`Self::return_origins`].
    pub async fn authorize(
        &self,
        owner: &str,
        return_url: &Url,
        organisation: Option<String>,
    ) -> anyhow::Result<ForgeAuthorization> {
        let Some(oauth) = &self.oauth else { anyhow::bail!("there is no web flow") };
        let (state, verifier, now) = (random::hex::<32>(), random::hex::<32>(), clock::now());
        let (authorize_url, expires_at) = (oauth.authorize_url(&state, &verifier), clock::after(now, LIFE));
        let (owner, return_url) = (owner.to_owned(), return_url.to_string());
        let authorization = Authorization { owner, return_url, organisation, verifier, code: None };
        self.store.add_authorization(&ticket("state", &state), &authorization, now, expires_at).await?;
        Ok(ForgeAuthorization { authorize_url, expires_at })
    }

    /// Takes GitHub's code or its error, and says where the browser goes next. `None` if the state is
    /// unknown, used or expired.
    pub async fn come_back(&self, state: &str, code: Result<String, &str>) -> anyhow::Result<Option<Url>> {
        let now = clock::now();
        let Some(authorization) = self.store.take_authorization(&ticket("state", state), now).await? else {
            return Ok(None);
        };
        let mut next = Url::parse(&authorization.return_url)?;
        let (name, value) = match code {
            Ok(code) => {
                let (confirmation, answered) =
                    (random::hex::<32>(), Authorization { code: Some(code), ..authorization });
                let ticket = ticket("confirmation", &confirmation);
                self.store.add_authorization(&ticket, &answered, now, clock::after(now, LIFE)).await?;
                ("berth_confirmation", confirmation)
            }
            Err(error) => ("berth_error", error.to_owned()),
        };
        next.query_pairs_mut().append_pair(name, &value);
        Ok(Some(next))
    }

    /// Connects the account, and says whether the confirmation was the owner's and still good.
    pub async fn confirm(&self, owner: &str, confirmation: &str) -> Outcome<bool> {
        let taken =
            self.store.take_authorization(&ticket("confirmation", confirmation), clock::now()).await?;
        let (Some(oauth), Some(Authorization { organisation, verifier, code: Some(code), .. })) =
            (&self.oauth, taken.filter(|authorization| authorization.owner == owner))
        else {
            return Ok(Ok(false));
        };
        let tokens = match oauth.exchange(&code, &verifier).await {
            Ok(tokens) => tokens,
            Err(error) => return Ok(Err(error)),
        };
        let (address, organisation) = (&oauth.settings.github, organisation.as_deref());
        Ok(self
            .admit(owner, Candidate { address, organisation, tokens, web_flow: true })
            .await?
            .map(|()| true))
    }
}

/// The purpose keeps a state, which whoever began the flow knows, from serving as a confirmation.
fn ticket(purpose: &str, secret: &str) -> String {
    hex::encode(Sha256::digest(format!("{purpose} {secret}")))
}
