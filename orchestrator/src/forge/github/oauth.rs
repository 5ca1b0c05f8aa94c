//! A GitHub App's web flow, and the user tokens that come of it.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::header;
use reqwest::redirect::Policy;
use secrecy::ExposeSecret;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::form_urlencoded::Serializer;

use crate::{
    clock,
    config::WebFlowSettings,
    forge::{
        ForgeError, Trouble,
        excerpt::excerpt,
        rest::{self, Reply},
    },
    store::{Refresh, Tokens},
};

/// A token is replaced with this much of its eight hours left: git is promised ten minutes.
const MARGIN: Duration = Duration::from_secs(30 * 60);
const USUAL_REFRESH_LIFE: u64 = 184 * 24 * 60 * 60;

pub struct OAuth {
    pub settings: WebFlowSettings,
    client: reqwest::Client,
}

/// GitHub answers 200 to a refusal too.
#[derive(Deserialize)]
struct Answer {
    error: Option<String>,
    access_token: Option<String>,
    expires_in: Option<u64>,
    refresh_token: Option<String>,
    refresh_token_expires_in: Option<u64>,
}

impl OAuth {
    pub fn new(settings: WebFlowSettings) -> anyhow::Result<Self> {
        Ok(Self { settings, client: rest::client(Policy::none())? })
    }

    pub fn authorize_url(&self, state: &str, verifier: &str) -> String {
        let query = form(&[
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &self.callback_url()),
            ("state", state),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))),
            ("code_challenge_method", "S256"),
            // Or GitHub would pass a user who has authorised the App before straight through.
            ("prompt", "select_account"),
        ]);
        format!("{}/login/oauth/authorize?{query}", self.settings.github.site())
    }

    pub async fn exchange(&self, code: &str, verifier: &str) -> Result<Tokens, ForgeError> {
        self.ask(&[("code", code), ("code_verifier", verifier), ("redirect_uri", &self.callback_url())]).await
    }

    /// Ends the refresh token and its access token. [`Trouble::Unauthorized`] means that they had ended.
    pub async fn refresh(&self, token: &str) -> Result<Tokens, ForgeError> {
        self.ask(&[("grant_type", "refresh_token"), ("refresh_token", token)]).await
    }

    fn callback_url(&self) -> String {
        format!("{}/v1/forge/callback", self.settings.public_url.as_str().trim_end_matches('/'))
    }

    async fn ask(&self, grant: &[(&str, &str)]) -> Result<Tokens, ForgeError> {
        let WebFlowSettings { github, client_id, client_secret, .. } = &self.settings;
        let client = [("client_id", client_id.as_str()), ("client_secret", client_secret.expose_secret())];
        let (site, now) = (github.site(), clock::now());
        let request = self
            .client
            .post(format!("{site}/login/oauth/access_token"))
            .header(header::USER_AGENT, rest::USER_AGENT)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form(&[&client[..], grant].concat()));
        let response = request.send().await.map_err(|error| rest::unanswered(&site, &error))?;
        let answer: Answer =
            (Reply::read(&site, response, client_secret).await?.json("get the user's token"))
                .map_err(|error| ForgeError { trouble: Trouble::Unavailable, ..error })?;
        let Some(access) = answer.access_token else {
            return Err(refusal(&answer.error.unwrap_or_default()));
        };
        let refresh = answer.refresh_token.zip(answer.expires_in).map(|(token, seconds)| {
            let life = Duration::from_secs(seconds);
            let refresh_life =
                Duration::from_secs(answer.refresh_token_expires_in.unwrap_or(USUAL_REFRESH_LIFE));
            Refresh {
                token,
                access_expires_at: clock::after(now, life),
                due_at: clock::after(now, life - MARGIN.min(life / 2)),
                renew_at: clock::after(now, refresh_life / 2),
            }
        });
        Ok(Tokens { access, refresh })
    }
}

fn form(pairs: &[(&str, &str)]) -> String {
    Serializer::new(String::new()).extend_pairs(pairs).finish()
}

fn refusal(code: &str) -> ForgeError {
    let (trouble, remedy) = match code {
        "bad_verification_code" | "bad_refresh_token" => (Trouble::Unauthorized, "Authorise the App again."),
        "unverified_user_email" => (Trouble::Forbidden, "Verify the user's email address on GitHub."),
        "incorrect_client_credentials" => (
            Trouble::Forbidden,
            "The operator must correct BERTH_FORGE_CLIENT_ID or BERTH_FORGE_CLIENT_SECRET.",
        ),
        "redirect_uri_mismatch" => {
            (Trouble::Forbidden, "The operator must make BERTH_PUBLIC_URL and the App's callback URL agree.")
        }
        _ => (Trouble::Unavailable, "Try again."),
    };
    ForgeError::new(trouble, format!("GitHub gave no token for the user ({}). {remedy}", excerpt(code)))
}
