//! The host's processes that make up an embedded machine, found without asking Berth.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use berth_client::MachineId;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// The machine's bubblewrap and slirp4netns, and all that descends from them. Empty once it is gone.
pub fn of_machine(machine: &MachineId) -> Vec<u32> {
    let all = living();
    let mut found: Vec<_> = all.iter().filter(|process| process.serves(machine)).map(|p| p.pid).collect();
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        for child in all.iter().filter(|process| process.parent == parent) {
            if !found.contains(&child.pid) {
                found.push(child.pid);
            }
        }
        next += 1;
    }
    found
}

/// The command line of every bubblewrap that has been given a path in this data directory.
pub fn sandboxes_in(data_dir: &Path) -> Vec<String> {
    let sandboxes = living().into_iter().filter(|process| process.name == "bwrap");
    let lines =
        sandboxes.filter_map(|process| fs::read_to_string(format!("/proc/{}/cmdline", process.pid)).ok());
    lines
        .filter(|line| line.contains(&*data_dir.to_string_lossy()))
        .map(|line| line.replace('\0', " "))
        .collect()
}

/// The git commands that this process runs, and those that they run.
pub fn gits_of(pid: u32) -> Vec<u32> {
    let gits: Vec<_> = living().into_iter().filter(|process| process.name.starts_with("git")).collect();
    let (mut found, mut next) = (vec![pid], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(gits.iter().filter(|git| git.parent == parent).map(|git| git.pid));
        next += 1;
    }
    found.split_off(1)
}

pub fn child_named(parent: u32, name: &str) -> Option<u32> {
    living()
        .into_iter()
        .find(|process| process.parent == parent && process.name == name)
        .map(|child| child.pid)
}

/// Whether the process runs. A zombie does not.
pub fn is_alive(pid: u32) -> bool {
    Process::read(pid).is_some()
}

/// Kills every process of the machine and leaves its disk, as a reboot would.
pub fn kill_machine(machine: &MachineId) {
    let pids = of_machine(machine);
    for &pid in &pids {
        signal(pid, Signal::SIGKILL);
    }
    // No panic at the deadline, since this also runs while a failed test unwinds.
    let deadline = Instant::now() + Duration::from_secs(30);
    while pids.iter().copied().any(is_alive) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
}

/// The embedded machines that have a disk in this data directory.
pub fn machines_in(data_dir: &Path) -> Vec<MachineId> {
    let entries = fs::read_dir(data_dir.join("machines")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Ends the machines of a data directory, and makes whatever they left in it removable.
pub fn end_machines_in(data_dir: &Path) {
    let machines = machines_in(data_dir);
    machines.iter().for_each(kill_machine);
    if !machines.is_empty() {
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(data_dir).stderr(Stdio::null()).status();
    }
}

/// Signals a process that the test started, which may have ended already.
pub fn signal(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}

struct Process {
    pid: u32,
    parent: u32,
    name: String,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        Some(Self { pid, parent: fields.next()?.parse().ok()?, name: name.to_owned() })
    }

    fn serves(&self, machine: &MachineId) -> bool {
        matches!(self.name.as_str(), "bwrap" | "slirp4netns")
            && fs::read(format!("/proc/{}/cmdline", self.pid))
                .is_ok_and(|arguments| String::from_utf8_lossy(&arguments).contains(machine.as_str()))
    }
}

fn living() -> Vec<Process> {
    let entries = fs::read_dir("/proc").expect("/proc lists processes").flatten();
    entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect()
}
