//! The images and sizes that the operator offers.

use berth_protocol::api::{self, CatalogueImage, CatalogueSize, Fault};

use crate::{
    config::{Offers, SizeOffer},
    runtime::Shape,
};

/// The name of the image and of the size that the runtime's own settings give.
pub const DEFAULT: &str = "default";

pub struct Catalogue {
    default: Shape,
    offers: Offers,
}

impl Catalogue {
    pub fn new(default: Shape, offers: Offers) -> Self {
        Self { default, offers }
    }

    /// What a machine of this image and size is made as. `None` is the default.
    pub fn shape(&self, image: Option<&str>, size: Option<&str>) -> Result<Shape, Fault> {
        let Offers { images, sizes } = &self.offers;
        let image = find("image", image, images, |offer| &offer.name)?;
        let shape = find("size", size, sizes, |offer| &offer.name)?
            .map_or(self.default.clone(), |size| self.sized(size));
        Ok(Shape { image: image.map_or(shape.image.clone(), |offer| offer.image.clone()), ..shape })
    }

    pub fn view(&self) -> api::Catalogue {
        let image =
            CatalogueImage { name: DEFAULT.into(), image: self.default.image.clone(), description: None };
        let images = self.offers.images.iter().cloned();
        let images = images.map(|offer| CatalogueImage {
            name: offer.name,
            image: offer.image,
            description: offer.description,
        });
        let sizes = self.offers.sizes.iter().map(|offer| (offer.name.as_str(), self.sized(offer)));
        let sizes =
            [(DEFAULT, self.default.clone())].into_iter().chain(sizes).map(|(name, shape)| CatalogueSize {
                name: name.to_owned(),
                cpu: Some(shape.cpu).filter(|cpu| !cpu.is_empty()),
                memory: Some(shape.memory).filter(|memory| !memory.is_empty()),
                disk_bytes: shape.disk,
            });
        api::Catalogue { images: [image].into_iter().chain(images).collect(), sizes: sizes.collect() }
    }

    /// A limit that the runtime does not set by default is one that it cannot set.
    fn sized(&self, size: &SizeOffer) -> Shape {
        let limit = |offered: &Option<String>, default: &String| {
            offered.as_ref().filter(|_| !default.is_empty()).unwrap_or(default).clone()
        };
        Shape {
            image: self.default.image.clone(),
            cpu: limit(&size.cpu, &self.default.cpu),
            memory: limit(&size.memory, &self.default.memory),
            disk: size.disk.unwrap_or(self.default.disk),
        }
    }
}

/// `None` for the default.
fn find<'a, T>(
    field: &str,
    wanted: Option<&str>,
    offers: &'a [T],
    name: fn(&T) -> &String,
) -> Result<Option<&'a T>, Fault> {
    let Some(wanted) = wanted.filter(|wanted| *wanted != DEFAULT) else { return Ok(None) };
    offers.iter().find(|offer| name(offer) == wanted).map(Some).ok_or_else(|| {
        let names: Vec<_> = [DEFAULT].into_iter().chain(offers.iter().map(|offer| name(offer).as_str())).collect();
        let detail = format!(
            "The operator does not offer the {field} `{wanted}`. Give the project one of these as its `{field}`: {}.",
            names.join(", ")
        );
        Fault::new("not_in_catalogue", detail)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ImageOffer;

    #[test]
    fn an_image_and_a_size_combine_and_take_what_they_lack_from_the_default() {
        let shape = |image: &str, memory: &str| Shape {
            image: image.into(),
            cpu: "2".into(),
            memory: memory.into(),
            disk: 1,
        };
        let offers = Offers {
            images: vec![ImageOffer { name: "go".into(), image: "golang".into(), description: None }],
            sizes: vec![SizeOffer { name: "big".into(), cpu: None, memory: Some("8Gi".into()), disk: None }],
        };
        let catalogue = Catalogue::new(shape("machine", "2Gi"), offers);
        assert_eq!(catalogue.shape(Some("go"), Some("big")), Ok(shape("golang", "8Gi")));
        assert_eq!(catalogue.shape(Some("go"), None), Ok(shape("golang", "2Gi")));
        assert_eq!(catalogue.shape(Some(DEFAULT), Some("big")), Ok(shape("machine", "8Gi")));
        assert!(catalogue.shape(Some("big"), None).unwrap_err().detail.ends_with("default, go."));
    }
}
