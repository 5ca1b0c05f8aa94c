//! Operator tokens, tickets and `berth web`.

mod pages;

use std::fs;

use berth_client::{CreateOperatorToken, CreateTicket, Role, TokensOf};
use berth_harness::{server::Server, wait};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    berth::embedded,
    callers::{Reply, Who, text},
    replicas::Installation,
};

const TOKENS: &str = "/v1/operator/tokens";
const SPENT: (u16, &str) = (401, "ticket_used_or_expired");

#[tokio::test]
async fn an_operator_token_is_the_operator_until_the_operator_key_changes() {
    let mut server = embedded(&[("BERTH_RATE_LIMIT", "1")]).await;
    let operator = Who::operator(&server);
    let too_long = operator.send(&format!("POST {TOKENS}"), json!({"ttl_seconds": 86_401})).await;
    assert_eq!(too_long.refusal(), (400, "invalid_request"));
    let token = operator.mint(TOKENS, json!({"name": "dashboard"})).await;
    let me = token.client().me().await.unwrap();
    assert_eq!((me.actor.id.as_str(), me.owner, me.role), ("operator", None, None));
    assert_eq!(me.arbiter_url, server.arbiter_url);
    assert_eq!(server.client.me().await.unwrap().expires_at, None);

    // More than the rate would let anyone else.
    let application = token.application("made").await;
    let owner = token.owner("Ann").await;
    assert_eq!(token.listed(&format!("/v1/owners/{}/keys", owner.id), "id").await.len(), 1);
    for operation in ["GET /v1/machines", "GET /metrics", "GET /v1/owners/default/forge"] {
        token.call(operation).await.ok();
    }
    token.call("DELETE /v1/owners/default/forge").await.ok();
    assert_eq!(token.call("GET /v1/webhooks").await.refusal(), (403, "forbidden"));
    let entry = &operator.call("GET /v1/audit").await.ok()["items"][0];
    assert_eq!([&entry["actor"]["kind"], &entry["key"]], ["operator", &token.id]);

    let mut longer = CreateOperatorToken::default();
    longer.ttl_seconds = Some(86_400);
    let child = token.client().create_operator_token(&longer).await.unwrap();
    assert_eq!(Some(child.expires_at), me.expires_at);
    server.client.revoke_token(TokensOf::Operator, &child.id).await.unwrap();
    let revoked = operator.with_key(&child.token.unwrap()).call("GET /v1/me").await;
    assert_eq!(revoked.refusal(), (401, "key_revoked"));
    let listed = server.client.tokens(TokensOf::Operator, None).await.unwrap().items;
    assert_eq!(listed.iter().map(|it| (&it.id, &it.token)).collect::<Vec<_>>(), [(&token.id, &None)]);

    let below = token.mint("/v1/owners/default/tokens", json!({})).await;
    let (kept, lost) = (ticket(&token).await, ticket(&token).await);
    server.stop().await;
    for file in fs::read_dir(&server.data_dir).unwrap().flatten().filter(|file| file.path().is_file()) {
        let content = String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned() + &server.log();
        assert!(!content.contains(&kept) && !content.contains(&token.key), "{file:?}");
    }
    server.start_again().await;
    assert_eq!(redeem(&operator, &kept).await.ok()["token"], *token.key);

    let new_key = "n".repeat(64);
    server.stop().await;
    server.set("BERTH_OPERATOR_KEY", &new_key);
    server.start_again().await;
    for ended in [&token, &below] {
        assert_eq!(ended.call("GET /v1/me").await.refusal(), (401, "key_revoked"));
    }
    assert_eq!(redeem(&operator, &lost).await.refusal(), SPENT);
    assert!(operator.with_key(&new_key).listed(TOKENS, "id").await.is_empty());
    application.call("GET /v1/me").await.ok();
}

