//! Quotas, rate limits and CORS.

use std::time::Duration;

use berth_harness::{postgres::Postgres, wait};
use futures::future::join_all;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::replicas;
use crate::{
    berth::embedded,
    callers::{Reply, Who, text},
};

#[tokio::test]
async fn racing_opens_on_two_replicas_fill_the_quota_exactly() {
    let (one, two, _postgres) = replicas(&[("BERTH_MAX_MACHINES", "3")]).await;
    let owner = Who::operator(&one).owner("Ann").await;
    let at = [owner.clone(), owner.at(&two)];
    let creates = (0..16).map(async |n: usize| {
        // On a busy host, the wait for a connection to the database can run out.
        wait::until("an answer from the store", async || {
            let reply = at[n % 2].send("POST /v1/projects", json!({"canvas_id": format!("c{n}")})).await;
            (reply.status != 503).then_some(reply)
        })
        .await
    });
    let (admitted, refused): (Vec<_>, _) =
        join_all(creates).await.into_iter().partition(|reply| reply.status < 300);
    assert_eq!(admitted.len(), 3);
    for reply in &refused {
        assert_eq!((reply.refusal(), reply.header("retry-after")), ((429, "quota_exceeded"), Some("30")));
    }
    assert_eq!(owner.listed("/v1/projects", "id").await.len(), 3);
    assert_eq!(owner.client().owner(&owner.id).await.unwrap().machines, 3);
}

#[tokio::test]
async fn the_quota_holds_on_reopening_and_spares_the_operator() {
    let server = embedded(&[("BERTH_MAX_MACHINES", "0")]).await;
    let operator = Who::operator(&server);
    let owner = operator.owner("Ann").await;
    assert_eq!(owner.send("POST /v1/projects", json!({"canvas_id": "a"})).await.status, 429);
    operator.send("POST /v1/projects", json!({"canvas_id": "a"})).await.ok();

    operator.send(&format!("PATCH /v1/owners/{}", owner.id), json!({"max_machines": 1})).await.ok();
    let first = owner.open("a").await;
    assert_eq!(owner.open("a").await, first, "finding an open project takes no room");
    owner.close(&first).await;
    let second = owner.open("b").await;
    let reopen = format!("POST /v1/projects/{first}/open");
    assert_eq!(operator.call(&reopen).await.refusal(), (429, "quota_exceeded"));
    assert_eq!(owner.send("POST /v1/projects", json!({"canvas_id": "a"})).await.status, 429);
    owner.close(&second).await;
    owner.call(&reopen).await.ok();
}

#[tokio::test]
async fn an_owner_that_calls_too_fast_waits_as_long_as_it_is_told_and_alone() {
    let server = embedded(&[("BERTH_RATE_LIMIT", "1")]).await;
    let operator = Who::operator(&server);
    let (ann, bob) = (operator.owner("Ann").await, operator.owner("Bob").await);
    let token = operator.mint(&format!("/v1/owners/{}/tokens", ann.id), json!({})).await;
    let callers = [&ann, &token, &operator];
    let replies = join_all((0..60).map(|n| callers[n % 3].call("GET /v1/projects"))).await;
    assert!(replies.iter().skip(2).step_by(3).all(|reply| reply.status == 200), "the operator has no limit");
    let refused: Vec<_> = replies.iter().filter(|reply| reply.refusal() == (429, "rate_limited")).collect();
    assert!((1..=35).contains(&refused.len()), "{} were refused, and five may come at once", refused.len());
    bob.call("GET /v1/projects").await.ok();
    tokio::time::sleep(Duration::from_secs(refused[0].header("retry-after").unwrap().parse().unwrap())).await;
    ann.call("GET /v1/projects").await.ok();
}

#[tokio::test]
async fn a_key_that_is_wrong_or_has_ended_is_refused_without_the_database() {
    let postgres = Postgres::start().await;
    let server = embedded(&[("BERTH_DATABASE_URL", &postgres.url)]).await;
    let operator = Who::operator(&server);
    let (good, revoked) = (operator.owner("Ann").await, operator.owner("Bob").await);
    operator.client().delete_owner(&revoked.id).await.unwrap();
    assert_eq!(revoked.call("GET /v1/projects").await.status, 401);

    let mut database = PgConnection::connect(&postgres.url).await.unwrap();
    sqlx::raw_sql("ALTER TABLE access_keys RENAME TO elsewhere").execute(&mut database).await.unwrap();
    assert_eq!(good.call("GET /v1/projects").await.refusal(), (503, "store_unavailable"));
    let guess = format!("berth_ok_{}", "0".repeat(good.key.len() - 9));
    assert_eq!(good.with_key(&guess).call("POST /v1/projects").await.refusal(), (401, "unauthorized"));
    assert_eq!(revoked.call("POST /v1/projects").await.refusal(), (401, "key_revoked"));
    sqlx::raw_sql("ALTER TABLE elsewhere RENAME TO access_keys").execute(&mut database).await.unwrap();
    wait::until("the good key to work again", async || {
        (good.call("GET /v1/projects").await.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn only_the_pages_of_allowed_origins_may_call() {
    const ALLOWED: &str = "access-control-allow-origin";
    const CANVAS: &str = "https://canvas.example";
    let preflight = |who: &Who, origin: &str| {
        let request = who.with_key("").request("OPTIONS /v1/owners/default").header("origin", origin);
        Reply::to(request.header("access-control-request-method", "PATCH"))
    };
    let (closed, open) = tokio::join!(embedded(&[]), embedded(&[("BERTH_CORS_ORIGINS", CANVAS)]));
    assert_eq!(preflight(&Who::operator(&closed), CANVAS).await.header(ALLOWED), None);

    let operator = Who::operator(&open);
    assert_eq!(preflight(&operator, "https://other.example").await.header(ALLOWED), None);
    let reply = preflight(&operator, CANVAS).await;
    assert_eq!((reply.status, reply.header(ALLOWED)), (200, Some(CANVAS)));
    assert!(reply.header("access-control-allow-methods").unwrap().contains("PATCH"));
    let headers = reply.header("access-control-allow-headers").unwrap();
    assert!(
        ["authorization", "content-type", "idempotency-key", "last-event-id"]
            .iter()
            .all(|h| headers.contains(h))
    );
    assert_eq!(reply.header("access-control-allow-credentials"), None);

    let refusal =
        Reply::to(operator.with_key("wrong").request("GET /v1/projects").header("origin", CANVAS)).await;
    assert_eq!((refusal.status, refusal.header(ALLOWED)), (401, Some(CANVAS)));
    assert!(refusal.header("access-control-expose-headers").unwrap().contains("retry-after"));
    let key = operator.mint("/v1/owners/default/keys", json!({})).await;
    operator.call(&format!("DELETE /v1/owners/default/keys/{}", key.id)).await.ok();
    assert_eq!(
        text(&operator.listed("/v1/audit", "action").await[0]),
        "DELETE /v1/owners/{owner}/keys/{key}"
    );
}
