//! PostgreSQL and Gitea in the cluster, and the way in for the test.

use berth_harness::github::git_env;
use serde_json::{Value, json};

use super::release::{Release, items, setting, text};

pub struct Backing {
    /// The API, through the chart's Service.
    pub url: String,
    /// The arbiter, likewise.
    pub arbiter_url: String,
    /// What git needs here to clone by the cluster's own name for Gitea.
    pub git_env: Vec<(String, String)>,
    /// Points the chart at both.
    pub values: Value,
    chosen_url: String,
}

impl Backing {
    pub async fn start(release: &Release) -> Self {
        release.kubectl(&["wait", "--for=create", "serviceaccount/default", "--timeout=2m"]).await;
        release
            .apply(&include_str!("backing.yaml").replace("IMAGE", &setting("BERTH_TEST_BACKING_IMAGE")))
            .await;
        release.kubectl(&["wait", "--for=condition=Ready", "pods", "--all", "--timeout=3m"]).await;
        let token = release.kubectl(&["exec", "gitea", "--", "tail", "-n1", "token"]).await;
        let token = token.trim();
        // One secret is the operator's own and one is a value, so that both ways are used.
        let database = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "database"},
            "stringData": {"url": "postgres://berth:only-for-tests@postgres/postgres"},
        });
        release.apply(&database.to_string()).await;

        let node = release.get(&["pod", "front"]).await["status"]["hostIP"].clone();
        let services = release.get(&["services", "front", "gitea"]).await;
        let [url, chosen_url, arbiter_url, gitea] =
            [(0, 0), (0, 1), (0, 2), (1, 0)].map(|(service, port)| {
                format!(
                    "http://{}:{}",
                    text(&node),
                    items(&services)[service]["spec"]["ports"][port]["nodePort"]
                )
            });
        let mut git_env = git_env("ada", token);
        git_env.extend([
            ("GIT_CONFIG_COUNT".into(), "2".into()),
            ("GIT_CONFIG_KEY_1".into(), format!("url.{gitea}/.insteadOf")),
            ("GIT_CONFIG_VALUE_1".into(), "http://gitea:3000/".into()),
        ]);
        let postgres = json!({"to": [{"podSelector": {"matchLabels": {"app": "postgres"}}}]});
        let values = json!({
            "arbiter": {"publicUrl": arbiter_url, "database": {"egress": [postgres]}},
            "database": {"existingSecret": "database"},
            "forge": {"kind": "gitea", "url": "http://gitea:3000", "token": token},
        });
        Self { url, arbiter_url, git_env, values, chosen_url }
    }

    /// The API of this replica alone, which answers a moment later. Only one can be chosen.
    pub async fn only(&self, release: &Release, replica: &str) -> String {
        release.kubectl(&["label", "pod", replica, "chosen=yes"]).await;
        self.chosen_url.clone()
    }
}

/// As in a crash: no connection is told, and the next start recovers from the log.
pub async fn stop_database(release: &Release) {
    release.kubectl(&["exec", "postgres", "--", "pg_ctl", "stop", "--mode=immediate"]).await;
}

pub async fn start_database(release: &Release) {
    release.kubectl(&["exec", "postgres", "--", "pg_ctl", "start", "--timeout=120", "--log=log"]).await;
}
