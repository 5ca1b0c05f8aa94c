//! What a machine sees of the host, and starting and ending its bubblewrap.

use std::{
    env,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::Context;
use berth_protocol::machine;
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};
use serde::Deserialize;
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep},
};

use super::{
    detach,
    directory::{self, Directory},
    find_program,
    lifeline::Lifeline,
    network, tools,
};
use crate::config::LocalRuntime;

/// Where a machine finds `berthd`.
pub const DAEMON: &str = "/opt/berth/bin/berthd";
pub const NO_BUBBLEWRAP: &str = "bubblewrap (`bwrap`) is not on PATH, and no machine runs without it; \
    install it with `sudo apt install bubblewrap`, or your system's equivalent";

const SYSTEM_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/agent/.local/bin";
/// The host's user for root's machines. Debian and systemd both leave this id unassigned.
const UNPRIVILEGED: u32 = 65520;
const END_TIMEOUT: Duration = Duration::from_secs(30);

/// All that a machine sees of the host, read-only, where the host has it.
const TOOLS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/terminfo",
];

/// How this host starts machines.
pub struct Sandbox {
    bubblewrap: PathBuf,
    daemon: PathBuf,
    host_user: Option<u32>,
    /// Private directories that lie among the tools.
    masked: Vec<PathBuf>,
    /// Those of `BERTH_TOOLS`.
    added: Vec<PathBuf>,
}

/// A sandbox that has just been started.
pub struct Started {
    pub bubblewrap: Child,
    pub lifeline: Lifeline,
}

impl Sandbox {
    pub fn new(settings: &LocalRuntime) -> anyhow::Result<Self> {
        let host_user = geteuid().is_root().then_some(UNPRIVILEGED);
        let private = [Some(settings.data_dir.clone()), env::home_dir(), Some("/usr/local/etc".into())];
        let mut masked: Vec<_> = private.iter().flatten().filter_map(|path| mask(path, host_user)).collect();
        masked.sort();
        masked.dedup_by(|inner, outer| inner.starts_with(outer));
        let bubblewrap = find_program("bwrap").context(NO_BUBBLEWRAP)?;
        let added = tools::check(&settings.tools, &settings.data_dir, env::home_dir().as_deref())?;
        Ok(Self { bubblewrap, daemon: settings.daemon.clone(), host_user, masked, added })
    }

    pub fn added_tools(&self) -> &[PathBuf] {
        &self.added
    }

    pub fn bubblewrap(&self) -> &Path {
        &self.bubblewrap
    }

    pub fn daemon(&self) -> &Path {
        &self.daemon
    }

    /// Who machines are on the host, if not the orchestrator's own user.
    pub fn host_user(&self) -> Option<u32> {
        self.host_user
    }

    /// Runs `program` as the machine's first process.
    pub fn start(&self, directory: &Directory, program: &[&str]) -> anyhow::Result<Started> {
        let files = || -> io::Result<_> {
            Ok((File::create(directory.log())?, File::create(directory.info())?, Lifeline::tie(directory)?))
        };
        let (log, info, (lifeline, held)) =
            files().with_context(|| format!("cannot write in {}", directory.path().display()))?;

        let mut command = Command::new(&self.bubblewrap);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.args(["--info-fd", &info.as_raw_fd().to_string()]);
        // The one descriptor that bubblewrap keeps for itself and does not hand to the machine.
        command.args(["--json-status-fd", &held.as_raw_fd().to_string()]);
        detach::detach(&mut command, [info.as_raw_fd(), held.as_raw_fd()]);
        isolate(&mut command, directory);
        self.mount_tools(&mut command);
        if let Some(user) = self.host_user {
            let mut shown = vec![(self.daemon.as_path(), directory::DAEMON_MOUNT.to_owned())];
            for (index, tool) in self.added.iter().enumerate() {
                fs::create_dir_all(directory.path().join(tools::mount(index)))?;
                shown.push((tool, tools::mount(index)));
            }
            detach::demote(&mut command, user, directory.path(), &shown)?;
            let stage = Path::new(detach::STAGE);
            mount_own(&mut command, stage, &stage.join(directory::DAEMON_MOUNT));
        } else {
            mount_own(&mut command, directory.path(), &self.daemon);
        }
        command.args(["--remount-ro", "/", "--chdir", "/", "--"]).args(program);

        let bubblewrap = command.spawn().with_context(|| match self.host_user {
            Some(user) => format!(
                "cannot start bubblewrap as user {user} with {}, for which root needs CAP_SYS_ADMIN",
                self.daemon.display()
            ),
            None => format!("cannot start {}", self.bubblewrap.display()),
        })?;
        Ok(Started { bubblewrap, lifeline })
    }

