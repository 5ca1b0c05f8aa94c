//! The way to the server: outbound, and over TLS unless it is on this computer.

use std::{env, fs, io, path::Path};

use anyhow::{Context, bail, ensure};
use berth_protocol::paired::{Admission, Knock, PATH, SUBPROTOCOL};
use berth_tunnel::{Opening, Route, Transport};
use url::{Host, Url};

use super::{config::Config, log::Log};

pub struct Server {
    route: Route,
    /// `HOST/PATH` of its tunnel.
    target: String,
}

impl Server {
    pub fn of(config: &Config) -> anyhow::Result<Self> {
        let variables = proxy_variables(config);
        Self::new(&config.url, config.ca.as_deref(), &variables)
    }

    /// `variables` are those of a proxy.
    pub fn new(url: &str, ca: Option<&Path>, variables: &[(String, String)]) -> anyhow::Result<Self> {
        // The text is not quoted: with the arguments the wrong way round, it is the code.
        let url = Url::parse(url).ok().context("the server's URL must be like https://berth.example.com")?;
        let bare =
            url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none();
        ensure!(bare, "the server's URL takes no login, query or fragment");
        let (Some(host), Some(port)) = (url.host(), url.port_or_known_default()) else {
            bail!("the server's URL must begin with https://");
        };
        let dialled = match (url.scheme(), &host) {
            ("https", _) => format!("wss://{host}:{port}"),
            // No resolver gets a say in where it is.
            ("http", Host::Domain("localhost")) => format!("ws://127.0.0.1:{port}"),
            ("http", Host::Ipv4(address)) if address.is_loopback() => format!("ws://{host}:{port}"),
            ("http", Host::Ipv6(address)) if address.is_loopback() => format!("ws://{host}:{port}"),
            _ => bail!(
                "the server's URL must begin with https://, since plain http:// goes only to loopback; its \
                 operator sets BERTH_PUBLIC_URL"
            ),
        };
        let read = |ca: &Path| fs::read(ca).with_context(|| format!("cannot read the CA {}", ca.display()));
        let variable =
            |name: &str| variables.iter().find(|(given, _)| given == name).map(|(_, value)| value.clone());
        let route = Route::new(&dialled, ca.map(read).transpose()?.as_deref(), variable)?;
        Ok(Self { route, target: format!("{}{}{PATH}", url.authority(), url.path().trim_end_matches('/')) })
    }

    pub async fn knock(
        &self,
        knock: &Knock,
        log: &Log,
    ) -> io::Result<(Admission, Opening<Box<dyn Transport>>)> {
        let mut opening = Opening::request(self.route.connect().await?, &self.target, SUBPROTOCOL).await?;
        log.sent(knock, None);
        opening.say(knock).await?;
        Ok((opening.hear().await?, opening))
    }
}

/// `HTTPS_PROXY` and `NO_PROXY`, so far as this process has them.
pub fn own_proxy_variables() -> Vec<(String, String)> {
    let either = |name: &str| {
        let mut values = [name, &name.to_lowercase()].map(env::var).into_iter().flatten();
        values.find(|value| !value.is_empty()).map(|value| (name.to_owned(), value))
    };
    ["HTTPS_PROXY", "NO_PROXY"].into_iter().filter_map(either).collect()
}

/// This process's, and failing those the configuration's.
pub fn proxy_variables(config: &Config) -> Vec<(String, String)> {
    let mut variables = own_proxy_variables();
    for (name, value) in [("HTTPS_PROXY", &config.proxy), ("NO_PROXY", &config.no_proxy)] {
        if variables.iter().all(|(given, _)| given != name) {
            variables.extend(value.clone().map(|value| (name.to_owned(), value)));
        }
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_goes_only_to_loopback() {
        for (url, expected) in [
            ("http://127.0.0.1:7420", Ok(("127.0.0.1:7420", "127.0.0.1:7420/v1/tunnel"))),
            ("http://localhost/berth/", Ok(("127.0.0.1:80", "localhost/berth/v1/tunnel"))),
            ("http://[::1]:1", Ok(("[::1]:1", "[::1]:1/v1/tunnel"))),
            ("http://berth.example", Err("only to loopback")),
            ("http://localhost.example", Err("only to loopback")),
            ("http://10.0.0.1", Err("only to loopback")),
            ("ws://127.0.0.1", Err("must begin with https://")),
            ("https://me:pw@berth.example", Err("no login")),
            ("berth_pc_0123", Err("must be like")),
        ] {
            match (Server::new(url, None, &[]), expected) {
                (Ok(server), Ok(expected)) => assert_eq!((server.route.address(), &*server.target), expected),
                (Err(error), Err(said)) => assert!(error.to_string().contains(said), "{url}: {error}"),
                _ => panic!("{url}"),
            }
        }
    }
}
