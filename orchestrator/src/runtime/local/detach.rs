//! Starting a process that outlives the orchestrator and inherits nothing from it.
//!
//! The closures here run between fork and exec in a threaded program, where another thread may have
//! held the allocator's lock. So they only make system calls, on values that were prepared before.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    io,
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::Path,
    ptr,
};

use nix::{errno::Errno, libc};
use tokio::process::Command;

/// Where [`demote`] puts the machine's directory. Every host has it, and bubblewrap does not need it.
pub const STAGE: &str = "/run";
const STAGE_C: &CStr = c"/run";

/// Gives the process a session of its own, no environment, and only these descriptors beside the
/// standard three. They must stay open until it has been spawned.
pub fn detach<const N: usize>(command: &mut Command, passed: [RawFd; N]) {
    let prepare = move || {
        // SAFETY: none of these calls takes a pointer.
        unsafe {
            Errno::result(libc::setsid())?;
            libc::umask(0o022);
            // `nohup` and a shell's `&` leave these ignored, which every command would inherit.
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                libc::signal(signal, libc::SIG_DFL);
            }
            // Ours close on exec already, but not those that whoever started us left open.
            if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
                // Before Linux 5.11.
                for descriptor in 3..1024 {
                    libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
            for descriptor in passed {
                Errno::result(libc::fcntl(descriptor, libc::F_SETFD, 0))?;
            }
        }
        Ok(())
    };
    command.env_clear().current_dir("/");
    // SAFETY: the closure makes only async-signal-safe calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Has root's process become `user`. That user may have no way into the data directory or to
/// what a machine is shown, so first, in a mount namespace of the process's own, each of `shown` is
/// mounted on its name inside `directory`, and `directory` on [`STAGE`].
pub fn demote(
    command: &mut Command,
    user: u32,
    directory: &Path,
    shown: &[(&Path, String)],
) -> io::Result<()> {
    let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let shown = shown.iter().map(|(source, name)| Ok((text(source)?, text(&directory.join(name))?)));
    let shown = shown.collect::<io::Result<Vec<_>>>()?;
    let directory = text(directory)?;
    let prepare = move || {
        // SAFETY: no pointer is passed.
        Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
        mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE)?;
        for (source, target) in &shown {
            mount(source, target, libc::MS_BIND)?;
        }
        mount(&directory, STAGE_C, libc::MS_REC | libc::MS_BIND)?;
        // SAFETY: the list of groups is empty, so its pointer is not read.
        unsafe {
            Errno::result(libc::setgroups(0, ptr::null()))?;
            Errno::result(libc::setgid(user))?;
            Errno::result(libc::setuid(user))?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) -> nix::Result<()> {
    // SAFETY: both strings outlive the call, and these flags take no type and no data.
    Errno::result(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), ptr::null(), flags, ptr::null()) })
        .map(drop)
}
