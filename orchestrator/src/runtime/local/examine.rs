//! What `berth doctor` says of the embedded runtime, from trying a machine out.

use std::{fs, path::Path, time::Duration};

use anyhow::bail;
use berth_protocol::MachineId;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::{
    directory::{self, Directory},
    network,
    sandbox::{self, Sandbox},
};
use crate::{
    config::LocalRuntime,
    runtime::{Finding, Verdict},
};

/// The first with `--clearenv`.
const OLDEST_BUBBLEWRAP: [u32; 2] = [0, 5];
const TRIAL_TIMEOUT: Duration = Duration::from_secs(20);
const TRIAL_OVER: &str = "the trial is over";

/// Checks each prerequisite of the embedded runtime. It leaves the real machines alone.
pub async fn examine(settings: &LocalRuntime) -> Vec<Finding> {
    let sandbox = match Sandbox::new(settings) {
        Ok(sandbox) => sandbox,
        Err(error) => return vec![finding("bubblewrap", Verdict::Failed, error)],
    };
    let mut findings = vec![bubblewrap(sandbox.bubblewrap()).await];
    match trial(&sandbox, settings).await {
        Ok(found) => findings.extend(found),
        Err(error) => {
            findings.push(finding("user namespaces", Verdict::Failed, format!("{error:#}; {}", remedy())));
        }
    }
    findings.push(cgroup());
    findings
}

async fn bubblewrap(program: &Path) -> Finding {
    let said = Command::new(program).arg("--version").output().await.map(|output| output.stdout);
    let said = String::from_utf8_lossy(&said.unwrap_or_default()).trim().to_owned();
    let version: Vec<u32> = said.split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
    if version[..] >= OLDEST_BUBBLEWRAP[..] {
        finding("bubblewrap", Verdict::Ok, said)
    } else {
        let detail = format!("{} reports {said:?}; install bubblewrap 0.5 or later", program.display());
        finding("bubblewrap", Verdict::Failed, detail)
    }
}

/// Starts a machine whose first process is a shell, and removes it again.
async fn trial(sandbox: &Sandbox, settings: &LocalRuntime) -> anyhow::Result<Vec<Finding>> {
    let root = tempfile::Builder::new().prefix("doctor-").tempdir_in(&settings.data_dir)?;
    let directory = Directory::new(root.path(), &MachineId::from_bytes([0; 10]));
    directory.make("doctor", &"no key".into(), sandbox.host_user(), u64::MAX).await?;
    let script = format!(
        "{} --version 2>&1 | sed 's/^/daemon: /'; git --version; echo {TRIAL_OVER}; exec sleep 30",
        sandbox::DAEMON
    );
    let mut started = sandbox.start(&directory, &["sh", "-c", &script])?;

    let deadline = Instant::now() + TRIAL_TIMEOUT;
    let findings = loop {
        let said = String::from_utf8_lossy(&fs::read(directory.log()).unwrap_or_default()).into_owned();
        if said.contains(TRIAL_OVER) {
            let namespaces = finding("user namespaces", Verdict::Ok, "a trial machine started");
            break Some(vec![namespaces, tools(&said, &settings.daemon), connection(&directory).await]);
        }
        if !matches!(started.bubblewrap.try_wait(), Ok(None)) || Instant::now() > deadline {
            break None;
        }
        sleep(Duration::from_millis(10)).await;
    };
    sandbox::end(&directory).await?;
    match findings {
        Some(findings) => Ok(findings),
        None => bail!("a trial machine did not start ({})", directory::last_words(&directory.log())),
    }
}

fn tools(said: &str, daemon: &Path) -> Finding {
    let version = said.lines().find_map(|line| line.strip_prefix("daemon: ")).unwrap_or("no answer");
    let git = said.lines().find(|line| line.starts_with("git version"));
    let (verdict, detail) = match git {
        _ if !version.starts_with("berthd ") => (
            Verdict::Failed,
            format!(
                "{} does not run in a machine ({version}); install it again, executable by every user",
                daemon.display()
            ),
        ),
        None => {
            (Verdict::Failed, "machines have no git, since they see only /usr; install it there".to_owned())
        }
        Some(git) => (Verdict::Ok, format!("{version}, {git}")),
    };
    finding("machine tools", verdict, detail)
}

async fn connection(directory: &Directory) -> Finding {
    match network::attach(directory).await {
        Ok(()) => finding("network", Verdict::Ok, "slirp4netns, with the host's loopback shut off"),
        Err(reason) => finding("network", Verdict::Warning, format!("machines run offline: {reason:#}")),
    }
}

/// Machines stay in the cgroup of the server that started them, and share its limits.
fn cgroup() -> Finding {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |name: &str| -> Option<u64> {
        let read = |group: &Path| fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join(name)).ok();
        Path::new(own).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    match (limit("memory.max"), limit("pids.max")) {
        (Some(memory), Some(processes)) => finding(
            "cgroup",
            Verdict::Ok,
            format!("machines started from here share {} MiB and {processes} processes", memory >> 20),
        ),
        _ => finding(
            "cgroup",
            Verdict::Warning,
            "machines have no memory or process limit without a delegated cgroup; to bound them all together: \
             systemd-run --user --scope -p MemoryMax=8G -p TasksMax=4096 berth serve",
        ),
    }
}

fn remedy() -> &'static str {
    let is = |setting: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(setting)).is_ok_and(|found| found.trim() == value)
    };
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces: give bwrap a profile that allows `userns`, as docs/embedded.md shows"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if is("user/max_user_namespaces", "0") {
        "allow user namespaces with `sudo sysctl user.max_user_namespaces=15000`"
    } else {
        "the host must allow user namespaces, which most containers do not: run Berth outside, or on Kubernetes"
    }
}

fn finding(name: &'static str, verdict: Verdict, detail: impl ToString) -> Finding {
    Finding { name, verdict, detail: detail.to_string() }
}
