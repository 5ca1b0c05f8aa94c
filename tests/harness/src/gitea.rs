//! A real Gitea, with a user, an organisation and a token, that lives as long as the test.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Mutex,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::{github::git_env, wait::DEADLINE};

pub const USER: &str = "ada";
pub const ORGANISATION: &str = "acme";
/// The scopes that docs/forges.md asks for, for a user's account and an organisation's together.
const SCOPES: &str = "write:repository,write:user,write:organization";
/// Gitea refuses to run as root.
const NOBODY: u32 = 65534;

/// Starts and stops Gitea on order. Its input closes when the test's process ends, however that
/// happens, and then it leaves nothing behind.
const SUPERVISOR: &str = r#"
trap '' PIPE
stop() { [ -z "$pid" ] || { kill -s KILL -- "-$pid" || kill -s KILL "$pid"; wait "$pid"; }; pid=; }
while read -r order; do
    stop
    [ "$order" = stop ] || { setsid "$1" web </dev/null >>log 2>&1 & pid=$!; }
    echo done
done
stop
rm -rf "$HOME"
"#;

pub struct Gitea {
    address: SocketAddr,
    token: String,
    /// May do all that the user may, which tests need and Berth does not.
    owner_token: String,
    client: reqwest::Client,
    supervisor: Mutex<Child>,
    home: Home,
    /// Bound but not listening, so that no other test is given the port during an outage.
    _port: TcpSocket,
}

