//! The inside of a machine, as every runtime lays it out for the daemon.

/// The project's files. Writable, and kept for as long as the machine lives.
pub const WORKSPACE: &str = "/workspace";
/// The home of the commands that the daemon runs. Writable, and kept like the workspace.
pub const HOME: &str = "/home/agent";
/// Scratch space. Writable, and kept like the workspace.
pub const TMP: &str = "/tmp";
/// The daemon's own git directory and markers. Writable, and kept like the workspace.
pub const STATE: &str = "/var/lib/berth";
/// The machine's key, read-only.
pub const KEY_FILE: &str = "/run/berth/key";
/// The CA of a gateway with TLS, read-only. Without this file, the image's own roots are trusted.
pub const CA_FILE: &str = "/run/berth/ca.pem";
/// The tunnel's socket on the embedded runtime.
pub const TUNNEL_SOCKET: &str = "/run/berth/tunnel.sock";
/// The user and group that everything in a machine runs as.
pub const UID: u32 = 1000;

/// The variable that tells the daemon which machine it is.
pub const ID_VARIABLE: &str = "BERTH_MACHINE_ID";
/// The variable that tells the daemon where to dial: `ws://HOST:PORT`, `wss://HOST:PORT` or `unix://PATH`.
pub const GATEWAY_VARIABLE: &str = "BERTH_GATEWAY_URL";
/// The variable that tells the daemon how many bytes the writable directories may take together.
pub const DISK_QUOTA_VARIABLE: &str = "BERTH_DISK_QUOTA";
