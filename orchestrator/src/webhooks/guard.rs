//! Which addresses a webhook may be sent to: public ones, and those that the operator allows.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

const SPECIAL_V4: &[Ipv4Net] = &[
    v4([0, 0, 0, 0], 8),        // this network
    v4([10, 0, 0, 0], 8),       // private
    v4([100, 64, 0, 0], 10),    // carrier-grade NAT, and many clusters
    v4([127, 0, 0, 0], 8),      // loopback
    v4([168, 63, 129, 16], 32), // Azure's platform address, which looks public
    v4([169, 254, 0, 0], 16),   // link-local
    v4([172, 16, 0, 0], 12),    // private
    v4([192, 0, 0, 0], 24),     // protocol assignments
    v4([192, 0, 2, 0], 24),     // documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // private
    v4([198, 18, 0, 0], 15),    // benchmarks
    v4([198, 51, 100, 0], 24),  // documentation
    v4([203, 0, 113, 0], 24),   // documentation
    v4([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];
/// Nothing outside it is public.
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const SPECIAL_V6: &[Ipv6Net] = &[
    v6(0x2001, 0, 23),     // protocol assignments, among them Teredo
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4
    v6(0x3fff, 0, 20),     // documentation
];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// As a resolver it gives only the addresses that it permits, so what is checked is what is dialled.
#[derive(Clone)]
pub struct Guard {
    allowed: Arc<[IpNet]>,
}

/// It names no address, which would tell a stranger about the operator's network.
#[derive(Debug, thiserror::Error)]
#[error(
    "The URL leads to an address that is not public. Use a public one, or have the operator add its range \
     to BERTH_WEBHOOK_ALLOW."
)]
pub struct NotPublic;

impl Guard {
    pub fn new(allowed: &[IpNet]) -> Self {
        Self { allowed: allowed.into() }
    }

    /// A host that is an address never reaches the resolver.
    pub fn check_literal(&self, url: &Url) -> Result<(), NotPublic> {
        let permitted = match url.host() {
            Some(Host::Domain(_)) => true,
            Some(Host::Ipv4(address)) => self.permits(address.into()),
            Some(Host::Ipv6(address)) => self.permits(address.into()),
            None => false,
        };
        permitted.then_some(()).ok_or(NotPublic)
    }

    fn permits(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.allowed.iter().any(|range| range.contains(&address)) || is_public(address)
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let permitted: Vec<SocketAddr> = found.filter(|found| guard.permits(found.ip())).collect();
            if permitted.is_empty() {
                return Err(NotPublic.into());
            }
            Ok(Box::new(permitted.into_iter()) as Addrs)
        })
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = address.octets();
            is_public([a, b, c, d].into())
        }
        IpAddr::V6(address) => {
            GLOBAL_V6.contains(&address) && !SPECIAL_V6.iter().any(|range| range.contains(&address))
        }
    }
}

const fn v4([a, b, c, d]: [u8; 4], length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length)
}

const fn v6(first: u16, second: u16, length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), length)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only parses: nothing is resolved or dialled.
    fn check(allowed: &[&str], hosts: &str, permitted: bool) {
        let guard = Guard::new(&allowed.iter().map(|range| range.parse().unwrap()).collect::<Vec<_>>());
        for host in hosts.split_whitespace() {
            let url = format!("http://{host}/").parse().unwrap();
            assert_eq!(guard.check_literal(&url).is_ok(), permitted, "{host}");
        }
    }

    #[test]
    fn special_addresses_are_refused_in_every_spelling() {
        let v4 = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 \
                  127.255.255.255 168.63.129.16 169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.8 \
                  192.0.2.1 192.88.99.1 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.1 \
                  203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255";
        check(&[], v4, false);
        for address in v4.split_whitespace() {
            check(&[], &format!("[::ffff:{address}] [64:ff9b::{address}] [::{address}]"), false);
        }
        check(&[], "2130706433 0x7f000001 0177.0.0.1 127.1 0 127.0.0.1. %31%32%37.0.0.1", false);
        check(&[], "[::] [::1] [fc00::1] [fdff::1] [fe80::1] [fec0::1] [ff02::1] [100::1] [5f00::1]", false);
        check(
            &[],
            "[64:ff9b:1::a00:1] [::ffff:0:a00:1] [2002:a00:1::] [2001::1] [2001:db8::1] [3fff::1]",
            false,
        );
    }

    #[test]
    fn the_neighbours_of_special_ranges_are_public() {
        let v4 = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 \
                  169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0 198.20.0.0 \
                  223.255.255.255";
        check(&[], v4, true);
        check(&[], "[2001:200::1] [2003::1] [2a00::1] [::ffff:11.0.0.0] [64:ff9b::11.0.0.0]", true);
    }

    #[test]
    fn an_allowance_opens_its_range_and_no_other() {
        let allowed = ["10.1.0.0/16", "fd00:1::/32"];
        check(&allowed, "10.1.2.3 [::ffff:10.1.2.3] [fd00:1::5] 11.0.0.0", true);
        check(&allowed, "10.2.0.0 127.0.0.1 [fd00:2::5] [::1] [64:ff9b::10.1.2.3]", false);
    }
}