impl Gitea {
    /// On loopback.
    pub async fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into()).await
    }

    /// On one of this host's addresses, which is then also the one in its clone URLs.
    pub async fn start_on(ip: IpAddr) -> Self {
        let port = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.expect("a socket");
        port.set_reuseaddr(true).expect("SO_REUSEADDR");
        port.bind((ip, 0).into()).unwrap_or_else(|error| panic!("cannot bind {ip} for Gitea: {error}"));
        let address = port.local_addr().expect("a bound address");

        let installing = tokio::task::spawn_blocking(move || {
            let home = Home::new(address);
            let supervisor = home.supervise();
            home.run(&["migrate"]);
            let email = format!("{USER}@example.com");
            home.run(&[
                "admin",
                "user",
                "create",
                "--username",
                USER,
                "--email",
                &email,
                "--random-password",
                "--must-change-password=false",
            ]);
            (home.token(SCOPES), home.token("all"), supervisor, home)
        });
        let (token, owner_token, supervisor, home) = installing.await.expect("Gitea installs");
        // With no pool, tests that each have a runtime can share one server.
        let client = reqwest::Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .timeout(DEADLINE)
            .build()
            .expect("an HTTP client");
        let gitea =
            Self { address, token, owner_token, client, supervisor: supervisor.into(), home, _port: port };
        gitea.restart().await;
        gitea.api(Method::POST, "/orgs", json!({ "username": ORGANISATION })).await;
        gitea
    }

    /// Kills the server. Connections are refused until [`Self::restart`].
    pub fn stop(&self) {
        self.order("stop");
    }

    /// Starts the server again, with the same address and data, and waits until it answers.
    pub async fn restart(&self) {
        self.order("start");
        let deadline = Instant::now() + DEADLINE;
        let health = format!("{}/api/v1/version", self.url());
        while !self.client.get(&health).send().await.is_ok_and(|reply| reply.status().is_success()) {
            let log = || fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
            assert!(Instant::now() < deadline, "Gitea did not start:\n{}", log());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// `http://ADDRESS:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Another token of the user's, with these comma-separated scopes.
    pub fn token_with(&self, scopes: &str) -> String {
        self.home.token(scopes)
    }

    /// Points `berth serve` at the user's account.
    pub fn env(&self) -> Vec<(String, String)> {
        vec![
            ("BERTH_FORGE".into(), "gitea".into()),
            ("BERTH_FORGE_URL".into(), format!("{}/api/v1", self.url())),
            ("BERTH_FORGE_TOKEN".into(), self.token.clone()),
        ]
    }

    /// Points `berth serve` at the organisation.
    pub fn organisation_env(&self) -> Vec<(String, String)> {
        [self.env(), vec![("BERTH_FORGE_ORG".into(), ORGANISATION.into())]].concat()
    }

    /// Lets git clone and push as the owner.
    pub fn git_env(&self) -> Vec<(String, String)> {
        git_env(USER, &self.owner_token)
    }

    /// The bare repository, for reading while the server is down. Git needs `--git-dir` for it,
    /// because it may belong to another user.
    pub fn bare(&self, full_name: &str) -> PathBuf {
        self.home.path().join(format!("repositories/{full_name}.git"))
    }

    /// The repository as Gitea's API describes it.
    pub async fn repository(&self, full_name: &str) -> Value {
        self.api(Method::GET, &format!("/repos/{full_name}"), Value::Null).await
    }

    /// The full names of the user's and the organisation's repositories, up to 1,000.
    pub async fn repositories(&self) -> Vec<String> {
        let list = self.api(Method::GET, "/user/repos?limit=1000", Value::Null).await;
        let list = list.as_array().expect("a list of repositories");
        list.iter().map(|found| found["full_name"].as_str().expect("a name").to_owned()).collect()
    }

    /// Calls `route`, under `/api/v1`, as the owner. Panics unless it succeeds.
    pub async fn api(&self, method: Method, route: &str, body: Value) -> Value {
        let mut request = self.client.request(method, format!("{}/api/v1{route}", self.url()));
        if !body.is_null() {
            request = request.json(&body);
        }
        let reply = request.bearer_auth(&self.owner_token).send().await.expect("Gitea answers");
        let (status, text) = (reply.status(), reply.text().await.expect("Gitea's reply"));
        assert!(status.is_success(), "Gitea answered {route} with {status}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn order(&self, order: &str) {
        let mut supervisor = self.supervisor.lock().expect("no order has failed");
        writeln!(supervisor.stdin.as_mut().expect("piped"), "{order}").expect("Gitea's supervisor runs");
        let mut answer = BufReader::new(supervisor.stdout.as_mut().expect("piped"));
        answer.read_line(&mut String::new()).expect("Gitea's supervisor answers");
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        // `wait` closes the supervisor's input first.
        let _ = self.supervisor.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner).wait();
    }
}

/// Gitea's directory, and the means to run its commands there.
struct Home {
    directory: TempDir,
    program: PathBuf,
    user: Option<u32>,
}

impl Home {
    fn new(address: SocketAddr) -> Self {
        let directory =
            tempfile::Builder::new().prefix("berth-gitea-").tempdir().expect("a directory for Gitea");
        let user = nix::unistd::geteuid().is_root().then_some(NOBODY);
        let mut home = Self { directory, program: program(), user };
        let (conf, ini) = (home.path().join("custom/conf"), home.path().join("custom/conf/app.ini"));
        fs::create_dir_all(&conf).expect("Gitea's directory is writable");
        fs::write(&ini, configuration(home.path(), address)).expect("Gitea's directory is writable");
        for path in ini.ancestors().take_while(|path| path.starts_with(home.path())) {
            chown(path, user, user).expect("Gitea's files can be given to its user");
        }
        // A checkout under /root is out of another user's reach.
        if home.command(&home.program).arg("--version").output().is_err() {
            let copy = home.path().join("gitea");
            let linked = fs::hard_link(&home.program, &copy);
            linked.or_else(|_| fs::copy(&home.program, &copy).map(drop)).expect("Gitea can be copied");
            home.program = copy;
        }
        home
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn supervise(&self) -> Child {
        let mut command = self.command("sh".as_ref());
        command.args(["-c", SUPERVISOR, "gitea-supervisor"]).arg(&self.program);
        // In a group of its own, it outlives the Ctrl-C that ends the test.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.spawn().expect("sh runs")
    }

    fn token(&self, scopes: &str) -> String {
        let name = format!("test-{}", fastrand::u64(..));
        let output = self.run(&[
            "admin",
            "user",
            "generate-access-token",
            "--raw",
            "--username",
            USER,
            "--token-name",
            &name,
            "--scopes",
            scopes,
        ]);
        output.lines().last().expect("Gitea prints the token").to_owned()
    }

    fn run(&self, arguments: &[&str]) -> String {
        let output = self.command(&self.program).args(arguments).output().expect("Gitea runs");
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(output.status.success(), "gitea {arguments:?} failed:\n{stdout}{stderr}");
        stdout
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).stdin(Stdio::null()).env_clear();
        command.env("HOME", self.path()).env("GITEA_WORK_DIR", self.path()).env("USER", "gitea");
        command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }
}

fn program() -> PathBuf {
    if let Some(named) = env::var_os("BERTH_TEST_GITEA") {
        return fs::canonicalize(&named)
            .unwrap_or_else(|error| panic!("BERTH_TEST_GITEA is {named:?}: {error}"));
    }
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/gitea/bin");
    let path = env::var_os("PATH").unwrap_or_default();
    std::iter::once(tools)
        .chain(env::split_paths(&path))
        .find_map(|directory| fs::canonicalize(directory.join("gitea")).ok())
        .expect("this test needs Gitea: run `./dev test`, which installs it, or put `gitea` on PATH, or set BERTH_TEST_GITEA")
}

/// Everything that would reach beyond this host is off.
fn configuration(home: &Path, address: SocketAddr) -> String {
    let (home, ip, port) = (home.display(), address.ip(), address.port());
    format!(
        "RUN_MODE = prod
[server]
HTTP_ADDR = {ip}
HTTP_PORT = {port}
ROOT_URL = http://{address}/
LOCAL_ROOT_URL = http://{address}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {home}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[repository]
ROOT = {home}/repositories
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 1000
[oauth2]
ENABLED = false
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"
    )
}
