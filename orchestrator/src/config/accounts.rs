//! The settings for owners' own accounts on forges.

use anyhow::{Context, bail};
use berth_protocol::api::ForgeKind;
use secrecy::SecretString;
use url::{Origin, Url};

use super::{ForgeSettings, parse, sources::Sources, table};
use crate::forge::Address;

#[derive(Debug, Clone)]
pub struct AccountSettings {
    /// Owners without an account of their own use the operator's forge.
    pub shared: bool,
    /// The forges that owners may connect, the operator's own first.
    pub allowed: Vec<Address>,
    /// Leave Actions on in new repositories.
    pub actions: bool,
    pub web_flow: Option<WebFlowSettings>,
}

#[derive(Debug, Clone)]
pub struct WebFlowSettings {
    /// Where the App is registered.
    pub github: Address,
    pub client_id: String,
    pub client_secret: SecretString,
    /// The API as browsers reach it.
    pub public_url: Url,
    /// Where a browser may be sent at the end.
    pub return_origins: Vec<Origin>,
}

impl Sources {
    pub(super) fn accounts(&self, forge: &ForgeSettings) -> anyhow::Result<AccountSettings> {
        let own = match forge {
            ForgeSettings::Local(_) => None,
            ForgeSettings::GitHub(github) => Some(Address::new(ForgeKind::GitHub, &github.url)),
            ForgeSettings::Gitea(gitea) => Some(Address::new(ForgeKind::Gitea, &gitea.url)),
        };
        let mut allowed = Vec::from_iter(own);
        for address in self.get(table::OWNER_FORGES, addresses)?.unwrap_or_default() {
            if !allowed.contains(&address) {
                allowed.push(address);
            }
        }
        let shared = self.get(table::FORGE_SHARED, parse::boolean)? == Some(true);
        if !shared && allowed.is_empty() {
            bail!(
                "BERTH_FORGE_SHARED is false, and there is no forge that an owner could connect; \
                 set BERTH_OWNER_FORGES, such as to github=https://api.github.com"
            );
        }
        let actions = self.get(table::FORGE_ACTIONS, parse::boolean)? == Some(true);
        Ok(AccountSettings { shared, web_flow: self.web_flow(&allowed)?, allowed, actions })
    }

    fn web_flow(&self, allowed: &[Address]) -> anyhow::Result<Option<WebFlowSettings>> {
        let public_url = self.get(table::PUBLIC_URL, parse::http_url)?;
        let id = self.get(table::FORGE_CLIENT_ID, client_id)?;
        let (client_id, client_secret) = match (id, self.secret(table::FORGE_CLIENT_SECRET, parse::token)?) {
            (Some(id), Some(secret)) => (id, secret),
            (None, None) => return Ok(None),
            _ => bail!("the App's web flow needs both BERTH_FORGE_CLIENT_ID and BERTH_FORGE_CLIENT_SECRET"),
        };
        let public_url = public_url.context(
            "the App's web flow needs BERTH_PUBLIC_URL, the address at which browsers reach the API",
        )?;
        let github = allowed.iter().find(|address| address.kind == ForgeKind::GitHub).cloned().context(
            "the App's web flow needs a GitHub; set BERTH_FORGE to github, or BERTH_OWNER_FORGES to \
             github=https://api.github.com",
        )?;
        // `*` is no URL, and so does not count.
        let listed = self.get(table::CORS_ORIGINS, |text| {
            Ok(text.split(',').filter_map(|origin| Url::parse(origin.trim()).ok()).collect::<Vec<_>>())
        })?;
        let return_origins = listed.iter().flatten().chain([&public_url]).map(Url::origin).collect();
        Ok(Some(WebFlowSettings { github, client_id, client_secret, public_url, return_origins }))
    }
}

fn addresses(text: &str) -> Result<Vec<Address>, String> {
    let address = |entry: &str| {
        let (kind, url) = entry
            .split_once('=')
            .ok_or("write it like github=https://api.github.com,gitea=https://git.example.com")?;
        let kinds =
            [("github", ForgeKind::GitHub), ("gitea", ForgeKind::Gitea), ("forgejo", ForgeKind::Gitea)];
        let url = parse::http_url(url.trim())?;
        if matches!(url.host_str(), Some("github.com" | "www.github.com")) {
            return Err("give the API's address, which for github.com is https://api.github.com".to_owned());
        }
        Ok(Address::new(parse::choice(kind.trim(), &kinds)?, &url))
    };
    text.split(',').filter(|entry| !entry.trim().is_empty()).map(address).collect()
}

fn client_id(text: &str) -> Result<String, String> {
    match text.len() <= 100 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    {
        true => Ok(text.to_owned()),
        false => Err("it is not a Client ID; copy that from the App's page".to_owned()),
    }
}