#[tokio::test]
async fn a_ticket_gives_its_token_once_on_any_replica_and_ends_with_it() {
    let installation = Installation::start(&[]).await;
    let [one, two] = &installation.replicas;
    let operator = Who::operator(one);
    let project = operator.open("board").await;
    let guest = operator.person(&project, "vic", "viewer").await;
    let me = guest.client().me().await.unwrap();
    assert_eq!(
        (me.actor.name.as_str(), me.owner.as_deref(), me.project, me.role),
        ("VIC", Some("default"), project.parse().ok(), Some(Role::Viewer))
    );

    let contested = ticket(&guest).await;
    assert_eq!(operator.with_key(&contested).call("GET /v1/me").await.refusal(), (401, "unauthorized"));
    let callers = [guest.at(one), guest.at(two)];
    let replies = join_all(callers.iter().cycle().take(12).map(|who| redeem(who, &contested))).await;
    let (won, lost): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    assert_eq!(won.iter().map(|reply| &reply.body).collect::<Vec<_>>(), [&json!({"token": guest.key})]);
    assert!(lost.iter().all(|reply| reply.refusal() == SPENT));
    let entry = &operator.call("GET /v1/audit").await.ok()["items"][0];
    assert_eq!([&entry["action"], &entry["key"]], ["POST /v1/tickets/redeem", &guest.id]);
    for never_issued in ["", "é", &contested[..contested.len() - 1], &guest.key] {
        assert_eq!(redeem(&guest, never_issued).await.refusal(), SPENT);
    }

    let lasting = async |seconds| {
        let mut wanted = CreateTicket::default();
        wanted.ttl_seconds = Some(seconds);
        guest.client().create_ticket(&wanted).await
    };
    assert!(lasting(0).await.is_err() && lasting(604_801).await.is_err());
    let (brief, long) = (lasting(1).await.unwrap(), lasting(604_800).await.unwrap());
    assert_eq!(Some(long.expires_at), me.expires_at);
    wait::until("the ticket to expire", async || (Timestamp::now() > brief.expires_at).then_some(())).await;
    assert_eq!(redeem(&guest, &brief.ticket).await.refusal(), SPENT);

    let repeated = async || Reply::to(guest.request("POST /v1/tickets").header("idempotency-key", "k")).await;
    assert_eq!(repeated().await.ok(), repeated().await.ok());
    join_all((2..100).map(|_| ticket(&guest))).await;
    assert_eq!(guest.call("POST /v1/tickets").await.refusal(), (409, "too_many_tickets"));
    operator.call(&format!("DELETE /v1/projects/{project}/tokens/{}", guest.id)).await.ok();
    assert_eq!(redeem(&guest.at(two), &long.ticket).await.refusal(), SPENT);
}

#[tokio::test]
async fn berth_web_prints_a_link_to_each_app_that_the_key_may_use() {
    let (server, alone) = tokio::join!(embedded(&[]), embedded(&[("BERTH_ARBITER", "false")]));
    let links = |server: &Server, key: &str| -> Value {
        let output = server.cli().env("BERTH_KEY", key).args(["web", "--json"]).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    };
    let operator = Who::operator(&server);
    let follow = async |link: &Value, app: &str| {
        let ticket = text(link).strip_prefix(&format!("{app}/#ticket=")).unwrap().to_owned();
        let token = server.client.redeem_ticket(&ticket).await.unwrap().token;
        let me = operator.with_key(&token).client().me().await.unwrap();
        assert_eq!(Timestamp::now().duration_until(me.expires_at.unwrap()).as_hours(), 11);
        me.actor.id
    };
    let (both, canvas) = (links(&server, &server.key), server.arbiter_url.as_ref().unwrap());
    assert_eq!(follow(&both["dashboard"], &server.url).await, "operator");
    assert_eq!(follow(&both["canvas"], canvas).await, "default");

    let owner = operator.owner("Ann").await;
    let own = links(&server, &owner.key);
    assert_eq!((&own["dashboard"], follow(&own["canvas"], canvas).await), (&Value::Null, owner.id));
    let refused = links(&server, &operator.application("a").await.key);
    assert!(text(&refused["error"]["detail"]).contains("BERTH_KEY"), "{refused}");

    let printed = String::from_utf8(alone.cli().arg("web").output().unwrap().stdout).unwrap();
    assert!(
        printed.contains(&format!("{}/#ticket=", alone.url)) && printed.contains("no arbiter"),
        "{printed}"
    );
}

async fn ticket(holder: &Who) -> String {
    text(&holder.call("POST /v1/tickets").await.ok()["ticket"])
}

async fn redeem(at: &Who, ticket: &str) -> Reply {
    at.with_key("").send("POST /v1/tickets/redeem", json!({"ticket": ticket})).await
}
