//! All that the machine reports of itself.

use std::{env::consts, net::IpAddr};

use berth_protocol::{
    api::{AgentRuntime, DetectedRuntime, Host},
    paired::MAX_ADDRESSES,
};
use nix::{ifaddrs::getifaddrs, unistd::gethostname};

use super::config::Config;
use crate::{agents::acp::detect, domain::Domain};

pub fn describe(runtimes: Vec<DetectedRuntime>, service: bool) -> Host {
    Host {
        name: gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        platform: consts::OS.into(),
        architecture: consts::ARCH.into(),
        daemon_version: env!("CARGO_PKG_VERSION").into(),
        runtimes,
        local_addresses: addresses(),
        service,
    }
}

/// Those that the configuration allows and that are installed. Their programs are asked in `domain`.
pub async fn runtimes(config: &Config, domain: &Domain) -> Vec<DetectedRuntime> {
    let mut found = detect::runtimes(domain, None).await;
    found.extend(
        [AgentRuntime::Shell, AgentRuntime::Acp].map(|runtime| DetectedRuntime { runtime, version: None }),
    );
    found.retain(|found| config.runtimes.contains(&found.runtime));
    found
}

/// Without the link-local ones of IPv6, which say nothing but the hardware's address.
fn addresses() -> Vec<IpAddr> {
    let all = getifaddrs().into_iter().flatten().filter_map(|interface| {
        let address = interface.address?;
        let v6 = address.as_sockaddr_in6().map(|it| it.ip()).filter(|ip| !ip.is_unicast_link_local());
        address.as_sockaddr_in().map(|it| IpAddr::from(it.ip())).or(v6.map(IpAddr::from))
    });
    let mut addresses: Vec<_> = all.filter(|address| !address.is_loopback()).collect();
    addresses.sort();
    addresses.dedup();
    addresses.truncate(MAX_ADDRESSES);
    addresses
}
