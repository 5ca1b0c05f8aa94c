//! The `berth` command, as a person or a script uses it.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
};

use berth_harness::{
    process,
    server::{self, Server},
    wait,
};
use nix::{sys::signal::Signal, unistd::geteuid};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

const BERTH: &str = env!("CARGO_BIN_EXE_berth");

#[tokio::test]
async fn run_does_the_whole_job_without_a_server_and_the_next_run_has_the_files() {
    let home = Home::new();
    let first = done(&mut home.shell("demo", "echo hi > hi.txt; echo said")).await.expect(0);
    assert_eq!(first.text(), "said\n");
    assert_eq!(home.cloned(&first.stderr, "hi.txt").await, "hi\n");
    assert_eq!(process::machines_in(&home.data_dir()), []);
    assert!(!home.data_dir().join("server.json").exists());

    let second = done(&mut home.berth(&["--json", "run", "demo", "cat", "hi.txt"])).await.expect(0).json();
    assert_eq!(second["exec"]["stdout"], "hi\n");
    assert_eq!(second["project"]["state"], "closed");
    assert!(done(&mut home.berth(&["list"])).await.expect(0).text().contains("demo    closed"));
    assert!(done(&mut home.berth(&["status", "demo"])).await.expect(0).text().contains("git clone"));
}

#[tokio::test]
async fn run_saves_the_work_of_a_command_that_fails_and_exits_with_its_status() {
    let home = Home::new();
    let ran = done(&mut home.shell("demo", "echo half > done.txt; exit 7")).await.expect(7);
    assert_eq!(home.cloned(&ran.stderr, "done.txt").await, "half\n");
    done(&mut home.berth(&["run", "demo", "--", "no-such-program"])).await.expect(127);
}

#[tokio::test]
async fn run_saves_and_closes_after_ctrl_c() {
    let home = Home::new();
    let running = talking(&mut home.shell("demo", "echo draft > a.txt; echo up; sleep 600")).await;
    process::signal(running.id().unwrap(), Signal::SIGINT);
    let ran = ended(running).await.expect(130);
    assert_eq!(home.cloned(&ran.stderr, "a.txt").await, "draft\n");
    assert_eq!(process::machines_in(&home.data_dir()), []);
}

#[tokio::test]
async fn run_saves_and_closes_when_its_reader_leaves() {
    let home = Home::new();
    let running = talking(&mut home.shell("demo", "echo draft > a.txt; yes")).await;
    let ran = ended(running).await.expect(141);
    assert_eq!(home.cloned(&ran.stderr, "a.txt").await, "draft\n");
}

#[tokio::test]
async fn close_saves_the_machine_of_a_run_that_was_killed() {
    let home = Home::new();
    let mut running = talking(&mut home.shell("demo", "echo draft > a.txt; echo up; sleep 600")).await;
    running.kill().await.unwrap();
    let closed = done(&mut home.berth(&["close", "demo"])).await.expect(0);
    assert_eq!(home.cloned(&closed.text(), "a.txt").await, "draft\n");
    assert_eq!(process::machines_in(&home.data_dir()), []);
}

