//! The dashboard and the canvas in Chromium, and the client that they are built on.

mod canvas;
mod client;
mod dashboard;

use std::{env, sync::LazyLock};

use berth_harness::server::Server;
use tokio::process::Command;

use crate::berth::BERTH;

/// Names the built apps, so that a change to them can be tested with no new binary.
const WEB_DIR: &str = "BERTH_TEST_WEB_DIR";

/// These variables, and `WEB_DIR` if whoever runs the tests has set it.
fn with_apps<'a>(variables: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    static BUILT: LazyLock<Option<String>> = LazyLock::new(|| env::var(WEB_DIR).ok());
    variables.iter().copied().chain(BUILT.as_deref().map(|directory| (WEB_DIR, directory))).collect()
}

/// Runs a script of `tests/browser` against the server, and fails if that does.
pub async fn run(script: &str, server: &Server, extra_env: &[(&str, &str)]) {
    let mut node = Command::new("node");
    node.arg(script).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser")).kill_on_drop(true);
    node.env("BERTH_BIN", BERTH).env("BERTH_URL", &server.url).env("BERTH_KEY", &server.key);
    node.env("BERTH_DATA_DIR", &server.data_dir).env("TMPDIR", server.scratch());
    node.env("ARBITER_URL", server.arbiter_url.as_deref().unwrap_or_default())
        .envs(extra_env.iter().copied());
    let output = node.output().await.expect("this test needs Node.js, which `./dev test` installs");
    print!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}
