//! What the runtime tells the daemon: which machine it is, its key, where to dial and its quota.

use std::{env, fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, ensure};
use berth_protocol::{
    machine::{CA_FILE, DISK_QUOTA_VARIABLE, GATEWAY_VARIABLE, ID_VARIABLE, KEY_FILE},
    tunnel::Hello,
};
use berth_tunnel::Route;

/// For a runtime that sets no `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Settings {
    pub hello: Hello,
    pub gateway: Address,
    /// In bytes.
    pub disk_quota: Option<u64>,
}

pub enum Address {
    Network(Box<Route>),
    Unix(PathBuf),
}

impl Settings {
    pub fn read() -> anyhow::Result<Self> {
        let variable = |name| env::var(name).with_context(|| format!("the runtime must set {name}"));
        let machine = variable(ID_VARIABLE)?.parse().with_context(|| format!("{ID_VARIABLE} is wrong"))?;
        let ca = match fs::read(CA_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(read.with_context(|| format!("{CA_FILE} cannot be read"))?),
        };
        let gateway = Address::parse(&variable(GATEWAY_VARIABLE)?, ca.as_deref())
            .with_context(|| format!("the gateway that {GATEWAY_VARIABLE} names cannot be dialled"))?;
        let path = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
        let has_git = env::split_paths(&path).any(|directory| directory.join("git").is_file());
        ensure!(has_git, "there is no git on PATH, and nothing can be saved without it; add it to the image");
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
    fn parse(text: &str, ca: Option<&[u8]>) -> anyhow::Result<Self> {
        if let Some(path) = text.strip_prefix("unix://") {
            ensure!(path.starts_with('/'), "the socket's path is not absolute");
            return Ok(Self::Unix(path.into()));
        }
        Ok(Self::Network(Route::new(text, ca, |name| env::var(name).ok())?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_a_websocket_or_a_unix_socket() {
        for (text, expected) in [
            ("ws://berth.control.svc:7441", Some("berth.control.svc:7441")),
            ("ws://[::1]/", Some("[::1]:80")),
            ("unix:///run/berth/tunnel.sock", Some("/run/berth/tunnel.sock")),
            ("unix://tunnel.sock", None),
            ("https://berth.example", None),
            ("berth:7441", None),
            ("", None),
        ] {
            let found = Address::parse(text, None).ok().map(|address| match address {
                Address::Network(route) => route.address().to_owned(),
                Address::Unix(path) => path.display().to_string(),
            });
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }
}
