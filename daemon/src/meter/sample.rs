//! The machine's counters of CPU and memory: its cgroup's if it has one of its own, or else its processes'.

use std::{fs, path::Path, time::Duration};

use crate::census;

/// The unit of the times in `/proc`, on every architecture that Berth runs on.
const TICK_MILLISECONDS: u64 = 10;
/// Cgroup v1 says "no limit" with a number above this.
const UNLIMITED: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// Since some fixed moment.
    pub cpu_time: Duration,
    pub limit_millicores: Option<u64>,
    pub memory_bytes: u64,
    pub memory_limit_bytes: Option<u64>,
}

impl Sample {
    pub fn take(cgroups: &Path) -> Self {
        of_cgroup_v2(cgroups).or_else(|| of_cgroup_v1(cgroups)).unwrap_or_else(of_processes)
    }
}

/// Memory is the working set, as Kubernetes counts it: without the cached files that are not in use.
fn of_cgroup_v2(root: &Path) -> Option<Sample> {
    let read = |name| text(&root.join(name));
    is_own(&read("cgroup.procs")).then_some(())?;
    let idle = field(&read("memory.stat"), "inactive_file").unwrap_or(0);
    let limit = read("cpu.max");
    Some(Sample {
        cpu_time: Duration::from_micros(field(&read("cpu.stat"), "usage_usec")?),
        limit_millicores: limit.split_once(' ').and_then(|(quota, period)| millicores(quota, period)),
        memory_bytes: number(&read("memory.current"))?.saturating_sub(idle),
        memory_limit_bytes: number(&read("memory.max")),
    })
}

fn of_cgroup_v1(root: &Path) -> Option<Sample> {
    let read = |name| text(&root.join(name));
    (is_own(&read("memory/cgroup.procs")) && is_own(&read("cpuacct/cgroup.procs"))).then_some(())?;
    let idle = field(&read("memory/memory.stat"), "total_inactive_file").unwrap_or(0);
    Some(Sample {
        cpu_time: Duration::from_nanos(number(&read("cpuacct/cpuacct.usage"))?),
        limit_millicores: millicores(&read("cpu/cpu.cfs_quota_us"), &read("cpu/cpu.cfs_period_us")),
        memory_bytes: number(&read("memory/memory.usage_in_bytes"))?.saturating_sub(idle),
        memory_limit_bytes: number(&read("memory/memory.limit_in_bytes")).filter(|limit| *limit < UNLIMITED),
    })
}

/// A page that several processes share counts for each.
fn of_processes() -> Sample {
    let (mut ticks, mut kibibytes) = (0, 0);
    for process in census::processes() {
        let read = |name| text(Path::new(&format!("/proc/{process}/{name}")));
        ticks += ticks_of(&read("stat"));
        kibibytes += field(&read("status"), "VmRSS:").unwrap_or(0);
    }
    let cpu_time = Duration::from_millis(ticks * TICK_MILLISECONDS);
    Sample { cpu_time, memory_bytes: kibibytes << 10, ..Sample::default() }
}

/// Its own and those of the children that it has waited for, so that a build's short processes count.
fn ticks_of(stat: &str) -> u64 {
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    after_name.split_whitespace().skip(11).take(4).filter_map(number).sum()
}

/// Where the host's cgroups are mounted in place of the container's, the machine's first process is not listed.
fn is_own(processes: &str) -> bool {
    processes.lines().any(|process| process == "1")
}

fn millicores(quota: &str, period: &str) -> Option<u64> {
    number(quota)?.checked_mul(1000)?.checked_div(number(period)?)
}

/// Empty if it cannot be read. A process's name may hold any byte.
fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn field(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        number(words.next().filter(|word| *word == name).and(words.next())?)
    })
}

fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &[(&str, &str)] = &[
        ("cgroup.procs", "1\n7\n"),
        ("cpu.stat", "usage_usec 2500000\nuser_usec 2000000\n"),
        ("cpu.max", "150000 100000\n"),
        ("memory.current", "5000\n"),
        ("memory.stat", "active_file 1\ninactive_file 1000\n"),
        ("memory.max", "8192\n"),
    ];
    const V1: &[(&str, &str)] = &[
        ("memory/cgroup.procs", "1\n7\n"),
        ("cpuacct/cgroup.procs", "1\n7\n"),
        ("cpuacct/cpuacct.usage", "2500000000\n"),
        ("cpu/cpu.cfs_quota_us", "150000\n"),
        ("cpu/cpu.cfs_period_us", "100000\n"),
        ("memory/memory.usage_in_bytes", "5000\n"),
        ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 1000\n"),
        ("memory/memory.limit_in_bytes", "8192\n"),
    ];

    fn of_cgroup(files: &[(&str, &str)], changed: &[(&str, &str)]) -> Option<Sample> {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files.iter().chain(changed) {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), content).unwrap();
        }
        of_cgroup_v2(root.path()).or_else(|| of_cgroup_v1(root.path()))
    }

    #[test]
    fn both_versions_of_cgroups_are_read_but_only_the_machines_own() {
        let free = Sample { cpu_time: Duration::from_millis(2500), memory_bytes: 4000, ..Sample::default() };
        let limited = Sample { limit_millicores: Some(1500), memory_limit_bytes: Some(8192), ..free };
        assert_eq!([of_cgroup(V2, &[]), of_cgroup(V1, &[])], [Some(limited); 2]);
        assert_eq!(of_cgroup(V2, &[("cpu.max", "max 100000\n"), ("memory.max", "max\n")]), Some(free));
        let none =
            [("cpu/cpu.cfs_quota_us", "-1\n"), ("memory/memory.limit_in_bytes", "9223372036854771712\n")];
        assert_eq!(of_cgroup(V1, &none), Some(free));
        assert_eq!(of_cgroup(V2, &[("cgroup.procs", "0\n0\n")]), None);
        assert_eq!(of_cgroup(V1, &[("memory/cgroup.procs", "")]), None);
    }

    #[test]
    fn a_process_counts_with_its_children_whatever_its_name() {
        assert_eq!(ticks_of("7 (a) 1 (b) S 1 7 7 0 -1 4194304 9 9 9 9 1 20 300 4000 20 0 1 0 55"), 4321);
    }
}
