//! Opening an agent's conversation: the one that it had, where it can take that up again.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use agent_client_protocol::{
    schema::ProtocolVersion,
    v1::schema::{
        AgentCapabilities, Implementation, InitializeRequest, LoadSessionRequest, McpServer, McpServerStdio,
        NewSessionRequest, ResumeSessionRequest, SessionId,
    },
};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use super::{
    Trouble,
    peer::Peer,
    presets::{MCP_SERVER, session_meta},
};
use crate::{
    agents::{Site, Turn},
    domain::{Domain, own_program},
};

const MAX_ID_BYTES: u64 = 1024;

/// The one with the tools for reserving, where files can be reserved.
fn mcp_servers(site: &dyn Site) -> Vec<McpServer> {
    let server = || McpServer::Stdio(McpServerStdio::new(MCP_SERVER, own_program()).args(vec!["mcp".into()]));
    site.reserver().map(|_| server()).into_iter().collect()
}

/// The client's file and terminal methods are not offered: an agent does its own I/O, in its domain.
pub async fn greet(peer: &mut Peer) -> Result<AgentCapabilities, Trouble> {
    let berth = Implementation::new("berth", env!("CARGO_PKG_VERSION"));
    let agent = peer.call(InitializeRequest::new(ProtocolVersion::V1).client_info(berth)).await?;
    if agent.protocol_version != ProtocolVersion::V1 {
        return Err(Trouble::Nonsense(format!(
            "speaks version {} of the protocol, not 1",
            agent.protocol_version
        )));
    }
    Ok(agent.agent_capabilities)
}

/// False if the agent offers no way to.
pub async fn resume(
    peer: &mut Peer,
    site: &dyn Site,
    turn: &Turn,
    offers: &AgentCapabilities,
    id: &SessionId,
) -> Result<bool, Trouble> {
    let (runtime, workspace) = (turn.job().runtime, turn.domain().workspace());
    if offers.session_capabilities.resume.is_some() {
        let request = ResumeSessionRequest::new(id.clone(), workspace).mcp_servers(mcp_servers(site));
        peer.call(request.meta(session_meta(runtime))).await?;
    } else if offers.load_session {
        let request = LoadSessionRequest::new(id.clone(), workspace).mcp_servers(mcp_servers(site));
        peer.call(request.meta(session_meta(runtime))).await?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub async fn begin(peer: &mut Peer, site: &dyn Site, turn: &Turn) -> Result<SessionId, Trouble> {
    let (runtime, workspace) = (turn.job().runtime, turn.domain().workspace());
    let request = NewSessionRequest::new(workspace).mcp_servers(mcp_servers(site));
    Ok(peer.call(request.meta(session_meta(runtime))).await?.session_id)
}

/// The conversation's id is kept beside the agent's own record of it, so both last as long. The agent
/// may put anything in its place, so it is opened in the agent's domain and never waited for.
fn file(domain: &Domain) -> PathBuf {
    domain.home().join(".berth-conversation")
}

pub fn recall(domain: &Domain) -> Option<SessionId> {
    let path = file(domain);
    let read = domain.run(move || {
        let file = File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
        io::read_to_string(file.take(MAX_ID_BYTES))
    });
    read.ok().filter(|id| !id.is_empty()).map(SessionId::new)
}

pub fn remember(domain: &Domain, id: Option<&SessionId>) {
    let (path, id) = (file(domain), id.map(ToString::to_string));
    let written = domain.run(move || {
        let _ = fs::remove_file(&path);
        id.map_or(Ok(()), |id| File::create_new(path)?.write_all(id.as_bytes()))
    });
    if let Err(error) = written {
        tracing::warn!(%error, "an agent's conversation will not outlast its process");
    }
}
