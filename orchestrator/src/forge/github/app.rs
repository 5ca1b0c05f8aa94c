//! A GitHub App: finds its installation, and mints and keeps the installation's tokens.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::anyhow;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use octocrab::{
    auth::{EncodingKey, create_jwt},
    models::AppId,
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Call};
use crate::forge::{
    ForgeError, Trouble,
    rest::{self, Reply},
};

/// A token is replaced with this much of its hour left: git is promised ten minutes.
const MARGIN: SignedDuration = SignedDuration::from_mins(15);
/// For this long, some of GitHub's servers may not have heard of a new token.
const LAG: SignedDuration = SignedDuration::from_secs(15);

pub struct App {
    id: AppId,
    key: EncodingKey,
    organisation: String,
    tokens: Mutex<HashMap<Scope, Token>>,
}

/// What a token can reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    /// All that the installation can. Such a token never leaves this process.
    Account,
    /// The contents of one repository.
    Repository(u64),
}

/// Its times are the wall clock's, which unlike `Instant` goes on while the host is suspended.
struct Token {
    secret: SecretString,
    minted: Timestamp,
    life: SignedDuration,
}

impl Token {
    fn age(&self) -> SignedDuration {
        Timestamp::now().duration_since(self.minted)
    }
}

#[derive(Deserialize)]
pub struct Installation {
    id: u64,
    /// The user or organisation that it is on.
    pub target_id: u64,
    permissions: HashMap<String, Value>,
    pub suspended_at: Option<String>,
}

impl Installation {
    pub fn may_write(&self, permission: &str) -> bool {
        self.permissions.get(permission).is_some_and(|level| level == "write")
    }

    pub fn warning(&self) -> Option<&'static str> {
        (!self.may_write("workflows"))
            .then_some("the App lacks the Workflows permission, so workflow files will be refused")
    }
}

impl App {
    pub fn new(id: u64, pem: &SecretString, organisation: &str) -> anyhow::Result<Self> {
        // A key that has been through an environment file often has its line breaks spelt out.
        let pem = SecretString::from(pem.expose_secret().replace("\\n", "\n"));
        let key = EncodingKey::from_rsa_pem(pem.expose_secret().as_bytes())
            .ok()
            // A public key parses too, and fails only when it is asked to sign.
            .filter(|key| create_jwt(AppId(id), key).is_ok())
            .ok_or_else(|| {
                anyhow!(
                    "BERTH_FORGE_APP_KEY is not an RSA private key in PEM; use the App's .pem file as it is"
                )
            })?;
        Ok(Self { id: AppId(id), key, organisation: organisation.to_owned(), tokens: Mutex::default() })
    }

    pub async fn token(&self, api: &Api, scope: Scope) -> Result<SecretString, ForgeError> {
        if let Some(token) = self.tokens().get(&scope) {
            return Ok(token.secret.clone());
        }
        let token = self.mint(api, scope).await?;
        let secret = token.secret.clone();
        self.tokens().insert(scope, token);
        Ok(secret)
    }

    /// Makes the next call mint a new token.
    pub fn forget(&self, scope: Scope) {
        self.tokens().remove(&scope);
    }

    /// Fails if `reply` may be the fault of the token rather than of the App, and so will pass.
    pub fn excuse(&self, scope: Scope, reply: &Reply) -> Result<(), ForgeError> {
        let new = self.tokens().get(&scope).is_some_and(|token| token.age() < LAG);
        let detail = match (reply.status, scope) {
            // Such a token is kept, because its replacement would be newer still.
            (StatusCode::UNAUTHORIZED, _) | (StatusCode::FORBIDDEN, Scope::Repository(_)) if new => {
                "GitHub does not accept the token that it has just issued yet. Berth tries again."
            }
            (StatusCode::UNAUTHORIZED, _) => {
                self.forget(scope);
                "GitHub no longer accepts the App's token. Berth asks for a new one."
            }
            // A token keeps the permissions that it was minted with, even after more are granted.
            (StatusCode::FORBIDDEN, _) if !new => {
                self.forget(scope);
                return Ok(());
            }
            _ => return Ok(()),
        };
        Err(ForgeError::new(Trouble::Unavailable, detail).after(rest::SETTLING))
    }