    fn mount_tools(&self, command: &mut Command) {
        for tool in TOOLS {
            match fs::read_link(tool) {
                // A second mount of a part of /usr would lack its masks.
                Ok(target) if !tool.starts_with("/etc/") => command.arg("--symlink").arg(target).arg(tool),
                _ => command.args(["--ro-bind-try", tool, tool]),
            };
        }
        for path in &self.masked {
            command.arg("--tmpfs").arg(path).arg("--remount-ro").arg(path);
        }
        // The added ones come first: a version manager's Node.js is meant to stand in for the system's.
        let mut path = "/opt/berth/bin:".to_owned();
        for (index, tool) in self.added.iter().enumerate() {
            let staged = self.host_user.map(|_| Path::new(detach::STAGE).join(tools::mount(index)));
            command.arg("--ro-bind").arg(staged.as_ref().unwrap_or(tool)).arg(tools::inside(index));
            path += &format!("{}/bin:", tools::inside(index));
        }
        command.args(["--setenv", "PATH", &(path + SYSTEM_PATH)]);
    }
}

fn isolate(command: &mut Command, directory: &Directory) {
    let user = machine::UID.to_string();
    // `--unshare-all` alone would go on without a user namespace.
    command.args(["--unshare-all", "--unshare-user", "--uid", &user, "--gid", &user, "--hostname", "berth"]);
    command.args(["--cap-drop", "ALL", "--as-pid-1", "--new-session", "--clearenv"]);
    for (name, value) in [
        (machine::ID_VARIABLE, directory.machine().as_str()),
        (machine::GATEWAY_VARIABLE, &format!("unix://{}", machine::TUNNEL_SOCKET)),
        ("HOME", machine::HOME),
        ("LANG", "C.UTF-8"),
        ("NPM_CONFIG_PREFIX", "/home/agent/.local"),
    ] {
        command.args(["--setenv", name, value]);
    }
    if let Some(bytes) = directory.disk_quota() {
        command.args(["--setenv", machine::DISK_QUOTA_VARIABLE, &bytes.to_string()]);
    }
    command.args(["--proc", "/proc", "--dev", "/dev"]);
}

fn mount_own(command: &mut Command, directory: &Path, daemon: &Path) {
    for (name, inside) in directory::WRITABLE {
        command.arg("--bind").arg(directory.join(name)).arg(inside);
    }
    command.args(["--symlink", "/tmp", "/var/tmp"]);
    for (name, _) in directory::etc() {
        command.arg("--ro-bind").arg(directory.join(directory::ETC).join(name)).arg(format!("/etc/{name}"));
    }
    // The directory and not the socket itself, which each new orchestrator replaces.
    command.arg("--ro-bind").arg(directory.join(directory::RUN)).arg("/run/berth");
    command.arg("--ro-bind").arg(daemon).arg(DAEMON);
}

/// What to cover so that machines cannot see `private`, if they could.
fn mask(private: &Path, host_user: Option<u32>) -> Option<PathBuf> {
    let private = private.canonicalize().ok()?;
    if !TOOLS.iter().any(|tool| private.starts_with(tool) && private != Path::new(tool)) {
        return None;
    }
    // Bubblewrap cannot mount beneath a directory that its user may not enter.
    let is_shut = |path: &&Path| path.metadata().is_ok_and(|found| found.permissions().mode() & 0o001 == 0);
    let shut = private.ancestors().filter(is_shut).last().filter(|_| host_user.is_some());
    Some(shut.unwrap_or(&private).to_owned())
}

/// The host's id for the machine's first process, as of its last start.
pub fn first_process(directory: &Directory) -> Option<Pid> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Info {
        child_pid: i32,
    }
    let info: Info = serde_json::from_slice(&fs::read(directory.info()).ok()?).ok()?;
    (info.child_pid > 1).then(|| Pid::from_raw(info.child_pid))
}

/// Kills whatever runs of the machine, and returns when nothing does.
pub async fn end(directory: &Directory) -> io::Result<()> {
    let deadline = Instant::now() + END_TIMEOUT;
    loop {
        let alive = Lifeline::find(directory)?.is_some();
        match first_process(directory).filter(|&pid| alive || is_inside(pid, directory)) {
            // The kernel ends a PID namespace with its first process.
            Some(pid) => drop(kill(pid, Signal::SIGKILL)),
            None if alive || network::is_attached(directory) => {}
            None => return Ok(()),
        }
        if Instant::now() > deadline {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "its processes do not end"));
        }
        sleep(Duration::from_millis(5)).await;
    }
}

/// Whether the process has this machine's workspace, which one that merely got the same id has not.
fn is_inside(pid: Pid, directory: &Directory) -> bool {
    let workspace = format!("/{}/workspace {} ", directory.machine(), machine::WORKSPACE);
    fs::read(format!("/proc/{pid}/mountinfo"))
        .is_ok_and(|mounts| String::from_utf8_lossy(&mounts).contains(&workspace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_directory_among_the_tools_is_masked() {
        assert_eq!(mask(Path::new("/usr/share/../share"), None), Some("/usr/share".into()));
        assert_eq!(mask(Path::new("/usr"), None), None);
        assert_eq!(mask(Path::new("/tmp"), None), None);
    }
}
