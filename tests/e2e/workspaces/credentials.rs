//! A connected credential reaches commands, and never the forge.

use std::fs;

use berth_client::Credential;

use super::*;
use crate::berth::{clone, embedded, workspace};

const MASK: &str = "************************";

#[tokio::test]
async fn a_value_is_in_no_object_on_the_forge_wherever_the_agents_put_it() {
    let server = embedded(&[]).await;
    let project = server.open("everywhere").await;
    connect(&server, &project).await;
    let work = r#"
        echo clean > clean; git add .; git commit -qm Clean; git rev-parse HEAD
        echo $TOKEN | tee gone > text; touch named-$TOKEN; git add .; git commit -qm "Use $TOKEN"; git rm -q gone
        git -c user.name=$TOKEN commit -qm Remove; git tag v-$TOKEN; git switch -qc with-$TOKEN
        echo $TOKEN >> clean; git stash push -qm $TOKEN; ln -s /$TOKEN link
        { head -c 65530 /dev/zero; echo $TOKEN; head -c 2M /dev/zero; printf $TOKEN; } > binary"#;
    let clean = server.bash(&project, work).await;
    checkpoint(&server, &project).await;
    server.bash(&project, "git commit -qm Later --allow-empty; grep -q $TOKEN text").await;

    let closed = server.close(&project).await;
    let receipt = closed.receipt.as_ref().unwrap();
    let named = format!("named-{MASK}: secret");
    assert_eq!(
        listed(&receipt.left_out),
        [".git: masked", "binary: masked", "link: masked", &named, "text: masked"]
    );
    assert_eq!(receipt.branch.as_deref(), Some("with-xxxxxxxxxxxxxxxxxxxxxxxx"));
    let clone = clone(&closed);
    assert_nowhere_on_the_forge(&clone, TOKEN);
    assert_eq!(
        clone.bash("cat text; readlink link; tr -d '\\0' < binary"),
        format!("{MASK}\n/{MASK}\n{MASK}\n{MASK}")
    );
    assert_eq!(clone.bash("git log -4 --format=%s HEAD~"), format!("Later\nRemove\nUse {MASK}\nClean\n"));
    assert_eq!(clone.bash("git rev-parse HEAD~4"), clean);
    assert_eq!(clone.bash("git log --format=%s origin/berth/history | grep -c ^Remove"), "1\n");
    assert!(!server.log().contains(TOKEN));

    let again = server.bash(&server.open("everywhere").await, "git stash pop -q; cat clean").await;
    assert_eq!(again, format!("clean\n{MASK}\n"));
}

#[tokio::test]
async fn a_credential_is_forgotten_at_close_unless_it_persists() {
    let server = embedded(&[]).await;
    let project = server.open("forgotten").await;
    let mut lasting = PutCredential::new("short");
    lasting.persist = Some(true);
    for name in ["LASTING", "REMOVED"] {
        server.client.put_credential(&project.id, name, &lasting).await.unwrap();
    }
    connect(&server, &project).await;
    server.client.delete_credential(&project.id, "REMOVED").await.unwrap();
    let missing = server.client.delete_credential(&project.id, "REMOVED").await.unwrap_err();
    assert_eq!(missing.problem().unwrap().code, "credential_not_found");
    for (name, value) in [("A=B", "x"), ("EMPTY", ""), ("NUL", "a\0b"), ("LONG", &"x".repeat(16 * 1024 + 1))]
    {
        let refused = server.client.put_credential(&project.id, name, &PutCredential::new(value)).await;
        assert!((400..500).contains(&refused.unwrap_err().problem().unwrap().status), "{name}");
    }
    let show = "echo $TOKEN/$LASTING/$REMOVED";
    assert_eq!(server.bash(&project, show).await, format!("{TOKEN}/short/\n"));

    server.close(&project).await;
    let left = server.client.credentials(&project.id).await.unwrap().items;
    assert_eq!(left, [Credential { name: "LASTING".into(), persist: true }]);
    assert_eq!(server.bash(&server.open("forgotten").await, show).await, "/short/\n");
}

#[tokio::test]
async fn a_restarted_daemon_saves_nothing_unmasked() {
    let mut server = embedded(&[]).await;
    let project = server.open("restarted").await;
    connect(&server, &project).await;
    checkpoint(&server, &project).await;
    server.kill();
    process::kill_machine(machine(&project));
    fs::write(workspace(&server, &project).join("note"), TOKEN).unwrap();
    server.start_again().await;
    server
        .until(&project, "the note to be saved", |now| listed(&now.saved.left_out) == ["note: masked"])
        .await;

    // A process that was started with the value may write it down after it is removed.
    server.client.delete_credential(&project.id, "TOKEN").await.unwrap();
    server.bash(&project, "cp note copy").await;
    let clone = clone(&server.close(&project).await);
    assert_eq!(clone.bash("cat note copy"), MASK.repeat(2));
    assert_nowhere_on_the_forge(&clone, TOKEN);
}
