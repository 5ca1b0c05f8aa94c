//! The processes that run, and how they are related.

#[cfg(target_os = "linux")]
use std::fs;

use nix::unistd::Pid;

#[cfg(target_os = "linux")]
pub fn all() -> Vec<Stat> {
    processes().filter_map(stat).collect()
}

#[cfg(not(target_os = "linux"))]
pub fn all() -> Vec<Stat> {
    let columns = ["-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat="];
    let Ok(listed) = std::process::Command::new("/bin/ps").arg("-A").args(columns).output() else {
        return Vec::new();
    };
    let read = |line: &str| {
        let mut fields = line.split_whitespace();
        let mut id = || fields.next()?.parse().ok().map(Pid::from_raw);
        let (pid, parent, group) = (id()?, id()?, id()?);
        fields.next().filter(|state| !state.starts_with('Z'))?;
        Some(Stat { pid, parent, group, session: nix::unistd::getsid(Some(pid)).ok()? })
    };
    String::from_utf8_lossy(&listed.stdout).lines().filter_map(read).collect()
}

/// Every process in sight.
#[cfg(target_os = "linux")]
pub fn processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

#[derive(Clone, Copy)]
pub struct Stat {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    /// In ticks since the host's boot.
    #[cfg(target_os = "linux")]
    pub started: u64,
}

/// None for a process that has ended.
#[cfg(target_os = "linux")]
pub fn stat(pid: Pid) -> Option<Stat> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before these may hold any byte.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<_> = fields.split_whitespace().collect();
    // A process whose first thread has ended shows as a zombie while its others run.
    if *fields.first()? == "Z" && *fields.get(17)? == "1" {
        return None;
    }
    let id = |index: usize| Some(Pid::from_raw(fields.get(index)?.parse().ok()?));
    Some(Stat { pid, parent: id(1)?, group: id(2)?, session: id(3)?, started: fields.get(19)?.parse().ok()? })
}
