//! A machine's directory. It appears whole and disappears whole: a daemon that was restarted in
//! half a workspace would save the other half as deleted.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
};

use berth_protocol::{MachineId, machine};
use nix::{sys::stat::Mode, unistd::mkfifo};
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use super::network;

/// Each directory that a machine may write to, and where it sees it.
pub const WRITABLE: [(&str, &str); 4] = [
    ("workspace", machine::WORKSPACE),
    ("home", machine::HOME),
    ("state", machine::STATE),
    ("tmp", machine::TMP),
];
/// Holds the key and the tunnel's socket.
pub const RUN: &str = "run";
/// Holds the files that stand in for the host's in `/etc`.
pub const ETC: &str = "etc";
/// An empty file, for `berthd` to be mounted on.
pub const DAEMON_MOUNT: &str = "berthd";

const INSTALLATION: &str = "installation";
const DISK_QUOTA: &str = "disk-quota";
const LIFELINE: &str = "lifeline";
/// Marks a directory that is being made or removed, and is no machine.
const REMAINS: &str = "remains";
const LAST_WORDS_BYTES: u64 = 600;

#[derive(Debug, Clone)]
pub struct Directory {
    machine: MachineId,
    path: PathBuf,
}

impl Directory {
    pub fn new(root: &Path, machine: &MachineId) -> Self {
        Self { machine: machine.clone(), path: root.join(machine.as_str()) }
    }

    pub fn machine(&self) -> &MachineId {
        &self.machine
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What bubblewrap and the daemon have printed since the last start.
    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn network_log(&self) -> PathBuf {
        self.path.join("network.log")
    }

    pub fn lifeline(&self) -> PathBuf {
        self.path.join(LIFELINE)
    }

    /// Where bubblewrap records the daemon's process id.
    pub fn info(&self) -> PathBuf {
        self.path.join("info.json")
    }

    /// Whether the machine exists and belongs to this installation.
    pub fn is_of(&self, installation: &str) -> io::Result<bool> {
        match fs::read_to_string(self.path.join(INSTALLATION)) {
            Ok(found) => Ok(found.trim() == installation),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.path.try_exists()? => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// In bytes, as it was when the machine was made.
    pub fn disk_quota(&self) -> Option<u64> {
        fs::read_to_string(self.path.join(DISK_QUOTA)).ok()?.trim().parse().ok()
    }

    /// Makes the directory, unless it is there. `user` is given what the machine must own.
    pub async fn make(
        &self,
        installation: &str,
        key: &SecretString,
        user: Option<u32>,
        disk_quota: u64,
    ) -> io::Result<()> {
        if self.is_of(installation)? {
            return Ok(());
        }
        self.remove_remains().await?;
        let (draft, path) = (self.remains(), self.path.clone());
        let (installation, key) = (installation.to_owned(), key.clone());
        tokio::task::spawn_blocking(move || {
            furnish(&draft, &installation, &key, user)?;
            write(&draft.join(DISK_QUOTA), &disk_quota.to_string(), 0o644)?;
            fs::rename(draft, path)
        })
        .await?
    }

    /// Makes the machine gone in one step, leaving its files for [`Directory::remove_remains`].
    pub async fn condemn(&self) -> io::Result<()> {
        self.remove_remains().await?;
        fs::rename(&self.path, self.remains())
    }

    /// `rm` and `chmod` cope with trees deeper than a path or a stack can be, and follow no link
    /// that they meet. Nothing of the machine runs any more that could swap one in.
    pub async fn remove_remains(&self) -> io::Result<()> {
        let remains = self.remains();
        if !remains.try_exists()? || run("rm", &["-rf"], &remains).await.is_ok() {
            return Ok(());
        }
        let _ = run("chmod", &["-R", "u+rwX"], &remains).await;
        run("rm", &["-rf"], &remains).await
    }

    fn remains(&self) -> PathBuf {
        self.path.with_extension(REMAINS)
    }
}

/// Makes the directory that holds the machines. Its mode is what keeps the host's users out of them.
pub fn make_root(root: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(root)
}

/// This installation's machines, and those of which a crash left remains.
pub fn list(root: &Path, installation: &str) -> io::Result<Vec<MachineId>> {
    let mut machines = BTreeSet::new();
    for entry in fs::read_dir(root)? {
        let path = entry?.path();
        let Some(machine) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()) else { continue };
        let ours = match path.extension() {
            Some(extension) => extension == REMAINS,
            None => Directory::new(root, &machine).is_of(installation).unwrap_or(false),
        };
        if ours {
            machines.insert(machine);
        }
    }
    Ok(machines.into_iter().collect())
}

/// The last `bytes` of a log, which may be missing.
pub fn tail(log: &Path, bytes: u64) -> String {
    let mut tail = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
        file.take(bytes).read_to_end(&mut tail)
    });
    String::from_utf8_lossy(&tail).into_owned()
}

/// The end of a log, as one line of printable text.
pub fn last_words(log: &Path) -> String {
    let tail = tail(log, LAST_WORDS_BYTES).replace(char::is_control, " ");
    match tail.trim() {
        "" => "it printed nothing".to_owned(),
        words => words.to_owned(),
    }
}

fn furnish(draft: &Path, installation: &str, key: &SecretString, user: Option<u32>) -> io::Result<()> {
    for directory in [draft, &draft.join(RUN), &draft.join(ETC)] {
        make_directory(directory)?;
    }
    for (name, _) in WRITABLE {
        make_directory(&draft.join(name))?;
        chown(draft.join(name), user, user)?;
    }
    for (name, text) in etc() {
        write(&draft.join(ETC).join(name), &text, 0o644)?;
    }
    write(&draft.join(DAEMON_MOUNT), "", 0o644)?;
    mkfifo(&draft.join(LIFELINE), Mode::S_IRUSR | Mode::S_IWUSR)?;

    // Without these two after a power cut, the machine's work could not be reached.
    let key_file = draft.join(RUN).join("key");
    write(&key_file, key.expose_secret(), 0o400)?.sync_all()?;
    chown(key_file, user, user)?;
    write(&draft.join(INSTALLATION), installation, 0o644)?.sync_all()
}

/// The host's own would give away its users and its network.
pub fn etc() -> [(&'static str, String); 5] {
    let (id, home) = (machine::UID, machine::HOME);
    [
        (
            "passwd",
            format!("agent:x:{id}:{id}::{home}:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n"),
        ),
        ("group", format!("agent:x:{id}:\nnogroup:x:65534:\n")),
        ("hosts", "127.0.0.1 localhost berth\n::1 localhost\n".to_owned()),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
        ("resolv.conf", format!("nameserver {}\n", network::RESOLVER)),
    ]
}

// Modes are set afterwards, since the operator's umask may shut the machine's user out.
fn make_directory(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn write(path: &Path, text: &str, mode: u32) -> io::Result<File> {
    let mut file = File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

async fn run(program: &str, options: &[&str], path: &Path) -> io::Result<()> {
    let mut command = Command::new(program);
    // Their complaints would quote the machine's file names, without limit.
    command.args(options).arg("--").arg(path).stdin(Stdio::null()).stderr(Stdio::null());
    match command.status().await? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("`{program}` failed on {} ({status})", path.display()))),
    }
}
