//! The operator's answer to a long outage of the forge.

use std::fs;

use berth_client::{CreateProject, Force, Project, ProjectState, PutPause, Wait};
use berth_harness::{checkout::Checkout, process, scenarios::machine};
use serde_json::{Value, json};

use super::code;
use crate::berth::{embedded, is, on_github, reason, remains};

#[tokio::test]
async fn one_command_pauses_opens_and_frees_every_blocked_machine_that_loses_nothing_by_it() {
    let (server, github) = on_github(&[]).await;
    let (saved, unsaved) = tokio::join!(server.open("saved"), server.open("unsaved"));
    for project in [&saved, &unsaved] {
        server.until(project, "the first push", |project| project.saved.pushed.is_some()).await;
    }
    github.set(|rules| rules.down = true);
    let closes = tokio::join!(server.try_close(&saved, None), server.try_close(&unsaved, None));
    assert_eq!((closes.0.state, closes.1.state), (ProjectState::Blocked, ProjectState::Blocked));
    server.bash(&saved, "echo late > late.txt").await;
    // The file appears only when the close stops the machine's processes, so no earlier scan can know of it.
    let on_stop = r#"setsid bash -c 'trap "truncate -s 1G huge; exit" TERM; touch /tmp/ready; sleep infinity & wait' &>/dev/null &
                     until [ -e /tmp/ready ]; do sleep 0.05; done"#;
    server.bash(&unsaved, on_stop).await;

    let mut command = tokio::process::Command::from(server.cli());
    let output = command.args(["pause", "--free-blocked", "--json"]).output().await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&report["freed"], &report["kept"][0]["project"]), (&json!([saved.id]), &json!(unsaved.id)));
    assert_eq!(output.status.code(), Some(1), "a machine was kept");
    assert!(!remains(&server, &saved) && remains(&server, &unsaved));
    assert_eq!(reason(&server.client.get(&unsaved.id).await.unwrap()), "files_not_saved");
    assert_eq!(server.client.free_blocked().await.unwrap().kept.len(), 1);
    assert_eq!(code(server.client.open(&saved.id, Wait::No).await), (503, "opens_paused".into()));

    github.set(|rules| rules.down = false);
    let pushed = |project: &Project| project.receipt.as_ref().is_some_and(|receipt| receipt.commit.is_some());
    let closed = server.until(&saved, "the final push", pushed).await;
    assert_eq!(Checkout::of_receipt(&closed, &github.git_env()).read("late.txt").unwrap(), "late\n");
    assert_eq!(
        closed.receipt.map(|receipt| (receipt.forced, receipt.lost)),
        Some((Some(Force::KeepSaved), false))
    );
    assert!(server.cli().arg("resume").output().unwrap().status.success());
    server.open("saved").await;
}

#[tokio::test]
async fn a_pause_outlasts_a_restart_and_holds_up_no_project_that_is_open() {
    let mut server = embedded(&[]).await;
    let project = server.open("open").await;
    let mut pause = PutPause::default();
    pause.note = Some("x".repeat(501));
    assert!(server.client.pause(&pause).await.is_err() && !server.client.paused().await.unwrap().paused);
    pause.note = Some("Back at noon.".into());
    let paused = server.client.pause(&pause).await.unwrap();
    assert_eq!(server.client.pause(&PutPause::default()).await.unwrap(), paused);

    server.kill();
    process::kill_machine(machine(&project));
    process::end_machines_in(&server.data_dir);
    fs::remove_dir_all(server.data_dir.join("machines").join(machine(&project).as_str())).unwrap();
    server.start_again().await;
    let refusal = server.client.create(&CreateProject::new("new"), Wait::No).await.unwrap_err();
    assert!(
        refusal.problem().is_some_and(|problem| problem.status == 503 && problem.detail.contains("noon"))
    );
    let replaced = |now: &Project| is(ProjectState::Running)(now) && machine(now) != machine(&project);
    server.until(&project, "the lost machine to be replaced", replaced).await;
    server.open("open").await;

    assert!(!server.client.resume().await.unwrap().paused);
    server.open("new").await;
}
