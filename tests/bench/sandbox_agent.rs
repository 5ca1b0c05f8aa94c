//! The peer for commands and for idleness: sandbox-agent, on loopback.

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use berth_harness::wait;
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct SandboxAgent {
    child: Child,
    url: String,
    http: reqwest::Client,
    _home: TempDir,
}

impl SandboxAgent {
    pub async fn start() -> Self {
        let program =
            std::env::var("BERTH_BENCH_SANDBOX_AGENT").expect("`./dev bench` installs sandbox-agent");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let (home, mut command) = (TempDir::new().unwrap(), Command::new(program));
        command.args(["server", "--no-telemetry", "--no-token", "--port", &port]);
        command.env_clear().env("HOME", home.path()).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let peer = Self { child, url: format!("http://127.0.0.1:{port}"), http, _home: home };
        wait::until("sandbox-agent", async || {
            peer.http.get(format!("{}/v1/health", peer.url)).send().await.ok()
        })
        .await;
        peer
    }

    pub async fn run_true(&self) {
        let request =
            self.http.post(format!("{}/v1/processes/run", self.url)).json(&json!({"command": "true"}));
        assert_eq!(request.send().await.unwrap().json::<Value>().await.unwrap()["exitCode"], 0);
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for SandboxAgent {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
