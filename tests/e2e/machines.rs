//! `keep` paths and the disk quota on the embedded runtime. Memory and processes need a Pod's limits.

use std::fs;

use berth_client::{Force, Project, ProjectState, UpdateProject, Wait};
use berth_harness::{process, server::Server};

use crate::{
    berth::{clone, embedded, is, reason},
    machine_cases::{self, SMALL_DISK, keeping, replaced, until_reason},
};

async fn lose(server: &mut Server, _: &Project) {
    server.kill();
    process::end_machines_in(&server.data_dir);
    fs::remove_dir_all(server.data_dir.join("machines")).unwrap();
    server.start_again().await;
}

#[tokio::test]
async fn the_next_day_the_branch_the_stashes_and_the_keep_paths_are_there() {
    machine_cases::the_next_day(&mut embedded(&[]).await, &[], lose).await;
}

#[tokio::test]
async fn the_disk_quota_stops_the_writers_and_the_machine_goes_on_saving() {
    machine_cases::over_the_disk_quota(&embedded(&[SMALL_DISK]).await, &[]).await;
}

#[tokio::test]
async fn a_keep_path_that_grows_too_large_is_named_blocks_a_close_and_keeps_its_earlier_copy() {
    let mut server = embedded(&[]).await;
    let request = keeping("grown", &[".env", "cache"]);
    let project = server.open_with(&request).await;
    server.bash(&project, "echo old > .env; echo small > cache").await;
    server.client.checkpoint(&project.id, Wait::No).await.unwrap();

    // Nobody asks for a checkpoint, and the reason is given only once the rest has been kept.
    server.bash(&project, "echo new > .env; head -c 3M /dev/zero > /tmp/big; mv /tmp/big cache").await;
    assert_eq!(until_reason(&server, &project, Some("keep_failed")).await.reason.unwrap().paths, ["cache"]);
    lose(&mut server, &project).await;
    let project = replaced(&server, &project).await;
    assert_eq!(server.bash(&project, "cat .env; head -c 6 cache").await, "new\nsmall\n");

    server.bash(&project, "head -c 3M /dev/zero >> cache").await;
    let blocked = server.try_close(&project, None).await;
    assert_eq!((blocked.state, reason(&blocked)), (ProjectState::Blocked, "files_not_saved"));
    assert_eq!(blocked.reason.unwrap().paths, ["cache"]);
    server.bash(&project, "echo shrunk > cache").await;
    server.until(&project, "the close to finish by itself", is(ProjectState::Closed)).await;

    let project = server.open_with(&request).await;
    assert_eq!(server.bash(&project, "cat cache; head -c 3M /dev/zero >> cache").await, "shrunk\n");
    server.try_close(&project, Some(Force::KeepSaved)).await;
    let closed = server.until(&project, "the forced close", is(ProjectState::Closed)).await;
    let left_out = closed.receipt.unwrap().left_out;
    assert!(left_out.iter().any(|entry| entry.path == "cache" && entry.reason.blocks()), "{left_out:?}");
}

#[tokio::test]
async fn a_new_keep_list_applies_to_the_running_machine_and_a_tracked_file_comes_from_git() {
    let server = embedded(&[]).await;
    let project = server.open_with(&keeping("changed", &[".env"])).await;
    server.bash(&project, "echo a > .env; echo b > .env.local; echo one > tracked; git add -f tracked").await;
    server.client.checkpoint(&project.id, Wait::No).await.unwrap();
    let mut changes = UpdateProject::default();
    changes.keep = Some(vec![".env.local".into(), "tracked".into()]);
    server.client.update(&project.id, &changes).await.unwrap();
    server.bash(&project, "git commit -qm One; echo two >> tracked").await;
    assert_eq!(clone(&server.close(&project).await).read("tracked").unwrap(), "one\ntwo\n");

    let project = server.open("changed").await;
    assert_eq!(server.bash(&project, "test ! -e .env; cat .env.local tracked").await, "b\none\ntwo\n");
}
