//! What `berthd` does in a Pod besides being its daemon, so that no image needs a program for it.

use std::{
    fs::{self, Permissions},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::ExitCode,
    thread,
    time::Duration,
};

use anyhow::Context;

const PROBE_PATIENCE: Duration = Duration::from_secs(1);
const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// Copies this program. A Pod's init containers may run again, so the copy may be there already.
pub fn install(destination: &Path) -> anyhow::Result<ExitCode> {
    let draft = destination.with_extension("new");
    fs::copy("/proc/self/exe", &draft)
        .and_then(|_| fs::set_permissions(&draft, Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&draft, destination))
        .with_context(|| format!("cannot copy berthd to {}", destination.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// Takes connections and drops them, for ever.
pub fn listen(port: u16) -> anyhow::Result<ExitCode> {
    let any = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
    let listener = TcpListener::bind(any.as_slice()).with_context(|| format!("cannot listen on {port}"))?;
    loop {
        listener.accept().context("cannot take a connection")?;
    }
}

/// Prints a line for each attempt to connect, for ever: `open` if any of the addresses answered, else `closed`.
pub fn probe(addresses: &[SocketAddr]) -> ! {
    loop {
        let open =
            addresses.iter().any(|address| TcpStream::connect_timeout(address, PROBE_PATIENCE).is_ok());
        println!("{}", if open { "open" } else { "closed" });
        thread::sleep(PROBE_PAUSE);
    }
}
