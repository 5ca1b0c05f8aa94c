//! Usage and the audit log.

use berth_client::{ActorKind, ListRecords};
use berth_harness::wait;
use jiff::SignedDuration;
use serde_json::json;

use crate::{berth::embedded, callers::Who};

#[tokio::test]
async fn usage_has_each_machine_from_its_claim_to_its_end() {
    let server = embedded(&[("BERTH_POOL_SIZE", "1")]).await;
    let operator = Who::operator(&server);
    let (ann, bob) = (operator.owner("Ann").await, operator.owner("Bob").await);
    wait::until("a blank machine", async || operator.listed("/v1/machines", "id").await.pop()).await;
    assert!(operator.listed("/v1/usage", "machine").await.is_empty(), "a blank machine is nobody's");

    let asked_at = berth_orchestrator::clock::now();
    let project = ann.open("board").await;
    ann.close(&project).await;
    ann.open("board").await;
    let (client, mut filter) = (ann.client(), ListRecords::default());
    let [first, second] = &client.usage(&filter).await.unwrap().items[..] else { panic!("not two rows") };
    let ended_at = first.ended_at.unwrap();
    assert!(asked_at <= first.began_at && first.started_at.unwrap() < ended_at && second.ended_at.is_none());
    assert_eq!(
        (first.owner.as_str(), first.image.as_str(), first.size.as_str()),
        (&*ann.id, "host", "default")
    );
    assert!((first.seconds - ended_at.duration_since(first.began_at).as_secs_f64()).abs() < 1e-6);

    (filter.from, filter.to) = (Some(ended_at - SignedDuration::from_millis(2)), Some(ended_at));
    let rows = client.usage(&filter).await.unwrap().items;
    assert_eq!(
        rows.iter().map(|row| (&row.machine, row.seconds)).collect::<Vec<_>>(),
        [(&first.machine, 0.002)]
    );
    assert!(bob.listed(&format!("/v1/usage?owner={}", ann.id), "machine").await.is_empty());
    assert!(bob.listed(&format!("/v1/usage?project={project}"), "machine").await.is_empty());
}

#[tokio::test]
async fn the_audit_log_says_who_did_what_to_those_whom_it_concerns_and_holds_no_secret() {
    let mut server = embedded(&[]).await;
    let operator = Who::operator(&server);
    let (application, rival) = (operator.application("canvas").await, operator.application("rival").await);
    let (ann, bob) = (application.owner("Ann").await, application.owner("Bob").await);
    let project = ann.open("board").await;
    let path = format!("/v1/projects/{project}");
    let member = application.person(&project, "mel", "member").await;
    member.send(&format!("POST {path}/exec"), json!({"command": ["echo", "hunter2"]})).await.ok();
    assert_eq!(member.call(&format!("POST {path}/close")).await.status, 403);
    assert_eq!(bob.call(&format!("POST {path}/close")).await.status, 404);
    operator.send(&format!("PUT {path}/credentials/API_KEY"), json!({"value": "hunter2-hunter2"})).await.ok();
    assert_eq!(ann.call(&format!("DELETE {path}/tokens/{}", member.key)).await.status, 404);

    let mut filter = ListRecords::default();
    filter.project = project.parse().ok();
    let entries = ann.client().audit(&filter).await.unwrap().items;
    let told = entries.iter().rev().map(|entry| {
        (entry.actor.kind, entry.actor.name.as_str(), entry.target.replace(&path, ""), entry.status.unwrap())
    });
    let expected = [
        (ActorKind::Owner, "Ann", String::new(), 201),
        (ActorKind::Application, "canvas", format!("/tokens/{}", member.id), 201),
        (ActorKind::Person, "MEL", "/exec".into(), 200),
        (ActorKind::Person, "MEL", "/close".into(), 403),
        (ActorKind::Operator, "operator", "/credentials/API_KEY".into(), 200),
        (ActorKind::Owner, "Ann", "/tokens/{token}".into(), 404),
    ];
    assert_eq!(told.collect::<Vec<_>>(), expected);
    assert_eq!(
        (entries[2].action.as_str(), entries[2].key.as_ref()),
        ("POST /v1/projects/{id}/close", Some(&member.id))
    );
    let of_project = format!("/v1/audit?project={project}");
    assert_eq!(bob.listed(&of_project, "status").await, [404]);
    assert_eq!(application.listed(&of_project, "status").await.len(), 7);
    assert_eq!(rival.listed("/v1/audit", "action").await, ["POST /v1/applications"]);
    let all = operator.call("GET /v1/audit").await.ok().to_string();
    assert!(!all.contains("hunter2") && !all.contains("berth_"), "{all}");

    let exec = ann.request(&format!("POST {path}/exec"));
    let waiter = json!({"command": ["sh", "-c", "until test -e go; do sleep 0.1; done"]});
    let newest = async || ann.listed("/v1/audit?limit=1", "status").await.remove(0);
    tokio::select! {
        _ = exec.json(&waiter).send() => panic!("the command has ended"),
        () = wait::until("the request to be under way", async || newest().await.is_null().then_some(())) => {}
    }
    ann.send(&format!("POST {path}/exec"), json!({"command": ["touch", "go"]})).await.ok();
    wait::until("the status of a request that was hung up on", async || {
        (ann.listed("/v1/audit?limit=2", "status").await == [200, 200]).then_some(())
    })
    .await;

    server.stop().await;
    server.set("BERTH_AUDIT_RETENTION", "1s");
    server.start_again().await;
    wait::until("old entries to go", async || {
        operator.listed("/v1/audit", "id").await.is_empty().then_some(())
    })
    .await;
}
