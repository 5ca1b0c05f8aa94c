//! The settings that say who may call, and how much.

use std::{num::NonZeroU32, time::Duration};

use anyhow::Context;
use http::HeaderValue;

use super::{Sources, parse, table};

const LARGEST: u32 = 1_000_000;

#[derive(Debug, Clone)]
pub struct AccessSettings {
    /// Empty turns CORS off. `*` stands alone.
    pub cors_origins: Vec<HeaderValue>,
    /// Whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<ipnet::IpNet>,
    /// The quota of an owner that has none of its own.
    pub max_machines: Option<u32>,
    /// Requests a second, for one owner on this replica.
    pub rate_limit: Option<NonZeroU32>,
    /// `None` is for good.
    pub audit_retention: Option<Duration>,
}

impl Sources {
    pub(super) fn access(&self) -> anyhow::Result<AccessSettings> {
        Ok(AccessSettings {
            cors_origins: self.get(table::CORS_ORIGINS, berth_service::cors::origins)?.unwrap_or_default(),
            trusted_proxies: self.get(table::TRUSTED_PROXIES, super::events::ranges)?.unwrap_or_default(),
            max_machines: self.get(table::MAX_MACHINES, |text| count(text, 0))?.flatten(),
            rate_limit: self
                .get(table::RATE_LIMIT, |text| count(text, 1))?
                .flatten()
                .and_then(NonZeroU32::new),
            audit_retention: self.get(table::AUDIT_RETENTION, parse::limit)?.context("no audit retention")?,
        })
    }
}

fn count(text: &str, least: u32) -> Result<Option<u32>, String> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(None);
    }
    let number = text.parse().ok().filter(|number| (least..=LARGEST).contains(number));
    number.map(Some).ok_or_else(|| format!("give a whole number from {least} to {LARGEST}, or `unlimited`"))
}