    /// Checks the installation's permissions, and gives a warning if one that is optional is missing.
    pub async fn check(&self, api: &Api, actions: bool) -> Result<Option<&'static str>, ForgeError> {
        let installation = self.installation(api).await?;
        // The narrower permission creates repositories, but cannot turn their Actions off.
        if !(actions && installation.may_write("repository_creation")) {
            self.require(&installation, "administration")?;
        }
        self.require(&installation, "contents")?;
        Ok(installation.warning())
    }

    async fn mint(&self, api: &Api, scope: Scope) -> Result<Token, ForgeError> {
        #[derive(Deserialize)]
        struct Minted {
            token: String,
            expires_at: Timestamp,
        }
        // Looked up each time: its id changes when the App is installed again, and so may its rights.
        let installation = self.installation(api).await?;
        let body = match scope {
            Scope::Account => json!({}),
            Scope::Repository(id) => {
                self.require(&installation, "contents")?;
                let mut permissions = json!({ "contents": "write", "metadata": "read" });
                if installation.may_write("workflows") {
                    permissions["workflows"] = "write".into();
                }
                json!({ "repository_ids": [id], "permissions": permissions })
            }
        };
        let route = format!("/app/installations/{}/access_tokens", installation.id);
        let reply = api.send(&self.jwt()?, Call::post(route, body)).await?;
        if reply.status == StatusCode::UNPROCESSABLE_ENTITY && reply.says("repository that does not exist") {
            let detail = "The App cannot reach the repository: it was deleted, is too new, or is not among those \
                          that the App is installed on. Restore it, or give the App access to it.";
            return Err(ForgeError::new(Trouble::Missing, detail));
        }
        let minted: Minted = reply.json("get a token for the App")?;
        let life = reply.until(minted.expires_at).min(Duration::from_secs(60 * 60));
        let life = SignedDuration::try_from(life).unwrap_or_default();
        Ok(Token { secret: minted.token.into(), minted: Timestamp::now(), life })
    }

    async fn installation(&self, api: &Api) -> Result<Installation, ForgeError> {
        let organisation = &self.organisation;
        let reply = api.send(&self.jwt()?, Call::get(format!("/orgs/{organisation}/installation"))).await?;
        if reply.status == StatusCode::NOT_FOUND {
            let detail = format!(
                "The App is not installed on {organisation}. Install it, or check BERTH_FORGE_APP_ID and BERTH_FORGE_ORG."
            );
            return Err(ForgeError::new(Trouble::Forbidden, detail));
        }
        let installation: Installation = reply.json("find the App's installation")?;
        if installation.suspended_at.is_some() {
            let detail = format!(
                "The App is suspended on {organisation}. Unsuspend it in the organisation's settings."
            );
            return Err(ForgeError::new(Trouble::Forbidden, detail));
        }
        Ok(installation)
    }

    fn require(&self, installation: &Installation, permission: &str) -> Result<(), ForgeError> {
        if installation.may_write(permission) {
            return Ok(());
        }
        let detail = format!(
            "The App lacks write access to `{permission}`. Add it to the App, then approve it on {}.",
            self.organisation
        );
        Err(ForgeError::new(Trouble::Forbidden, detail))
    }

    fn jwt(&self) -> Result<SecretString, ForgeError> {
        create_jwt(self.id, &self.key).map(SecretString::from).map_err(|error| {
            ForgeError::new(
                Trouble::Unauthorized,
                format!("The App's key cannot sign ({error}). Replace it."),
            )
        })
    }

    /// The tokens that are still fit to hand out.
    fn tokens(&self) -> MutexGuard<'_, HashMap<Scope, Token>> {
        let mut tokens = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        tokens.retain(|_, token| token.age() + MARGIN < token.life);
        tokens
    }
}
