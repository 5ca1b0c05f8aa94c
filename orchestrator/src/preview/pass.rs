//! What lets a browser into a private preview: a ticket in its link, and then a cookie.
//!
//! Each is signed for one preview and one key or token, so any replica can check it and none is stored.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use http::HeaderValue;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

pub const TICKET_LIFE: Duration = Duration::from_secs(300);
pub const TICKET_PARAMETER: &str = "berth_ticket";
/// The first works in another site's frame. The second is for the clients that take no `Secure`
/// cookie from `http://*.localhost`, such as curl.
pub const COOKIES: [&str; 2] = ["__Host-berth-preview", "berth-preview"];
const PREFIX: &str = "berth_pv_";

pub struct Passes(Hmac<Sha256>);

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Ticket,
    Cookie,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pass {
    /// The id of the key or token that asked for the link. The operator has none.
    pub key: Option<String>,
    pub expires_at: Timestamp,
}

impl Passes {
    /// The operator's key is in no database, so a copy of the store cannot sign. The store's secret
    /// keeps a pass from being a way to guess that key.
    pub fn new(store_secret: &[u8], operator_key: &SecretString) -> anyhow::Result<Self> {
        let derived = Hmac::<Sha256>::new_from_slice(store_secret)?
            .chain_update("berth previews\n")
            .chain_update(operator_key.expose_secret());
        Ok(Self(Hmac::new_from_slice(&derived.finalize().into_bytes())?))
    }

    pub fn issue(&self, kind: Kind, label: &str, pass: &Pass) -> String {
        let claim = format!("{}-{}", pass.key.as_deref().unwrap_or(""), pass.expires_at.as_millisecond());
        format!("{PREFIX}{}-{claim}", hex::encode(self.sign(kind, label, &claim).finalize().into_bytes()))
    }

    /// `None` unless this installation issued it, as that kind and for that preview. It may have expired.
    pub fn check(&self, kind: Kind, label: &str, text: &str) -> Option<Pass> {
        let (signature, claim) = text.strip_prefix(PREFIX)?.split_once('-')?;
        self.sign(kind, label, claim).verify_slice(&hex::decode(signature).ok()?).ok()?;
        let (key, time) = claim.rsplit_once('-')?;
        let expires_at = Timestamp::from_millisecond(time.parse().ok()?).ok()?;
        Some(Pass { key: (!key.is_empty()).then(|| key.to_owned()), expires_at })
    }

    fn sign(&self, kind: Kind, label: &str, claim: &str) -> Hmac<Sha256> {
        self.0.clone().chain_update([kind as u8]).chain_update(format!("{label}\n{claim}"))
    }
}

/// The `Set-Cookie` headers that hand over a pass.
pub fn set_cookies(pass: &str, life: Duration, secure: bool) -> Vec<HeaderValue> {
    let seconds = life.as_secs() + 1;
    let cookies = COOKIES.into_iter().zip(["Secure; SameSite=None; Partitioned", "SameSite=Lax"]);
    cookies
        .take(if secure { 1 } else { 2 })
        .map(|(name, reach)| format!("{name}={pass}; Path=/; Max-Age={seconds}; HttpOnly; {reach}"))
        .filter_map(|cookie| cookie.try_into().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_counts_only_unchanged_for_its_preview_kind_and_installation() {
        let passes = Passes::new(b"store", &"operator".into()).unwrap();
        let pass = Pass { key: Some("tok_01".into()), expires_at: Timestamp::from_second(1000).unwrap() };
        let text = passes.issue(Kind::Ticket, "a", &pass);
        assert_eq!(passes.check(Kind::Ticket, "a", &text), Some(pass));
        assert_eq!(passes.check(Kind::Cookie, "a", &text), None);
        assert_eq!(passes.check(Kind::Ticket, "b", &text), None);
        assert_eq!(Passes::new(b"store", &"other".into()).unwrap().check(Kind::Ticket, "a", &text), None);
        for at in 0..text.len() {
            assert_eq!(passes.check(Kind::Ticket, "a", &text[..at]), None);
            for other in ["0", "1", "-", "é", ""] {
                let changed = format!("{}{other}{}", &text[..at], &text[at + 1..]);
                assert!(changed == text || passes.check(Kind::Ticket, "a", &changed).is_none(), "{changed}");
            }
        }
    }
}
