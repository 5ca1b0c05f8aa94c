//! The agents' `origin`. Git runs `berthd` as its remote [`helper`], which calls the daemon, which
//! passes the request to the gateway. Nothing on this side is trusted, or checks anything.

pub mod config;
pub mod helper;

use std::{io, time::Duration};

use berth_protocol::{
    api::Fault,
    origin::{GitReply, GitRequest},
    tunnel::ToGateway,
};
use tokio::{
    net::UnixStream,
    sync::{Semaphore, watch},
    time::timeout,
};

use crate::{
    link::Connection,
    socket::{read_frame, write_frame},
};

/// Enough for the orchestrator to restart.
const CONNECTION_WAIT: Duration = Duration::from_secs(20);

/// The gateway refuses what is far over this, so requests queue here.
static TURNS: Semaphore = Semaphore::const_new(2);

/// Passes frames both ways, until either end hangs up.
pub async fn relay(
    mut caller: UnixStream,
    request: GitRequest,
    mut connection: watch::Receiver<Connection>,
) -> io::Result<()> {
    let _turn = tokio::select! {
        biased;
        // A caller sends nothing before its first reply, so this is one that has given up waiting.
        gone = read_frame(&mut caller) => return gone.map(drop),
        turn = TURNS.acquire() => turn,
    };
    let _ = timeout(CONNECTION_WAIT, connection.wait_for(|now| matches!(now, Connection::Up(_)))).await;
    let now = connection.borrow().clone();
    let Connection::Up(tunnel) = now else {
        let detail = "The machine has no connection to the orchestrator. Try again later.";
        let reply = GitReply::Refused { fault: Fault::new("machine_disconnected", detail) };
        return write_frame(&mut caller, &serde_json::to_vec(&reply)?).await;
    };
    let mut stream = tunnel.open().await?;
    stream.send(&ToGateway::Git(request)).await?;

    let ((mut from_gateway, mut to_gateway), (mut from_caller, mut to_caller)) =
        (stream.split(), caller.split());
    let up = async {
        loop {
            to_gateway.send_bytes(&read_frame(&mut from_caller).await?).await?;
        }
    };
    let down = async {
        loop {
            write_frame(&mut to_caller, &from_gateway.receive_bytes().await?).await?;
        }
    };
    tokio::select! {
        ended = up => ended,
        ended = down => ended,
    }
}
