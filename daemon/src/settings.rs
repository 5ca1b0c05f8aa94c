//! What the runtime tells the daemon: which machine it is, its key, where to dial and its quota.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use berth_protocol::{
    machine::{DISK_QUOTA_VARIABLE, GATEWAY_VARIABLE, ID_VARIABLE, KEY_FILE},
    tunnel::Hello,
};
use url::{Host, Url};

/// For a runtime that sets no `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Settings {
    pub hello: Hello,
    pub gateway: Address,
    /// In bytes.
    pub disk_quota: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Address {
    Tcp { host: Host, port: u16 },
    Unix(PathBuf),
}

impl Settings {
    pub fn read() -> anyhow::Result<Self> {
        let variable = |name| env::var(name).with_context(|| format!("the runtime must set {name}"));
        let machine = variable(ID_VARIABLE)?.parse().with_context(|| format!("{ID_VARIABLE} is wrong"))?;
        let gateway = Address::parse(&variable(GATEWAY_VARIABLE)?)
            .with_context(|| format!("{GATEWAY_VARIABLE} must be ws://HOST:PORT or unix://PATH"))?;
        let disk_quota = env::var(DISK_QUOTA_VARIABLE).ok().map(|bytes| bytes.parse()).transpose();
        let disk_quota =
            disk_quota.with_context(|| format!("{DISK_QUOTA_VARIABLE} must be a number of bytes"))?;
        let key =
            fs::read_to_string(KEY_FILE).with_context(|| format!("the key in {KEY_FILE} cannot be read"))?;
        ensure!(!key.trim().is_empty(), "{KEY_FILE} is empty; the runtime must put the machine's key there");
        Ok(Self { hello: Hello { machine, key: key.trim().to_owned() }, gateway, disk_quota })
    }
}

impl Address {
    fn parse(text: &str) -> anyhow::Result<Self> {
        if let Some(path) = text.strip_prefix("unix://") {
            ensure!(path.starts_with('/'), "the socket's path is not absolute");
            return Ok(Self::Unix(path.into()));
        }
        let url = Url::parse(text)?;
        match (url.scheme(), url.host(), url.port_or_known_default()) {
            ("ws", Some(host), Some(port)) => Ok(Self::Tcp { host: host.to_owned(), port }),
            (scheme, ..) => bail!("this berthd cannot dial {scheme}://"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_a_websocket_or_a_unix_socket() {
        let tcp = |host, port| Some(Address::Tcp { host: Host::parse(host).unwrap(), port });
        for (text, expected) in [
            ("ws://berth.control.svc:7441", tcp("berth.control.svc", 7441)),
            ("ws://[::1]/", tcp("[::1]", 80)),
            ("unix:///run/berth/tunnel.sock", Some(Address::Unix("/run/berth/tunnel.sock".into()))),
            ("unix://tunnel.sock", None),
            ("wss://berth.example", None),
            ("berth:7441", None),
            ("", None),
        ] {
            assert_eq!(Address::parse(text).ok(), expected, "{text}");
        }
    }
}
