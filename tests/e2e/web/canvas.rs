//! The reference canvas in Chromium.

use super::{run, with_apps};
use crate::berth::embedded;

#[tokio::test]
async fn people_launch_a_project_work_in_it_together_close_it_and_clone_the_work() {
    let server = embedded(&with_apps(&[("BERTH_CLOSE_PATIENCE", "2s")])).await;
    run("canvas.js", &server, &[]).await;
}

#[tokio::test]
async fn an_owner_pairs_a_computer_and_approves_what_happens_on_it() {
    run("paired.js", &embedded(&with_apps(&[])).await, &[]).await;
}
