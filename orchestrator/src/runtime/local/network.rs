//! A machine's way out: slirp4netns, with the host's loopback shut off.

use std::{
    fs::{File, TryLockError},
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail};
use nix::{errno::Errno, libc, unistd::geteuid};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command, time::timeout};

use super::{
    detach,
    directory::{self, Directory},
    find_program,
    lifeline::Lifeline,
    sandbox,
};

/// Where slirp4netns answers DNS.
pub const RESOLVER: &str = "10.0.2.3";
const READY_TIMEOUT: Duration = Duration::from_secs(3);

/// Gives a running machine a network, unless it has one. The error says why it stays offline.
///
/// Bubblewrap must have finished its set-up: it fails if `lo` is brought up under its hands.
pub async fn attach(directory: &Directory) -> anyhow::Result<()> {
    let program = find_program("slirp4netns").context(
        "slirp4netns is not on PATH; install it with `sudo apt install slirp4netns`, or your system's equivalent",
    )?;
    if let Err(error) = File::options().read(true).write(true).open("/dev/net/tun") {
        bail!(
            "cannot open /dev/net/tun: {error}; load the `tun` module and give the device its usual mode, 0666"
        );
    }
    // slirp4netns inherits the lock with its output, and so holds it for as long as it runs.
    let log = File::options().create(true).append(true).open(directory.network_log())?;
    match log.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(()),
        locked => locked?,
    }
    log.set_len(0)?;

    let pid = sandbox::first_process(directory).context("bubblewrap recorded no process")?;
    let network = File::open(format!("/proc/{pid}/ns/net")).context("cannot open its network namespace")?;
    // Not the daemon's own user namespace, which bubblewrap nests inside this one.
    let owner = owner(&network).context("cannot open its user namespace")?;
    let lifeline = Lifeline::find(directory)?.context("the machine has ended")?;
    let (announcer, mut ready) = pipe::pipe()?;
    let passed @ [network_fd, owner_fd, exit_fd, ready_fd] =
        [network.as_fd(), owner.as_fd(), lifeline.as_fd(), announcer.as_fd()].map(|fd| fd.as_raw_fd());

    let mut command = Command::new(program);
    command.arg0(format!("slirp4netns[{}]", directory.machine()));
    command.args(["--configure", "--mtu=65520", "--disable-host-loopback", "--enable-seccomp"]);
    if geteuid().is_root() {
        // It parses the machine's packets, so it gives up root's capabilities and view of the disk.
        command.arg("--enable-sandbox");
    }
    command.args([format!("--exit-fd={exit_fd}"), format!("--ready-fd={ready_fd}")]);
    command.args(["--netns-type=path", &format!("--userns-path=/proc/self/fd/{owner_fd}")]);
    command.args([&format!("/proc/self/fd/{network_fd}"), "tap0"]);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    detach::detach(&mut command, passed);
    let mut slirp = command.spawn().context("cannot start slirp4netns")?;
    drop((command, announcer));
    tokio::spawn(async move { slirp.wait().await });

    match timeout(READY_TIMEOUT, ready.read_u8()).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(_)) => bail!("slirp4netns failed: {}", directory::last_words(&directory.network_log())),
        Err(_) => bail!("slirp4netns is not ready after {READY_TIMEOUT:?}"),
    }
}

/// Whether the machine's slirp4netns runs.
pub fn is_attached(directory: &Directory) -> bool {
    File::open(directory.network_log())
        .is_ok_and(|log| matches!(log.try_lock(), Err(TryLockError::WouldBlock)))
}

/// The user namespace that owns a namespace.
#[allow(unsafe_code)]
fn owner(namespace: &File) -> io::Result<OwnedFd> {
    // SAFETY: NS_GET_USERNS takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        let descriptor = Errno::result(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))?;
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}
