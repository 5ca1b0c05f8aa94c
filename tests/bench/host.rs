//! What the kernel says of this computer and its processes.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::FileExt,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use tokio::time::sleep;

/// `USER_HZ`, which is the same on every architecture that Berth runs on.
const TICKS_PER_SECOND: f64 = 100.0;
const CALM: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub fn describe() -> String {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_default();
    let (cores, memory) = (thread::available_parallelism().unwrap(), mebibytes("/proc/meminfo", "MemTotal"));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let git = output(Command::new("git").arg("--version"));
    format!("{cores} cores of {processor}, {:.0} GiB, Linux {}, {git}", memory / 1024.0, kernel.trim())
}

/// What a command that must succeed prints.
pub fn output(command: &mut Command) -> String {
    let done = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim().to_owned()
}

/// In MiB. `name` is a line of the process's status, such as `VmRSS`.
pub fn memory(pid: u32, name: &str) -> f64 {
    mebibytes(&format!("/proc/{pid}/status"), name)
}

/// In MiB, the pages that any of them has resident. A page of a file counts once, however many map it.
pub fn resident_together(pids: &[u32]) -> f64 {
    const PAGE: u64 = 4096;
    /// In an entry of `pagemap`.
    const PRESENT: u64 = 1 << 63;
    const OF_A_FILE: u64 = 1 << 61;
    let (mut own, mut of_files) = (0, HashSet::new());
    for pid in pids {
        let pagemap = fs::File::open(format!("/proc/{pid}/pagemap")).unwrap();
        for line in fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines() {
            let fields: Vec<_> = line.split(' ').collect();
            let page = |digits| u64::from_str_radix(digits, 16).unwrap() / PAGE;
            let (first, end) = fields[0].split_once('-').map(|(from, to)| (page(from), page(to))).unwrap();
            let mut entries = vec![0; 8 * (end - first) as usize];
            let length = pagemap.read_at(&mut entries, 8 * first).unwrap_or(0);
            for (entry, offset) in entries[..length].as_chunks().0.iter().zip(page(fields[2])..) {
                match u64::from_ne_bytes(*entry) & (PRESENT | OF_A_FILE) {
                    PRESENT => own += 1,
                    0 | OF_A_FILE => {}
                    _ => drop(of_files.insert((fields[3..5].join(" "), offset))),
                }
            }
        }
    }
    ((own + of_files.len() as u64) * PAGE) as f64 / f64::from(1 << 20)
}

/// Has `VmHWM` begin anew.
pub fn forget_peak(pid: u32) {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
}

/// Seconds on a core: of the process with all the threads that it has had, and of the children that it has reaped.
pub fn processor_time(pid: u32) -> (f64, f64) {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.cast_signed())).unwrap();
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let children = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
    let ticks: f64 = children.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    (Duration::from(clock.now().unwrap()).as_secs_f64(), ticks / TICKS_PER_SECOND)
}

/// Waits until the cores are mostly idle, so that no sample pays for what the one before has left to do.
pub async fn calm() {
    let (start, cores) = (Instant::now(), thread::available_parallelism().unwrap().get() as f64);
    let idle = || {
        let uptime = fs::read_to_string("/proc/uptime").unwrap();
        uptime.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
    };
    while start.elapsed() < LONGEST_WAIT {
        let before = idle();
        sleep(CALM).await;
        if idle() - before >= 0.75 * cores * CALM.as_secs_f64() {
            return;
        }
    }
}

fn mebibytes(file: &str, name: &str) -> f64 {
    field(file, name).expect(name).trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file}: {error}"));
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(found, _)| found.trim() == name).map(|(_, value)| value.trim().to_owned())
}
