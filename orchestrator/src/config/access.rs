//! The settings that say who may call, and how much.

use std::{num::NonZeroU32, time::Duration};

use anyhow::Context;
use http::HeaderValue;
use url::Url;

use super::{Sources, parse, table};

const LARGEST: u32 = 1_000_000;

#[derive(Debug, Clone)]
pub struct AccessSettings {
    /// Empty turns CORS off. `*` stands alone.
    pub cors_origins: Vec<HeaderValue>,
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
            cors_origins: self.get(table::CORS_ORIGINS, origins)?.unwrap_or_default(),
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

fn origins(text: &str) -> Result<Vec<HeaderValue>, String> {
    if text == "*" {
        return Ok(vec![HeaderValue::from_static("*")]);
    }
    let origin = |text: &str| {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        // Browsers send it in this form, and it is compared byte for byte.
        let origin = url.origin().ascii_serialization();
        HeaderValue::from_str(&origin)
            .ok()
            .filter(|_| url.as_str() == format!("{origin}/") && !origin.contains('*'))
    };
    let rule =
        "give origins such as https://canvas.example, with no path or wildcard, between commas; or `*` alone";
    text.split(',').map(|text| origin(text.trim()).ok_or_else(|| rule.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_read_as_a_browser_sends_it() {
        let read = origins("https://Canvas.example:443/, http://localhost:5173").unwrap();
        assert_eq!(read, ["https://canvas.example", "http://localhost:5173"]);
        for text in
            ["canvas.example", "https://a.example/app", "https://*.example", "*, https://a.example", "null"]
        {
            assert!(origins(text).is_err(), "{text}");
        }
    }
}
