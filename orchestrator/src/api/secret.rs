//! The text of a key or a token: a prefix, and in hexadecimal its rate's bucket, 192 random bits and a stamp.
//! A project token has the JWT that the arbiter reads after its prefix. Only those have a bucket.
//!
//! The stamp lets a replica turn away what it never issued, and the bucket what comes too fast,
//! both without the store.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::{
    random,
    store::{Grant, KeyKind},
};

const BUCKET_BYTES: usize = 8;
const RANDOM_BYTES: usize = 24;
const STAMP_BYTES: usize = 8;
const MARK_BYTES: usize = 8;

/// What is stamped like a key, and opens no route as one.
#[derive(Clone, Copy)]
pub enum Pass {
    Ticket,
    PairingCode,
    MachineKey,
}

impl Pass {
    const ALL: [Self; 3] = [Self::Ticket, Self::PairingCode, Self::MachineKey];

    fn prefix(self) -> &'static str {
        match self {
            Self::Ticket => "berth_tk_",
            Self::PairingCode => "berth_pc_",
            Self::MachineKey => "berth_mk_",
        }
    }
}

pub struct Stamp(Hmac<Sha256>);

/// Whose rate a request counts against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bucket {
    Operator,
    Application(u64),
    Owner(u64),
}

impl Stamp {
    pub fn new(secret: &[u8]) -> anyhow::Result<Self> {
        Ok(Self(Hmac::new_from_slice(secret)?))
    }

    pub fn issue(&self, grant: &Grant) -> String {
        self.issue_with(grant, "")
    }

    /// `extra` is empty or ends in `_`.
    pub fn issue_with(&self, grant: &Grant, extra: &str) -> String {
        let (kind, holder) = grant.collection();
        let bucket = hex::encode(&hash(grant.owner().unwrap_or(holder))[..BUCKET_BYTES]);
        self.stamped(format!("{}{extra}{bucket}{}", prefix(kind), random::hex::<RANDOM_BYTES>()))
    }

    pub fn issue_pass(&self, pass: Pass) -> String {
        self.stamped(format!("{}{}", pass.prefix(), random::hex::<RANDOM_BYTES>()))
    }

    /// Tells one operator key from another, without being either.
    pub fn mark(&self, operator_key: &str) -> String {
        let mark = self.0.clone().chain_update("operator key\n").chain_update(operator_key);
        hex::encode(&mark.finalize().into_bytes()[..MARK_BYTES])
    }

    /// `None` unless this installation issued it, as a key or a token.
    pub fn check(&self, text: &str) -> Option<Bucket> {
        let body =
            self.body(text).filter(|body| Pass::ALL.iter().all(|pass| !body.starts_with(pass.prefix())))?;
        let (_, digits) = body.rsplit_once('_')?;
        let bucket = u64::from_str_radix(digits.get(..2 * BUCKET_BYTES)?, 16).ok()?;
        Some(match body {
            _ if body.starts_with(prefix(KeyKind::OperatorToken)) => Bucket::Operator,
            _ if body.starts_with(prefix(KeyKind::ApplicationKey)) => Bucket::Application(bucket),
            _ => Bucket::Owner(bucket),
        })
    }

    pub fn is_pass(&self, pass: Pass, text: &str) -> bool {
        text.starts_with(pass.prefix()) && self.body(text).is_some()
    }

    fn stamped(&self, body: String) -> String {
        let stamp = self.0.clone().chain_update(&body).finalize().into_bytes();
        body + &hex::encode(&stamp[..STAMP_BYTES])
    }

    /// The text less its stamp, if that is right.
    fn body<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (body, stamp) = text.split_at_checked(text.len().checked_sub(2 * STAMP_BYTES)?)?;
        // In capitals it would have another hash, and so pass for a key that was not yet looked up.
        let stamp = hex::decode(stamp).ok().filter(|bytes| hex::encode(bytes) == stamp)?;
        self.0.clone().chain_update(body).verify_truncated_left(&stamp).ok()?;
        Some(body)
    }
}

/// A key has too many random bits to be guessed, so a plain hash is enough.
pub fn hash(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

fn prefix(kind: KeyKind) -> &'static str {
    match kind {
        KeyKind::OperatorToken => "berth_op_",
        KeyKind::ApplicationKey => "berth_ak_",
        KeyKind::OwnerKey => "berth_ok_",
        KeyKind::OwnerToken => "berth_ot_",
        KeyKind::ProjectToken => berth_service::token::PROJECT_TOKEN_PREFIX,
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::{
        ProjectId,
        api::Role,
        arbiter::{Claims, Standing},
        redact::{MASK, redact},
    };
    use berth_service::token::Signer;

    use super::*;
    use crate::preview::crossing::Secrets;

    #[test]
    fn every_kind_of_key_is_masked_and_kept_from_a_preview() {
        let (stamp, owner) = (Stamp::new(b"one").unwrap(), || "a".to_owned());
        let claims = Claims::new("tok".into(), jiff::Timestamp::MAX, Standing::Orchestrator);
        let signed = Signer::new(&[1; 32]).unwrap().sign(&claims) + "_";
        let project = ProjectId::from_bytes([1; 10]);
        for key in [
            stamp.issue_pass(Pass::Ticket),
            stamp.issue_pass(Pass::PairingCode),
            stamp.issue_pass(Pass::MachineKey),
            stamp.issue(&Grant::OperatorToken { mark: stamp.mark("key") }),
            stamp.issue(&Grant::ApplicationKey { application: owner() }),
            stamp.issue(&Grant::OwnerKey { owner: owner() }),
            stamp.issue(&Grant::OwnerToken { owner: owner() }),
            stamp.issue_with(
                &Grant::ProjectToken { owner: owner(), project, subject: owner(), role: Role::Admin },
                &signed,
            ),
        ] {
            assert_ne!(
                stamp.check(&key).is_some(),
                Pass::ALL.iter().any(|pass| stamp.is_pass(*pass, &key)),
                "{key}"
            );
            assert!(Secrets::new("other".into()).are_in(key.as_bytes()), "{key}");
            assert_eq!(redact(&key, &[]), MASK);
        }
    }

    #[test]
    fn only_a_key_exactly_as_it_was_issued_passes() {
        let stamp = Stamp::new(b"one").unwrap();
        let key = stamp.issue(&Grant::OwnerKey { owner: "a".into() });
        let bucket = stamp.check(&key).unwrap();
        assert_eq!(stamp.check(&stamp.issue(&Grant::OwnerToken { owner: "a".into() })), Some(bucket));
        assert_ne!(stamp.check(&stamp.issue(&Grant::OwnerKey { owner: "b".into() })), Some(bucket));
        assert_eq!(Stamp::new(b"two").unwrap().check(&key), None);
        for at in 0..key.len() {
            assert_eq!(stamp.check(&key[..at]), None);
            for other in ["0", "1", "é", &key[at..=at].to_uppercase()] {
                let changed = format!("{}{other}{}", &key[..at], &key[at + 1..]);
                assert!(changed == key || stamp.check(&changed).is_none(), "{changed}");
            }
        }
    }
}
