//! What a Landlock domain may touch. Landlock only allows, so hiding a directory means allowing all
//! that lies beside it and beside each of its ancestors.

use std::{
    fs, io,
    path::{Path, PathBuf},
    ptr,
};

use berth_protocol::machine::{HOME, STATE};
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope,
};
use nix::{
    fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2},
    libc,
};

use super::cloud::SHARED_TOOLS;
use crate::origin::config;

/// Later versions add devices' controls and sockets, which stay open to all.
const RIGHTS: ABI = ABI::V3;
/// The first version forbids every rename between directories, which breaks most tools.
const OLDEST_USABLE: u32 = 2;
/// From this version on, an agent can signal nothing outside its domain.
pub const SCOPES_SIGNALS: u32 = 6;
/// Holds the machine's key and the tunnel's socket.
const RUN: &str = "/run/berth";

type Grant = (PathBuf, BitFlags<AccessFs>);

/// The kernel's version of Landlock, if it has one that can be used.
#[allow(unsafe_code)]
pub fn version() -> Option<u32> {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes no memory and makes nothing. (The crate does not expose it.)
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0_usize, ASK_VERSION) };
    u32::try_from(version).ok().filter(|&version| version >= OLDEST_USABLE)
}

/// Confines the calling thread. People may list any directory, and signal any process.
pub fn confine_people() -> io::Result<()> {
    let mut grants = all_but(&[STATE, RUN]);
    grants.push(("/".into(), AccessFs::ReadDir.into()));
    confine(grants, false).map_err(io::Error::other)
}

/// Confines the calling thread. It may not list `/`, since that right would reach into every home.
pub fn confine_agent(home: &Path, attachments: &Path) -> io::Result<()> {
    let mut grants = all_but(&[STATE, RUN, HOME]);
    grants.extend([home, Path::new(SHARED_TOOLS)].map(|path| (path.into(), AccessFs::from_all(RIGHTS))));
    grants.push((attachments.into(), AccessFs::from_read(RIGHTS)));
    confine(grants, true).map_err(io::Error::other)
}

fn all_but(hidden: &[&str]) -> Vec<Grant> {
    let mut grants = vec![(config::directory(), AccessFs::from_read(RIGHTS))];
    let mut ancestors = vec![PathBuf::from("/")];
    while let Some(ancestor) = ancestors.pop() {
        for path in fs::read_dir(ancestor).into_iter().flatten().flatten().map(|entry| entry.path()) {
            match hidden.iter().map(Path::new).find(|hidden| hidden.starts_with(&path)) {
                Some(hidden) if hidden == path => {}
                Some(_) => ancestors.push(path),
                None => grants.push((path, AccessFs::from_all(RIGHTS))),
            }
        }
    }
    grants
}

fn confine(grants: Vec<Grant>, keep_signals_in: bool) -> Result<(), RulesetError> {
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(RIGHTS))?;
    if keep_signals_in {
        ruleset = ruleset.scope(Scope::Signal)?;
    }
    let mut ruleset = ruleset.create()?;
    // A symlink could lead to what is hidden. Where it does not, its target has a grant of its own.
    let how =
        OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    for (path, rights) in grants {
        if let Ok(place) = openat2(AT_FDCWD, &path, how) {
            ruleset = ruleset.add_rule(PathBeneath::new(place, rights))?;
        }
    }
    ruleset.restrict_self().map(drop)
}
