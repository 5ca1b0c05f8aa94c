//! The peak memory of a process, and of the git commands that it runs.

use std::{
    fmt, fs,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// In resident bytes, mapped files included.
#[derive(Debug, Default)]
pub struct Peaks {
    /// The kernel's own high-water mark.
    pub process: u64,
    /// The highest such mark of any one git, as last sampled.
    pub largest_git: u64,
    pub largest_git_command: String,
    /// The process and all its gits at one moment, with shared pages counted for each.
    pub together: u64,
}

pub struct Gauge {
    stop: Sender<()>,
    sampler: JoinHandle<Peaks>,
}

impl Gauge {
    pub fn watch(pid: u32) -> Self {
        let (stop, stopped) = mpsc::channel();
        let sampler = thread::spawn(move || {
            let mut peaks = Peaks::default();
            while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peaks.sample(pid);
            }
            Peaks { process: bytes(pid, "VmHWM:").expect("the process still runs"), ..peaks }
        });
        Self { stop, sampler }
    }

    pub fn stop(self) -> Peaks {
        drop(self.stop);
        self.sampler.join().expect("the sampler ends")
    }
}

impl Peaks {
    fn sample(&mut self, pid: u32) {
        let mut together = bytes(pid, "VmRSS:").unwrap_or(0);
        for git in crate::process::gits_of(pid) {
            together += bytes(git, "VmRSS:").unwrap_or(0);
            if let Some(peak) = bytes(git, "VmHWM:").filter(|&peak| peak > self.largest_git) {
                let arguments = fs::read_to_string(format!("/proc/{git}/cmdline")).unwrap_or_default();
                let subcommand = arguments.split('\0').nth(1).unwrap_or_default();
                (self.largest_git, self.largest_git_command) = (peak, format!("git {subcommand}"));
            }
        }
        self.together = self.together.max(together);
    }
}

impl fmt::Display for Peaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [process, git, together] =
            [self.process, self.largest_git, self.together].map(|bytes| bytes.div_ceil(1 << 20));
        let command = &self.largest_git_command;
        write!(f, "peak memory: berth {process} MiB, {command} {git} MiB, berth and its gits {together} MiB")
    }
}

fn bytes(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    value.trim().strip_suffix(" kB")?.parse::<u64>().ok().map(|kib| kib << 10)
}
