//! The settings of the catalogue and the warm pool.

use anyhow::bail;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use super::{RuntimeSettings, parse, sources::Sources, table};
use crate::catalogue::DEFAULT;

const LARGEST_POOL: u32 = 1000;
const MOST_OFFERS: usize = 100;
const EXAMPLE: &str = r#"{"images": [{"name": "go", "image": "REGISTRY/NAME:TAG"}], "sizes": [{"name": "large", "cpu": "8", "memory": "16Gi", "disk": "50GiB"}]}"#;

#[derive(Debug, Clone)]
pub struct PoolSettings {
    pub size: u32,
    pub offers: Offers,
}

/// The catalogue, less its defaults.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Offers {
    pub images: Vec<ImageOffer>,
    pub sizes: Vec<SizeOffer>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageOffer {
    pub name: String,
    pub image: String,
    pub description: Option<String>,
}

/// What it leaves out is the default size's.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SizeOffer {
    pub name: String,
    #[serde(default, deserialize_with = "cpu")]
    pub cpu: Option<String>,
    #[serde(default, deserialize_with = "memory")]
    pub memory: Option<String>,
    #[serde(default, deserialize_with = "disk")]
    pub disk: Option<u64>,
}

impl Sources {
    pub(super) fn pool(&self, runtime: &RuntimeSettings) -> anyhow::Result<PoolSettings> {
        let offers = self.get(table::CATALOGUE, offers)?.unwrap_or_default();
        if let Some(given) = self.given(table::CATALOGUE)
            && matches!(runtime, RuntimeSettings::Local(_))
            && !offers.images.is_empty()
        {
            bail!(
                "{given} has images, and embedded machines use this computer's tools; remove them, or set BERTH_RUNTIME to kubernetes"
            );
        }
        Ok(PoolSettings { size: self.get(table::POOL_SIZE, size)?.unwrap_or_default(), offers })
    }
}

fn size(text: &str) -> Result<u32, String> {
    let size = text.parse().ok().filter(|size| *size <= LARGEST_POOL);
    size.ok_or_else(|| format!("{text:?} is not a number of machines; give 0 to {LARGEST_POOL}"))
}

fn offers(text: &str) -> Result<Offers, String> {
    let offers: Offers =
        serde_json::from_str(text).map_err(|error| format!("{error}; write it like {EXAMPLE}"))?;
    check_names("images", offers.images.iter().map(|offer| offer.name.as_str()).collect())?;
    check_names("sizes", offers.sizes.iter().map(|offer| offer.name.as_str()).collect())?;
    for ImageOffer { name, image, description } in &offers.images {
        if parse::image(image)?.is_empty() {
            return Err(format!("the image {name:?} has no reference; write it like REGISTRY/NAME:TAG"));
        }
        if description.as_ref().is_some_and(|description| description.chars().count() > 500) {
            return Err(format!("the description of {name:?} is too long; give 500 characters or fewer"));
        }
    }
    Ok(offers)
}

fn check_names(list: &str, names: Vec<&str>) -> Result<(), String> {
    if names.len() > MOST_OFFERS {
        return Err(format!("it has {} {list}; give {MOST_OFFERS} or fewer", names.len()));
    }
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
    for (index, name) in names.iter().enumerate() {
        if !(1..=63).contains(&name.len()) || !name.chars().all(fits) {
            return Err(format!(
                "{name:?} is not a name for one of the {list}; use 1 to 63 of a-z, 0-9 and -_."
            ));
        }
        if *name == DEFAULT {
            return Err("`default` comes from BERTH_IMAGE and BERTH_MACHINE_*; set those instead".to_owned());
        }
        if names[..index].contains(name) {
            return Err(format!("its {list} have {name:?} twice; keep one"));
        }
    }
    Ok(())
}

fn cpu<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    quantity(from, parse::cpu)
}

fn memory<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    quantity(from, parse::memory)
}

fn disk<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    quantity(from, parse::disk)
}

/// YAML that is turned into JSON has `cpu: 2` as a number.
fn quantity<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(None),
        Value::String(text) => parse(&text).map(Some).map_err(D::Error::custom),
        other => parse(&other.to_string()).map(Some).map_err(D::Error::custom),
    }
}
