//! What a machine can and cannot make the arbiter believe, and how long an agent's reservations last.

use berth_client::{CreateReservation, Force, Role};
use berth_harness::wait;
use serde_json::{Value, json};

use super::{
    Desk,
    actor::{Actor, completed, stage},
};
use crate::reservations::Person;

async fn call(actor: &Actor, call: Value) -> Value {
    let mut stream = actor.tunnel.open().await.unwrap();
    stream.send(&json!({"type": "arbiter", "call": call})).await.unwrap();
    stream.receive().await.unwrap()
}

fn reserve(agent: &str, request: Option<&str>, path: &str) -> Value {
    json!({"reserve": {"agent": agent, "request": request, "wanted": {"paths": [path]}}})
}

fn code(reply: &Value) -> &str {
    reply["refused"]["fault"]["code"].as_str().unwrap_or_else(|| panic!("{reply}"))
}

#[tokio::test]
async fn a_machine_acts_only_as_its_own_agents_whose_reservations_go_with_their_request_agent_or_machine() {
    let (server, desk, mut actor) = stage().await;
    let project = actor.project.clone();
    let next_door = Desk::new(&server, &server.open("other").await);
    let foreign = next_door.shell("foreign", json!([])).await;
    let (one, two) = (desk.shell("one", json!([])).await, desk.shell("two", json!([])).await);
    let (request, queued) = (desk.ask(&one, "work").await, desk.ask(&one, "later").await);
    actor.job().await;
    // A person whose subject is an agent's id is not that agent.
    let mel = Person::join(&server, &project, &one, Role::Admin).await;
    let held = mel.reserve(&["theirs"]).await.unwrap();

    let mut posing = reserve(&one, None, "theirs");
    posing["reserve"]["holder"] = json!(held.holder);
    posing["reserve"]["role"] = json!("admin");
    for (lie, expected) in [
        (reserve(&foreign, None, "x"), "agent_not_found"),
        (reserve(&two, Some(&request), "x"), "request_not_running"),
        (reserve(&one, Some(&queued), "x"), "request_not_running"),
        (reserve(&one, None, "../x"), "outside_workspace"),
        (reserve(&one, None, &"x".repeat(5000)), "too_large"),
        (posing, "reservation_conflict"),
        (json!({"release": {"agent": one, "reservation": held.id}}), "forbidden"),
    ] {
        assert_eq!(code(&call(&actor, lie.clone()).await), expected, "{lie}");
    }
    assert_eq!(mel.arbiter.reservations(&project.id, None).await.unwrap().items, std::slice::from_ref(&held));
    mel.arbiter.release(&project.id, &held.id).await.unwrap();

    let mut brief = reserve(&one, Some(&request), "a");
    brief["reserve"]["wanted"]["ttl_seconds"] = json!(1);
    let granted = call(&actor, brief).await["reserved"].clone();
    assert_eq!((&granted["request_id"], &granted["holder"]["kind"]), (&json!(request), &json!("agent")));
    let time = |field: &str| granted[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(time("expires_at") - time("created_at"), 3600, "it outlasts its renewal, and an outage");
    call(&actor, reserve(&one, None, "b")).await;
    call(&actor, reserve(&two, None, "c")).await;
    wait::until("the request's reservation to be renewed", async || {
        let now = mel.arbiter.reservations(&project.id, None).await.unwrap().items.remove(0);
        assert_eq!(now.id.as_str(), granted["id"]);
        (json!(now.expires_at) != granted["expires_at"]).then_some(())
    })
    .await;

    let wanted = CreateReservation::new(["a"]).wait_seconds(120);
    let ending = async { actor.report(&request, 1, &[completed()]).await };
    let (next, ()) = tokio::join!(mel.arbiter.reserve(&project.id, &wanted), ending);
    mel.arbiter.release(&project.id, &next.unwrap().id).await.unwrap();
    assert_eq!(mel.sees().await, ["one: b", "two: c"]);
    desk.call(&format!("DELETE /agents/{two}")).await.ok();
    mel.until_sees(&["one: b"]).await;
    actor.leave();
    server.try_close(&project, Some(Force::Discard)).await;
    mel.until_sees(&[]).await;
}