#[tokio::test]
async fn simultaneous_first_runs_all_succeed() {
    let home = Home::new();
    let runs = ["a", "b", "c", "d"].map(async |canvas| {
        let ran = done(&mut home.shell(canvas, &format!("echo {canvas} > who"))).await.expect(0);
        assert_eq!(home.cloned(&ran.stderr, "who").await.trim(), canvas);
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn the_run_that_hosts_the_server_stays_for_the_others() {
    let home = Home::new();
    let waiting = "echo up; until test -e go; do sleep 0.05; done";
    let mut host = talking(&mut home.shell("host", waiting)).await;
    let guest = talking(&mut home.shell("guest", waiting)).await;

    done(&mut home.berth(&["exec", "host", "touch", "go"])).await;
    wait::until("the host's own project to close", async || {
        (done(&mut home.berth(&["status", "host", "--json"])).await.json()["state"] == "closed").then_some(())
    })
    .await;
    assert!(host.try_wait().unwrap().is_none());
    done(&mut home.berth(&["exec", "guest", "touch", "go"])).await;
    ended(guest).await.expect(0);
    ended(host).await.expect(0);
}

#[tokio::test]
async fn a_user_who_is_not_root_does_the_job_and_is_rid_of_directories_that_were_shut() {
    const NOBODY: u32 = 65534;
    let home = Home::new();
    let mut copy = Command::new("install");
    done(copy.args([BERTH, env!("CARGO_BIN_EXE_berthd")]).arg(home.0.path())).await.expect(0);
    let mut berth = Command::from(server::berth(home.0.path().join("berth"), &home.data_dir()));
    if geteuid().is_root() {
        chown(home.0.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        berth.uid(NOBODY).gid(NOBODY).env("HOME", home.0.path()).current_dir(home.0.path());
    }
    let script = "echo hi > hi.txt; mkdir -p /tmp/a/b/c; chmod 000 /tmp/a/b /tmp/a";
    let ran = done(berth.args(["run", "demo", "--json", "--", "sh", "-c", script])).await.expect(0).json();
    assert!(ran["project"]["receipt"]["commit"].is_string(), "{ran}");
    assert_eq!(fs::read_dir(home.data_dir().join("machines")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_project_is_opened_used_and_closed_on_the_server_that_is_found() {
    let server = Server::start(BERTH, &[]).await;
    let berth = async |arguments: &[&str]| {
        let mut berth = Command::from(server::berth(BERTH, &server.data_dir));
        done(berth.args(arguments).env("MINE", "passed on")).await
    };
    let open = ["open", "demo", "--json", "-e", "MINE", "--setup", "mkdir sub", "--idle-timeout", "2h"];
    let opened = berth(&open).await.expect(0).json();
    assert_eq!((&opened["state"], &opened["idle_timeout_seconds"]), (&"running".into(), &7200.into()));
    let echo = ["exec", "demo", "-e", "A=b=c", "--cwd", "sub", "--", "sh", "-c", "echo $MINE $A $(pwd)"];
    assert_eq!(berth(&echo).await.expect(0).text(), "passed on b=c /workspace/sub\n");
    berth(&["exec", "demo", "--timeout", "1s", "sleep", "600"]).await.expect(137).says("--timeout");
    berth(&["doctor"]).await.expect(0);
    let mut doctor = Command::from(server::berth(BERTH, &server.data_dir));
    let report = done(doctor.arg("doctor").env("BERTH_ENCRYPTION_KEY", "e".repeat(64))).await.expect(1);
    assert!(report.text().contains("not the key that this database was written with"));
    berth(&["serve", "--listen", "127.0.0.1:0"]).await.expect(1).says(&server.url);

    assert_eq!(berth(&["list", "--json", "--state", "running"]).await.json()["items"][0]["id"], opened["id"]);
    let closed = berth(&["close", "demo", "--json", "--force", "keep_saved"]).await.expect(0).json();
    assert_eq!(closed["receipt"]["forced"], "keep_saved");
    assert!(closed["receipt"]["commit"].is_string(), "a forced close still pushes before the command ends");
    let refused = berth(&["exec", "demo", "--json", "true"]).await.expect(125).json();
    assert_eq!(refused["error"]["code"], "project_not_running");
    berth(&["status", "dmeo"]).await.expect(1).says("berth list");
}

#[tokio::test]
async fn exec_passes_on_exact_bytes_and_piped_input_and_does_not_wait_for_a_silent_pipe() {
    let server = Server::start(BERTH, &[]).await;
    let exec = |script: &str| {
        let mut berth = Command::from(server.cli());
        berth.args(["exec", "demo", "--", "sh", "-c", script]);
        berth
    };
    done(Command::from(server.cli()).args(["open", "demo"])).await.expect(0);

    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1_500_000).collect();
    let machine = &process::machines_in(&server.data_dir)[0];
    fs::write(server.data_dir.join(format!("machines/{machine}/tmp/bytes")), &bytes).unwrap();
    let printed = done(&mut exec("cat /tmp/bytes; printf 語 >&2; exit 3")).await.expect(3);
    assert!(printed.stdout == bytes, "{} bytes came, not the same", printed.stdout.len());
    assert_eq!(printed.stderr, "語");

    assert_eq!(fed(&mut exec("wc -c"), &[b'\n'; 1 << 20]).await.expect(0).text(), "1048576\n");
    fed(&mut exec("cat"), &[b'a'; (1 << 20) + 1]).await.expect(125).says("1 MiB");
    fed(&mut exec("cat"), b"\xff").await.expect(125).says("UTF-8");
    let mut silent = spawn(exec("cat; echo over").stdin(Stdio::piped()));
    let _held_open = silent.stdin.take();
    assert_eq!(ended(silent).await.expect(0).says("-i waits").text(), "over\n");
}

#[tokio::test]
async fn a_blocked_close_fails_with_its_cause_and_remedy_and_no_escape_sequence() {
    let home = Home::new();
    let script = r#"name=$(printf 'shut\033[2J'); echo work > "$name"; chmod 000 "$name""#;
    let ran = done(&mut home.shell("demo", script)).await.expect(125).says("demo is blocked").says("--force");
    let closed = done(&mut home.berth(&["close", "demo"])).await.expect(1).says("berth close demo");
    for text in [ran.stderr, closed.text()] {
        assert!(text.contains("shut[2J") && !text.contains('\u{1b}'), "{text:?}");
    }
    done(&mut home.berth(&["close", "demo", "--force", "keep_saved"])).await.expect(0);
    assert_eq!(process::machines_in(&home.data_dir()), []);
}

#[tokio::test]
async fn a_machine_that_cannot_start_fails_the_run_with_the_cause() {
    let home = Home::new();
    let mut copy = Command::new("install");
    done(copy.arg(BERTH).arg(home.0.path())).await.expect(0);
    fs::write(home.0.path().join("berthd"), "not a program").unwrap();
    let berth = |arguments: &[&str]| {
        let mut berth = Command::from(server::berth(home.0.path().join("berth"), &home.data_dir()));
        berth.args(arguments);
        berth
    };
    done(&mut berth(&["run", "demo", "true"]))
        .await
        .expect(125)
        .says("Permission denied")
        .says("berth doctor");
    assert!(done(&mut berth(&["doctor"])).await.expect(1).text().contains("does not run in a machine"));
    assert_eq!(process::machines_in(&home.data_dir()), []);
}

#[tokio::test]
async fn without_a_server_nothing_is_left_open_and_no_other_backends_projects_are_served() {
    let home = Home::new();
    done(&mut home.berth(&["open", "demo"])).await.expect(1).says("berth serve");
    assert!(!home.data_dir().exists());

    done(&mut home.berth(&["list"])).await.expect(0);
    let mut other = home.berth(&["list"]);
    other.envs([
        ("BERTH_FORGE", "gitea"),
        ("BERTH_FORGE_URL", "http://127.0.0.1:1"),
        ("BERTH_FORGE_TOKEN", "t"),
    ]);
    done(&mut other).await.expect(1).says("last served with other settings");
}

#[tokio::test]
async fn a_key_file_that_ends_in_a_newline_works_for_server_and_client_and_is_never_logged() {
    const KEY: &str = "a-key-from-a-file-0123456789";
    let home = Home::new();
    let file = home.0.path().join("key");
    fs::write(&file, format!("{KEY}\n")).unwrap();
    let variables = [("BERTH_OPERATOR_KEY_FILE", file.to_str().unwrap()), ("BERTH_LOG", "debug")];
    let mut server = Server::start(BERTH, &variables).await;

    // Nothing listens on port 1, so a call to loopback that took the proxy would fail.
    let mut list = home.berth(&["list", "--url", &server.url]);
    list.env("http_proxy", "http://127.0.0.1:1").env_remove("no_proxy").env_remove("NO_PROXY");
    done(&mut list).await.expect(1).says("BERTH_KEY");
    done(list.env("BERTH_KEY_FILE", &file)).await.expect(0);
    done(list.env_remove("BERTH_KEY_FILE").env("BERTH_KEY", "wrong")).await.expect(1).says("key");

    assert!(server.stop().await.success());
    assert!(!server.log().contains(KEY));
    assert!(server.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{}", server.log());
    assert_eq!(server.data_dir.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn bad_settings_stop_the_server_with_their_name_and_leave_nothing_behind() {
    let home = Home::new();
    let file = home.0.path().join("berth.toml");
    fs::write(&file, "idle_timout = '1h'").unwrap();
    for (name, value, expected) in [
        ("BERTH_PUSH_INTERVAL", "soon", "BERTH_PUSH_INTERVAL: \"soon\" is not a duration"),
        ("BERTH_FORGE_URL", "git.example", "BERTH_FORGE_URL: it is not a URL"),
        ("BERTH_FORGE", "github", "needs BERTH_FORGE_TOKEN"),
        ("BERTH_CONFIG", file.to_str().unwrap(), "did you mean `idle_timeout`?"),
    ] {
        done(home.berth(&["serve"]).env(name, value)).await.expect(1).says(expected);
        assert!(done(home.berth(&["doctor"]).env(name, value)).await.expect(1).text().contains(expected));
        assert!(!home.data_dir().exists());
    }
}

#[tokio::test]
async fn doctor_says_how_to_get_what_is_missing() {
    let home = Home::new();
    let report = done(home.berth(&["doctor", "--json"]).env("PATH", home.0.path())).await.expect(1).json();
    for name in ["git", "bubblewrap"] {
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert_eq!(check["verdict"], "failed");
        assert!(check["detail"].as_str().unwrap().contains(&format!("apt install {name}")), "{check}");
    }
}

#[tokio::test]
async fn bash_completes_a_settings_flag() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(berth serve --push) COMP_CWORD=2; _berth berth --push serve; echo "${COMPREPLY[@]}""#;
    assert_eq!(done(Command::new("bash").args(["-c", script, BERTH])).await.text(), "--push-interval\n");
}

/// A user with no server. The data directory's name needs quoting in a shell.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::with_prefix("berth-cli-").unwrap())
    }

    fn data_dir(&self) -> PathBuf {
        self.0.path().join("Zoë's data")
    }

    fn berth(&self, arguments: &[&str]) -> Command {
        let mut berth = Command::from(server::berth(BERTH, &self.data_dir()));
        berth.args(arguments);
        berth
    }

    fn shell(&self, canvas: &str, script: &str) -> Command {
        self.berth(&["run", canvas, "--", "sh", "-c", script])
    }

    /// A file, as pasting the receipt's command gives it.
    async fn cloned(&self, receipt: &str, file: impl AsRef<Path>) -> String {
        let command = receipt.lines().find_map(|line| line.trim().strip_prefix("clone")).expect(receipt);
        let place = TempDir::new_in(&self.0).unwrap();
        done(Command::new("sh").args(["-c", &format!("{command} .")]).current_dir(&place)).await.expect(0);
        fs::read_to_string(place.path().join(file)).unwrap()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        process::end_machines_in(&self.data_dir());
    }
}

pub struct Ran {
    status: Option<i32>,
    stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{:.2000}\n{}", self.text(), self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in: {}", self.stderr);
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).expect(&self.stderr)
    }
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

pub async fn ended(child: Child) -> Ran {
    let output = timeout(wait::DEADLINE, child.wait_with_output()).await.expect("the command ends").unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Ran { status: output.status.code(), stdout: output.stdout, stderr }
}

pub async fn done(command: &mut Command) -> Ran {
    ended(spawn(command)).await
}

pub async fn fed(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = spawn(command.stdin(Stdio::piped()));
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    ended(child).await
}

/// A command that has printed its first line, after which nobody reads its output.
pub async fn talking(command: &mut Command) -> Child {
    let mut child = spawn(command);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    if timeout(wait::DEADLINE, lines.next_line()).await.expect("the command prints").unwrap().is_none() {
        panic!("the command printed nothing: {}", ended(child).await.stderr);
    }
    child
}
