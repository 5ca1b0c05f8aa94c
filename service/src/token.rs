//! The tokens that the orchestrator signs and the arbiter checks: JWTs, with Ed25519.

use std::{fmt, str::FromStr};

use anyhow::Context;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use berth_protocol::arbiter::{AUDIENCE, Claims};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a project token has before its JWT. After it come `_` and digits that only the orchestrator reads.
pub const PROJECT_TOKEN_PREFIX: &str = "berth_pt_";

pub struct Signer {
    key: EncodingKey,
    public: PublicKey,
}

/// It reads and prints as base64url, like a JWK's `x`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

/// A JSON Web Key Set (RFC 7517).
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct KeySet {
    keys: Vec<WebKey>,
}

/// An Ed25519 public key (RFC 8037).
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct WebKey {
    kty: String,
    crv: String,
    alg: String,
    /// The key, as `BERTH_ARBITER_PUBLIC_KEY` takes it.
    x: String,
}

impl Signer {
    pub fn new(seed: &[u8]) -> anyhow::Result<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).context("the signing key is damaged")?;
        let key = EncodingKey::from_ed_der(pair.to_pkcs8v1()?.as_ref());
        Ok(Self { key, public: PublicKey(pair.public_key().as_ref().try_into()?) })
    }

    pub fn public_key(&self) -> PublicKey {
        self.public
    }

    pub fn sign(&self, claims: &Claims) -> String {
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), claims, &self.key)
            .expect("claims are JSON, and the key was checked")
    }
}

impl PublicKey {
    /// The claims of a JWT, or of a project token, that this key signed for the arbiter. They may have expired.
    pub fn verify(&self, token: &str) -> Option<Claims> {
        let signed = match token.strip_prefix(PROJECT_TOKEN_PREFIX) {
            Some(rest) => rest.rsplit_once('_')?.0,
            None => token,
        };
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["aud", "exp"]);
        validation.validate_exp = false;
        let key = DecodingKey::from_ed_der(&self.0);
        jsonwebtoken::decode(signed, &key, &validation).ok().map(|token| token.claims)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        let advice =
            "it is not an Ed25519 public key; give the `x` of the orchestrator's /.well-known/jwks.json";
        bytes.map(Self).ok_or_else(|| advice.to_owned())
    }
}

impl KeySet {
    pub fn of(key: PublicKey) -> Self {
        Self {
            keys: vec![WebKey {
                kty: "OKP".into(),
                crv: "Ed25519".into(),
                alg: "EdDSA".into(),
                x: key.to_string(),
            }],
        }
    }

    /// Those of its keys that are Ed25519's.
    pub fn keys(&self) -> Vec<PublicKey> {
        self.keys.iter().filter(|key| key.crv == "Ed25519").filter_map(|key| key.x.parse().ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::arbiter::Standing;

    use super::*;

    #[test]
    fn only_what_this_key_signed_for_the_arbiter_passes() {
        let signer = Signer::new(&[1; 32]).unwrap();
        let key = KeySet::of(signer.public_key()).keys()[0];
        let claims = Claims::new("lease".into(), jiff::Timestamp::UNIX_EPOCH, Standing::Orchestrator);
        let token = signer.sign(&claims);
        assert_eq!(key.verify(&token), Some(claims.clone()));
        assert_eq!(key.verify(&format!("{PROJECT_TOKEN_PREFIX}{token}_00ff")), Some(claims.clone()));

        let with_public_key_as_secret = EncodingKey::from_secret(&key.0);
        let unsigned = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#);
        let forged = [
            Signer::new(&[2; 32]).unwrap().sign(&claims),
            signer.sign(&Claims { aud: "another".into(), ..claims.clone() }),
            jsonwebtoken::encode(&Header::default(), &claims, &with_public_key_as_secret).unwrap(),
            format!("{unsigned}.{}.", token.split('.').nth(1).unwrap()),
        ];
        for token in forged.iter().map(String::as_str).chain((0..token.len()).map(|end| &token[..end])) {
            assert_eq!(key.verify(token), None, "{token}");
        }
    }
}
