//! Who is calling: a user's token, the App with a JWT, or one of its installation tokens.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::Value;

use super::{APP_ID, Rules, account::Account, oauth::Person};

static APP_KEY: LazyLock<KeyPair> =
    LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).expect("an RSA key"));

pub enum Caller {
    /// The test itself.
    Owner,
    User,
    Person(Person),
    App,
    Installation(AppToken),
}

#[derive(Clone)]
pub struct AppToken {
    /// Fixed when it is minted: it does not reach a repository that is made later.
    pub repositories: Vec<u64>,
    /// What it may write.
    pub permissions: Vec<String>,
    pub minted: Instant,
    pub life: Duration,
}

impl Caller {
    /// `permission` is named as for an App.
    pub fn may_write(&self, rules: &Rules, permission: &str) -> bool {
        match self {
            Self::Owner => true,
            Self::User => {
                rules.scopes.contains(if permission == "workflows" { &"workflow" } else { &"repo" })
            }
            Self::Person(person) => !person.through_app || rules.app_permissions.contains(&permission),
            Self::App => false,
            Self::Installation(token) => token.permissions.iter().any(|held| held == permission),
        }
    }
}

/// The token in an `Authorization` header.
pub fn token(header: &str) -> Option<String> {
    match header.split_once(' ')? {
        ("Bearer" | "token", token) => Some(token.to_owned()),
        ("Basic", encoded) => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            let (user, token) = pair.split_once(':')?;
            (user == "x-access-token" || !token.starts_with("ghs_")).then(|| token.to_owned())
        }
        _ => None,
    }
}

/// The error is the message of a 401.
pub fn identify(account: &Account, token: Option<&str>) -> Result<Caller, &'static str> {
    let token = token.ok_or("Requires authentication")?;
    let rules = &account.rules;
    if token == account.owner_token {
        return Ok(Caller::Owner);
    }
    if token == account.personal_token && !rules.token_revoked {
        return Ok(Caller::User);
    }
    if let Some(issued) = account.people.tokens.get(token)
        && issued.expires.is_none_or(|end| Instant::now() < end)
    {
        return Ok(Caller::Person(issued.person.clone()));
    }
    if let Some(minted) = account.app_tokens.get(token)
        && (rules.app_token_lag..minted.life).contains(&minted.minted.elapsed())
        && rules.app_installed
    {
        return Ok(Caller::Installation(minted.clone()));
    }
    if token.starts_with("eyJ") {
        check_jwt(token, rules).map(|()| Caller::App)
    } else {
        Err("Bad credentials")
    }
}

fn check_jwt(jwt: &str, rules: &Rules) -> Result<(), &'static str> {
    let claims = verified_claims(jwt).ok_or("A JSON web token could not be decoded")?;
    let now = (jiff::Timestamp::now() - rules.clock_behind).as_second();
    if claims["iss"].to_string().trim_matches('"') != APP_ID.to_string() {
        return Err("A JSON web token could not be decoded");
    }
    match (claims["iat"].as_i64(), claims["exp"].as_i64()) {
        (_, Some(expires)) if expires > now + 600 => {
            Err("'Expiration time' claim ('exp') is too far in the future")
        }
        (Some(issued), Some(expires)) if issued <= now && now < expires => Ok(()),
        _ => Err("Bad credentials"),
    }
}

/// Uses no JWT library, so that it cannot share a mistake with the client's.
fn verified_claims(jwt: &str) -> Option<Value> {
    let json = |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
    let (signed, signature) = jwt.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, APP_KEY.public_key())
        .verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?)
        .ok()?;
    (json(header)?["alg"] == "RS256").then(|| json(claims))?
}

/// In PKCS #1, the form in which GitHub hands keys out.
pub fn app_key_pem() -> String {
    /// What PKCS #8 puts before the PKCS #1 form of a key of this size.
    const WRAPPING: usize = 26;
    let pkcs8 = APP_KEY.as_der().expect("the key can be exported");
    let lines: Vec<_> =
        pkcs8.as_ref()[WRAPPING..].chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----\n", lines.join("\n"))
}

/// In the long form, of some 520 characters that include `.`, `-` and `_`.
pub fn new_app_token() -> String {
    format!("ghs_{APP_ID}_{}.{}-{}.{}", random_text(36), random_text(200), random_text(180), random_text(86))
}

pub fn random_text(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}
