//! How this replica is reached by the others.

use std::net::{IpAddr, SocketAddr};

use anyhow::{bail, ensure};

use super::{
    Database, ForgeSettings, Sources, parse,
    table::{PEER_ADDRESS, PEER_LISTEN},
};

#[derive(Debug, Clone, Copy)]
pub struct Peering {
    pub listen: SocketAddr,
    /// What the others dial. A port of 0 stands for the one that is listened on.
    pub address: SocketAddr,
}

impl Sources {
    pub(super) fn peering(
        &self,
        database: &Database,
        forge: &ForgeSettings,
    ) -> anyhow::Result<Option<Peering>> {
        let address = self.get(PEER_ADDRESS, address_or_ip)?;
        let Some(listen) = self.get(PEER_LISTEN, parse::address)? else {
            ensure!(address.is_none(), "BERTH_PEER_ADDRESS would have no effect; set BERTH_PEER_LISTEN too");
            return Ok(None);
        };
        if matches!(database, Database::Sqlite(_)) {
            bail!("BERTH_PEER_LISTEN is for several replicas, which need PostgreSQL in BERTH_DATABASE_URL");
        }
        if matches!(forge, ForgeSettings::Local(_)) {
            bail!(
                "replicas cannot reach each other's local repositories; set BERTH_FORGE to github or gitea"
            );
        }
        let address = address.unwrap_or(listen);
        ensure!(
            !address.ip().is_unspecified(),
            "other replicas cannot dial {}; set BERTH_PEER_ADDRESS to this one's own address",
            address.ip()
        );
        Ok(Some(Peering { listen, address }))
    }
}

fn address_or_ip(text: &str) -> Result<SocketAddr, String> {
    text.parse().map(|ip: IpAddr| SocketAddr::new(ip, 0)).or_else(|_| parse::address(text))
}
