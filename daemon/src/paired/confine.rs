//! An agent's confinement on an owner's Linux computer: Landlock for files and signals, no capabilities,
//! and seccomp for unix sockets, which Landlock covers only from Linux 7.1 on.

use std::{
    collections::BTreeMap,
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
};

use landlock::{ABI, Access, AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope};
use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        signal::{Signal, kill},
    },
    unistd::Pid,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use tokio::process::Command;

use crate::{
    census,
    domain::{Domain, Usher, rules},
};

/// The first that keeps a file from being truncated.
const OLDEST_USABLE: u32 = 3;
/// What the kernel lacks of these is left out.
const RIGHTS: ABI = ABI::V9;
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
/// Against processes that multiply as they are killed.
const MAX_SWEEPS: u32 = 20;

pub fn is_possible() -> bool {
    rules::version() >= Some(OLDEST_USABLE)
}

pub struct Cell {
    ruleset: Arc<OwnedFd>,
    filter: Option<BpfProgram>,
}

impl Cell {
    /// A path that is not there is passed over.
    pub fn new<'a>(
        readable: impl Iterator<Item = &'a PathBuf>,
        writable: impl Iterator<Item = &'a PathBuf>,
        unix_sockets: bool,
    ) -> io::Result<Self> {
        let all = AccessFs::from_all(RIGHTS);
        let (read, write) = (AccessFs::from_read(RIGHTS), all & !(AccessFs::MakeChar | AccessFs::MakeBlock));
        let grants =
            readable.map(|path| (path.clone(), read)).chain(writable.map(|path| (path.clone(), write)));
        let grants = grants.chain(DEVICES.map(|device| (device.into(), write)));
        let build = || {
            let mut ruleset =
                Ruleset::default().handle_access(all)?.scope(Scope::from_all(RIGHTS))?.create()?;
            for (place, rights) in grants.filter_map(|(path, rights)| Some((PathFd::new(path).ok()?, rights)))
            {
                ruleset = ruleset.add_rule(PathBeneath::new(place, rights))?;
            }
            Ok::<Option<OwnedFd>, landlock::RulesetError>(ruleset.into())
        };
        let ruleset = build().map_err(io::Error::other)?.ok_or(io::ErrorKind::Unsupported)?;
        let filter = (!unix_sockets).then(without_unix_sockets).transpose().map_err(io::Error::other)?;
        Ok(Self { ruleset: ruleset.into(), filter })
    }

    /// Confines the calling thread, and all that it starts.
    pub fn enter(&self) -> io::Result<()> {
        prctl::set_no_new_privs()?;
        drop_capabilities()?;
        restrict(&self.ruleset)?;
        self.filter.iter().try_for_each(|filter| seccompiler::apply_filter(filter).map_err(io::Error::other))
    }
}

impl Usher for Cell {
    /// The thread that starts it is the daemon's. From a domain within that thread's, a process can neither
    /// read the daemon's memory and environment through it, nor signal it.
    #[allow(unsafe_code)]
    fn prepare(&self, command: &mut Command) {
        let ruleset = self.ruleset.clone();
        // SAFETY: between the fork and the exec it makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || restrict(&ruleset)) };
    }
}

/// `hidden` is a directory that the domain cannot read. If it could, it would seem to hold every process.
pub fn kill_all_in(domain: &Domain, hidden: PathBuf) {
    let probe = domain.run(move || fs::read_dir(hidden).map(drop));
    if !probe.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        return;
    }
    for _ in 0..MAX_SWEEPS {
        let inside = census::all().into_iter().filter(|it| it.pid != Pid::this() && domain.holds(it.pid));
        if inside.filter(|it| kill(it.pid, Signal::SIGKILL).is_ok()).count() == 0 {
            return;
        }
    }
}

#[allow(unsafe_code)]
fn restrict(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes no memory. (The crate's own allocates, which a forked child must not.)
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    Ok(())
}

/// For a daemon that root runs. With no new privileges, an exec does not bring them back.
#[allow(unsafe_code)]
fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, none) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: these are the version and the thread, and two triples of sets, as capset(2) takes them.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()) })?;
    Ok(())
}

/// A connected pair of stream sockets stays allowed: Node.js talks to its children over one.
fn without_unix_sockets() -> Result<BpfProgram, seccompiler::BackendError> {
    /// The same calls through the x32 interface.
    const X32: i64 = 0x4000_0000;
    const TYPE_MASK: u64 = 0xf;
    let when = |argument, comparison, value: libc::c_int| {
        let value = value.unsigned_abs().into();
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)?])
    };
    // One for datagrams can send to any address, and Linux takes a raw one for that.
    let pair_of = |kind| when(1, SeccompCmpOp::MaskedEq(TYPE_MASK), kind);
    let mut rules = BTreeMap::from([
        (libc::SYS_socket, vec![when(0, SeccompCmpOp::Eq, libc::AF_UNIX)?]),
        (libc::SYS_socketpair, vec![pair_of(libc::SOCK_DGRAM)?, pair_of(libc::SOCK_RAW)?]),
        // It can open sockets without the call.
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    if cfg!(target_arch = "x86_64") {
        rules.extend(rules.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    }
    let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
    SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}
