//! The operator's dashboard in Chromium.

use super::{run, with_apps};
use crate::berth::on_github;

#[tokio::test]
async fn an_operator_sees_work_at_risk_and_manages_projects_machines_and_owners() {
    // With so long an interval, whatever is pushed was asked for.
    let (server, github) =
        on_github(&with_apps(&[("BERTH_PUSH_INTERVAL", "1h"), ("BERTH_POOL_SIZE", "1")])).await;
    run("dashboard.js", &server, &[("OWNER_FORGE_TOKEN", &github.token_of("team"))]).await;
}
