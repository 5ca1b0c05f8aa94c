//! Listing checkpoints, and going back to one.

use berth_client::{Change, CheckpointEntry};
use berth_harness::user::SETTLED;

use super::*;
use crate::berth::{clone, embedded};

fn changes(entry: &CheckpointEntry) -> Vec<(Change, &str)> {
    entry.changes.iter().map(|changed| (changed.change, changed.path.as_str())).collect()
}

#[tokio::test]
async fn any_checkpoint_can_be_listed_and_restored_also_after_everything_is_deleted() {
    let server = embedded(&[]).await;
    let project = server.open("travel").await;
    let mut visited = Vec::new();
    // Each of the last three steps is one rename, which no checkpoint can split.
    for step in [
        "mkdir -p d/e; echo 1 > d/e/a; echo 1 > run; chmod +x run; ln -s d link; git add .; git commit -qm One",
        "rm -r d link; echo 2 > d; mkdir link; echo 2 > link/文; chmod -x run",
        "find . -mindepth 1 -delete",
        "echo 3 > .git; mv .git new",
        "echo 4 > .git; mv .git new",
        "rm new",
    ] {
        server.bash(&project, step).await;
        visited.push((checkpoint(&server, &project).await, files(&server, &project).await));
    }
    let page = server.client.checkpoints(&project.id, None, Some(2)).await.unwrap();
    let next = server.client.checkpoints(&project.id, page.next_cursor.as_deref(), None).await.unwrap();
    let listed: Vec<_> =
        page.items.iter().chain(&next.items).take(3).map(|it| (&it.commit, changes(it))).collect();
    let expected = [(5, Change::Deleted), (4, Change::Modified), (3, Change::Added)];
    assert_eq!(listed, expected.map(|(step, change)| (&visited[step].0, vec![(change, "new")])));
    assert_eq!(next.next_cursor, None);

    // The list needs no machine, and the next machine has none of these checkpoints.
    server.close(&project).await;
    let closed = server.client.checkpoints(&project.id, None, None).await.unwrap().items;
    assert!(closed.len() == next.items.len() + 2 && closed.iter().all(|entry| entry.pushed));
    let project = server.open("travel").await;
    for step in [0, 1, 2, 1, 0] {
        assert!(server.client.restore(&project.id, &visited[step].0, SETTLED).await.unwrap().pushed);
        files(&server, &project).await.assert_same(&visited[step].1);
    }
    let head = server.bash(&project, "git rev-parse HEAD").await;
    for unknown in [head.trim(), &"1".repeat(40)] {
        let error = server.client.restore(&project.id, &unknown.parse().unwrap(), SETTLED).await.unwrap_err();
        assert_eq!(error.problem().unwrap().code, "checkpoint_not_found");
    }
    clone(&server.close(&project).await).files().assert_same(&visited[0].1);
}

#[tokio::test]
async fn the_command_line_lists_and_restores_and_the_restore_can_be_undone() {
    let server = embedded(&[]).await;
    let berth = async |arguments: &[&str]| {
        let output = tokio::process::Command::from(server.cli()).args(arguments).output().await.unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let project = server.open("cli").await;
    server.bash(&project, "echo old > .git/a; mv .git/a a").await;
    let old = checkpoint(&server, &project).await.to_string();
    let (listed, list) = berth(&["checkpoints", "cli"]).await;
    assert!(listed && list.starts_with(&old[..7]) && list.contains("A a\n"), "{list}");

    server.bash(&project, "echo new > a; git add a; git commit -qm New").await;
    let (restored, said) = berth(&["restore", "cli", &old[..7]]).await;
    assert!(restored, "{said}");
    assert_eq!(
        server.bash(&project, "cat a; git status --short; git log -1 --format=%s").await,
        "old\n M a\nNew\n"
    );
    let before = server.client.checkpoints(&project.id, None, None).await.unwrap().items.remove(1).commit;
    assert!(berth(&["restore", "cli", before.as_str()]).await.0);
    assert_eq!(server.bash(&project, "cat a").await, "new\n");

    server.bash(&project, "git rm -q --cached a; echo a > .git/info/exclude").await;
    let (restored, said) = berth(&["restore", "cli", &old]).await;
    assert!(restored && said.contains("left alone  a\n"), "{said}");

    let (restored, said) = berth(&["restore", "cli", "0000000"]).await;
    assert!(!restored && said.contains("no checkpoint begins with 0000000"), "{said}");
}
