//! Where paired machines dial in. They come from the internet, so they share the API's address and its TLS.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    body::Body,
    extract::{ConnectInfo, Request, State},
    http::HeaderMap,
    response::Response,
};
use berth_protocol::{
    MachineId,
    api::Fault,
    paired::{Admission, Knock, SUBPROTOCOL},
};
use berth_tunnel::Opening;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use ipnet::IpNet;

use super::{Api, Shared, problem::ApiError, secret::Pass};
use crate::{
    clock,
    gateway::{bounded_host, ended},
    random,
    store::{MOST_PAIRED, PairedMachine, Presence, Redemption},
};

/// Open a paired machine's tunnel
///
/// For `berthd` alone: a WebSocket with the subprotocol `berth.paired.v1`, whose first message has the
/// pairing's code or the machine's key.
#[utoipa::path(get, path = "/v1/tunnel", tag = "machines", security(()),
    responses((status = 101, description = "The connection is a WebSocket.")))]
pub async fn open_tunnel(
    State(api): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Result<Response, ApiError> {
    let mut request = request.map(drop);
    let response = berth_tunnel::upgrade(&request, SUBPROTOCOL).ok_or_else(|| {
        ApiError::invalid(format!(
            "This takes a WebSocket with the subprotocol {SUBPROTOCOL}, from `berthd`."
        ))
    })?;
    let from = public_address(peer.ip(), request.headers(), &api.guard.settings.trusted_proxies);
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        if let Some(Err(error)) = api.stopping.run_until_cancelled(hear_out(&api, upgrade, from)).await {
            tracing::debug!(error = format!("{error:#}"), "a paired machine's connection has ended");
        }
    });
    Ok(response.map(|()| Body::empty()))
}

/// If the store fails there is no answer, since a daemon takes a refusal as final.
async fn hear_out(api: &Arc<Api>, upgrade: OnUpgrade, public_address: IpAddr) -> anyhow::Result<()> {
    let mut opening = Opening::upgraded(TokioIo::new(upgrade.await?)).await;
    let presence = |host| Presence { host: bounded_host(host), public_address };
    let answer = match opening.hear().await? {
        Knock::Pair { code, host } => api.redeem(&code, &presence(host)).await?,
        Knock::Leave { machine, key } => {
            let known = api.holder_of(&machine, &key).await?.is_some();
            if known {
                api.revoke_paired(&machine).await?;
                tracing::info!(%machine, "a paired machine has left");
            }
            Admission::Refused { fault: ended(known) }
        }
        Knock::Hello { machine, key, host } => match api.holder_of(&machine, &key).await? {
            Some(PairedMachine { revoked_at: None, .. }) => {
                let session = random::hex::<10>();
                api.store.record_presence(&machine, &presence(host), Some(&session), clock::now()).await?;
                opening.say(&Admission::Welcome).await?;
                tracing::info!(%machine, "paired machine connected");
                let serving = api.gateway.clone().serve_paired(
                    &machine,
                    &session,
                    public_address,
                    opening.into_tunnel(),
                );
                return serving.await;
            }
            record => Admission::Refused { fault: ended(record.is_some()) },
        },
    };
    Ok(opening.say(&answer).await?)
}

impl Api {
    /// Anyone may knock, so the store hears of no key that was never issued.
    async fn holder_of(&self, machine: &MachineId, key: &str) -> anyhow::Result<Option<PairedMachine>> {
        match self.guard.stamp.is_pass(Pass::MachineKey, key) {
            true => self.store.paired_with_key(machine, key).await,
            false => Ok(None),
        }
    }

    async fn redeem(&self, code: &str, presence: &Presence) -> anyhow::Result<Admission> {
        let refused = |code, detail: String| Ok(Admission::Refused { fault: Fault::new(code, detail) });
        let stamp = &self.guard.stamp;
        if !stamp.is_pass(Pass::PairingCode, code) {
            return refused(
                "pairing_unknown",
                "The code is not one of this server's, or is incomplete.".into(),
            );
        }
        let (machine, key) = (MachineId::from_bytes(random::bytes()), stamp.issue_pass(Pass::MachineKey));
        match self.store.redeem_pairing(code, (&machine, &key), presence, clock::now()).await? {
            Redemption::Paired(owner) => {
                tracing::info!(%machine, from = %presence.public_address, "machine paired");
                Ok(Admission::Paired { machine, key, owner })
            }
            Redemption::UsedOrExpired => refused(
                "pairing_used_or_expired",
                "The code was used already, has expired or was withdrawn. Make a new one.".into(),
            ),
            Redemption::TooManyMachines => refused(
                "too_many_machines",
                format!("The owner has {MOST_PAIRED} paired machines, the limit. Delete one, and try again."),
            ),
        }
    }
}

/// The peer's, or else the last in `X-Forwarded-For` that a trusted proxy has written and that is not one.
fn public_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let lists = headers.get_all("x-forwarded-for").into_iter().filter_map(|value| value.to_str().ok());
    let mut hops: Vec<_> = lists.flat_map(|list| list.split(',')).collect();
    let mut address = peer.to_canonical();
    while trusted.iter().any(|range| range.contains(&address))
        && let Some(Ok(earlier)) = hops.pop().map(|hop| hop.trim().parse::<IpAddr>())
    {
        address = earlier.to_canonical();
    }
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forwarded_address_counts_only_from_a_trusted_proxy() {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        for (peer, forwarded, expected) in [
            ("192.0.2.1", "198.51.100.7", "192.0.2.1"),
            ("10.0.0.1", "203.0.113.9, 198.51.100.7, 10.0.0.2", "198.51.100.7"),
            ("::ffff:10.0.0.1", "2001:db8::1", "2001:db8::1"),
            ("10.0.0.1", "198.51.100.7, nonsense", "10.0.0.1"),
        ] {
            let headers =
                HeaderMap::from_iter([("x-forwarded-for".parse().unwrap(), forwarded.parse().unwrap())]);
            assert_eq!(public_address(peer.parse().unwrap(), &headers, &trusted).to_string(), expected);
        }
    }
}
