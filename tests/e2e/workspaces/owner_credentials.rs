//! A credential of all of an owner's projects.

use serde_json::json;

use super::*;
use crate::{
    berth::{clone, embedded},
    callers::Who,
    replicas::Installation,
};

const SECOND: &str = "another-made-up-value-98765";

async fn share(server: &Server, name: &str, value: &str) {
    server.client.put_owner_credential("default", name, &PutCredential::new(value)).await.unwrap();
}

#[tokio::test]
async fn it_reaches_open_and_later_projects_of_that_owner_alone_and_never_the_forge() {
    let server = embedded(&[]).await;
    let stranger = Who::operator(&server).owner("stranger").await;
    let (project, other) = tokio::join!(server.open("open"), stranger.open("other"));
    share(&server, "TOKEN", TOKEN).await;
    server.bash(&project, "echo $TOKEN > first").await;
    let show = json!({"command": ["sh", "-c", "echo ${TOKEN-none}"]});
    assert_eq!(
        stranger.send(&format!("POST /v1/projects/{other}/exec"), show).await.ok()["stdout"],
        "none\n"
    );

    // A value that is replaced or removed may still be written down.
    share(&server, "TOKEN", SECOND).await;
    let later = server.open("later").await;
    assert_eq!(server.bash(&later, "printf $TOKEN").await, SECOND);
    let push =
        server.try_bash(&later, "echo $TOKEN > f; git add f; git commit -qm F; git push origin HEAD").await;
    assert!(push.exit_code != 0 && push.stderr.contains("credential"), "{push:?}");
    server.bash(&project, "echo $TOKEN > second").await;
    server.client.delete_owner_credential("default", "TOKEN").await.unwrap();
    assert_eq!(server.bash(&project, "cat first second > both; echo ${TOKEN-none}").await, "none\n");

    let clone = clone(&server.close(&project).await);
    assert_eq!(
        clone.read("both").unwrap(),
        format!("{}\n{}\n", "*".repeat(TOKEN.len()), "*".repeat(SECOND.len()))
    );
    let audit = Who::operator(&server).listed("/v1/audit?owner=default", "target").await;
    assert_eq!(audit.iter().filter(|target| **target == "/v1/owners/default/credentials/TOKEN").count(), 3);
    for value in [TOKEN, SECOND] {
        assert_nowhere_on_the_forge(&clone, value);
        assert!(!server.log().contains(value));
        for file in std::fs::read_dir(&server.data_dir).unwrap() {
            let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&bytes).contains(value));
        }
    }
}

#[tokio::test]
async fn a_projects_own_comes_first_and_bad_ones_are_refused() {
    let server = embedded(&[]).await;
    for name in ["A", "B", "C"] {
        share(&server, name, "owner").await;
    }
    let mut create = berth_client::CreateProject::new("order");
    create.env = Some([("B".into(), "env".into())].into());
    create.setup = Some(["sh", "-c", "echo $A > from-setup"].map(String::from).into());
    let project = server.open_with(&create).await;
    server.client.put_credential(&project.id, "C", &PutCredential::new("project")).await.unwrap();
    assert_eq!(server.bash(&project, "echo $A $B $C; cat from-setup").await, "owner env project\nowner\n");
    server.close(&project).await;
    assert_eq!(server.bash(&server.open("order").await, "echo $C").await, "owner\n");

    let (operator, route) = (Who::operator(&server), "/v1/owners/default/credentials");
    let put = async |name: &str, body| operator.send(&format!("PUT {route}/{name}"), body).await.status;
    assert_eq!(put("1A", json!({"value": "x"})).await, 400);
    assert_eq!(put("D", json!({"value": ""})).await, 400);
    assert_eq!(put("D", json!({"value": "x", "persist": false})).await, 400);
    assert_eq!(operator.call(&format!("DELETE {route}/D")).await.refusal(), (404, "credential_not_found"));
    let listed = server.client.owner_credentials("default").await.unwrap().items;
    assert!(listed.iter().map(|credential| &credential.name).eq(["A", "B", "C"]));
    for number in 0..16 {
        let status = put(&format!("L{number}"), json!({"value": "x".repeat(16 << 10)})).await;
        assert_eq!(status, if number < 15 { 200 } else { 413 });
    }

    let leaving = operator.owner("leaving").await;
    leaving.client().put_owner_credential(&leaving.id, "A", &PutCredential::new("x")).await.unwrap();
    assert_eq!(operator.call(&format!("DELETE /v1/owners/{}", leaving.id)).await.status, 204);
}

#[tokio::test]
async fn either_replica_connects_one_and_serves_files() {
    let installation = Installation::start(&[]).await;
    let [first, second] = &installation.replicas;
    let project = first.open("far").await;
    tokio::join!(share(first, "A", TOKEN), share(second, "B", TOKEN));
    for (server, value) in [(first, SECOND), (second, TOKEN)] {
        share(server, "A", value).await;
        let (client, content) = (&server.client, value.repeat(50_000));
        client.write_file(&project.id, "f", content.clone(), &Default::default()).await.unwrap();
        let read = Who::operator(server).call(&format!("GET /v1/projects/{}/files/f", project.id)).await;
        assert!(read.ok() == content);
        assert_eq!(server.bash(&project, "echo $A $B").await, format!("{value} {TOKEN}\n"));
    }
    let clone = Checkout::of_receipt(&first.close(&project).await, &installation.github.git_env());
    assert!(clone.read("f").unwrap().bytes().all(|byte| byte == b'*'));
}
