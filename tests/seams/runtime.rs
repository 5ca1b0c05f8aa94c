//! The embedded runtime: the cases of every runtime, and then what is its own.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use berth_harness::{process, wait};
use berth_orchestrator::{
    config::{LocalRuntime, RuntimeSettings},
    runtime::{self, Observed, Runtime, Verdict, Wiring, local},
};
use berth_protocol::MachineId;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::runtime_cases::{self, INSTALLATION, Orchestrator, Site};

runtime_cases::test_all!(Host::new());

#[tokio::test]
async fn an_adopted_machine_that_dies_is_reported_and_restarts_with_its_files() {
    let host = Host::new();
    let mut first = Orchestrator::start(&host, INSTALLATION).await;
    let machine = first.create().await;
    first.hears(&host, &machine).await;
    fs::write(host.workspace(&machine).join("kept"), "work").unwrap();
    drop(first);

    let mut second = Orchestrator::start(&host, INSTALLATION).await;
    process::kill_machine(&machine);
    second.is_told_of(&machine).await;
    assert_eq!(second.runtime.observe(&machine).await, Observed::Stopped);
    second.runtime.restart(&machine).await.unwrap();
    second.hears(&host, &machine).await;
    assert_eq!(host.written(&machine, "kept").await, "work");
}

#[tokio::test]
async fn after_a_reboot_the_process_that_has_the_machines_old_id_is_left_alone() {
    let host = Host::new();
    let mut before = Orchestrator::start(&host, INSTALLATION).await;
    let machine = before.create().await;
    before.hears(&host, &machine).await;
    drop(before);
    process::kill_machine(&machine);
    let bystander = tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    let pid = bystander.id().unwrap();
    fs::write(host.directory(&machine).join("info.json"), format!(r#"{{"child-pid": {pid}}}"#)).unwrap();

    let after = Orchestrator::start(&host, INSTALLATION).await;
    assert_eq!(after.runtime.observe(&machine).await, Observed::Stopped);
    after.runtime.destroy(&machine).await.unwrap();
    assert!(process::is_alive(pid));
}

#[tokio::test]
async fn a_daemon_that_outlived_its_bubblewrap_is_ended_before_another_starts() {
    let host = Host::running("echo up > /workspace/up; exec sleep 600");
    let orchestrator = Orchestrator::start(&host, INSTALLATION).await;
    let machine = orchestrator.create().await;
    host.written(&machine, "up").await;
    let [bubblewrap, daemon, ..] = process::of_machine(&machine)[..] else { panic!("too few processes") };
    process::signal(bubblewrap, Signal::SIGKILL);

    orchestrator.sees(&machine, Observed::Stopped).await;
    assert!(process::is_alive(daemon));
    orchestrator.runtime.restart(&machine).await.unwrap();
    wait::until("the old daemon to end", async || (!process::is_alive(daemon)).then_some(())).await;
}

#[tokio::test]
async fn a_machine_that_keeps_dying_is_stuck_with_its_last_words() {
    let host = Host::running("echo 'no such library' >&2; exit 1");
    let orchestrator = Orchestrator::start(&host, INSTALLATION).await;
    let machine = orchestrator.create().await;
    let fault = wait::until("the machine to be stuck", async || {
        match orchestrator.runtime.observe(&machine).await {
            Observed::Stuck(fault) => return Some(fault),
            Observed::Stopped => orchestrator.runtime.restart(&machine).await.unwrap(),
            _ => {}
        }
        None
    })
    .await;
    assert!(fault.detail.contains("no such library"), "{fault}");
}

#[tokio::test]
async fn a_machine_has_the_hosts_tools_and_nothing_else_of_it() {
    let host = Host::running(
        "exec > /tmp/seen 2>&1
         echo $$ $(id -un) $(id -u) $(uname -n) $(ls /home) $(ls /run) $(ls /run/berth)
         echo $(env | cut -d= -f1 | grep -vx -e PWD -e SHLVL -e _ | sort)
         echo $(ls /proc/self/fd)
         for path in /root /sys /etc/shadow /etc/ssl/private /var/log; do test -e $path && echo sees $path; done
         for path in / /usr /etc /run/berth /workspace /home/agent /var/lib/berth /tmp; do
             touch $path/new 2> /dev/null && echo writes $path
         done
         git --version | cut -c-3
         cp /tmp/seen /workspace/draft; mv /workspace/draft /workspace/seen; exec sleep 600",
    );
    let inherited = File::open("/dev/null").unwrap();
    nix::fcntl::fcntl(&inherited, nix::fcntl::F_SETFD(nix::fcntl::FdFlag::empty())).unwrap();
    let orchestrator = Orchestrator::start(&host, INSTALLATION).await;
    let machine = orchestrator.create().await;
    assert_eq!(
        host.written(&machine, "seen").await.lines().collect::<Vec<_>>(),
        [
            "1 agent 1000 berth agent berth key tunnel.sock",
            "BERTH_DISK_QUOTA BERTH_GATEWAY_URL BERTH_MACHINE_ID HOME LANG NPM_CONFIG_PREFIX PATH",
            // The last is the directory that `ls` is reading.
            "0 1 2 3",
            "writes /workspace",
            "writes /home/agent",
            "writes /var/lib/berth",
            "writes /tmp",
            "git",
        ]
    );
    assert_ne!(host.workspace(&machine).join("seen").metadata().unwrap().uid(), 0, "it runs as root");
}

#[tokio::test]
async fn a_machine_has_the_network_that_doctor_promises_and_never_the_hosts_loopback() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port();
    // 10.0.2.2 is where slirp4netns would show the host's loopback.
    let host = Host::running(&format!(
        "echo up > /workspace/up
         until test -e /workspace/go; do sleep 0.02; done
         for address in 127.0.0.1 10.0.2.2; do timeout 5 bash -c \"echo > /dev/tcp/$address/{port}\"; done
         echo tap $(grep -c tap0 /proc/net/dev) > /workspace/devices; exec sleep 600"
    ));
    let findings = local::examine(&Host::new().settings).await;
    assert!(findings.iter().all(|finding| finding.verdict != Verdict::Failed), "{findings:#?}");
    let online = findings.iter().any(|finding| finding.name == "network" && finding.verdict == Verdict::Ok);

    let mut orchestrator = Orchestrator::start(&host, INSTALLATION).await;
    let machine = orchestrator.create().await;
    host.written(&machine, "up").await;
    let run = File::open(host.directory(&machine).join("run")).unwrap();
    let socket = tokio::net::UnixStream::connect(format!("/proc/self/fd/{}/tunnel.sock", run.as_raw_fd()));
    let hello = berth_protocol::tunnel::Hello { machine: machine.clone(), key: String::new() };
    let dialling = berth_tunnel::dial(socket.await.unwrap(), "berth", &hello);
    let _ = tokio::join!(dialling, orchestrator.hears(&host, &machine));
    fs::write(host.workspace(&machine).join("go"), "").unwrap();

    assert_eq!(host.written(&machine, "devices").await, format!("tap {}\n", u8::from(online)));
    service.set_nonblocking(true).unwrap();
    assert!(service.accept().is_err(), "the machine reached the host's loopback");
    orchestrator.runtime.destroy(&machine).await.unwrap();
    let gone = async || process::of_machine(&machine).is_empty().then_some(());
    wait::until("slirp4netns to end with its machine", gone).await;
}

#[tokio::test]
async fn destroying_ends_every_process_and_removes_any_tree_without_following_links() {
    let outside = TempDir::new().unwrap();
    fs::write(outside.path().join("precious"), "").unwrap();
    let host = Host::running(&format!(
        "cd /workspace; mkdir -p shut/inner; ln -s {} shut/link; chmod 000 shut/inner shut
         perl -e 'mkdir \"deep\" and chdir \"deep\" for 1..5000'
         setsid sleep 600 & echo up > up; exec sleep 600",
        outside.path().display()
    ));
    let orchestrator = Orchestrator::start(&host, INSTALLATION).await;
    let machine = orchestrator.create().await;
    host.written(&machine, "up").await;
    let pids = process::of_machine(&machine);
    assert!(pids.len() >= 3, "{pids:?}");

    orchestrator.runtime.destroy(&machine).await.unwrap();
    assert_eq!(fs::read_dir(host.settings.data_dir.join("machines")).unwrap().count(), 0);
    assert!(outside.path().join("precious").exists());
    let reaped = async || pids.iter().all(|pid| !Path::new(&format!("/proc/{pid}")).exists()).then_some(());
    wait::until("not even a zombie to be left", reaped).await;
}

#[tokio::test]
async fn what_a_crash_left_half_made_or_half_removed_is_gone_but_listed_until_it_is_destroyed() {
    let host = Host::new();
    let machine = MachineId::from_bytes([7; 10]);
    fs::create_dir_all(host.directory(&machine).with_extension("remains").join("workspace")).unwrap();
    let orchestrator = Orchestrator::start(&host, INSTALLATION).await;
    assert_eq!(orchestrator.runtime.observe(&machine).await, Observed::Gone);
    assert_eq!(orchestrator.runtime.list().await.unwrap(), std::slice::from_ref(&machine));
    orchestrator.runtime.destroy(&machine).await.unwrap();
    assert_eq!(orchestrator.runtime.list().await.unwrap(), []);
}

/// A data directory whose path is private, has a space and is too long for a socket's address.
struct Host {
    settings: LocalRuntime,
    scratch: TempDir,
}

impl Host {
    fn new() -> Self {
        let scratch = TempDir::with_prefix("berth-runtime-").unwrap();
        let data_dir = scratch.path().join("long name ".repeat(12));
        berth_orchestrator::data_dir::DataDir::new(data_dir.clone()).create().unwrap();
        let daemon = env!("CARGO_BIN_EXE_berthd").into();
        Self { settings: LocalRuntime { data_dir, daemon, disk: 1 << 30, tools: Vec::new() }, scratch }
    }

    /// With a shell script in the daemon's place, to see the machine as its first process does.
    fn running(script: &str) -> Self {
        let mut host = Self::new();
        let source = host.scratch.path().join("script");
        fs::write(&source, format!("#!/bin/sh\n{script}\n")).unwrap();
        host.settings.daemon = host.scratch.path().join("berthd");
        // A file that this process wrote may still be open in another test's fork, and then cannot be run.
        assert!(Command::new("install").arg(source).arg(&host.settings.daemon).status().unwrap().success());
        host
    }

    fn directory(&self, machine: &MachineId) -> PathBuf {
        self.settings.data_dir.join("machines").join(machine.as_str())
    }

    fn workspace(&self, machine: &MachineId) -> PathBuf {
        self.directory(machine).join("workspace")
    }

    async fn written(&self, machine: &MachineId, name: &str) -> String {
        let file = self.workspace(machine).join(name);
        wait::until(name, async || fs::read_to_string(&file).ok().filter(|text| !text.is_empty())).await
    }
}

impl Site for Host {
    async fn connect(&self, wiring: Wiring) -> Arc<dyn Runtime> {
        runtime::connect(&RuntimeSettings::Local(self.settings.clone()), wiring).await.unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        process::end_machines_in(&self.settings.data_dir);
    }
}
