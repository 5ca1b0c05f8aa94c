//! A forge that owners may connect, and what belongs to it.

use berth_protocol::api::{ForgeAddress, ForgeKind};
use url::Url;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub kind: ForgeKind,
    /// The API's base, in one spelling.
    pub url: Url,
}

impl Address {
    pub fn new(kind: ForgeKind, url: &Url) -> Self {
        let path = url.path().trim_end_matches('/');
        let mut url = url.clone();
        match kind == ForgeKind::Gitea && !path.ends_with("/api/v1") {
            true => url.set_path(&format!("{path}/api/v1")),
            false => url.set_path(path),
        }
        Self { kind, url }
    }

    pub fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// Whether `text` is some spelling of it.
    pub fn is(&self, text: &str) -> bool {
        Url::parse(text).is_ok_and(|url| Self::new(self.kind, &url) == *self)
    }

    /// The origin of its pages and repositories.
    pub fn site(&self) -> String {
        let origin = self.url.origin().ascii_serialization();
        // Enterprise Server has its API under a path, and the hosted services on a host of its own.
        match self.kind == ForgeKind::GitHub && self.url.path() == "/" {
            true => origin.replacen("://api.", "://", 1),
            false => origin,
        }
    }

    /// Compares the text, because git may read an odd URL otherwise than a parser here would.
    pub fn hosts(&self, clone_url: &str) -> bool {
        let site = self.site() + "/";
        clone_url.get(..site.len()).is_some_and(|start| start.eq_ignore_ascii_case(&site))
    }

    pub fn describe(&self) -> ForgeAddress {
        ForgeAddress { kind: self.kind, url: self.base().to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_url_must_be_at_the_site_of_the_api() {
        use ForgeKind::{GitHub, Gitea};
        for (kind, api, clone_url, hosted) in [
            (GitHub, "https://api.github.com", "https://github.com/a/b.git", true),
            (GitHub, "https://api.acme.ghe.com/", "https://acme.ghe.com/a/b.git", true),
            (GitHub, "https://api.forge.test/api/v3", "https://forge.test/a/b.git", false),
            (Gitea, "https://api.forge.test", "https://forge.test/a/b.git", false),
            (Gitea, "https://forge.test:443/git", "https://forge.test/git/a/b.git", true),
            (Gitea, "https://forge.test", "http://forge.test/a/b.git", false),
            (Gitea, "https://forge.test", "https://forge.test:8443/a/b.git", false),
            (Gitea, "https://forge.test", "https://forge.test.other.test/a/b.git", false),
            (Gitea, "https://forge.test", "https://forge.test\\@other.test/a/b.git", false),
        ] {
            assert_eq!(
                Address::new(kind, &api.parse().unwrap()).hosts(clone_url),
                hosted,
                "{api} {clone_url}"
            );
        }
    }
}
